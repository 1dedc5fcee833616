"""Run finished steps again: all from one step on, or all that one version of an agent made.

The ledger stays as it is. A call that was sent is not sent again, and one that has changed holds
the task for a person.
"""

from django.db.models import F

from resilience.access.actors import Actor
from resilience.access.audit import audit_tasks, check_reason
from resilience.access.masking import masked
from resilience.db.models import Task
from resilience.db.records.checkpoints import Record
from resilience.errors import Conflict
from resilience.monitoring.task_list import find_task, made_by
from resilience.repair import revisions
from resilience.repair.approved_edits import Action, check_none_at_risk, or_propose
from resilience.repair.downstream_steps import Downstream, Order, downstream_of
from resilience.repair.task_actions import locked_task, restart_or_hold
from resilience.statuses import CheckpointState, Status
from resilience.tasks import checkpoints
from resilience.tasks.transitions import check_may_change


def preview_rewind(actor: Actor, task_id: str | int, step: str) -> Downstream:
    """What a rewind to this step, or a fork from it, runs again."""
    task = find_task(actor, task_id)
    order = Order(task, checkpoints.latest_outlines(task.pk))
    path = order.resolve(step)
    reach = downstream_of(_to_set_aside(order, path), order.effects_from(path, with_its_own=True))
    return masked(actor, reach, [task.pk])


def rewind_task(
    actor: Actor, task_id: str | int, step: str, reason: str = "", *, hold: bool = False
) -> None:
    """The step `@input` is the very start."""
    reason = check_reason(reason)
    with (
        or_propose(actor, task_id, Action.REWIND, reason, hold=hold),
        locked_task(actor, task_id, signs=True) as task,
    ):
        check_may_change(task)
        order = Order(task, checkpoints.latest_outlines(task.pk))
        path = order.resolve(step)
        check_none_at_risk(actor, task, [path])
        revisions.void(_to_set_aside(order, path), actor, reason or f"Rewound to `{path}`.")
        Task.objects.filter(id=task.pk).update(repairs=F("repairs") + 1)
        restart_or_hold(task, actor, reason, held_as="Rewound and held" * hold)
        audit_tasks(actor, "rewind", [task], reason, path)


def rerun_outputs(
    actor: Actor, task_id: str | int, agent: str, version: str, reason: str = ""
) -> None:
    """A parent that has taken this task's result takes it again."""
    reason = check_reason(reason)
    with locked_task(actor, task_id, signs=True) as task:
        made = set(made_by(agent, version).filter(task_id=task.pk).values_list("path", flat=True))
        if not made:
            raise Conflict(f"No output of `{agent}` stands in task {task.pk}.")
        _rerun(actor, task, made, reason, f"{agent} {version}".strip())


def _rerun(actor: Actor, task: Task, chosen: set[str], reason: str, target: str) -> None:
    check_may_change(task)
    check_none_at_risk(actor, task, sorted(chosen))
    latest = checkpoints.latest_outlines(task.pk)
    revisions.void(checkpoints.to_rerun(chosen, latest), actor, reason or "To be run again.")
    is_paused = task.status == Status.HELD and not task.asks
    restart_or_hold(task, actor, reason, held_as="Set to run again, and held" * is_paused)
    audit_tasks(actor, "rerun", [task], reason, target)
    if task.parent_id:
        with locked_task(actor, task.parent_id) as parent:
            taken = checkpoints.latest_outlines(parent.pk).get(task.parent_path)
            is_standing = taken and taken.state == CheckpointState.DONE and not taken.is_edit
            if is_standing and parent.status != Status.CANCELLED:
                _rerun(actor, parent, {task.parent_path}, reason, task.parent_path)


def _to_set_aside(order: Order, path: str) -> list[Record]:
    # A saga's seal says that its effects are safe from a cancel, and that is still so.
    later = (step for step in order.from_step(path) if step.kind != "saga")
    return [step for step in later if step.state != CheckpointState.VOID]
