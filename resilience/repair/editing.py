"""Preview and save an edit of a checkpoint, or of a task's input.

After an edit, only the steps whose input has changed run again.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import Any

from pydantic_core import to_json

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db import blobs, connections
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce
from resilience.db.models import Checkpoint, Proposal, Task
from resilience.db.records.checkpoints import Verdict, verify
from resilience.errors import Conflict, InvalidValue, NotFound, StaleRevision
from resilience.json_diff import ABSENT, differences, field_of
from resilience.monitoring.data_lineage import Lineage
from resilience.monitoring.task_list import find_task
from resilience.repair import edits_at_risk, revisions
from resilience.repair.downstream_steps import SHOWN, Downstream, Order, downstream_of
from resilience.repair.edit_validation import Editable, current_value, find_editable
from resilience.repair.task_actions import locked_task, restart_or_hold
from resilience.statuses import ENDED, CheckpointState
from resilience.tasks import checkpoints
from resilience.tasks.transitions import check_may_change, renew_attempts
from resilience.validation import check_choice, check_count

# For a larger change, the audit log records only the two revision numbers.
_AUDITED_BYTES = 64 * 1024
_CHANGES_SHOWN = 200


class Then(StrEnum):
    """What the task does after an edit is saved."""

    RESUME = "resume"
    HOLD = "hold"
    # Correct the record of a task that has ended, and run nothing.
    RECORD = "record"


@dataclass(frozen=True)
class EditResult:
    """The result of an edit."""

    path: str
    # One of these is set: the new revision, or the proposal that waits for a second person.
    revision: int | None = None
    proposal: str | None = None


@dataclass(frozen=True)
class OpenedCheckpoint:
    """A checkpoint as the editor shows it, with the schema of its value."""

    path: str
    revision: int
    # Who made that revision, and why, if it is an edit.
    author: str
    reason: str
    state: str
    schema: dict[str, Any]
    # `ABSENT` if the step has no output that can be trusted.
    value: Any
    # Why the checkpoint cannot be trusted. Empty if it can.
    problem: str


@dataclass(frozen=True)
class FieldChange:
    """The old and the new value of one field."""

    field: str
    # Both values are JSON text, or null where the field does not exist.
    before: str | None
    after: str | None


@dataclass(frozen=True)
class FieldProblem:
    """A validation error in one field of an edit."""

    field: str
    message: str


@dataclass(frozen=True)
class EditPreview:
    """What an edit would change, and whether it can be saved."""

    path: str
    revision: int
    changes: list[FieldChange]
    problems: list[FieldProblem]
    needs_approval: bool
    # The steps that may run again, and the effects that were sent after this step.
    reach: Downstream


def edit_checkpoint(
    actor: Actor,
    task_id: str | int,
    step: str,
    changes: Mapping[str, Any],
    reason: str,
    *,
    then: str = Then.RESUME,
    revision: int | None = None,
) -> EditResult:
    """Change fields of a step's output, or propose the change if it needs a second person.

    `changes` maps fields (`items[0].price`, or `.` for the whole output) to their new values. The
    step `@input` is the task's input. With `revision`, the edit is refused if that revision is no
    longer the step's latest.
    """
    with locked_task(actor, task_id, signs=True) as task:
        target = find_editable(task, step)
        check_revision(target, revision)
        if not changes and target.previous.state != CheckpointState.STALE_EDIT:
            raise InvalidValue("The edit changes nothing. Name a field to set.")
        return _submit(actor, task, target, target.with_changes(changes), reason, then)


def restore_revision(
    actor: Actor,
    task_id: str | int,
    step: str,
    revision: int,
    reason: str,
    *,
    then: str = Then.RESUME,
    latest: int | None = None,
) -> EditResult:
    """Save the output of an earlier revision as the step's newest revision.

    With `latest`, this is refused if that revision is no longer the step's latest.
    """
    with locked_task(actor, task_id, signs=True) as task:
        target = find_editable(task, step, even_if_invalidated=True)
        check_revision(target, latest)
        value = output_at(target, revision)
        why = f"{check_reason(reason, required=True)} (Restores revision {revision}.)"
        return _submit(actor, task, target, value, why, then)


def output_at(target: Editable, revision: int) -> Any:
    """Return the step's output at one revision, verified and in the current schema version."""
    check_count("revision", revision, 1, 2**31 - 1)
    place = {"task_id": target.previous.task_id, "path": target.path, "revision": revision}
    record = next(checkpoints.records(Checkpoint.objects.filter(**place)), None)
    if record is None:
        raise NotFound(f"`{target.path}` has no revision {revision}.")
    if record.state not in (CheckpointState.DONE, CheckpointState.STALE_EDIT):
        raise Conflict(f"Revision {revision} of `{target.path}` has no output.")
    if (verdict := verify(keyring(), record)) is not Verdict.VALID:
        raise Conflict(f"Revision {revision} of `{target.path}` cannot be trusted: {verdict}.")
    if (value := current_value(record, target.definition)) is ABSENT:
        raise Conflict(
            f"Revision {revision} of `{target.path}` has another schema version, "
            "and cannot be migrated here."
        )
    return value


