"""Run an agent or a tool: attempt it under its timeout, and retry what is worth retrying."""

from __future__ import annotations

import contextvars
import random
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from resilience.authoring.contracts import Arguments
from resilience.authoring.steps import Step
from resilience.authoring.values import Encoded
from resilience.engine.eventloop import shared_loop
from resilience.engine.failures import examine, failed_steps
from resilience.engine.replay.slots import Slot
from resilience.engine.signals import Revoked, Unwind
from resilience.engine.threads import Job, threads
from resilience.policy.diagnosis import Cause
from resilience.policy.errors import InvalidValue, StepFailed, StepTimeout
from resilience.policy.retries import RetryAt, decide
from resilience.store.database import now

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope

# What users' code returned, or what it raised.
Result = tuple[Any, BaseException | None]


def run_step(scope: Scope, step: Step[..., Any], path: str, arguments: Arguments) -> Any:
    slot = Slot(scope, path, step.kind, step.name, arguments, step.version, step.schema_version)
    if (saved := slot.replay(step.contract.output)) is not None:
        return saved.value
    spent = scope.state.history.attempts
    attempt, retry_at = spent.get((path, slot.revision), (0, None))
    values = arguments.values
    while True:
        attempt += 1
        if retry_at is not None:
            reason = f"`{path}` failed, and attempt {attempt} of {step.budget.attempts} is next."
            scope.wait_until(retry_at, reason, path)
        scope.check_may_start()
        started_at = now()
        inner = scope.enter(path, attempt)
        value, error = _attempt(inner, step, values, started_at)
        cause = None
        if error is None:
            try:
                output: Encoded = step.contract.output.encode(value)
            except Exception as refusal:
                error = refusal
                cause = Cause.BAD_OUTPUT if isinstance(refusal, InvalidValue) else None
            else:
                return slot.save(output, attempt, started_at, inner.degradation())
        retry_at = _follow_failure(slot, step, error, cause, attempt, started_at)
        spent[path, slot.revision] = (attempt, retry_at)
        values = step.contract.reread(arguments.texts)


def _follow_failure(
    slot: Slot,
    step: Step[..., Any],
    error: BaseException,
    cause: Cause | None,
    attempt: int,
    started_at: datetime,
) -> datetime:
    """Record the failure, then return when to retry or raise `StepFailed`."""
    behind = failed_steps(error)
    if isinstance(error, StepFailed):
        # The inner step has had its retries, and has its own record.
        failure = StepFailed(
            slot.path, error.error_type, error.message, error.cause, attempt, behind
        )
        slot.fail(failure, started_at)
    finding = examine(error, cause)
    decision = decide(finding.cause, attempt, step.budget, now(), random.random())
    details = {"attempt": attempt, "started_at": started_at}
    if not isinstance(decision, RetryAt):
        slot.record_failure(finding, "fail", **details)
        reported = (finding.error_type, finding.message, finding.cause.value)
        slot.fail(StepFailed(slot.path, *reported, attempt, behind), started_at)
    slot.record_failure(finding, "retry", retry_at=decision.when, **details)
    return decision.when


def _attempt(
    scope: Scope, step: Step[..., Any], values: Mapping[str, Any], started_at: datetime
) -> Result:
    """Call the function once. Signals are raised; its own errors are returned."""
    state = scope.state
    state.in_flight[scope.path] = (scope.attempt, started_at)
    try:
        allowed = [t for t in (step.timeout, state.seconds_left()) if t is not None]
        ends = time.monotonic() + min(allowed) if allowed else None
        result = _call(scope, step, lambda: step.contract.invoke(step.function, values), ends)
        if result is None:
            state.seconds_left()
            return None, StepTimeout(f"no answer within its timeout of {step.timeout:g} s")
        if result[1] is not None or scope.signal:
            scope.await_inner_steps(ends)
        # The function may have swallowed or wrapped a signal; the scope remembers it.
        scope.check()
        if isinstance(result[1], Unwind):
            raise result[1]
        return result
    finally:
        state.in_flight.pop(scope.path, None)
        state.last_step_at = time.monotonic()
        scope.close()


def _call(
    scope: Scope, step: Step[..., Any], function: Callable[[], Any], ends: float | None
) -> Result | None:
    """None if time ran out. A thread cannot be killed, so the code runs on another one."""
    inbox: SimpleQueue[Result] = SimpleQueue()
    scope.on_revoke = lambda: inbox.put((None, Revoked()))
    scope.check()
    give_up: Callable[[], object]
    if step.is_async:
        give_up = shared_loop().submit(_await_in(scope, function, inbox)).cancel
    else:
        job, context = Job(), contextvars.copy_context()
        threads().spawn(lambda: inbox.put(context.run(_run_in, scope, job, function)))
        give_up = job.abandon
    try:
        result = inbox.get(timeout=None if ends is None else max(ends - time.monotonic(), 0))
    except Empty:
        result = None
    scope.on_revoke = None
    if result is None or scope.revoked:
        scope.revoke()
        give_up()
    return result


def _run_in(scope: Scope, job: Job, function: Callable[[], Any]) -> Result:
    scope.activate()
    try:
        scope.check_not_revoked()
        return job.run(function), None
    except BaseException as error:
        return None, error


async def _await_in(scope: Scope, function: Callable[[], Any], inbox: SimpleQueue[Result]) -> None:
    shared_loop().adopt(scope)
    try:
        scope.check_not_revoked()
        inbox.put((await function(), None))
    except BaseException as error:
        inbox.put((None, error))
