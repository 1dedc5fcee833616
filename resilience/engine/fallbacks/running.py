"""Handle a step that has no answer: try its fallbacks, wait for its dependency, or fail it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from datetime import datetime
from typing import NoReturn

from resilience import step_paths
from resilience.authoring.degradations import FORCED
from resilience.authoring.fallbacks import Fallback, Fidelity, Skip
from resilience.authoring.values import Encoded
from resilience.db.database import now
from resilience.db.records.ledger import Entry
from resilience.diagnosis.causes import OUTAGES, Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.effects import undo
from resilience.engine.fallbacks import answers
from resilience.engine.fallbacks.answers import Answer
from resilience.engine.fallbacks.saving import save_answer
from resilience.engine.recovery import dependency_limiter
from resilience.engine.recovery.decision import rules_out_fallback
from resilience.engine.recovery.reruns import invalidate
from resilience.engine.state.history import RetryState
from resilience.engine.state.step_scope import Call
from resilience.errors import InvalidValue, NoAnswer, StepFailed
from resilience.fallback_rules.drill_faults import is_from_drill
from resilience.fallback_rules.rules import in_order
from resilience.statuses import CheckpointState


def give_up(
    call: Call,
    checkpoint: StepCheckpoint,
    retry_state: RetryState,
    behind: Sequence[str] = (),
    partial: str = "",
) -> Encoded:
    """Stop retrying a step, and try its fallbacks. `partial` is a refused output, if any."""
    failure = retry_state.failure(checkpoint.path, behind)
    if call.step.dependency and retry_state.cause in OUTAGES:
        failure.dependency = call.step.dependency.name
    return degrade(call, checkpoint, failure, retry_state, now(), partial)


def answer_by_force(call: Call, checkpoint: StepCheckpoint) -> Encoded:
    """Answer from the fallbacks that an operator has forced, without trying the step."""
    message = (
        f"an operator has forced it to its {call.plan.forced} fallbacks, and none has an answer"
    )
    failure = StepFailed(
        checkpoint.path, "NoAnswer", message, FORCED, checkpoint.retry_state.attempts + 1
    )
    return degrade(call, checkpoint, failure, RetryState(layer=call.plan.forced), now())


def is_forced(call: Call) -> bool:
    """Whether an operator's level sends this call straight to its fallbacks.

    A call still runs its own code if that has begun a side effect, or contains an edited step.
    """
    if not call.plan.forced:
        return False
    return not (_own_effects(call) or call.scope.history.has_edit_inside(call.path))


def must_stay_with_fallback(call: Call, gave_up_at: datetime) -> bool:
    """Whether a step that gave up must not run its own code again, because of side effects.

    Effects that its own code has begun since then do not count. They show that it already runs
    again.
    """
    since = {entry.key for entry in _own_effects(call) if entry.sent_at > gave_up_at}
    return any(one.key not in since for one in call.scope.ledger.begun_inside(call.path))


def _own_effects(call: Call) -> list[Entry]:
    names = {one.name for one in call.step.fallbacks} | {call.step.name}
    return [
        entry
        for entry in call.scope.ledger.begun_inside(call.path)
        if _branch_of(call, entry) not in names
    ]


def _branch_of(call: Call, entry: Entry) -> str:
    """Return the name of the step directly inside the call that contains the effect."""
    return step_paths.name_of(entry.path.removeprefix(f"{call.path}/").partition("/")[0])


def degrade(
    call: Call,
    checkpoint: StepCheckpoint,
    failure: StepFailed,
    last: RetryState,
    started_at: datetime,
    partial: str = "",
) -> Encoded:
    """Return the first answer that a fallback gives, or fail the step.

    `last` is the attempt behind the failure, of this step or of one inside it.
    """
    scope, ledger = call.scope, call.scope.ledger
    if not (untried := [] if failure.final else _candidates(call, failure, last)):
        _fail(call, checkpoint, failure, started_at)
    undo.reconcile_all(scope, ledger.begun_inside(checkpoint.path))
    # A fallback that has acted goes first, or another would do its work again.
    acted = {_branch_of(call, entry) for entry in ledger.begun_inside(checkpoint.path)}
    untried.sort(key=lambda one: one.name not in acted)
    own = [entry.key for entry in _own_effects(call)]
    while untried and not failure.final:
        fallback = untried.pop(0)
        if fallback.cost_ms and fallback.cost_ms / 1_000 > _seconds_left(call, last):
            continue
        ledger.release(scope, checkpoint.path)
        with scope.history.falling_back(checkpoint.path, failure):
            found = _try(call, fallback, failure, partial, is_last=not untried)
        if found:
            if found.is_its_own:
                ledger.claim_all(scope, own, checkpoint.path)
            return save_answer(call, checkpoint, fallback, found, failure, started_at)
    return _fail(call, checkpoint, failure, started_at)


def _candidates(call: Call, failure: StepFailed, last: RetryState) -> list[Fallback]:
    plan, is_by_force = call.plan, failure.cause == FORCED
    fitting = [
        one
        for one in plan.fallbacks
        if is_by_force or plan.controls.rule(one.name).covers(failure.cause, last.pattern)
        # These two run the step's own code, which the operator has switched off.
        if not is_by_force or one.kind not in ("ladder", "fidelity")
    ]
    if last.wanted is Action.SKIP and (skips := [one for one in fitting if isinstance(one, Skip)]):
        return list(skips)
    layer = last.layer or (
        "output" if plan.find(Fidelity) and failure.cause == Cause.BAD_OUTPUT else ""
    )
    return in_order(fitting, plan.controls, layer, insist=is_by_force)


def _try(
    call: Call, fallback: Fallback, failure: StepFailed, partial: str, *, is_last: bool
) -> Answer | None:
    task, owner = call.scope.task, (call.plan.owner or call.step).name
    try:
        return answers.answer(call, fallback, failure, partial, is_last=is_last)
    except NoAnswer:
        return None
    except StepFailed as also:
        failure.behind += [also.path, *also.behind]
        # A guard or a person said no, and the next fallback must not bypass that.
        failure.final = rules_out_fallback(also) and also.cause != Cause.BUG
        is_at_fault = not (
            is_from_drill(also)
            or failure.final
            or also.cause in OUTAGES
            or also.error_type == "NoAnswer"
        )
    except Exception as error:
        diagnosed = task.diagnose(error)
        if isinstance(error, InvalidValue):
            diagnosed = DiagnosedFailure.known(
                diagnosed.error_type, diagnosed.message, Cause.CONTRACT
            )
        place = {"path": call.path, "name": f"{owner}.{fallback.name}", "agent": owner}
        call.scope.history.record_failure(diagnosed, Action.FALLBACK, **place)
        is_at_fault = True
    if is_at_fault and not is_from_drill(failure):
        call.plan.count("failed", fallback.name)
    return None


def _seconds_left(call: Call, last: RetryState) -> float:
    allowed = call.step.budget.seconds
    limits = (call.scope.seconds_left(), None if allowed is None else allowed - last.seconds)
    return min((limit for limit in limits if limit is not None), default=float("inf"))


def _fail(
    call: Call, checkpoint: StepCheckpoint, failure: StepFailed, started_at: datetime
) -> NoReturn:
    """Fail the step, or make it wait if its dependency's breaker is open.

    The step did not wait at first, because a fallback might have answered.
    """
    scope, name = call.scope, failure.dependency
    if (
        failure.final
        or not name
        or scope.could_do_without()
        or not dependency_limiter.is_worth_waiting(scope, name)
    ):
        checkpoint.fail(failure, started_at)
    with contextlib.suppress(StepFailed):
        checkpoint.fail(failure, started_at)
    for path in (*failure.behind, checkpoint.path):
        record = scope.history.latest.get(path)
        if record and record.state == CheckpointState.FAILED:
            invalidate(scope, record)
    scope.degraded_steps.pop(checkpoint.path, None)
    dependency_limiter.wait_in_queue(
        scope, name, checkpoint.path, "its breaker is open, and no fallback has an answer"
    )
