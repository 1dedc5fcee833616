"""A session that a replay reads as it was, and does not add to twice."""

from typing import Any

from agents import Session
from pydantic_core import to_jsonable_python

from resilience.integrations.bridging.tool_calls import Outcome, call_tool, in_a_run
from resilience.integrations.bridging.toolbox import Toolbox


class RecordedSession:
    def __init__(self, session: Session, toolbox: Toolbox) -> None:
        self._session = session
        self._toolbox = toolbox
        self.session_id = session.session_id
        self.session_settings = getattr(session, "session_settings", None)

    async def get_items(self, limit: int | None = None) -> Any:
        return await self._as_step("get_items", limit=limit)

    async def add_items(self, items: list[Any]) -> None:
        if items:
            await self._as_step("add_items", items=items)

    async def pop_item(self) -> Any:
        return await self._as_step("pop_item")

    async def clear_session(self) -> None:
        await self._as_step("clear_session")

    async def _as_step(self, method: str, **arguments: Any) -> Any:
        async def run() -> Outcome:
            result = await getattr(self._session, method)(**arguments)
            return Outcome(result=to_jsonable_python(result))

        tool = self._toolbox.tool("session", method, in_a_run, {}, read_only=method == "get_items")
        given = to_jsonable_python({"session": self.session_id, **arguments})
        return (await call_tool(tool, given, None, run)).result
