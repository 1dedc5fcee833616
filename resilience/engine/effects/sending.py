"""Call a tool that has a side effect, and record what came of it, however late that is."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import json
import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from resilience.authoring.tools import Tool, Undo
from resilience.engine.eventloop import on_thread
from resilience.engine.failures import clean, symptoms_of
from resilience.engine.replay.calls import Result, call_until, timed_out
from resilience.policy import effects, limits
from resilience.policy.effects import EffectState
from resilience.policy.errors import InvalidValue, NotDone
from resilience.store import questions, statements
from resilience.store.database import database, now
from resilience.store.ledger import Entry

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope
    from resilience.engine.replay.state import PassState

# The keys whose calls are still running on this process's threads, abandoned or not.
in_flight_here: set[str] = set()


def send(scope: Scope, tool: Tool[..., Any], intent: Entry, attempt: int) -> BaseException | None:
    """Returns the error, if there was one. The ledger then says what is known."""
    inner = scope.enter_effect(intent.path, attempt, intent.key)
    inner.requests = []
    timeout = timedelta(seconds=tool.timeout or 0)

    def begin() -> Any:
        in_flight_here.add(intent.key)
        # A process that froze after the intent must not send what others have since ruled out.
        if inner.revoked or now() > intent.sent_at + timeout:
            raise NotDone("it was not sent") from TimeoutError()
        return tool.apply(tool.function, intent.arguments)

    def finish(value: Any, error: BaseException | None) -> BaseException | None:
        try:
            _record(inner, tool, intent, value, error)
        finally:
            in_flight_here.discard(intent.key)
        return error

    def call() -> BaseException | None:
        try:
            value = begin()
        except BaseException as error:
            return finish(None, error)
        return finish(value, None)

    async def call_async() -> BaseException | None:
        value, error = None, None
        try:
            # Cancelled before the engine would trust that it can no longer land.
            async with asyncio.timeout(((tool.timeout or 0) + tool.lands_within) / 2):
                value = await begin()
        except BaseException as raised:
            error = raised
        return await on_thread(lambda: finish(value, error))

    with inner.as_attempt(intent.sent_at):
        ends = time.monotonic() + timeout.total_seconds()
        result = call_until(
            inner,
            call_async if tool.is_async else call,
            ends,
            is_async=tool.is_async,
            is_effect=True,
        )
    if result is not None:
        scope.check_not_revoked()
        if result[1] is not None:
            raise result[1]
        return result[0]  # type: ignore[no-any-return]
    scope.state.ledger.amend(
        intent.key,
        lambda e: {"state": EffectState.UNKNOWN.value} if e.state == EffectState.SENT else None,
        fenced=False,
    )
    return timed_out(tool.timeout)


def call_hook(scope: Scope, tool: Tool[..., Any], hook: Callable[..., Any], entry: Entry) -> Result:
    """Run a guard or a lookup. Nothing in it is replayed, so it always sees the present."""
    inner = scope.enter_effect(entry.path, scope.attempt, entry.key)

    async def call_async() -> Any:
        return await tool.apply(hook, entry.arguments)

    is_async = inspect.iscoroutinefunction(hook) or getattr(hook, "is_async", False)
    call = call_async if is_async else lambda: tool.apply(hook, entry.arguments)
    with inner.as_attempt(now()):
        result = call_until(inner, call, time.monotonic() + (tool.timeout or 0), is_async=is_async)
    scope.check_not_revoked()
    return result or (None, timed_out(tool.timeout))


def as_done(tool: Tool[..., Any], value: Any) -> dict[str, Any]:
    """A result that does not fit its type is kept as it came: the effect has still happened."""
    done = {"state": EffectState.DONE.value, "ended_at": now(), "problem": "", "output": "null"}
    if isinstance(tool, Undo):
        return done
    try:
        return {**done, "output": tool.contract.output.encode(value).text}
    except Exception as error:
        return {**done, "output": _raw(tool, value), "problem": clean(str(error))}


def _raw(tool: Tool[..., Any], value: Any) -> str:
    with contextlib.suppress(InvalidValue):
        return tool.contract.output.for_display(value)
    return json.dumps(clean(ascii(value), limits.REASON_LENGTH * 50))


def _record(
    scope: Scope, tool: Tool[..., Any], intent: Entry, value: Any, error: BaseException | None
) -> None:
    done = as_done(tool, value) if error is None else None
    landed = any(scope.requests or ())
    refused = error is not None and effects.surely_not_done(symptoms_of(error), landed=landed)

    def outcome(entry: Entry) -> dict[str, Any] | None:
        if entry.state == EffectState.DONE:
            return None
        if done or entry.sends != intent.sends or not entry.is_unsettled:
            return done
        state = effects.state_after_error(refused=refused, doubted=bool(entry.doubted))
        return {"state": state.value, "ended_at": now()}

    entry = scope.state.ledger.amend(intent.key, outcome, fenced=False)
    if not entry.is_unsettled:
        scope.state.progressed = True
        if scope.revoked:
            scope.state.persist(lambda: _announce_late(scope.state, entry), even_if_fenced=True)


def _announce_late(state: PassState, entry: Entry) -> None:
    """The task may be waiting, or held, for just this answer."""
    questions.withdraw_about(entry.task_id, entry.key)
    for _, workflow, _ in database().execute(statements.WAKE, (entry.task_id,)):
        state.ring(workflow)
