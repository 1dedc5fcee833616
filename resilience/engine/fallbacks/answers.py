"""Get an answer from one fallback: another step, a table, the last good value or another model."""

from __future__ import annotations

import copy
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from resilience.authoring.fallbacks import (
    Fallback,
    Fidelity,
    Ladder,
    LadderModel,
    LastGood,
    Skip,
    Substitute,
    Table,
)
from resilience.authoring.steps import Step
from resilience.authoring.values import Encoded
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.records.checkpoints import Verdict, verify
from resilience.diagnosis.causes import Cause
from resilience.engine.state.step_scope import Call
from resilience.errors import InvalidValue, NoAnswer, StepFailed
from resilience.fallback_rules import decision_tables, last_good
from resilience.hashing import short_digest
from resilience.statuses import CheckpointState

# A heavier model may manage these.
_TOO_HARD = (Cause.CONTEXT_OVERFLOW, Cause.BAD_OUTPUT)


@dataclass(frozen=True)
class Answer:
    """The output that a fallback gave, and how it came about."""

    output: Encoded
    detail: str = ""
    # A heavier model's answer is no worse than the one that was asked for.
    is_degraded: bool = True
    # What degraded inside it, if anything did.
    inner_degradation: str = ""
    # The step itself gave this output or more, so the output relies on the step's effects.
    is_its_own: bool = False


def answer(
    call: Call, fallback: Fallback, failure: StepFailed, partial: str, *, is_last: bool
) -> Answer:
    """Ask one fallback for its answer.

    Raises `NoAnswer` if it has none, and `StepFailed` or `InvalidValue` if it went wrong.
    """
    match fallback:
        case Substitute():
            return Answer(_through(call, fallback.step, is_last=is_last)[0])
        case Table():
            return _from_table(call, fallback)
        case LastGood():
            return _last_good(call, fallback)
        case Fidelity():
            return _rescued(call, fallback, partial)
        case Ladder():
            return _from_another_model(call, fallback, failure, partial, is_last=is_last)
    assert isinstance(fallback, Skip)
    return Answer(call.step.contract.output.encode(None))


def remember(call: Call) -> None:
    """Note the call's checkpoint as the step's last good value for this input."""
    note = (time.monotonic(), _key(call), call.scope.task.claim.id, call.path)
    last_good.pointer_writer().add(note)


def _through(call: Call, other: Step[..., Any], *, is_last: bool) -> tuple[Encoded, str]:
    args, kwargs = call.step.contract.for_substitute(call.arguments, other.contract)
    inner = call.scope.enter(call.path, call.scope.attempt)
    if not is_last:
        inner.inherited = inner.inherited._replace(degradable=call.path)
    inner.run_here()
    try:
        return call.step.accept(
            inner.call(other, args, kwargs), call.arguments
        ), inner.degradation()
    finally:
        inner.close()


def _from_table(call: Call, table: Table) -> Answer:
    rows = call.plan.controls.rows(table.name, table.rows)
    row = decision_tables.first_match(rows, call.step.contract.as_json(call.arguments))
    if row is None:
        raise NoAnswer("no rule matches")
    return Answer(call.step.accept(copy.deepcopy(row.then), call.arguments), row.name)


def _key(call: Call) -> str:
    step = call.step
    return short_digest(step.kind, step.name, step.version, call.scope.subject, call.arguments.hash)


def _last_good(call: Call, declared: LastGood) -> Answer:
    step, scope = call.step, call.scope
    oldest = now() - timedelta(seconds=declared.max_age)
    record = scope.task.persist(
        lambda: last_good.find(_key(call), scope.subject, step.name, oldest)
    )
    wanted = (step.name, step.version, call.arguments.hash, CheckpointState.DONE, "", "")
    if (
        record is None
        or (
            record.name,
            record.version,
            record.input_hash,
            record.state,
            record.degraded,
            record.effects,
        )
        != wanted
        or record.schema_version != step.schema_version
        or record.created_at < oldest
        or verify(keyring(), record) is not Verdict.VALID
    ):
        raise NoAnswer("it has no recent value")
    value = step.contract.output.decode(record.output)
    return Answer(
        step.accept(value, call.arguments), f"from {record.created_at:%Y-%m-%d %H:%M:%S} UTC"
    )


def _rescued(call: Call, declared: Fidelity, partial: str) -> Answer:
    owner, levels = call.plan.owner or call.step, declared.levels
    rescued = (
        levels.rescue(owner.contract.output_type, partial, len(levels.fields)) if partial else None
    )
    if rescued is None:
        raise NoAnswer("an essential field is missing")
    level, values = rescued
    try:
        value = owner.contract.output.read(values)
        output = call.step.accept(call.step.as_output(value), call.arguments)
    except InvalidValue as error:
        raise NoAnswer("what is left does not meet the contract") from error
    return Answer(output, f"level {level} of {len(levels.fields)}", is_its_own=True)


def _from_another_model(
    call: Call, ladder: Ladder, failure: StepFailed, partial: str, *, is_last: bool
) -> Answer:
    start = ladder.models.index(call.plan.model)
    lighter, heavier = ladder.models[:start][::-1], ladder.models[start + 1 :]
    others = heavier if failure.cause in _TOO_HARD else lighter + heavier
    for model in others:
        ladder_model = call.step.on_ladder_model(
            LadderModel(ladder, model, model in heavier, model == others[-1])
        )
        try:
            output, within = _through(call, ladder_model, is_last=is_last and model == others[-1])
        except StepFailed as also:
            failure.behind += [also.path, *also.behind]
            if also.final:
                raise
        else:
            return Answer(output, model, is_degraded=model in lighter, inner_degradation=within)
    if failure.error_type == "LowConfidence" and partial:
        unsure = Encoded(partial, call.step.contract.output.decode(partial))
        return Answer(unsure, f"{call.plan.model}, with low confidence", is_its_own=True)
    raise NoAnswer("no other model answered")
