"""Call a tool that has a side effect, and record its outcome, however late that comes."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import json
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from resilience import limits
from resilience.authoring.contracts import NO_ARGUMENTS, Arguments
from resilience.authoring.sent_requests import WriteKeys, Writes, watched_writes, write_keys
from resilience.authoring.tools import Tool, Undo
from resilience.db.database import now
from resilience.db.records import questions
from resilience.db.records.ledger import Entry
from resilience.diagnosis.symptoms import symptoms_of
from resilience.engine.blocked_loop import strict_timeout
from resilience.engine.effects import rules
from resilience.engine.event_loop import on_thread
from resilience.engine.instrumentation.clients import watch_clients
from resilience.engine.recovery import model_budgets
from resilience.engine.signals import Unwind
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.engine.state.step_scope import StepScope
from resilience.engine.timeouts import Result, call_until, timed_out
from resilience.errors import InvalidValue, NotDone
from resilience.hashing import members
from resilience.redaction import clean
from resilience.statuses import EffectState
from resilience.tasks import transitions

# The keys whose calls are still running on this process's threads, abandoned or not.
in_flight_here: list[str] = []


def send(
    scope: StepScope, tool: Tool[..., Any], intent: Entry, attempt: int
) -> BaseException | None:
    """Call the tool, and record the outcome in the ledger. Returns the call's error, if any."""
    call = _Call(scope.enter_effect(intent.path, attempt, intent.key), tool, intent)
    with call.scope.as_attempt(intent.sent_at):
        ends = time.monotonic() + (tool.timeout or 0)
        function = call.run_async if tool.is_async else call.run
        call_until(
            call.scope,
            function,
            ends,
            is_async=tool.is_async,
            is_effect=True,
            may_extend=call.extend,
        )
    if call.scope.model_uses:
        model_budgets.charge(scope, intent.path, list(call.scope.model_uses), intent.sent_at)
    if call.is_first():
        # After a fence it stays `sent`, so that the next pass waits for it.
        scope.check_not_revoked()
        unknown = {"state": EffectState.UNKNOWN.value}
        scope.ledger.amend(intent.key, lambda e: unknown if e.state == EffectState.SENT else None)
        return timed_out(tool.timeout, call.scope)
    call.record(late=scope.revoked)
    scope.check_not_revoked()
    return call.error


