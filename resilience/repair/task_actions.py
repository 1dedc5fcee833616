"""Pause, resume, cancel and roll back."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial

from django.db.models import F, Q, QuerySet

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit_tasks, check_reason
from resilience.archive.restoring import touch
from resilience.db import connections
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce
from resilience.db.models import Restart, RestoreRequest, Task
from resilience.db.queries import by_id
from resilience.db.records.checkpoints import Record
from resilience.diagnosis.counting import judge_again
from resilience.errors import Conflict, Restoring
from resilience.monitoring.task_list import find_task
from resilience.repair import revisions
from resilience.repair.approved_edits import Action, check_none_at_risk, or_propose
from resilience.statuses import ENDED, MOVING, CheckpointState, Status
from resilience.tasks import checkpoints
from resilience.tasks.starting import DELAYED
from resilience.tasks.transitions import TALLY, cancel_family, close_tasks, notify_dependents
from resilience.validation import parse_id
from resilience.worker import celery_adapter

# A task that is held for an answer goes on when it gets one, and no sooner.
RESUMABLE = Q(status=Status.FAILED) | Q(status=Status.HELD, asks=False)


def locked(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.select_for_update().defer("input", "output").order_by("id")


@contextmanager
def locked_task(actor: Actor, task_id: str | int, *, signs: bool = False) -> Iterator[Task]:
    """For an operator's change. While the row is locked, no worker can write for the task."""
    actor.require_role(Role.OPERATOR)
    number = find_task(actor, task_id).pk
    if signs:
        # Before the transaction, because its first use writes from another connection.
        keyring()
    with connections.atomic(uses_archive=True):
        task = by_id(locked(Task.objects.all()), "task", number)
        if task.bundle_id:
            touch(task)
        yield task


def pause_task(actor: Actor, task_id: str | int, reason: str = "") -> None:
    """The epoch stays as it is, so the steps in flight can still save their work."""
    reason = check_reason(reason)
    with locked_task(actor, task_id) as task:
        if task.status in ENDED:
            raise Conflict(f"Task {task.pk} cannot be paused: its status is {task.status}.")
        if task.status != Status.HELD or task.asks:
            paused = said("Paused", actor, reason)
            _change([task], status=Status.HELD, reason=paused, wake_at=None, asks=False)
            audit_tasks(actor, "pause", [task], reason)


def cancel_task(actor: Actor, task_id: str | int, reason: str = "") -> None:
    reason = check_reason(reason)
    with locked_task(actor, task_id) as task:
        if task.status == Status.SUCCEEDED:
            raise Conflict(f"Task {task.pk} cannot be cancelled: it has succeeded.")
        if Status.CANCELLED not in (task.status, task.closing):
            _follow_up(task, cancel_family(task.pk, said("Cancelled", actor, reason)))
            audit_tasks(actor, "cancel", [task], reason)


def roll_back_task(actor: Actor, task_id: str | int, reason: str = "") -> None:
    """Undo the effects of a failed or cancelled task, and of its children, the latest first."""
    reason = check_reason(reason)
    with locked_task(actor, task_id) as task:
        if task.status not in (Status.FAILED, Status.CANCELLED):
            raise Conflict(
                f"Task {task.pk} cannot be rolled back: its status is {task.status}. "
                "Only a failed or cancelled task can."
            )
        ended_for = task.reason.partition(f" {TALLY}")[0].rstrip(".")
        why = f"{ended_for}. {said('Rolled back', actor, reason)}"
        only = Task.objects.filter(id=task.pk)
        _follow_up(task, close_tasks(only, Status(task.status), why, undo_all=True))
        audit_tasks(actor, "roll back", [task], reason)


def _follow_up(task: Task, closed: list[int]) -> None:
    for task_id in closed:
        connections.on_commit(partial(announce, task_id))
    connections.on_commit(
        partial(notify_dependents, task.pk, celery_adapter.notify_workers), robust=True
    )
    connections.on_commit(partial(celery_adapter.notify_workers, task.workflow))


def resume_task(
    actor: Actor, task_id: str | int, reason: str = "", rerun: Sequence[str] = ()
) -> None:
    """Retry the failures that ended the task, and run the steps in `rerun` afresh.

    One that is in deep storage raises `Restoring`, and is resumed as soon as it is back.
    """
    reason = check_reason(reason)
    try:
        with or_propose(actor, task_id, Action.RERUN, reason, rerun=list(rerun)):
            _resume(actor, task_id, reason, rerun)
    except Restoring as waiting:
        wish = json.dumps([actor.name, reason, list(rerun)])
        RestoreRequest.objects.update_or_create(
            task_id=parse_id("task", task_id), defaults={"resume": wish}
        )
        raise Restoring(f"{waiting} The task is then resumed.") from None


