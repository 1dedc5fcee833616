"""Run an agent, a read-only tool or a model as a step, with its timeout and its retries."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from resilience.authoring.contracts import Arguments
from resilience.authoring.steps import Step
from resilience.authoring.values import Encoded
from resilience.db.database import now
from resilience.diagnosis.causes import Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure, failed_steps, step_failures
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.fallbacks.planning import plan_for
from resilience.engine.fallbacks.running import (
    answer_by_force,
    degrade,
    give_up,
    is_forced,
    must_stay_with_fallback,
)
from resilience.engine.fallbacks.saving import check_confidence, save_own
from resilience.engine.recovery import model_budgets
from resilience.engine.recovery.decision import rules_out_fallback
from resilience.engine.recovery.dependency_limiter import Permit, admitted
from resilience.engine.recovery.failed_attempts import Attempt, check_input, respond
from resilience.engine.recovery.reruns import forget_answers
from resilience.engine.replay import kept_turns
from resilience.engine.signals import Unwind
from resilience.engine.state.history import NO_ATTEMPTS
from resilience.engine.state.step_scope import Call, StepScope
from resilience.engine.timeouts import Result, call_until, timed_out
from resilience.errors import StepFailed
from resilience.fallback_rules import drill_faults


def run_step(scope: StepScope, step: Step[..., Any], path: str, arguments: Arguments) -> Encoded:
    """Return the step's checkpoint, or run the step until it or a fallback has an output."""
    if step.kind == "model":
        arguments = kept_turns.as_stored(scope, step, path, arguments)
    was_called = path in scope.history.visited
    checkpoint = StepCheckpoint(
        scope, path, step.kind, step.name, arguments, step.version, step.schema_version
    )
    if (saved := checkpoint.replay(step.contract.output, step.migrations)) is not None:
        return saved
    scope.task.before_call(path, calls_steps=step.kind == "agent")
    plan, arguments = plan_for(scope, step, arguments)
    call, retry_state = Call(scope, step, path, arguments, plan), checkpoint.retry_state
    # An attempt before a wait may have changed the values.
    values = step.contract.reread(arguments.texts) if was_called else arguments.values
    if earlier := scope.history.gave_up.get(path):
        is_this_run = earlier.revision == checkpoint.revision
        if is_this_run and plan.fallbacks and must_stay_with_fallback(call, earlier.created_at):
            retry_state = retry_state if retry_state.is_over else NO_ATTEMPTS.after(earlier)
        # An unsure answer is not stored, and may yet be needed: its code runs again to have it.
        is_unsure = retry_state.error_type == "LowConfidence" and not scope.ledger.begun_inside(
            path
        )
        if retry_state.action in (Action.FALLBACK, Action.SKIP) and not is_unsure:
            return give_up(call, checkpoint, retry_state, scope.history.failed_inside(path))
        if not is_this_run and earlier.cause == Cause.BAD_OUTPUT:
            forget_answers(scope, path, earlier.created_at)
    while True:
        if retry_state.retry_at is not None:
            upcoming = f"attempt {retry_state.attempts + 1} of {step.budget.attempts}"
            scope.wait_until(
                retry_state.retry_at, f"`{path}` failed, and {upcoming} is next.", path
            )
        scope.check_may_start()
        scope.ledger.release(scope, path)
        attempt = Attempt(call, checkpoint.revision, retry_state, now())
        output, error, permit = _attempt(attempt, checkpoint, values)
        if output is not None:
            return output
        behind = failed_steps(error) if error else []
        if isinstance(error, StepFailed):
            return _follow_inner_failure(attempt, checkpoint, error, behind)
        diagnosed = permit.refusal or permit.diagnosed
        assert diagnosed is not None
        respond(attempt, diagnosed, permit)
        retry_state = checkpoint.retry_state
        if retry_state.retry_at is None:
            return give_up(call, checkpoint, retry_state, behind, diagnosed.partial)
        values = step.contract.reread(arguments.texts)


def _attempt(
    attempt: Attempt, checkpoint: StepCheckpoint, values: Mapping[str, Any]
) -> tuple[Encoded | None, BaseException | None, Permit]:
    """Make one attempt. Returns the saved output, or the error with its diagnosis on the permit."""
    call = attempt.call
    scope, step, plan = call.scope, call.step, call.plan
    if refusal := check_input(attempt):
        return None, None, refusal
    if plan.forced and is_forced(call):
        return answer_by_force(call, checkpoint), None, Permit()
    if (step.dependency is None and step.kind != "model") or scope.task.is_dry:
        return _run(attempt, checkpoint, values, Permit())
    may_wait = not scope.could_do_without(plan, call.path)
    with (
        model_budgets.reserved(call) as refused,
        admitted(scope, step, call.path, may_wait=may_wait, refusal=refused) as permit,
    ):
        if permit.refusal:
            return None, None, permit
        if permit.limiter:
            attempt.started_at = now()
            permit.limiter.count_attempt(attempt.number)
        return _run(attempt, checkpoint, values, permit)


