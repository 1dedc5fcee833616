"""An edit that needed two people stands until two people decide otherwise.

A change puts such an edit at risk if it runs or edits that step, a step around it, or an earlier
one: after an earlier step has changed, the task may take a route that never meets the edit.
"""

import json
from collections.abc import Collection, Iterator, Sequence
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
    """What a proposal does when it is approved."""

    EDIT = "edit"
    RERUN = "rerun"
    REWIND = "rewind"
    REDO = "redo"
    FORK = "fork"


class NeedsSecondPerson(Conflict):
    """The action could discard edits that two people approved."""

    def __init__(self, edits: Collection[StepRevision], step: str) -> None:
        first = min(edits)
        super().__init__(
            f"That could discard the edit of `{first.path}` in task {first.task_id}, which two "
            "people approved, so it needs a second person too."
        )
        self.edits, self.step = edits, step


def check_none_at_risk(
    actor: Actor, task: Task, steps: Sequence[str], *, with_children: bool = False
) -> None:
    """Call it inside `locked_task`, before those steps are run again or left out of a fork.

    `with_children` is for an action that also runs steps of the task's children again.
    """
    edits = at_risk(task, steps, with_children=with_children)
    if edits != actor.may_discard:
        raise NeedsSecondPerson(edits or actor.may_discard, steps[0] if steps else step_paths.INPUT)


@contextmanager
def or_propose(
    actor: Actor, task_id: str | int, action: Action, reason: str, **options: Any
) -> Iterator[None]:
    """Put an action that needs a second person in the inbox, and raise a `Conflict` that says so.

    Use it outside the action's transaction. `options` are the action's other arguments.
    """
    try:
        yield
    except NeedsSecondPerson as refusal:
        if actor.may_discard:
            raise
        number = parse_id("task", task_id)
        with connections.atomic():
            # Locked, so that a request that is sent twice makes one proposal.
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
        raise Conflict(f"{refusal} It waits in the inbox, as proposal {proposal.pk}.") from None


def at_risk(
    task: Task, steps: Collection[str], *, is_edit: bool = False, with_children: bool = False
) -> set[StepRevision]:
    """The approved edits, in the task and its children, that a change to those steps could undo.

    An edit keeps the fields of its own step that it leaves alone, but replaces a child's result.
    `with_children` adds those of every child, wherever it was started.
    """
    own, inherited = _standing(task), _standing_in_children(task)
    if not (own or inherited):
        return set()
    order = Order(task, checkpoints.latest_outlines(task.pk))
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
        for edit, child in inherited.items()
        if with_children or any(reaches(step, child) for step in steps)
    }


def was_approved(task: Task, path: str) -> bool:
    """Whether the step's last output, even if it is set aside now, is an approved edit."""
    return _approved_revision(task, path, even_if_set_aside=True) is not None


def to_text(edits: Collection[StepRevision]) -> str:
    return json.dumps(sorted(edits))


def from_text(text: str) -> frozenset[StepRevision]:
    return frozenset(StepRevision(*one) for one in json.loads(text))


def _standing(task: Task) -> set[StepRevision]:
    edited = set(_approvals(task_id=task.pk).values_list("path", flat=True))
    if task.forked_from:
        copies = Checkpoint.objects.filter(task_id=task.pk, revision=1).exclude(author="")
        edited.update(copies.values_list("path", flat=True))
    found = ((path, _approved_revision(task, path)) for path in edited)
    return {StepRevision(task.pk, path, revision) for path, revision in found if revision}


def _standing_in_children(task: Task) -> dict[StepRevision, Task]:
    """Each with the task's own child that it is in, at any depth."""
    tasks = Task.objects.defer("input", "output")
    found: dict[StepRevision, Task] = {}
    in_family = _approvals(task__root_id=task.root_id or task.pk, task__depth__gt=task.depth)
    for edited in tasks.filter(id__in=in_family.values("task_id")):
        child: Task | None = edited
        while child and child.parent_id != task.pk:
            child = tasks.filter(id=child.parent_id or 0).first()
        if child:
            found |= dict.fromkeys(_standing(edited), child)
    return found


def _approved_revision(task: Task, path: str, *, even_if_set_aside: bool = False) -> int | None:
    """The newest approved revision that only other edits have followed."""
    restore_tasks([task.pk])
    stored = Checkpoint.objects.filter(task_id=task.pk, path=path).order_by("-revision")
    outlines = checkpoints.records(stored, with_input=False, output_up_to=0)
    if even_if_set_aside:
        outlines = dropwhile(lambda one: one.state == CheckpointState.VOID, outlines)
    edits = {one.revision for one in takewhile(lambda one: one.is_edit, outlines)}
    followed = _approvals(task_id=task.pk, path=path).values_list("revision", flat=True)
    approved = {revision + 1 for revision in followed}
    if 1 in edits and _approved_before_fork(task, path):
        approved.add(1)
    return max(edits & approved, default=None)


def _approved_before_fork(task: Task, path: str) -> bool:
    """If the original has been deleted, nothing shows that one person was enough."""
    original = task.forked_from
    while original:
        row = Task.objects.filter(id=original).values_list("forked_from").first()
        if row is None or _approvals(task_id=original, path=path).exists():
            return True
        (original,) = row
    return False


def _approvals(**where: object) -> QuerySet[Proposal]:
    return Proposal.objects.filter(state="approved", action=Action.EDIT, **where)
