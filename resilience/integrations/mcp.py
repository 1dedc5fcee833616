"""`McpServer`: use the tools of an MCP server as the tools of a task."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    CallToolResult,
    TextContent,
)
from pydantic import BaseModel

from resilience.authoring.context import current
from resilience.authoring.dependencies import Dependency, dependency_named
from resilience.authoring.json_schemas import Schema
from resilience.authoring.runtime import active_scope
from resilience.authoring.sent_requests import only_reading
from resilience.authoring.tools import Tool, ToolOptions, tool
from resilience.errors import NotDone, NotFound, OutcomeUnknown
from resilience.integrations.frameworks.tools import Toolbox, usable_name, with_function

_CONNECT_SECONDS = 30
_BODY_SHOWN = 500
# The HTTP status that means the same as each MCP error code, because patterns match on statuses.
_STATUSES = {INVALID_PARAMS: 400, METHOD_NOT_FOUND: 404}
_MOST_PAGES = 1_000


class McpError(Exception):
    """An error from an MCP server, with the matching HTTP status if there is one."""

    def __init__(
        self, message: str, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status_code = status
        self.headers = headers or {}


class Connections:
    """Keeps one connection to a server for each event loop, and reconnects when it is lost.

    All the tasks of a worker share the connection.
    """

    def __init__(self, address: str | StdioServerParameters, key: Callable[[], str]) -> None:
        self._address = address
        self._key = key
        self._open: WeakKeyDictionary[asyncio.AbstractEventLoop, _Connection] = WeakKeyDictionary()

    @asynccontextmanager
    async def client(self, *, is_effect: bool = False) -> AsyncIterator[Client]:
        """Yield the connected client, and convert its errors to ones that the engine knows.

        `is_effect` says that the request is a side effect, whose outcome may be unknown after an
        error.
        """
        loop = asyncio.get_running_loop()
        connection = self._open.get(loop)
        if connection is None or connection.task.done() or connection.is_lost:
            connection = self._open[loop] = _Connection(self._connect)
        try:
            yield await asyncio.shield(connection.ready)
        except MCPError as error:
            if error.code == CONNECTION_CLOSED or type(error) is not MCPError:
                connection.close()
                raise ConnectionResetError(f"The connection was lost: {error}") from error
            about = error.data if isinstance(error.data, dict) else {}
            status = about.get("http_status") or _STATUSES.get(error.code)
            failure = McpError(error.message, status, about.get("http_headers"))
            if is_effect and "http_status" not in about:
                # A server also sends these codes after its tool has run, as for a bad result.
                raise OutcomeUnknown(f"The server answered {error.code}: {failure}") from failure
            raise failure from None

    async def _connect(self, stack: AsyncExitStack) -> Client:
        server: Any = self._address
        if isinstance(server, str):
            # The step's own timeout bounds a call.
            timeout = httpx2.Timeout(None, connect=5)
            http = httpx2.AsyncClient(
                transport=_StatusTransport(), auth=_Bearer(self._key), timeout=timeout
            )
            server = streamable_http_client(
                server,
                http_client=await stack.enter_async_context(http),
                keep_open_on_network_error=True,
            )
        # The engine validates results itself, because after a bad result the effect has happened.
        return await stack.enter_async_context(Client(server, validate_tool_results=False))


class _Connection:
    """One open connection, kept by an asyncio task that belongs to no workflow's task.

    The library's client must be opened and closed by the same coroutine.
    """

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


class _StatusTransport(httpx2.AsyncHTTPTransport):
    """A transport that rewrites an HTTP error as a JSON-RPC error that has the status.

    The library reports all HTTP errors alike, but passes on the details of a JSON-RPC error.
    """

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await super().handle_async_request(request)
        status = response.status_code
        if status < 500 and status not in (401, 402, 403, 408, 413, 429):
            return response
        await response.aread()
        retry_headers = {name: value for name, value in response.headers.items() if "retry" in name}
        error = {
            "code": INTERNAL_ERROR,
            "message": f"{request.url.host} answered {status}: {response.text[:_BODY_SHOWN]}",
            "data": {"http_status": status, "http_headers": retry_headers},
        }
        return httpx2.Response(status, json={"jsonrpc": "2.0", "id": 0, "error": error})


# One tool that a server offers, as stored in the checkpoint of `list_tools`.
class Offer(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    read_only: bool


class McpServer:
    """An MCP server whose tools a workflow, an agent or a model can call.

        tracker = McpServer("tracker", "https://tracker.example/mcp", key_env="TRACKER_KEY")
        llm.ask("Close the duplicates.", tools=tracker.tools())

    `address` is a URL or a `StdioServerParameters`, and `key_env` names the environment variable
    that holds a bearer token. The connection is made on first use.

    Each tool is a side effect, unless the server or `read_only` says that it only reads. `tools`
    maps a tool's name to options of `@tool`.
    """

    def __init__(
        self,
        name: str,
        address: str | StdioServerParameters,
        *,
        key_env: str | None = None,
        read_only: Iterable[str] = (),
        tools: Mapping[str, ToolOptions] | None = None,
    ) -> None:
        self.dependency: Dependency = dependency_named(name)
        self._connections = Connections(address, lambda: self.dependency.bearer(key_env))
        self._toolbox = Toolbox(read_only, tools)
        self._made: dict[str, tuple[Offer, Tool[..., Any]]] = {}
        called = usable_name(f"{name}.list_tools")
        self._list = tool(name=called, read_only=True, timeout=60, dependency=name)(self._offers)

    def tools(self) -> list[Tool[..., Any]]:
        """Return all the server's tools, to pass as `llm.ask(tools=...)`.

        In a task, listing the tools is a step, so a replay gets the same list.
        """
        return list(self._by_name().values())

    def tool(self, name: str) -> Tool[..., Any]:
        """Return the server's tool with this name, or raise `NotFound`."""
        if name not in (offered := self._by_name()):
            known = ", ".join(offered)
            raise NotFound(f"`{self.dependency.name}` has no tool `{name}`. It has: {known}.")
        return offered[name]

    def _by_name(self) -> dict[str, Tool[..., Any]]:
        offers: list[Offer] = self._list._call((), {})
        self._toolbox.check_names([offer.name for offer in offers])
        return {offer.name: self._as_tool(offer) for offer in offers}

    async def _offers(self) -> list[Offer]:
        """Lists the tools of an MCP server."""
        listed, cursor = [], None
        async with self._connections.client() as client:
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                listed += page.tools
                if not (cursor := page.next_cursor):
                    break
            else:
                raise McpError(f"The list of tools has over {_MOST_PAGES:,} pages.")
        return [
            Offer(
                name=one.name,
                description=one.description or "",
                input_schema=one.input_schema,
                output_schema=one.output_schema,
                read_only=bool(one.annotations and one.annotations.read_only_hint),
            )
            for one in listed
        ]

    def _as_tool(self, offer: Offer) -> Tool[..., Any]:
        if (known := self._made.get(offer.name)) and known[0] == offer:
            return known[1]

        async def call(**arguments: Any) -> Any:
            return _value_of(await self._call(offer.name, arguments, made.read_only), offer)

        call.__doc__, name = offer.description, self.dependency.name
        defaults = {"read_only": offer.read_only, "dependency": name, "timeout": 60}
        made = with_function(
            self._toolbox.tool(name, offer.name, call, offer.input_schema, **defaults), call
        )
        made.input_schema = Schema(offer.input_schema)
        made.output_schema = Schema(offer.output_schema) if offer.output_schema else None
        self._made[offer.name] = offer, made
        return made

    async def _call(self, name: str, arguments: dict[str, Any], read_only: bool) -> CallToolResult:
        meta: Any = {"traceparent": current().traceparent} if active_scope.get() else {}
        if not read_only:
            meta["idempotency-key"] = current().idempotency_key
            await self._check_alive()
        async with self._connections.client(is_effect=not read_only) as client:
            return await client.call_tool(name, arguments, meta=meta)

    async def _check_alive(self) -> None:
        """Raise `NotDone` unless the server answers.

        A side effect that was sent on a dead connection would have an unknown outcome.
        """
        try:
            with only_reading():
                async with self._connections.client() as client:
                    await client.list_tools(cache_mode="bypass")
        except Exception as error:
            raise NotDone(f"The server cannot be reached: {error}") from error


def _value_of(result: CallToolResult, offer: Offer) -> Any:
    text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
    if result.is_error:
        raise McpError(text or "The tool reported an error.")
    if offer.output_schema or result.structured_content is not None:
        return result.structured_content
    if all(isinstance(block, TextContent) for block in result.content):
        return text
    return [block.model_dump(mode="json", exclude_none=True) for block in result.content]


__all__ = ["McpServer"]
