"""Run an agent or a tool: attempt it under its timeout, and retry what is worth retrying."""

from __future__ import annotations

import random
import time
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from resilience.authoring.contracts import Arguments
from resilience.authoring.steps import Step
from resilience.authoring.values import Encoded
from resilience.engine.failures import examine, failed_steps
from resilience.engine.replay.calls import Result, call_until, timed_out
from resilience.engine.replay.slots import Slot
from resilience.engine.signals import Unwind
from resilience.policy.diagnosis import Cause
from resilience.policy.errors import InvalidValue, StepFailed
from resilience.policy.retries import RetryAt, decide
from resilience.store.database import now

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope


def run_step(scope: Scope, step: Step[..., Any], path: str, arguments: Arguments) -> Encoded:
    slot = Slot(scope, path, step.kind, step.name, arguments, step.version, step.schema_version)
    if (saved := slot.replay(step.contract.output)) is not None:
        return saved
    spent = scope.state.history.attempts.get((path, slot.revision))
    attempt, retry_at = spent[:2] if spent else (0, None)
    values = arguments.values
    while True:
        attempt += 1
        if retry_at is not None:
            reason = f"`{path}` failed, and attempt {attempt} of {step.budget.attempts} is next."
            scope.wait_until(retry_at, reason, path)
        scope.check_may_start()
        scope.state.ledger.release(scope, path)
        started_at = now()
        inner = scope.enter(path, attempt)
        with inner.as_attempt(started_at):
            value, error = _attempt(inner, step, values)
        cause = None
        if error is None:
            try:
                output = step.contract.output.encode(value)
            except Exception as refusal:
                error = refusal
                cause = Cause.BAD_OUTPUT if isinstance(refusal, InvalidValue) else None
            else:
                slot.save(output, attempt, started_at, inner.degradation())
                return output
        retry_at = _follow_failure(slot, step, error, cause, attempt, started_at)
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


def _attempt(scope: Scope, step: Step[..., Any], values: Mapping[str, Any]) -> Result:
    """Call the function once. Signals are raised; its own errors are returned."""
    allowed = [t for t in (step.timeout, scope.state.seconds_left()) if t is not None]
    ends = time.monotonic() + min(allowed) if allowed else None
    result = call_until(
        scope, lambda: step.contract.invoke(step.function, values), ends, is_async=step.is_async
    )
    if result is None:
        scope.state.seconds_left()
        return None, timed_out(step.timeout)
    if result[1] is not None or scope.signal:
        scope.await_inner_steps(ends)
    # The function may have swallowed or wrapped a signal; the scope remembers it.
    scope.check()
    if isinstance(result[1], Unwind):
        raise result[1]
    return result
