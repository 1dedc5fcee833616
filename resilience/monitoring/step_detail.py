"""Read one step in full: its revisions with their signatures, its side effects and its failures."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from resilience.access.actors import Actor
from resilience.access.masking import masked
from resilience.authoring.json_schemas import stored_json
from resilience.db import queries
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Effect, Failure, ModelCall
from resilience.db.records.checkpoints import Record, Verdict, verify
from resilience.diagnosis.failure_list import FailureView, failure_views
from resilience.json_diff import differences
from resilience.monitoring.effect_list import EffectView, effect_views
from resilience.monitoring.task_detail import Usage, usage_of
from resilience.monitoring.task_list import find_task
from resilience.statuses import CheckpointState
from resilience.tasks.checkpoints import inputs_of, records, resolve_step
from resilience.validation import storable

_REVISIONS_SHOWN = 20
_CHANGES_SHOWN = 10


@dataclass(frozen=True)
class Revision:
    """One version of a step's checkpoint. A rerun or an edit adds a new revision."""

    revision: int
    state: str
    kind: str
    name: str
    version: str
    schema_version: int
    author: str
    reason: str
    degraded_reason: str
    # The parameters, model and experiment arm that it ran with, and the fallbacks that answered.
    details: dict[str, Any]
    input: Any
    output: Any
    # The fields of the input that differ from the revision before: why it ran again.
    input_changes: list[str]
    input_hash: str
    output_hash: str
    trace_id: str
    key_id: str
    signature: str
    # Why the revision cannot be trusted. Empty if its hash and signature are valid.
    problem: str
    created_at: datetime


@dataclass(frozen=True)
class StepDetail:
    """One step with its revisions, side effects, failures and model usage."""

    task: str
    path: str
    # Newest first.
    revisions: list[Revision]
    # Its own side effect, or those of the tools that it called.
    effects: list[EffectView]
    failures: list[FailureView]
    # Covers the model calls of this step and of the steps inside it.
    usage: Usage


def show_step(actor: Actor, task_id: str | int, step: str) -> StepDetail:
    """Return a step in full, given its path or an ending that only its path has."""
    task = find_task(actor, task_id)
    checkpoints = Checkpoint.objects.filter(task_id=task.pk)
    failures = Failure.objects.filter(task_id=task.pk).exclude(path="")
    path = storable(step)
    effects = Effect.objects.filter(task_id=task.pk)
    inside = queries.within(path)
    if not (checkpoints.filter(path=path).exists() or effects.filter(inside).exists()):
        others = (failures.values_list("path"), effects.values_list("path"))
        path = resolve_step(
            task.pk, step, sorted(checkpoints.values_list("path", flat=True).union(*others))
        )
        inside = queries.within(path)
    newest = list(records(checkpoints.filter(path=path).order_by("-revision")[:_REVISIONS_SHOWN]))
    shown: list[Revision] = []
    earlier_input: Any = None
    for record, given in reversed(list(zip(newest, inputs_of(newest), strict=True))):
        arguments = None if record.state == CheckpointState.VOID else given
        changed = differences(earlier_input, arguments) if earlier_input and arguments else ()
        shown.insert(
            0,
            _revision_view(
                record, arguments, [one.field for one in islice(changed, _CHANGES_SHOWN)]
            ),
        )
        earlier_input = arguments or earlier_input
    detail = StepDetail(
        str(task.pk),
        path,
        shown,
        effect_views(effects.filter(inside)),
        failure_views(failures.filter(path=path)),
        usage_of(ModelCall.objects.filter(inside, task_id=task.pk)),
    )
    return masked(actor, detail, [task.pk])


def _revision_view(record: Record, arguments: Any, input_changes: list[str]) -> Revision:
    verdict = verify(keyring(), record)
    shared = {k: v for k, v in record._asdict().items() if k in Revision.__annotations__}
    shared.update(
        details=stored_json(record.details) or {},
        input=arguments,
        output=stored_json(record.output),
    )
    return Revision(
        **shared,
        degraded_reason=record.degraded,
        input_changes=input_changes,
        problem="" if verdict is Verdict.VALID else verdict.value,
    )
