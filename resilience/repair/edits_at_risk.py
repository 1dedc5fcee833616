"""Stop one person from discarding an edit that two people approved.

A change puts such an edit at risk if it reruns or edits that step, an enclosing step or an earlier
step. After an earlier step has changed, the task may take a route that never reaches the edit.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any

from django.db.models import QuerySet

from resilience import step_paths
from resilience.access.actors import Actor, StepRevision
from resilience.access.audit import audit
from resilience.archive.restoring import restore_tasks
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce
from resilience.db.models import Checkpoint, Proposal, Task
from resilience.errors import Conflict
from resilience.repair.downstream_steps import Order
from resilience.statuses import CheckpointState
from resilience.tasks import checkpoints
from resilience.validation import parse_id


class Action(StrEnum):
    """An operator's action on a task, as plans and proposals name it."""

    RESUME = "resume"
    CANCEL = "cancel"
    ROLLBACK = "rollback"
    EDIT = "edit"
    RERUN = "rerun"
    REWIND = "rewind"
    REDO = "redo"
    FORK = "fork"


class NeedsSecondPerson(Conflict):
    """The error for an action that could discard edits that two people approved."""

    def __init__(self, edits: Collection[StepRevision], step: str) -> None:
        first = min(edits)
        super().__init__(
            f"This action could discard the edit of `{first.path}` in task {first.task_id}, which "
            "two people approved, so it needs a second person too."
        )
        self.edits, self.step = edits, step


def check_may_discard(actor: Actor, edits: set[StepRevision], step: str) -> None:
    """Raise `NeedsSecondPerson` unless the edits at risk are those that the actor may discard.

    Call it inside `locked_task`. `step` is the step that the action is about.
    """
    if edits != actor.may_discard:
        raise NeedsSecondPerson(edits or actor.may_discard, step)


@contextmanager
def or_propose(
    actor: Actor, task_id: str | int, action: Action, reason: str, **options: Any
) -> Iterator[None]:
    """Turn a `NeedsSecondPerson` error into a proposal in the inbox, and raise a `Conflict`.

    Use it outside the action's transaction. `options` are the action's other arguments.
    """
    try:
        yield
    except NeedsSecondPerson as refusal:
        if actor.may_discard:
            raise
        number = parse_id("task", task_id)
        with connections.atomic():
            # The lock ensures that a request that is sent twice makes only one proposal.
            list(Task.objects.select_for_update().filter(id=number).values_list("id"))
            request = {
                "task_id": number,
                "path": refusal.step,
                "action": action,
                "output": json.dumps(options),
                "at_risk": to_text(refusal.edits),
                "author": actor.name,
                "state": "open",
            }
            if (proposal := Proposal.objects.filter(**request).first()) is None:
                proposal = Proposal.objects.create(
                    **request,
                    revision=0,
                    then="hold" if options.get("hold") else "resume",
                    owner=actor.owner,
                    reason=reason,
                    created_at=now(),
                )
                audit(
                    actor, f"propose {action}", task_id=number, target=refusal.step, reason=reason
                )
                connections.on_commit(partial(announce, number))
        raise Conflict(
            f"{refusal} The action waits in the inbox, as proposal {proposal.pk}."
        ) from None


def at_risk(
    task: Task, steps: Collection[str], *, is_edit: bool = False, with_children: bool = False
) -> set[StepRevision]:
    """Return the approved edits, in a task and its children, that changing `steps` could discard.

    Set `is_edit` if the change is itself an edit. An edit keeps the fields of its own step that it
    does not set, but it replaces a child's result. `with_children` adds the approved edits of every
    child, whichever step started the child.
    """
    own, in_children = _edits_in_force(task), _edits_in_force_in_children(task)
    if not (own or in_children):
        return set()
    order = Order(task, checkpoints.latest_headers(task.pk))
    reached = {one.path for step in steps for one in order.from_step(step)}
    found = {one for one in own if one.path in reached and not (is_edit and one.path in steps)}

    def reaches(step: str, child: Task) -> bool:
        if step == child.parent_path:
            return is_edit
        return step_paths.is_inside(child.parent_path, step) or child.created_at >= order.ended(
            step
        )

    return found | {
        edit
        for edit, child in in_children.items()
        if with_children or any(reaches(step, child) for step in steps)
    }


def was_approved(task: Task, path: str) -> bool:
    """Whether the step's last output is an approved edit, even if that output is now void."""
    return _approved_revision(task, path, even_if_invalidated=True) is not None


def to_text(edits: Collection[StepRevision]) -> str:
    """Encode edits as the JSON that `Proposal.at_risk` stores."""
    return json.dumps(sorted(edits))


def from_text(text: str) -> frozenset[StepRevision]:
    """Decode the edits that `Proposal.at_risk` stores."""
    return frozenset(StepRevision(*one) for one in json.loads(text))


def _edits_in_force(task: Task) -> set[StepRevision]:
    """Return the task's approved edits that no rerun has replaced."""
    edited = set(_approvals(task_id=task.pk).values_list("path", flat=True))
    if task.forked_from:
        copies = Checkpoint.objects.filter(task_id=task.pk, revision=1).exclude(author="")
        edited.update(copies.values_list("path", flat=True))
    found = ((path, _approved_revision(task, path)) for path in edited)
    return {StepRevision(task.pk, path, revision) for path, revision in found if revision}


def _edits_in_force_in_children(task: Task) -> dict[StepRevision, Task]:
    """Map each approved edit in the task's descendants to the direct child that leads to it."""
    tasks = Task.objects.defer("input", "output")
    found: dict[StepRevision, Task] = {}
    in_family = _approvals(task__root_id=task.root_id or task.pk, task__depth__gt=task.depth)
    for edited in tasks.filter(id__in=in_family.values("task_id")):
        child: Task | None = edited
        while child and child.parent_id != task.pk:
            child = tasks.filter(id=child.parent_id or 0).first()
        if child:
            found |= dict.fromkeys(_edits_in_force(edited), child)
    return found


def _approved_revision(task: Task, path: str, *, even_if_invalidated: bool = False) -> int | None:
    """Return the step's newest approved revision, if only other edits have followed it."""
    restore_tasks([task.pk])
    stored = Checkpoint.objects.filter(task_id=task.pk, path=path).order_by("-revision")
    history = checkpoints.records(stored, with_input=False, output_up_to=0)
    if even_if_invalidated:
        history = dropwhile(lambda one: one.state == CheckpointState.VOID, history)
    edits = {one.revision for one in takewhile(lambda one: one.is_edit, history)}
    proposed_at = _approvals(task_id=task.pk, path=path).values_list("revision", flat=True)
    approved = {revision + 1 for revision in proposed_at}
    if 1 in edits and _approved_before_fork(task, path):
        approved.add(1)
    return max(edits & approved, default=None)


def _approved_before_fork(task: Task, path: str) -> bool:
    """Whether an edit that a fork copied was approved in an original task.

    A deleted original counts as approved, because nothing shows that one person was enough.
    """
    original = task.forked_from
    while original:
        row = Task.objects.filter(id=original).values_list("forked_from").first()
        if row is None or _approvals(task_id=original, path=path).exists():
            return True
        (original,) = row
    return False


def _approvals(**where: object) -> QuerySet[Proposal]:
    return Proposal.objects.filter(state="approved", action=Action.EDIT, **where)
