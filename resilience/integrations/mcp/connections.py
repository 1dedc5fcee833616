"""One connection to a server for all the tasks of a worker, made again when it is lost."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED, INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND

from resilience.policy.errors import OutcomeUnknown

_CONNECT_SECONDS = 30
_BODY_SHOWN = 500
# As the statuses that mean the same, which the patterns know.
_STATUSES = {INVALID_PARAMS: 400, METHOD_NOT_FOUND: 404}


class McpError(Exception):
    def __init__(
        self, message: str, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status_code = status
        self.headers = headers or {}


class Connections:
    def __init__(self, address: str | StdioServerParameters, key: Callable[[], str]) -> None:
        self._address = address
        self._key = key
        self._open: WeakKeyDictionary[asyncio.AbstractEventLoop, _Held] = WeakKeyDictionary()

    @asynccontextmanager
    async def client(self, *, acts: bool = False) -> AsyncIterator[Client]:
        loop = asyncio.get_running_loop()
        held = self._open.get(loop)
        if held is None or held.task.done() or held.is_lost:
            held = self._open[loop] = _Held(self._connect)
        try:
            yield await asyncio.shield(held.ready)
        except MCPError as error:
            if error.code == CONNECTION_CLOSED or type(error) is not MCPError:
                held.close()
                raise ConnectionResetError(f"The connection was lost: {error}") from error
            about = error.data if isinstance(error.data, dict) else {}
            status = about.get("http_status") or _STATUSES.get(error.code)
            failure = McpError(error.message, status, about.get("http_headers"))
            if acts and "http_status" not in about:
                # A server also sends these codes after its tool has run, as for a bad result.
                raise OutcomeUnknown(f"The server answered {error.code}: {failure}") from failure
            raise failure from None

    async def _connect(self, stack: AsyncExitStack) -> Client:
        server: Any = self._address
        if isinstance(server, str):
            # The step's own timeout bounds a call.
            timeout = httpx2.Timeout(None, connect=5)
            http = httpx2.AsyncClient(transport=_Frank(), auth=_Bearer(self._key), timeout=timeout)
            server = streamable_http_client(
                server,
                http_client=await stack.enter_async_context(http),
                keep_open_on_network_error=True,
            )
        # An answer that breaks its schema is the engine's to judge: the effect has still happened.
        return await stack.enter_async_context(Client(server, validate_tool_results=False))


class _Held:
    """The library's client has to be opened and closed by one coroutine, which no task owns."""

    def __init__(self, connect: Callable[[AsyncExitStack], Any]) -> None:
        self.is_lost = False
        self.ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.task = contextvars.Context().run(asyncio.create_task, self._hold(connect))

    def close(self) -> None:
        self.is_lost = True
        self.task.cancel()

    async def _hold(self, connect: Callable[[AsyncExitStack], Any]) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as limit, AsyncExitStack() as stack:
                self.ready.set_result(await connect(stack))
                limit.reschedule(None)
                await asyncio.Event().wait()
        except Exception as error:
            first: BaseException = error
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            if not self.ready.done():
                self.ready.set_exception(first)


class _Bearer(httpx2.Auth):
    def __init__(self, key: Callable[[], str]) -> None:
        self._key = key

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, Any, None]:
        if key := self._key():
            request.headers["Authorization"] = f"Bearer {key}"
        yield request


class _Frank(httpx2.AsyncHTTPTransport):
    """The library reports every HTTP error alike, but hands on one in the protocol's own form."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await super().handle_async_request(request)
        status = response.status_code
        if status < 500 and status not in (401, 402, 403, 408, 413, 429):
            return response
        await response.aread()
        advice = {name: value for name, value in response.headers.items() if "retry" in name}
        error = {
            "code": INTERNAL_ERROR,
            "message": f"{request.url.host} answered {status}: {response.text[:_BODY_SHOWN]}",
            "data": {"http_status": status, "http_headers": advice},
        }
        return httpx2.Response(status, json={"jsonrpc": "2.0", "id": 0, "error": error})
