"""Save a step's output, with a note of any fallback, lighter model or lower fidelity behind it."""

from __future__ import annotations

import contextlib
import json
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import Any

from resilience.authoring.degradations import FORCED, Degradation
from resilience.authoring.fallbacks import Fallback, Fidelity, Ladder, Skip
from resilience.authoring.values import Encoded
from resilience.authoring.workflows import StartOptions
from resilience.db.database import timestamp
from resilience.diagnosis.causes import Cause
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.fallbacks import answers
from resilience.engine.fallbacks.answers import Answer
from resilience.engine.state.fallback_plan import NO_PLAN
from resilience.engine.state.step_scope import Call
from resilience.errors import Erased, InvalidValue, LowConfidence, StepFailed
from resilience.fallback_rules.drill_faults import is_from_drill
from resilience.hashing import json_object, short_digest
from resilience.tasks import starting
from resilience.value_notes import plain_json, to_text

_SUMMARY_LENGTH = 300


def check_confidence(call: Call, output: Encoded) -> None:
    """Raise `LowConfidence` if the answer should be asked of a heavier model."""
    plan, ladder_model = call.plan, call.step.ladder_model
    ladder = ladder_model.ladder if ladder_model and ladder_model.is_heavier else plan.find(Ladder)
    if ladder is None or ladder.step_up_below is None or plan.model == ladder.models[-1]:
        return
    if not plan.controls.rule(ladder.name).covers(Cause.BAD_OUTPUT, "engine.low-confidence"):
        return
    fields = plain_json(output.text)
    confidence = fields.get(ladder.confidence) if isinstance(fields, dict) else None
    if isinstance(confidence, int | float) and confidence < ladder.step_up_below:
        problem = (
            f"`{plan.model}` has a confidence of {confidence:g}, below {ladder.step_up_below:g}."
        )
        raise LowConfidence(problem, output.text, partial=output.text)


def save_own(
    call: Call,
    checkpoint: StepCheckpoint,
    output: Encoded,
    attempt: int,
    started_at: datetime,
    degraded: str,
) -> Encoded:
    """Save the step's own output, which may be from a lighter model or cut to fewer fields."""
    plan, step, forced = call.plan, call.step, []
    if plan is NO_PLAN:
        checkpoint.save(output, attempt, started_at, degraded)
        return output
    if plan.model_passed_over:
        ladder = next(one for one in step.fallbacks if isinstance(one, Ladder))
        forced.append(_describe(call, ladder, plan.model, FORCED))
    if plan.fidelity and (declared := plan.find(Fidelity)):
        codec, levels = step.contract.output, declared.levels
        kept = levels.cut(step.contract.output_type, plain_json(output.text), plan.fidelity)
        detail = f"level {plan.fidelity} of {len(levels.fields)}"
        # If what is left would break the contract, the whole answer is the better one to give.
        with contextlib.suppress(InvalidValue):
            output = step.accept(codec.read(kept), call.arguments)
            forced.append(_describe(call, declared, detail, FORCED))
    said = " ".join(filter(None, (*(_sentence(one, None) for one in forced), degraded)))
    checkpoint.save(output, attempt, started_at, said, _details(call, forced))
    if forced:
        plan.count("forced", forced[-1].rule)
    if plan.remembers and not said:
        answers.remember(call)
    return output


def save_answer(
    call: Call,
    checkpoint: StepCheckpoint,
    fallback: Fallback,
    found: Answer,
    failure: StepFailed,
    started_at: datetime,
) -> Encoded:
    """Save a fallback's answer as the step's checkpoint, marked as degraded."""
    if not found.is_degraded:
        call.plan.details["model"] = found.detail
        return save_own(
            call, checkpoint, found.output, failure.attempts, started_at, found.inner_degradation
        )
    is_by_force = failure.cause == FORCED
    refresh = None if is_by_force else _start_refresh(call, checkpoint, fallback)
    noted = _describe(call, fallback, found.detail, failure.cause, refresh)
    said = _sentence(noted, None if is_by_force else failure, is_skip=isinstance(fallback, Skip))
    checkpoint.save(found.output, failure.attempts, started_at, said, _details(call, [noted]))
    event = "forced" if is_by_force else "drilled" if is_from_drill(failure) else "fired"
    call.plan.count(event, fallback.name)
    return found.output


def _describe(
    call: Call, fallback: Fallback, detail: str, cause: str, refresh: str | None = None
) -> Degradation:
    owner = (call.plan.owner or call.step).name
    return Degradation(
        call.path,
        owner,
        fallback.layer.value,
        fallback.name,
        detail,
        cause,
        fallback.notice,
        refresh,
    )


def _sentence(noted: Degradation, failure: StepFailed | None, *, is_skip: bool = False) -> str:
    detail = f" ({noted.detail})" if noted.detail else ""
    what = (
        "skipped" if is_skip else f"answered by its {noted.layer} fallback `{noted.rule}`{detail}"
    )
    if failure is None:
        return f"`{noted.path}` was {what}, as an operator has set it."
    why = f"{failure.cause} ({failure.error_type}: {failure.message[:_SUMMARY_LENGTH]})"
    return f"`{noted.path}` was {what}, after {why}"


def _details(call: Call, degradations: list[Degradation]) -> str:
    details: dict[str, Any] = dict(call.plan.details)
    if degradations:
        details["degradations"] = list(map(asdict, degradations))
    return json.dumps(details) if details else ""


def _start_refresh(call: Call, checkpoint: StepCheckpoint, fallback: Fallback) -> str | None:
    """Start a task that runs the step again later, and return its id.

    Calls with the same input and subject at about the same time share one such task.
    """
    task, delay, step = call.scope.task, fallback.refresh_after, call.step
    if delay is None or call.scope.ledger.done_beneath(call.path):
        return None
    key = short_digest(task.claim.subject, call.arguments.hash, timestamp() // delay)
    options = StartOptions(key=key, subject=task.claim.subject, delay=delay)
    # The arguments' notes are stored as data, so that the refresher gets them unread.
    refresh = starting.describe(
        f"{step.name}.refresh",
        {"arguments": to_text(json.loads(json_object(checkpoint.arguments.texts)))},
        options,
        task.claim.trace_id,
    )
    with suppress(Erased):
        return str(task.persist(lambda: starting.create(refresh, task.notify_workers))[0])
    return None
