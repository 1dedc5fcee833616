"""List a server's tools, and call them."""

from collections.abc import Iterable, Mapping
from typing import Any

from mcp import StdioServerParameters
from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel

from resilience.authoring.context import current
from resilience.authoring.dependencies import Dependency, dependency_named
from resilience.authoring.runtime import active_scope
from resilience.authoring.schemas import Schema
from resilience.authoring.tools import Tool, ToolOptions, tool
from resilience.authoring.writes import only_reading
from resilience.integrations.bridging.toolbox import Toolbox, doing, usable_name
from resilience.integrations.mcp.connections import Connections, McpError
from resilience.policy.errors import NotDone, NotFound

_MOST_PAGES = 1_000


class Offer(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    read_only: bool


class McpServer:
    """It connects when it is first used. A tool is a side effect unless the server or
    `read_only` says otherwise, and `tools` gives any tool the options of `@tool`."""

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
        """For `llm.ask(tools=...)`. In a task the list is a step, so a replay sees the same."""
        return list(self._by_name().values())

    def tool(self, name: str) -> Tool[..., Any]:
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
        usual = {"read_only": offer.read_only, "dependency": name, "timeout": 60}
        made = doing(self._toolbox.tool(name, offer.name, call, offer.input_schema, **usual), call)
        made.input_schema = Schema(offer.input_schema)
        made.output_schema = Schema(offer.output_schema) if offer.output_schema else None
        self._made[offer.name] = offer, made
        return made

    async def _call(self, name: str, arguments: dict[str, Any], read_only: bool) -> CallToolResult:
        meta: Any = {"traceparent": current().traceparent} if active_scope.get() else {}
        if not read_only:
            meta["idempotency-key"] = current().idempotency_key
            await self._check_alive()
        async with self._connections.client(acts=not read_only) as client:
            return await client.call_tool(name, arguments, meta=meta)

    async def _check_alive(self) -> None:
        """A call into a connection that has died would have an unknown outcome."""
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
