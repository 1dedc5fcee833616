"""Pause, resume, cancel and roll back a task, and lock a task for any operator's change.

An action that is given a `plan_version` does nothing if its plan has changed since that version.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db.models import QuerySet

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit_tasks, check_reason
from resilience.archive.restoring import touch
from resilience.db import connections
from resilience.db.keyring import keyring
from resilience.db.models import RestoreRequest, Task
from resilience.db.queries import by_id
from resilience.db.records.checkpoints import Record
from resilience.errors import Restoring
from resilience.monitoring.task_list import find_run, find_task
from resilience.repair import previews, revisions
from resilience.repair.edits_at_risk import Action, or_propose
from resilience.repair.planning import Changes
from resilience.tasks import runs, transitions
from resilience.validation import parse_id
from resilience.worker.celery_adapter import notify_workers


def locked(tasks: QuerySet[Task]) -> QuerySet[Task]:
    """Return a query that locks the tasks in order of id, and skips their inputs and outputs."""
    return tasks.select_for_update().defer("input", "output").order_by("id")


@contextmanager
def locked_task(
    actor: Actor, task_id: str | int, *, signs: bool = False, latest_run: bool = False
) -> Iterator[Task]:
    """Check the operator's access, open a transaction, and lock the task for a change.

    No worker can write for the task while it is locked. Set `signs` if the change signs records.
    With `latest_run`, a task that has continued as new is followed to that run.
    """
    actor.require_role(Role.OPERATOR)
    number = find_task(actor, task_id, latest_run=latest_run).pk
    if signs:
        # Load the keyring before the transaction: its first use writes from another connection.
        keyring()
    with connections.atomic(uses_archive=True):
        task = by_id(locked(Task.objects.all()), "task", number)
        # It may have continued while this waited for the lock.
        while latest_run and task.continued and (later := runs.latest_id(task.pk)) != task.pk:
            task = by_id(locked(Task.objects.all()), "task", later)
        if task.bundle_id:
            touch(task)
        yield task


def pause_task(actor: Actor, task_id: str | int, reason: str = "") -> None:
    """Hold a task once its running steps have finished."""
    reason = check_reason(reason)
    with locked_task(actor, task_id, latest_run=True) as task:
        if transitions.pause(task, describe_action("Paused", actor, reason), notify_workers):
            audit_tasks(actor, "pause", [task], reason)


def cancel_task(
    actor: Actor, task_id: str | int, reason: str = "", *, plan_version: str | None = None
) -> None:
    """Cancel a task and its children. A cancelled task cannot be resumed."""
    reason = check_reason(reason)
    with locked_task(actor, task_id, latest_run=True) as task:
        if plan_version is not None:
            previews.confirm(Changes(Action.CANCEL, task).cancel(), actor, plan_version)
        if transitions.cancel(task, describe_action("Cancelled", actor, reason), notify_workers):
            audit_tasks(actor, "cancel", [task], reason)


def roll_back_task(
    actor: Actor, task_id: str | int, reason: str = "", *, plan_version: str | None = None
) -> None:
    """Undo the side effects of a failed or cancelled task and its children, the latest first."""
    reason = check_reason(reason)
    with locked_task(actor, task_id, latest_run=True) as task:
        previews.confirm(Changes(Action.ROLLBACK, task).roll_back(), actor, plan_version)
        transitions.roll_back(task, describe_action("Rolled back", actor, reason), notify_workers)
        audit_tasks(actor, "roll back", [task], reason)


def resume_task(
    actor: Actor,
    task_id: str | int,
    reason: str = "",
    rerun: Sequence[str] = (),
    *,
    plan_version: str | None = None,
) -> None:
    """Resume a task: retry the failures that ended it, and run the steps in `rerun` again.

    A task in deep storage raises `Restoring`, and is resumed as soon as it has been restored.
    """
    reason = check_reason(reason)
    task_id = task_id if rerun else find_run(actor, task_id).pk
    try:
        with or_propose(actor, task_id, Action.RERUN, reason, rerun=list(rerun)):
            _resume(actor, task_id, reason, rerun, plan_version)
    except Restoring as error:
        if plan_version is not None:
            # Nobody could check the plan again when the restore ends.
            raise
        request = json.dumps([actor.name, reason, list(rerun)])
        RestoreRequest.objects.update_or_create(
            task_id=parse_id("task", task_id), defaults={"resume": request}
        )
        raise Restoring(f"{error} The task is then resumed.") from None


def _resume(
    actor: Actor, task_id: str | int, reason: str, rerun: Sequence[str], plan_version: str | None
) -> None:
    with locked_task(actor, task_id, signs=True, latest_run=not rerun) as task:
        if rerun:
            changes = Changes(Action.RERUN, task, reason).rerun(rerun)
        else:
            changes = Changes(Action.RESUME, task, reason).resume()
        previews.confirm(changes, actor, plan_version)
        if changes.restarted:
            if rerun or not transitions.unpause(task, notify_workers):
                apply_changes(actor, changes)
            audit_tasks(actor, "resume", [task], reason, ", ".join(rerun))


def resume_locked(actor: Actor, tasks: Sequence[Task], reason: str) -> None:
    """Resume stopped tasks that the caller has locked, and record that in the audit log."""
    if tasks:
        apply_changes(actor, Changes(Action.RESUME, tasks[0], reason).resume(tasks[1:]))
        audit_tasks(actor, "resume", tasks, reason)


def apply_changes(actor: Actor, changes: Changes) -> None:
    """Void the planned steps, and queue or hold the planned tasks.

    The relatives get their audit entries here. The caller writes the entry of the task itself.
    """
    by_reason: dict[str, list[Record]] = defaultdict(list)
    for step, reason in changes.voided.values():
        by_reason[reason].append(step)
    for reason, steps in by_reason.items():
        revisions.void(steps, actor, reason)
    if changes.restarted:
        transitions.requeue(list(changes.restarted.values()), notify_workers)
    for task, held_as in changes.held.values():
        why = describe_action(held_as, actor, changes.reason)
        transitions.hold_changed(task, why, notify_workers)
    for one in changes.relatives.values():
        if one.action:
            audit_tasks(actor, one.action, [one.task], one.reason, one.target)


def describe_action(what: str, actor: Actor, reason: str) -> str:
    """Return a task's status reason, such as "Paused by ann: wrong prices"."""
    return f"{what} by {actor.name}: {reason}" if reason else f"{what} by {actor.name}."
