"""Preview and save an edit of a checkpoint, or of a task's input.

After an edit, only the steps whose input has changed run again. The task's parent then reads the
new result.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import Any

from pydantic_core import to_json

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
from resilience.monitoring.task_list import find_task
from resilience.repair import edits_at_risk, previews, revisions
from resilience.repair.downstream_steps import Downstream, downstream_of
from resilience.repair.edit_validation import Editable, current_value, find_editable
from resilience.repair.edits_at_risk import Action
from resilience.repair.planning import Changes
from resilience.repair.plans import Plan
from resilience.repair.task_actions import apply_changes, locked_task
from resilience.statuses import ENDED, CheckpointState, Status
from resilience.tasks import checkpoints
from resilience.tasks.transitions import renew_attempts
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
    # `void` means that the step is about to run again, and cannot be edited until it has.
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
    # What saving does to the task, to its relatives and to their side effects.
    plan: Plan


def edit_checkpoint(
    actor: Actor,
    task_id: str | int,
    step: str,
    changes: Mapping[str, Any],
    reason: str,
    *,
    then: str = Then.RESUME,
    revision: int | None = None,
    plan_version: str | None = None,
    keep_parent: bool = False,
) -> EditResult:
    """Change fields of a step's output, or propose the change if it needs a second person.

    `changes` maps fields (`items[0].price`, or `.` for the whole output) to their new values. The
    step `@input` is the task's input. With `revision`, the edit is refused if that revision is no
    longer the step's latest. With `plan_version`, it is refused if its plan has changed. With
    `keep_parent`, the task's parent keeps the result that it has already read.
    """
    with locked_task(actor, task_id, signs=True) as task:
        if revision is not None:
            check_revision(find_editable(task, step, even_if_invalidated=True), revision)
        target = find_editable(task, step, even_if_invalidated=_has_stopped(task))
        if not changes and target.previous.state != CheckpointState.STALE_EDIT:
            raise InvalidValue("The edit changes nothing. Name a field to set.")
        value = target.with_changes(changes)
        return _submit(actor, task, target, value, reason, then, plan_version, keep_parent)


def restore_revision(
    actor: Actor,
    task_id: str | int,
    step: str,
    revision: int,
    reason: str,
    *,
    then: str = Then.RESUME,
    latest: int | None = None,
    plan_version: str | None = None,
    keep_parent: bool = False,
) -> EditResult:
    """Save the output of an earlier revision as the step's newest revision.

    With `latest`, this is refused if that revision is no longer the step's latest.
    """
    with locked_task(actor, task_id, signs=True) as task:
        target = find_editable(task, step, even_if_invalidated=True)
        check_revision(target, latest)
        value = output_at(target, revision)
        why = f"{check_reason(reason, required=True)} (Restores revision {revision}.)"
        return _submit(actor, task, target, value, why, then, plan_version, keep_parent)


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


def _needs_approval(changes: Changes, target: Editable, value: Any) -> bool:
    """Whether an edit needs a second person.

    It does if it changes a field that is marked so, or if it could discard an approved edit.
    """
    if target.needs_approval(value) or changes.at_risk:
        return True
    # If an approved output is stale, void or unreadable, this edit decides all its fields again.
    latest = target.latest.get(target.path, target.previous)
    is_in_force = latest.state == CheckpointState.DONE and target.value is not ABSENT
    return not is_in_force and edits_at_risk.was_approved(changes.task, target.path)


def _submit(
    actor: Actor,
    task: Task,
    target: Editable,
    value: Any,
    reason: str,
    then: str,
    plan_version: str | None,
    keep_parent: bool,
) -> EditResult:
    """Save the edit, or store it as a proposal if it needs a second person."""
    reason, then = (
        check_reason(reason, required=True),
        Then(check_choice("next action", then, Then)),
    )
    changes = _changes_for(task, target, reason, then, keep_parent)
    if plan_version is not None and then is not Then.RECORD:
        # Holding the task, or keeping the parent's result, does only a part of what was shown.
        is_whole = then is Then.RESUME and not keep_parent
        whole = (
            changes if is_whole else Changes(Action.EDIT, task).edit(target.previous, target.value)
        )
        previews.check_version(whole, plan_version)
    if not _needs_approval(changes, target, value):
        return EditResult(target.path, revision=_save(actor, changes, target, value, then))
    request = {
        "task": task,
        "path": target.path,
        "action": Action.EDIT,
        "revision": target.previous.revision,
        "output": target.checked(value),
        "at_risk": edits_at_risk.to_text(changes.at_risk),
        "then": then,
        "keeps_parent": keep_parent,
        "author": actor.name,
        "state": "open",
    }
    # The task's lock ensures that a request that is sent twice makes only one proposal.
    if (proposal := Proposal.objects.filter(**request).first()) is None:
        proposal = Proposal.objects.create(
            **request, owner=actor.owner, reason=reason, created_at=now()
        )
        _audit(actor, "propose edit", task, target, value, reason)
        connections.on_commit(partial(announce, task.pk))
    return EditResult(target.path, proposal=str(proposal.pk))


def save(
    actor: Actor,
    task: Task,
    target: Editable,
    value: Any,
    reason: str,
    then: Then,
    *,
    keep_parent: bool = False,
) -> int:
    """Store an edit, apply `then` to the task, and return the new revision number.

    Call it inside `locked_task`. It does not check whether a second person is needed.
    """
    return _save(actor, _changes_for(task, target, reason, then, keep_parent), target, value, then)


def _save(actor: Actor, changes: Changes, target: Editable, value: Any, then: Then) -> int:
    task, reason = changes.task, changes.reason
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
        renew_attempts(task)
        apply_changes(actor, changes)
    _audit(actor, "correct" if then is Then.RECORD else "edit", task, target, value, reason)
    return previous.revision + 1


def _changes_for(
    task: Task, target: Editable, reason: str, then: Then, keep_parent: bool
) -> Changes:
    """Plan the edit of a locked task, and raise an error if it cannot be saved."""
    is_record = then is Then.RECORD
    changes = Changes(Action.EDIT, task, reason).edit(
        target.previous, target.value, hold=then is Then.HOLD, keep_parent=keep_parent or is_record
    )
    if changes.refusal and not is_record:
        raise changes.refusal
    if is_record:
        check_has_ended(task)
    return changes


def check_has_ended(task: Task) -> None:
    """Raise `Conflict` unless the task has ended, so that an edit can just correct its record."""
    if task.status not in ENDED:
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
    task, target = _open(actor, task_id, step)
    latest = target.latest.get(target.path, target.previous)
    return OpenedCheckpoint(
        target.path,
        target.previous.revision,
        target.previous.state if _has_stopped(task) else latest.state,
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
    planned = Changes(Action.EDIT, task, locks=False).edit(target.previous, target.value)
    plan = previews.plan_of(planned)
    return EditPreview(
        target.path,
        target.previous.revision,
        field_changes(target.value, value),
        [FieldProblem(field_of(place), message) for place, message in target.problems(value)],
        _needs_approval(planned, target, value),
        downstream_of(plan),
        plan,
    )


def field_changes(before: Any, after: Any) -> list[FieldChange]:
    """Return the first 200 fields that differ between two values, for display."""

    def text(value: Any) -> str | None:
        return None if value is ABSENT else json.dumps(value, ensure_ascii=False)

    found = islice(differences(before, after), _CHANGES_SHOWN)
    return [FieldChange(one.field, text(one.before), text(one.after)) for one in found]


def _has_stopped(task: Task) -> bool:
    """Whether no pass is due, so that a step that is set to run again can still be edited."""
    return task.status not in (Status.QUEUED, Status.RUNNING)


def _open(actor: Actor, task_id: str | int, step: str) -> tuple[Task, Editable]:
    actor.require_role(Role.OPERATOR)
    task = find_task(actor, task_id)
    return task, find_editable(task, step, even_if_invalidated=True)