def _resume(actor: Actor, task_id: str | int, reason: str, rerun: Sequence[str]) -> None:
    with locked_task(actor, task_id, signs=True) as task:
        if rerun or not task.closing:
            check_may_change(task)
        if rerun:
            latest = checkpoints.latest_outlines(task.pk)
            latest.pop(step_paths.INPUT, None)
            chosen = {checkpoints.resolve_step(task.pk, step, latest) for step in rerun}
            check_none_at_risk(actor, task, sorted(chosen))
            revisions.void(
                checkpoints.to_rerun(chosen, latest), actor, reason or "To be run again."
            )
        elif task.status == Status.SUCCEEDED:
            raise Conflict(f"Task {task.pk} has succeeded, so there is nothing to resume.")
        elif task.status in MOVING:
            return
        if task.worker_id and not rerun:
            # It was paused a moment ago, and its worker has yet to let go.
            _change([task], status=Status.RUNNING, reason="")
            audit_tasks(actor, "resume", [task], reason)
        else:
            resume_locked(actor, [task], reason, ", ".join(rerun))


def resume_locked(actor: Actor, tasks: Sequence[Task], reason: str, target: str = "") -> None:
    restart(tasks, actor, reason)
    audit_tasks(actor, "resume", tasks, reason, target)


def restart(tasks: Sequence[Task], actor: Actor, reason: str) -> None:
    """Queue locked tasks for a new pass, along with the relatives that failed with them."""
    whole = [task for task in tasks if not task.closing]
    escaped, moment = _escaped_failures(whole), now()
    revisions.void(escaped, actor, reason or "Resumed.")
    alike: dict[tuple[tuple[str, object], ...], list[Task]] = defaultdict(list)
    for task in tasks:
        alike[tuple(_on_restart(task, moment).items())].append(task)
    for changes, some in alike.items():
        reopen(some, **dict(changes))
    for workflow in {task.workflow for task in tasks}:
        connections.on_commit(partial(celery_adapter.notify_workers, workflow))
    failed = locked(Task.objects.filter(status=Status.FAILED))
    for child in failed.filter(id__in=_children_behind(escaped)):
        restart([child], actor, reason)
        audit_tasks(actor, "resume", [child], f"With its parent, task {child.parent_id}.")
    for task in (one for one in whole if one.parent_id):
        for parent in failed.filter(id=task.parent_id or 0):
            if task.pk in _children_behind(_escaped_failures([parent])):
                restart([parent], actor, reason)
                audit_tasks(actor, "resume", [parent], f"With its child, task {task.pk}.")


def _on_restart(task: Task, moment: datetime) -> dict[str, object]:
    changes: dict[str, object] = {"status": Status.QUEUED, "reason": ""}
    if task.closing or task.asks:
        changes["repairs"] = F("repairs") + 1
    if task.closing:
        return changes
    changes["escaped"] = "[]"
    if task.status == Status.FAILED:
        changes["refilled_at"] = moment
    if task.due_at > moment:
        changes.update(status=Status.WAITING, reason=DELAYED, wake_at=task.due_at)
    if task.deadline_seconds and task.status not in MOVING:
        allowed = timedelta(seconds=task.deadline_seconds)
        changes["deadline_at"] = max(moment, task.due_at) + allowed
    return changes


def restart_or_hold(task: Task, actor: Actor, reason: str, *, held_as: str = "") -> None:
    """After its checkpoints have changed. `held_as` says what happened, if it is to be held."""
    if held_as:
        reopen([task], status=Status.HELD, reason=said(held_as, actor, reason))
    else:
        restart([task], actor, reason)


def reopen(tasks: Sequence[Task], **changes: object) -> None:
    """Fence any pass in progress, and forget how the last one ended."""
    fresh: dict[str, object] = {
        "step": "",
        "output": None,
        "degraded": "",
        "unreached": "[]",
        "crashes": 0,
    }
    unowned = {"epoch": F("epoch") + 1, "worker_id": None, "wake_at": None, "ended_at": None}
    fresh |= {"asks": False, "undo_all": Q(undo_all=True) & ~Q(closing="")}
    judge_again([task.pk for task in tasks])
    failed = (task for task in tasks if task.status == Status.FAILED)
    Restart.objects.bulk_create(Restart(task=task, created_at=now()) for task in failed)
    _change(tasks, **{**fresh, **unowned, **changes})


def check_may_change(task: Task) -> None:
    if task.closing:
        raise Conflict(f"Task {task.pk} is settling or undoing its effects. Let it finish first.")
    if task.status == Status.CANCELLED:
        raise Conflict(f"Task {task.pk} was cancelled, which is final. Start a new task.")


def said(what: str, actor: Actor, reason: str) -> str:
    return f"{what} by {actor.name}: {reason}" if reason else f"{what} by {actor.name}."


def _change(tasks: Sequence[Task], **changes: object) -> None:
    rows = Task.objects.filter(id__in=[task.pk for task in tasks])
    rows.update(**changes, unsettled=Q(concurrency_key__isnull=False))
    for task in tasks:
        connections.on_commit(partial(announce, task.pk))
        if task.concurrency_key is not None:
            connections.on_commit(
                partial(notify_dependents, task.pk, celery_adapter.notify_workers), robust=True
            )


def _escaped_failures(tasks: Sequence[Task]) -> list[Record]:
    escaped = {(task.pk, path) for task in tasks for path in json.loads(task.escaped)}
    latest = checkpoints.latest_at(escaped)
    return [step for step in latest if step.state == CheckpointState.FAILED]


def _children_behind(failures: list[Record]) -> list[int]:
    outputs = (checkpoints.whole(step).output for step in failures if step.kind == "workflow")
    return [int(json.loads(output)["child_id"]) for output in outputs]