def _run(
    attempt: Attempt, checkpoint: StepCheckpoint, values: Mapping[str, Any], permit: Permit
) -> tuple[Encoded | None, BaseException | None, Permit]:
    call = attempt.call
    scope, step = call.scope, call.step
    if injected := scope.task.write(lambda: drill_faults.injected(step), dry=None):
        permit.diagnosed = injected
        return None, None, permit
    timeout, ends = _time_allowed(attempt)
    # A complaint about an agent's output is for the models that the agent asks.
    feedback = attempt.retry_state.feedback or (scope.feedback if step.kind == "model" else "")
    inherited = scope.inherited.inside(step, call.path, call.plan)
    inner = scope.enter_step(call.path, attempt.number, inherited, feedback)
    attempt.model_uses = inner.model_uses
    if permit.is_exclusive:
        inner.holder = inner
    try:
        with inner.as_attempt(attempt.started_at):
            value, error = _call(inner, step, values, ends) or (None, timed_out(timeout, inner))
    finally:
        attempt.started_at = inner.began_at or attempt.started_at
        if step.kind == "model":
            model_budgets.charge(scope, call.path, inner.model_uses, attempt.started_at)
    if error is not None:
        if not isinstance(error, StepFailed):
            permit.diagnosed = _unless_already_retried(attempt.diagnose(error), error)
        return None, error, permit
    try:
        output = step.accept(value, call.arguments)
        if call.plan.model:
            check_confidence(call, output)
    except Exception as invalid:
        permit.diagnosed = attempt.diagnose(invalid).as_bug_if_unstorable(invalid)
        return None, invalid, permit
    permit.succeeded = True
    began, degraded = attempt.started_at, inner.degradation()
    return save_own(call, checkpoint, output, attempt.number, began, degraded), None, permit


def _follow_inner_failure(
    attempt: Attempt, checkpoint: StepCheckpoint, inner: StepFailed, behind: list[str]
) -> Encoded:
    """Handle the failure of an inner step, which has had its own retries and record."""
    reported = (inner.error_type, inner.message, inner.cause, attempt.number, behind)
    failure = StepFailed(
        checkpoint.path,
        *reported,
        None,
        rules_out_fallback(inner),
        inner.dependency,
        inner.drill_id,
    )
    seconds = attempt.retry_state.seconds + (now() - attempt.started_at).total_seconds()
    last = attempt.call.scope.history.last_failure(inner)._replace(seconds=seconds)
    return degrade(attempt.call, checkpoint, failure, last, attempt.started_at)


def _unless_already_retried(diagnosed: DiagnosedFailure, error: BaseException) -> DiagnosedFailure:
    """Rule out a retry of an error that was raised over a failed inner step.

    A retry would only meet that step's stored failure again.
    """
    inner = step_failures(error)
    if not inner or diagnosed.diagnosis.action in (Action.HOLD, Action.REPLAY_UPSTREAM):
        return diagnosed
    is_final = diagnosed.diagnosis.action is Action.FAIL or any(map(rules_out_fallback, inner))
    return diagnosed.with_action(Action.FAIL if is_final else Action.FALLBACK)


def _time_allowed(attempt: Attempt) -> tuple[float | None, float | None]:
    """Return the attempt's timeout, and the time at which it or the deadline runs out."""
    step = attempt.call.step
    timeout, seconds = step.timeout, step.budget.seconds
    if seconds is not None:
        timeout = min(timeout or seconds, max(seconds - attempt.retry_state.seconds, 0))
    allowed = [t for t in (timeout, attempt.call.scope.task.seconds_left()) if t is not None]
    return timeout, time.monotonic() + min(allowed) if allowed else None


def _call(
    scope: StepScope, step: Step[..., Any], values: Mapping[str, Any], ends: float | None
) -> Result | None:
    """Call the function once. Signals are raised, errors are returned, and None is a timeout."""
    result = call_until(
        scope, lambda: step.contract.invoke(step.function, values), ends, is_async=step.is_async
    )
    if result is None:
        scope.task.seconds_left()
        return None
    if result[1] is not None or scope.signal:
        scope.await_inner_steps()
    # The function may have swallowed or wrapped a signal; the scope remembers it.
    scope.check()
    if isinstance(result[1], Unwind):
        raise result[1]
    return result
