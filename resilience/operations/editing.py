"""Edit a checkpoint, or a task's input. Only the steps whose input then changes run again."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

from django.db.models import F
from pydantic_core import to_json

from resilience.operations import approved_edits, revisions
from resilience.operations.actors import Actor
from resilience.operations.control import check_may_change, locked_task, restart_or_hold
from resilience.operations.editable import Editable, current_value, find_editable
from resilience.operations.recording import audit, check_reason
from resilience.policy.checks import check_choice, check_count
from resilience.policy.differences import ABSENT, differences
from resilience.policy.errors import Conflict, InvalidValue, NotFound, StaleRevision
from resilience.policy.statuses import ENDED, CheckpointState
from resilience.store import blobs, transaction
from resilience.store.changes import announce
from resilience.store.checkpoints import Verdict, verify
from resilience.store.database import now
from resilience.store.keyring import keyring
from resilience.store.models import Checkpoint, Proposal, Task

# Past this the audit names the revisions, which hold the rest.
_AUDITED_BYTES = 64 * 1024


class Then(StrEnum):
    RESUME = "resume"
    HOLD = "hold"
    # Correct the record of a task that has ended, and run nothing.
    RECORD = "record"


@dataclass(frozen=True)
class Edited:
    path: str
    # One of these: the new revision, or the proposal that waits for a second person.
    revision: int | None = None
    proposal: str | None = None


def edit_checkpoint(
    actor: Actor,
    task_id: str | int,
    step: str,
    changes: Mapping[str, Any],
    reason: str,
    *,
    then: str = Then.RESUME,
    revision: int | None = None,
) -> Edited:
    """`changes` maps fields (`items[0].price`, or `.` for the whole output) to their new values.

    The step `@input` is the task's input. With `revision`, the edit is refused if that is no
    longer the step's latest.
    """
    with locked_task(actor, task_id, signs=True) as task:
        target = find_editable(task, step)
        check_revision(target, revision)
        if not changes and target.previous.state != CheckpointState.IN_DOUBT:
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
) -> Edited:
    """Its output becomes the newest revision, unless that is no longer `latest`."""
    with locked_task(actor, task_id, signs=True) as task:
        target = find_editable(task, step, even_if_set_aside=True)
        check_revision(target, latest)
        value = output_at(target, revision)
        why = f"{check_reason(reason, required=True)} (Restores revision {revision}.)"
        return _submit(actor, task, target, value, why, then)


def output_at(target: Editable, revision: int) -> Any:
    check_count("revision", revision, 1, 2**31 - 1)
    place = {"task_id": target.previous.task_id, "path": target.path, "revision": revision}
    record = next(revisions.records(Checkpoint.objects.filter(**place)), None)
    if record is None:
        raise NotFound(f"`{target.path}` has no revision {revision}.")
    if record.state not in (CheckpointState.DONE, CheckpointState.IN_DOUBT):
        raise Conflict(f"Revision {revision} of `{target.path}` has no output.")
    if (verdict := verify(keyring(), record)) is not Verdict.VALID:
        raise Conflict(f"Revision {revision} of `{target.path}` cannot be trusted: {verdict}.")
    if (value := current_value(record, target.definition)) is ABSENT:
        raise Conflict(f"Revision {revision} of `{target.path}` has another schema version.")
    return value


def check_revision(target: Editable, revision: int | None) -> None:
    if revision is not None and revision != target.previous.revision:
        raise StaleRevision(
            f"`{target.path}` is at revision {target.previous.revision}, not {revision}. "
            "Read it again before you edit it."
        )


def changed_fields(before: Any, after: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    found = list(differences(before, after))
    return (
        {one.field: one.before for one in found if one.before is not ABSENT},
        {one.field: one.after for one in found if one.after is not ABSENT},
    )


def needs_approval(task: Task, target: Editable, value: Any) -> bool:
    """Whether the edit changes a marked field, or could undo what two people have decided."""
    if target.needs_approval(value) or approved_edits.at_risk(task, [target.path], is_edit=True):
        return True
    # The approved output is in doubt, set aside or unreadable, so this edit decides all of it anew.
    latest = target.latest.get(target.path, target.previous)
    is_in_force = latest.state == CheckpointState.DONE and target.value is not ABSENT
    return not is_in_force and approved_edits.was_approved(task, target.path)


def _submit(
    actor: Actor, task: Task, target: Editable, value: Any, reason: str, then: str
) -> Edited:
    reason, then = (
        check_reason(reason, required=True),
        Then(check_choice("next action", then, Then)),
    )
    if not needs_approval(task, target, value):
        return Edited(target.path, revision=save(actor, task, target, value, reason, then))
    _check_applies(task, target, then)
    proposal = Proposal.objects.create(
        task=task,
        path=target.path,
        revision=target.previous.revision,
        output=target.checked(value),
        at_risk=approved_edits.to_text(approved_edits.at_risk(task, [target.path], is_edit=True)),
        then=then,
        author=actor.name,
        owner=actor.owner,
        reason=reason,
        created_at=now(),
        state="open",
    )
    _audit(actor, "propose edit", task, target, value, reason)
    transaction.on_commit(partial(announce, task.pk))
    return Edited(target.path, proposal=str(proposal.pk))


def save(actor: Actor, task: Task, target: Editable, value: Any, reason: str, then: Then) -> int:
    """Inside `locked_task`. Returns the new revision."""
    _check_applies(task, target, then)
    previous = target.previous
    edited = revisions.revised(
        previous,
        actor,
        reason,
        state=CheckpointState.DONE.value,
        output=target.checked(value),
        # Whether a failed step's effects fit the output that it is given is for a person.
        effects="" if previous.state == CheckpointState.FAILED else previous.effects,
        schema_version=target.definition.schema_version,
    )
    first = [] if target.path in target.latest else [previous._asdict()]
    revisions.append([*first, edited], keeps_output=then is Then.RECORD)
    only = Task.objects.filter(id=task.pk)
    if target.is_input:
        # Its hash stays, so that starting it again with its key and first input still finds it.
        only.update(input=blobs.stow(edited["output"], task.pk))
    if then is Then.RECORD:
        transaction.on_commit(partial(announce, task.pk))
    else:
        around = revisions.enclosing(target.path, target.latest)
        revisions.void(around, actor, f"`{target.path}` was edited.")
        only.update(repairs=F("repairs") + 1)
        restart_or_hold(task, actor, reason, held_as="Edited and held" * (then is Then.HOLD))
    _audit(actor, "correct" if then is Then.RECORD else "edit", task, target, value, reason)
    return previous.revision + 1


def _check_applies(task: Task, target: Editable, then: Then) -> None:
    if then is not Then.RECORD:
        check_may_change(task)
        revisions.enclosing(target.path, target.latest)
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
