"""Pause, resume, cancel and roll back a task, and lock a task for any operator's change."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db.models import QuerySet

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit_tasks, check_reason
from resilience.archive.restoring import touch
from resilience.db import connections
from resilience.db.keyring import keyring
from resilience.db.models import RestoreRequest, Task
from resilience.db.queries import by_id
from resilience.db.records.checkpoints import Record
from resilience.errors import Restoring
from resilience.monitoring.task_list import find_task
from resilience.repair import revisions
from resilience.repair.edits_at_risk import Action, check_none_at_risk, or_propose
from resilience.statuses import CheckpointState, Status
from resilience.tasks import checkpoints, transitions
from resilience.validation import parse_id
from resilience.worker.celery_adapter import notify_workers


def locked(tasks: QuerySet[Task]) -> QuerySet[Task]:
    """Return a query that locks the tasks in order of id, and skips their inputs and outputs."""
    return tasks.select_for_update().defer("input", "output").order_by("id")


@contextmanager
def locked_task(actor: Actor, task_id: str | int, *, signs: bool = False) -> Iterator[Task]:
    """Check the operator's access, open a transaction, and lock the task for a change.

    No worker can write for the task while it is locked. Set `signs` if the change signs records.
    """
    actor.require_role(Role.OPERATOR)
    number = find_task(actor, task_id).pk
    if signs:
        # Load the keyring before the transaction: its first use writes from another connection.
        keyring()
    with connections.atomic(uses_archive=True):
        task = by_id(locked(Task.objects.all()), "task", number)
        if task.bundle_id:
            touch(task)
        yield task


def pause_task(actor: Actor, task_id: str | int, reason: str = "") -> None:
    """Hold a task once its running steps have finished."""
    reason = check_reason(reason)
    with locked_task(actor, task_id) as task:
        if transitions.pause(task, describe_action("Paused", actor, reason), notify_workers):
            audit_tasks(actor, "pause", [task], reason)


def cancel_task(actor: Actor, task_id: str | int, reason: str = "") -> None:
    """Cancel a task and its children. A cancelled task cannot be resumed."""
    reason = check_reason(reason)
    with locked_task(actor, task_id) as task:
        if transitions.cancel(task, describe_action("Cancelled", actor, reason), notify_workers):
            audit_tasks(actor, "cancel", [task], reason)


def roll_back_task(actor: Actor, task_id: str | int, reason: str = "") -> None:
    """Undo the side effects of a failed or cancelled task and its children, the latest first."""
    reason = check_reason(reason)
    with locked_task(actor, task_id) as task:
        transitions.roll_back(task, describe_action("Rolled back", actor, reason), notify_workers)
        audit_tasks(actor, "roll back", [task], reason)


def resume_task(
    actor: Actor, task_id: str | int, reason: str = "", rerun: Sequence[str] = ()
) -> None:
    """Resume a task: retry the failures that ended it, and run the steps in `rerun` again.

    A task in deep storage raises `Restoring`, and is resumed as soon as it has been restored.
    """
    reason = check_reason(reason)
    try:
        with or_propose(actor, task_id, Action.RERUN, reason, rerun=list(rerun)):
            _resume(actor, task_id, reason, rerun)
    except Restoring as error:
        request = json.dumps([actor.name, reason, list(rerun)])
        RestoreRequest.objects.update_or_create(
            task_id=parse_id("task", task_id), defaults={"resume": request}
        )
        raise Restoring(f"{error} The task is then resumed.") from None


def _resume(actor: Actor, task_id: str | int, reason: str, rerun: Sequence[str]) -> None:
    with locked_task(actor, task_id, signs=True) as task:
        if rerun or not task.closing:
            transitions.check_may_change(task)
        if rerun:
            latest = checkpoints.latest_headers(task.pk)
            latest.pop(step_paths.INPUT, None)
            chosen = {checkpoints.resolve_step(task.pk, step, latest) for step in rerun}
            check_none_at_risk(actor, task, sorted(chosen))
            revisions.void(
                checkpoints.to_rerun(chosen, latest), actor, reason or "To be run again."
            )
        elif not transitions.needs_resuming(task):
            return
        if not rerun and transitions.unpause(task, notify_workers):
            audit_tasks(actor, "resume", [task], reason)
        else:
            resume_locked(actor, [task], reason, ", ".join(rerun))


def resume_locked(actor: Actor, tasks: Sequence[Task], reason: str, target: str = "") -> None:
    """Resume tasks that the caller has locked, and record that in the audit log."""
    restart(tasks, actor, reason)
    audit_tasks(actor, "resume", tasks, reason, target)


def restart(tasks: Sequence[Task], actor: Actor, reason: str) -> None:
    """Queue locked tasks for a new pass, with any parent or child that failed along with them."""
    not_closing = [task for task in tasks if not task.closing]
    escaped = _escaped_failures(not_closing)
    revisions.void(escaped, actor, reason or "Resumed.")
    transitions.requeue(tasks, notify_workers)
    failed = locked(Task.objects.filter(status=Status.FAILED))
    for child in failed.filter(id__in=_failed_child_ids(escaped)):
        restart([child], actor, reason)
        audit_tasks(actor, "resume", [child], f"With its parent, task {child.parent_id}.")
    for task in (one for one in not_closing if one.parent_id):
        for parent in failed.filter(id=task.parent_id or 0):
            if task.pk in _failed_child_ids(_escaped_failures([parent])):
                restart([parent], actor, reason)
                audit_tasks(actor, "resume", [parent], f"With its child, task {task.pk}.")


def restart_or_hold(task: Task, actor: Actor, reason: str, *, held_as: str = "") -> None:
    """Restart a task whose checkpoints have changed, or hold it if `held_as` is given.

    `held_as` starts the reason that the held task shows, such as "Edited and held".
    """
    if held_as:
        transitions.hold_changed(task, describe_action(held_as, actor, reason), notify_workers)
    else:
        restart([task], actor, reason)


def describe_action(what: str, actor: Actor, reason: str) -> str:
    """Return a task's status reason, such as "Paused by ann: wrong prices"."""
    return f"{what} by {actor.name}: {reason}" if reason else f"{what} by {actor.name}."


def _escaped_failures(tasks: Sequence[Task]) -> list[Record]:
    """Return the failed checkpoints whose errors the workflow function did not catch."""
    escaped = {(task.pk, path) for task in tasks for path in json.loads(task.escaped)}
    latest = checkpoints.latest_at(escaped)
    return [step for step in latest if step.state == CheckpointState.FAILED]


def _failed_child_ids(failures: list[Record]) -> list[int]:
    """Return the ids of the child tasks that caused these failures."""
    outputs = (
        checkpoints.with_content(step).output for step in failures if step.kind == "workflow"
    )
    return [int(json.loads(output)["child_id"]) for output in outputs]
