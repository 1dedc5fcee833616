"""One call of another framework's tool, as a step."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from resilience.authoring.runtime import Scope, step_scope
from resilience.authoring.tools import Tool
from resilience.integrations.bridging.shared import Snapshot
from resilience.integrations.bridging.toolbox import doing
from resilience.policy.errors import UsageError

_turns: WeakKeyDictionary[Scope, dict[object, asyncio.Lock]] = WeakKeyDictionary()


class Outcome(BaseModel):
    """A call's checkpoint."""

    result: Any = None
    # What else the framework needs to read the result.
    details: dict[str, Any] = {}
    # The fields of the shared context that the call changed.
    context: dict[str, Any] = {}
    unstorable: list[str] = []


async def in_a_run(**_: Any) -> Outcome:
    """Runs in an agent of another framework."""
    raise UsageError("Only its framework's agent can call this tool.")


async def call_tool(
    tool: Tool[..., Any],
    arguments: Mapping[str, Any],
    shared: Any,
    body: Callable[[], Awaitable[Outcome]],
) -> Outcome:
    """What it reads from `shared` is part of its input, and what it changes part of its output."""

    async def run(**_: Any) -> Outcome:
        try:
            outcome = await body()
        except BaseException:
            before.restore()
            raise
        outcome.context, outcome.unstorable = before.changes()
        return outcome

    async with _turn() if Snapshot(shared).can_change else contextlib.nullcontext():
        before = Snapshot(shared)
        seen = {"@context": before.digest} if before.digest else {}
        scope = step_scope()
        assert scope is not None
        outcome: Outcome = await scope.call_async(doing(tool, run), (), {**arguments, **seen})
        if outcome.context:
            before.apply(outcome.context)
    if outcome.unstorable:
        raise UsageError(
            f"`{tool.name}` changed `{outcome.unstorable[0]}` of the shared context in a way that "
            "no checkpoint can hold, so a replay would miss it. Keep plain values there, or "
            "begin the field's name with an underscore."
        )
    return outcome


def _turn() -> asyncio.Lock:
    """Calls that share a context take turns, or nobody could tell which made a change."""
    scope = step_scope()
    assert scope is not None
    return _turns.setdefault(scope, {}).setdefault(asyncio.get_running_loop(), asyncio.Lock())