def check_revision(target: Editable, revision: int | None) -> None:
    """Raise `StaleRevision` if the step has changed since the operator read `revision`."""
    if revision is not None and revision != target.previous.revision:
        raise StaleRevision(
            f"`{target.path}` is at revision {target.previous.revision}, not {revision}. "
            "Load the latest revision, and make your edit again."
        )


def changed_fields(before: Any, after: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields that differ between two values: their old values, then their new ones."""
    found = list(differences(before, after))
    return (
        {one.field: one.before for one in found if one.before is not ABSENT},
        {one.field: one.after for one in found if one.after is not ABSENT},
    )


def needs_approval(task: Task, target: Editable, value: Any) -> bool:
    """Whether an edit needs a second person.

    It does if it changes a field that is marked so, or if it could discard an approved edit.
    """
    if target.needs_approval(value) or edits_at_risk.at_risk(task, [target.path], is_edit=True):
        return True
    # If an approved output is stale, void or unreadable, this edit decides all its fields again.
    latest = target.latest.get(target.path, target.previous)
    is_in_force = latest.state == CheckpointState.DONE and target.value is not ABSENT
    return not is_in_force and edits_at_risk.was_approved(task, target.path)


def _submit(
    actor: Actor, task: Task, target: Editable, value: Any, reason: str, then: str
) -> EditResult:
    """Save the edit, or store it as a proposal if it needs a second person."""
    reason, then = (
        check_reason(reason, required=True),
        Then(check_choice("next action", then, Then)),
    )
    if not needs_approval(task, target, value):
        return EditResult(target.path, revision=save(actor, task, target, value, reason, then))
    _check_may_save(task, target, then)
    proposal = Proposal.objects.create(
        task=task,
        path=target.path,
        revision=target.previous.revision,
        output=target.checked(value),
        at_risk=edits_at_risk.to_text(edits_at_risk.at_risk(task, [target.path], is_edit=True)),
        then=then,
        author=actor.name,
        owner=actor.owner,
        reason=reason,
        created_at=now(),
        state="open",
    )
    _audit(actor, "propose edit", task, target, value, reason)
    connections.on_commit(partial(announce, task.pk))
    return EditResult(target.path, proposal=str(proposal.pk))


def save(actor: Actor, task: Task, target: Editable, value: Any, reason: str, then: Then) -> int:
    """Store an edit, apply `then` to the task, and return the new revision number.

    Call it inside `locked_task`. It does not check whether a second person is needed.
    """
    _check_may_save(task, target, then)
    previous = target.previous
    edited = revisions.revised(
        previous,
        actor,
        reason,
        state=CheckpointState.DONE.value,
        output=target.checked(value),
        # A person must decide whether a failed step's side effects fit its new output.
        effects="" if previous.state == CheckpointState.FAILED else previous.effects,
        schema_version=target.definition.schema_version,
    )
    first = [] if target.path in target.latest else [previous._asdict()]
    revisions.append([*first, edited], keeps_output=then is Then.RECORD)
    only = Task.objects.filter(id=task.pk)
    if target.is_input:
        # Keep the hash, so that a repeated start with the same key and input still finds the task.
        only.update(input=blobs.offload(edited["output"], task.pk))
    if then is Then.RECORD:
        connections.on_commit(partial(announce, task.pk))
    else:
        enclosing = checkpoints.enclosing(target.path, target.latest)
        revisions.void(enclosing, actor, f"`{target.path}` was edited.")
        renew_attempts(task)
        restart_or_hold(task, actor, reason, held_as="Edited and held" if then is Then.HOLD else "")
    _audit(actor, "correct" if then is Then.RECORD else "edit", task, target, value, reason)
    return previous.revision + 1


def _check_may_save(task: Task, target: Editable, then: Then) -> None:
    if then is not Then.RECORD:
        check_may_change(task)
        checkpoints.enclosing(target.path, target.latest)
    elif task.status not in ENDED:
        raise Conflict(
            f"Task {task.pk} has not ended, so an edit would change what it does next. "
            "Save and resume, or save and hold."
        )


def _audit(
    actor: Actor, action: str, task: Task, target: Editable, value: Any, reason: str
) -> None:
    before, after = changed_fields(target.value, value)
    if len(to_json([before, after])) > _AUDITED_BYTES:
        before, after = ({"revision": target.previous.revision + n} for n in (0, 1))
    audit(
        actor,
        action,
        task_id=task.pk,
        target=target.path,
        reason=reason,
        before=before,
        after=after,
    )


def open_checkpoint(actor: Actor, task_id: str | int, step: str) -> OpenedCheckpoint:
    """Return a step's checkpoint for the editor."""
    target = _open(actor, task_id, step)[1]
    record = target.previous
    return OpenedCheckpoint(
        target.path,
        record.revision,
        *((record.author, record.reason) if record.is_edit else ("", "")),
        target.latest[target.path].state if target.path in target.latest else record.state,
        json.loads(target.schema_text),
        target.value,
        "" if target.verdict is Verdict.VALID else target.verdict.value,
    )


def earlier_output(actor: Actor, task_id: str | int, step: str, revision: int) -> Any:
    """Return the output that a step had at one revision."""
    return output_at(_open(actor, task_id, step)[1], revision)


def preview_edit(
    actor: Actor, task_id: str | int, step: str, changes: Mapping[str, Any]
) -> EditPreview:
    """Return what an edit would do, without saving it."""
    task, target = _open(actor, task_id, step)
    value = target.with_changes(changes)
    return EditPreview(
        target.path,
        target.previous.revision,
        field_changes(target.value, value),
        [FieldProblem(field_of(place), message) for place, message in target.problems(value)],
        needs_approval(task, target, value),
        _downstream(task, target),
    )


def field_changes(before: Any, after: Any) -> list[FieldChange]:
    """Return the first 200 fields that differ between two values, for display."""

    def text(value: Any) -> str | None:
        return None if value is ABSENT else json.dumps(value, ensure_ascii=False)

    found = islice(differences(before, after), _CHANGES_SHOWN)
    return [FieldChange(one.field, text(one.before), text(one.after)) for one in found]


def _open(actor: Actor, task_id: str | int, step: str) -> tuple[Task, Editable]:
    actor.require_role(Role.OPERATOR)
    task = find_task(actor, task_id)
    return task, find_editable(task, step, even_if_invalidated=True)


def _downstream(task: Task, target: Editable) -> Downstream:
    """Return the steps that may run again after the edit, and the side effects sent after it."""
    order, path = Order(task, checkpoints.latest_headers(task.pk)), target.path
    enclosing, ended = set(step_paths.ancestors(path)), order.ended(path)
    later = order.in_order(
        step
        for other, step in order.steps.items()
        if step.state != CheckpointState.VOID and not step_paths.is_within(other, path)
        # Use the latest start: a deploy may have moved the edited step ahead of an older one.
        if other in enclosing or target.is_input or step.started_at >= ended
    )
    lineage = Lineage()
    lineage.note(path, target.value)
    first = Checkpoint.objects.filter(task_id=task.pk, path__in=[one.path for one in later[:SHOWN]])
    records = list(checkpoints.records(checkpoints.only_latest(first), output_up_to=0))
    inputs = zip(records, checkpoints.inputs_of(records), strict=True)
    consumers = {one.path for one, given in inputs if lineage.sources(given)}
    return downstream_of(later, order.effects_from(path, with_its_own=False), consumers | enclosing)