class _Call:
    """One send of a side effect. The call and the wait for it both end, and the second records it.

    For a call that is on time, that is the waiting thread, which has just written the intent.
    Writing from two threads is about half as slow again.
    """

    def __init__(self, scope: StepScope, tool: Tool[..., Any], intent: Entry) -> None:
        watch_clients()
        self._writes = Writes()
        self.scope = scope
        self._tool = tool
        self._intent = intent
        self._made_at = time.monotonic()
        self._first = threading.Lock()
        self._value: Any = None
        # The seconds that the ledger has added to the call's time.
        self._extension = 0.0
        self.error: BaseException | None = None
        in_flight_here.append(intent.key)

    def is_first(self) -> bool:
        return self._first.acquire(blocking=False)

    def extend(self, seconds: float) -> bool:
        """Let the call land this much later than its intent said. Returns False if it may not."""
        lands_by = {"lands_by_at": self._intent.lands_by_at + timedelta(seconds=seconds)}
        try:
            self.scope.ledger.amend(
                self._intent.key, lambda entry: lands_by if entry.awaits_outcome else None
            )
        except Unwind:
            return False
        self._extension = seconds
        return True

    def run(self) -> None:
        try:
            self._value = self._begin()
        except BaseException as error:
            self.error = error
        watched_writes.set(None)
        if not self.is_first():
            self.record(late=True)

    async def run_async(self) -> None:
        # Cancelled before the engine would trust that it can no longer land.
        ends = self._made_at + ((self._tool.timeout or 0) + self._tool.lands_within) / 2
        try:
            async with strict_timeout(lambda: ends + self._extension):
                # After a blocked loop, the waiting thread either extends the call or revokes it.
                while self.scope.excused_seconds and self._is_late() and not self.scope.revoked:
                    await asyncio.sleep(0.01)
                self._value = await self._begin()
        except BaseException as error:
            self.error = error
        watched_writes.set(None)
        if not self.is_first():
            await on_thread(lambda: self.record(late=True))

    def record(self, *, late: bool) -> None:
        task, intent, error = self.scope.task, self._intent, self.error
        done = as_done(self._tool, self._value, intent) if error is None else None
        refused = error is not None and rules.surely_not_done(
            symptoms_of(error), self._writes.may_have_landed
        )
        self._writes.close()

        def outcome(entry: Entry) -> dict[str, Any] | None:
            if entry.state == EffectState.DONE:
                return None
            if done or entry.sends != intent.sends or not entry.awaits_outcome:
                return done
            after = rules.state_after_error(refused=refused, doubted=bool(entry.doubted))
            return {"state": after.value, "ended_at": now()}

        try:
            entry = self.scope.ledger.amend(intent.key, outcome, fenced=False)
        finally:
            in_flight_here.remove(intent.key)
        task.progressed |= entry.state == EffectState.DONE
        if late and not entry.awaits_outcome:
            task.persist(lambda: _announce_late(task, entry), even_if_fenced=True)

    def _is_late(self) -> bool:
        waited = (now() - self._intent.sent_at).total_seconds()
        return waited > (self._tool.timeout or 0) + self._extension

    def _begin(self) -> Any:
        # A process that froze after the intent must not send what others have since ruled out.
        if self.scope.revoked or self._is_late():
            raise NotDone("it was not sent") from TimeoutError()
        watched_writes.set(self._writes)
        write_keys.set(WriteKeys(self._intent.key))
        return self._tool.apply(self._tool.function, self._intent.arguments)


def call_hook(
    scope: StepScope, tool: Tool[..., Any], hook: Callable[..., Any], entry: Entry
) -> Result:
    """Run a guard or a lookup. Nothing in it is replayed, so it always sees the present."""
    scope.task.before_call(entry.path)
    inner = scope.enter_effect(entry.path, scope.attempt, entry.key)

    async def call_async() -> Any:
        return await tool.apply(hook, entry.arguments)

    is_async = inspect.iscoroutinefunction(hook) or getattr(hook, "is_async", False)
    call = call_async if is_async else lambda: tool.apply(hook, entry.arguments)
    with inner.as_attempt(now()):
        result = call_until(inner, call, time.monotonic() + (tool.timeout or 0), is_async=is_async)
    scope.check_not_revoked()
    return result or (None, timed_out(tool.timeout, inner))


def as_done(tool: Tool[..., Any], value: Any, entry: Entry) -> dict[str, Any]:
    """Return the columns of an effect that has happened.

    A result that breaks its contract is kept as it came, because the effect has still happened.
    """
    done = {"state": EffectState.DONE.value, "ended_at": now(), "problem": "", "output": "null"}
    if isinstance(tool, Undo):
        return done
    try:
        sent = arguments_of(entry) if tool.output_checks else NO_ARGUMENTS
        return {**done, "output": tool.accept(value, sent).text}
    except Exception as error:
        return {**done, "output": _raw(tool, value), "problem": clean(str(error))}


def arguments_of(entry: Entry) -> Arguments:
    """Return an entry's stored arguments in the form that checks take."""
    return Arguments(members(entry.arguments), {}, entry.input_hash)


def _raw(tool: Tool[..., Any], value: Any) -> str:
    with contextlib.suppress(InvalidValue):
        return tool.contract.output.for_display(value)
    return json.dumps(clean(ascii(value), limits.REASON_LENGTH * 50))


def _announce_late(task: ClaimedTask, entry: Entry) -> None:
    """Wake a task that may be waiting, or held, for an outcome that came late."""
    questions.withdraw_about(entry.task_id, entry.key)
    transitions.wake(entry.task_id, task.notify_workers)
