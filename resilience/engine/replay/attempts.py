"""Run an agent, a read-only tool or a model: attempt it under its timeout, and act on failures."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from resilience.authoring.contracts import Arguments
from resilience.authoring.steps import Step
from resilience.authoring.values import Encoded
from resilience.db.database import now
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure, failed_steps, step_failures
from resilience.engine.degrading import drills
from resilience.engine.degrading.answers import Call
from resilience.engine.degrading.fallbacks import (
    answer_by_force,
    degrade,
    give_up,
    is_forced,
    must_stay_with_fallback,
)
from resilience.engine.degrading.plans import plan_for
from resilience.engine.degrading.results import check_confidence, save_own
from resilience.engine.recovery import spending
from resilience.engine.recovery.decision import rules_out_fallback
from resilience.engine.recovery.gates import Ticket, admitted
from resilience.engine.recovery.replays import forget_answers
from resilience.engine.recovery.responses import Attempt, check_entry, respond
from resilience.engine.replay.calls import Result, call_until, timed_out
from resilience.engine.replay.history import NOTHING_SPENT
from resilience.engine.replay.slots import Slot
from resilience.engine.signals import Unwind
from resilience.errors import StepFailed

if TYPE_CHECKING:
    from resilience.engine.replay.scope import Scope


def run_step(scope: Scope, step: Step[..., Any], path: str, arguments: Arguments) -> Encoded:
    slot = Slot(scope, path, step.kind, step.name, arguments, step.version, step.schema_version)
    if (saved := slot.replay(step.contract.output, step.migrations)) is not None:
        return saved
    plan, arguments = plan_for(scope, step, arguments)
    call, spent, values = Call(scope, step, path, arguments, plan), slot.spent, arguments.values
    if earlier := scope.state.history.gave_up.get(path):
        is_this_run = earlier.revision == slot.revision
        if is_this_run and plan.fallbacks and must_stay_with_fallback(call, earlier.created_at):
            spent = spent if spent.is_over else NOTHING_SPENT.after(earlier)
        # An unsure answer is not stored, and may yet be needed: its code runs again to have it.
        is_unsure = spent.error_type == "LowConfidence" and not scope.state.ledger.begun_inside(
            path
        )
        if spent.action in (Action.FALLBACK, Action.SKIP) and not is_unsure:
            return give_up(call, slot, spent, scope.state.history.failed_inside(path))
        if not is_this_run and earlier.cause == Cause.BAD_OUTPUT:
            forget_answers(scope, path, earlier.created_at)
    while True:
        if spent.retry_at is not None:
            turn = f"attempt {spent.attempts + 1} of {step.budget.attempts}"
            scope.wait_until(spent.retry_at, f"`{path}` failed, and {turn} is next.", path)
        scope.check_may_start()
        scope.state.ledger.release(scope, path)
        attempt = Attempt(call, slot.revision, spent, now())
        output, error, ticket = _attempt(attempt, slot, values)
        if output is not None:
            return output
        behind = failed_steps(error) if error else []
        if isinstance(error, StepFailed):
            return _follow_inner_failure(attempt, slot, error, behind)
        finding = ticket.refusal or ticket.finding
        assert finding is not None
        respond(attempt, finding, ticket)
        spent = slot.spent
        if spent.retry_at is None:
            return give_up(call, slot, spent, behind, finding.partial)
        values = step.contract.reread(arguments.texts)


def _attempt(
    attempt: Attempt, slot: Slot, values: Mapping[str, Any]
) -> tuple[Encoded | None, BaseException | None, Ticket]:
    """The saved output; or the error, with its finding on the ticket."""
    call = attempt.call
    scope, step, plan = call.scope, call.step, call.plan
    if refusal := check_entry(attempt):
        return None, None, refusal
    if plan.forced and is_forced(call):
        return answer_by_force(call, slot), None, Ticket()
    if step.dependency is None and step.kind != "model":
        return _run(attempt, slot, values, Ticket())
    may_wait = not scope.could_do_without(plan, call.path)
    with (
        spending.reserved(call) as refused,
        admitted(scope, step, call.path, may_wait=may_wait, refusal=refused) as ticket,
    ):
        if ticket.refusal:
            return None, None, ticket
        if ticket.gate:
            attempt.started_at = now()
            ticket.gate.count_attempt(attempt.number)
        return _run(attempt, slot, values, ticket)


def _run(
    attempt: Attempt, slot: Slot, values: Mapping[str, Any], ticket: Ticket
) -> tuple[Encoded | None, BaseException | None, Ticket]:
    call = attempt.call
    scope, step = call.scope, call.step
    if injected := scope.state.persist(lambda: drills.injected(step)):
        ticket.finding = injected
        return None, None, ticket
    timeout, ends = _time_allowed(attempt)
    # A complaint about an agent's output is for the models that the agent asks.
    feedback = attempt.spent.feedback or (scope.feedback if step.kind == "model" else "")
    around = scope.around.inside(step, call.path, call.plan, ends)
    inner = scope.enter_step(call.path, attempt.number, around, feedback)
    attempt.model_uses = inner.model_uses
    try:
        with inner.as_attempt(attempt.started_at):
            value, error = _call(inner, step, values, ends) or (None, timed_out(timeout))
    finally:
        if step.kind == "model":
            spending.charge(scope, call.path, inner.model_uses, attempt.started_at)
    if error is not None:
        if not isinstance(error, StepFailed):
            ticket.finding = _unless_already_retried(attempt.examine(error), error)
        return None, error, ticket
    try:
        output = step.accept(value, call.arguments)
        if call.plan.model:
            check_confidence(call, output)
    except Exception as misfit:
        ticket.finding = attempt.examine(misfit).as_bug_if_unstorable(misfit)
        return None, misfit, ticket
    ticket.succeeded = True
    began, degraded = attempt.started_at, inner.degradation()
    return save_own(call, slot, output, attempt.number, began, degraded), None, ticket


def _follow_inner_failure(
    attempt: Attempt, slot: Slot, inner: StepFailed, behind: list[str]
) -> Encoded:
    """The inner step has had its retries, and has its own record."""
    reported = (inner.error_type, inner.message, inner.cause, attempt.number, behind)
    failure = StepFailed(slot.path, *reported, None, rules_out_fallback(inner), inner.dependency)
    seconds = attempt.spent.seconds + (now() - attempt.started_at).total_seconds()
    last = attempt.call.scope.state.history.last_failure(inner)._replace(seconds=seconds)
    return degrade(attempt.call, slot, failure, last, attempt.started_at)


def _unless_already_retried(finding: DiagnosedFailure, error: BaseException) -> DiagnosedFailure:
    """An error raised over a failed inner step would only meet that step's stored failure again."""
    inner = step_failures(error)
    if not inner or finding.diagnosis.action in (Action.HOLD, Action.REPLAY_UPSTREAM):
        return finding
    is_final = finding.diagnosis.action is Action.FAIL or any(map(rules_out_fallback, inner))
    return finding.wanting(Action.FAIL if is_final else Action.FALLBACK)


def _time_allowed(attempt: Attempt) -> tuple[float | None, float | None]:
    """The attempt's own timeout; and when that or the task's deadline ends it."""
    step = attempt.call.step
    timeout, seconds = step.timeout, step.budget.seconds
    if seconds is not None:
        timeout = min(timeout or seconds, max(seconds - attempt.spent.seconds, 0))
    allowed = [t for t in (timeout, attempt.call.scope.state.seconds_left()) if t is not None]
    return timeout, time.monotonic() + min(allowed) if allowed else None


def _call(
    scope: Scope, step: Step[..., Any], values: Mapping[str, Any], ends: float | None
) -> Result | None:
    """Call the function once. Signals are raised, its errors returned, and None is a timeout."""
    result = call_until(
        scope, lambda: step.contract.invoke(step.function, values), ends, is_async=step.is_async
    )
    if result is None:
        scope.state.seconds_left()
        return None
    if result[1] is not None or scope.signal:
        scope.await_inner_steps(ends)
    # The function may have swallowed or wrapped a signal; the scope remembers it.
    scope.check()
    if isinstance(result[1], Unwind):
        raise result[1]
    return result
