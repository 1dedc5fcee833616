"""Open a checkpoint for editing, and say what an edit would do before it is saved."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from resilience.operations import editing, revisions
from resilience.operations.actors import Actor, Role
from resilience.operations.editable import Editable, find_editable
from resilience.operations.reach import SHOWN, Order, Reach, reach_of
from resilience.operations.tasks import find_task
from resilience.policy import paths
from resilience.policy.differences import ABSENT, differences, field_of
from resilience.policy.lineage import Lineage
from resilience.policy.statuses import CheckpointState
from resilience.store.checkpoints import Verdict
from resilience.store.models import Checkpoint, Task

_CHANGES_SHOWN = 200


@dataclass(frozen=True)
class Opened:
    path: str
    revision: int
    # Who made that revision, and why, if it is an edit.
    author: str
    reason: str
    state: str
    schema: dict[str, Any]
    # `ABSENT` if it has none that can be trusted.
    value: Any
    problem: str


@dataclass(frozen=True)
class FieldChange:
    field: str
    # As JSON. Null where there is no such field.
    before: str | None
    after: str | None


@dataclass(frozen=True)
class FieldProblem:
    field: str
    message: str


@dataclass(frozen=True)
class EditPreview:
    path: str
    revision: int
    changes: list[FieldChange]
    problems: list[FieldProblem]
    needs_approval: bool
    # The steps that may run again, and the effects that were sent after this step.
    reach: Reach


def open_checkpoint(actor: Actor, task_id: str | int, step: str) -> Opened:
    target = _open(actor, task_id, step)[1]
    record = target.previous
    return Opened(
        target.path,
        record.revision,
        *((record.author, record.reason) if record.is_edit else ("", "")),
        target.latest[target.path].state if target.path in target.latest else record.state,
        json.loads(target.schema_text),
        target.value,
        "" if target.verdict is Verdict.VALID else target.verdict.value,
    )


def earlier_output(actor: Actor, task_id: str | int, step: str, revision: int) -> Any:
    return editing.output_at(_open(actor, task_id, step)[1], revision)


def preview_edit(
    actor: Actor, task_id: str | int, step: str, changes: Mapping[str, Any]
) -> EditPreview:
    """It changes nothing."""
    task, target = _open(actor, task_id, step)
    value = target.with_changes(changes)
    return EditPreview(
        target.path,
        target.previous.revision,
        field_changes(target.value, value),
        [FieldProblem(field_of(place), message) for place, message in target.problems(value)],
        editing.needs_approval(task, target, value),
        _reach(task, target),
    )


def field_changes(before: Any, after: Any) -> list[FieldChange]:
    def text(value: Any) -> str | None:
        return None if value is ABSENT else json.dumps(value, ensure_ascii=False)

    found = islice(differences(before, after), _CHANGES_SHOWN)
    return [FieldChange(one.field, text(one.before), text(one.after)) for one in found]


def _open(actor: Actor, task_id: str | int, step: str) -> tuple[Task, Editable]:
    actor.require_role(Role.OPERATOR)
    task = find_task(actor, task_id)
    return task, find_editable(task, step, even_if_set_aside=True)


def _reach(task: Task, target: Editable) -> Reach:
    order, path = Order(task, revisions.latest_outlines(task.pk)), target.path
    around, ended = set(paths.ancestors(path)), order.ended(path)
    later = order.in_order(
        step
        for other, step in order.steps.items()
        if step.state != CheckpointState.VOID and not paths.is_within(other, path)
        # By its latest start: a deploy may have put this step ahead of one that had run before.
        if other in around or target.is_input or step.started_at >= ended
    )
    lineage = Lineage()
    lineage.note(path, target.value)
    first = Checkpoint.objects.filter(task_id=task.pk, path__in=[one.path for one in later[:SHOWN]])
    records = list(revisions.records(revisions.only_latest(first), output_up_to=0))
    inputs = zip(records, revisions.inputs_of(records), strict=True)
    users = {one.path for one, given in inputs if lineage.sources(given)}
    return reach_of(later, order.effects_from(path, with_its_own=False), users | around)
