"""Edit a checkpoint, or a task's input. Only the steps whose input then changes run again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import Any

from django.db.models import F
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
from resilience.monitoring.lineage import Lineage
from resilience.monitoring.task_list import find_task
from resilience.repair import approved_edits, revisions
from resilience.repair.downstream_steps import SHOWN, Downstream, Order, downstream_of
from resilience.repair.editable import Editable, current_value, find_editable
from resilience.repair.task_actions import locked_task, restart_or_hold
from resilience.statuses import ENDED, CheckpointState
from resilience.tasks import checkpoints
from resilience.tasks.transitions import check_may_change
from resilience.validation import check_choice, check_count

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
    record = next(checkpoints.records(Checkpoint.objects.filter(**place)), None)
    if record is None:
        raise NotFound(f"`{target.path}` has no revision {revision}.")
    if record.state not in (CheckpointState.DONE, CheckpointState.STALE_EDIT):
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
    connections.on_commit(partial(announce, task.pk))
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
        only.update(input=blobs.offload(edited["output"], task.pk))
    if then is Then.RECORD:
        connections.on_commit(partial(announce, task.pk))
    else:
        around = checkpoints.enclosing(target.path, target.latest)
        revisions.void(around, actor, f"`{target.path}` was edited.")
        only.update(repairs=F("repairs") + 1)
        restart_or_hold(task, actor, reason, held_as="Edited and held" * (then is Then.HOLD))
    _audit(actor, "correct" if then is Then.RECORD else "edit", task, target, value, reason)
    return previous.revision + 1


def _check_applies(task: Task, target: Editable, then: Then) -> None:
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
    reach: Downstream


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
    return output_at(_open(actor, task_id, step)[1], revision)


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
        needs_approval(task, target, value),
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


def _reach(task: Task, target: Editable) -> Downstream:
    order, path = Order(task, checkpoints.latest_outlines(task.pk)), target.path
    around, ended = set(step_paths.ancestors(path)), order.ended(path)
    later = order.in_order(
        step
        for other, step in order.steps.items()
        if step.state != CheckpointState.VOID and not step_paths.is_within(other, path)
        # By its latest start: a deploy may have put this step ahead of one that had run before.
        if other in around or target.is_input or step.started_at >= ended
    )
    lineage = Lineage()
    lineage.note(path, target.value)
    first = Checkpoint.objects.filter(task_id=task.pk, path__in=[one.path for one in later[:SHOWN]])
    records = list(checkpoints.records(checkpoints.only_latest(first), output_up_to=0))
    inputs = zip(records, checkpoints.inputs_of(records), strict=True)
    users = {one.path for one, given in inputs if lineage.sources(given)}
    return downstream_of(later, order.effects_from(path, with_its_own=False), users | around)
