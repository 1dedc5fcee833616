"""Run finished steps again: all from one step on, or all that one version of an agent produced.

The ledger does not change. A side effect that was sent is not sent again. If the task now makes a
different call, it is held until a person decides.
"""

from resilience.access.actors import Actor
from resilience.access.audit import audit_tasks, check_reason
from resilience.access.masking import masked
from resilience.db.models import Task
from resilience.db.records.checkpoints import Record
from resilience.errors import Conflict
from resilience.monitoring.task_list import find_task, made_by
from resilience.repair import revisions
from resilience.repair.downstream_steps import Downstream, Order, downstream_of
from resilience.repair.edits_at_risk import Action, check_none_at_risk, or_propose
from resilience.repair.task_actions import locked_task, restart_or_hold
from resilience.statuses import CheckpointState, Status
from resilience.tasks import checkpoints
from resilience.tasks.transitions import check_may_change, renew_attempts, waits_for_resume


def preview_rewind(actor: Actor, task_id: str | int, step: str) -> Downstream:
    """Return what a rewind to this step, or a fork from it, would run again."""
    task = find_task(actor, task_id)
    order = Order(task, checkpoints.latest_headers(task.pk))
    path = order.resolve(step)
    downstream = downstream_of(
        _steps_to_void(order, path), order.effects_from(path, with_its_own=True)
    )
    return masked(actor, downstream, [task.pk])


def rewind_task(
    actor: Actor, task_id: str | int, step: str, reason: str = "", *, hold: bool = False
) -> None:
    """Run a task again from `step` on. The step `@input` means the start of the task."""
    reason = check_reason(reason)
    with (
        or_propose(actor, task_id, Action.REWIND, reason, hold=hold),
        locked_task(actor, task_id, signs=True) as task,
    ):
        check_may_change(task)
        order = Order(task, checkpoints.latest_headers(task.pk))
        path = order.resolve(step)
        check_none_at_risk(actor, task, [path])
        revisions.void(_steps_to_void(order, path), actor, reason or f"Rewound to `{path}`.")
        renew_attempts(task)
        restart_or_hold(task, actor, reason, held_as="Rewound and held" if hold else "")
        audit_tasks(actor, "rewind", [task], reason, path)


def rerun_outputs(
    actor: Actor, task_id: str | int, agent: str, version: str, reason: str = ""
) -> None:
    """Run again each step of a task whose output came from this agent and version.

    An empty `version` means any version. A parent that has used this task's result reads the new
    result too.
    """
    reason = check_reason(reason)
    with locked_task(actor, task_id, signs=True) as task:
        paths = set(made_by(agent, version).filter(task_id=task.pk).values_list("path", flat=True))
        if not paths:
            raise Conflict(f"Task {task.pk} has no current, unedited output of `{agent}` to rerun.")
        _rerun(actor, task, paths, reason, f"{agent} {version}".strip())


def _rerun(actor: Actor, task: Task, chosen: set[str], reason: str, target: str) -> None:
    check_may_change(task)
    check_none_at_risk(actor, task, sorted(chosen))
    latest = checkpoints.latest_headers(task.pk)
    revisions.void(checkpoints.to_rerun(chosen, latest), actor, reason or "To be run again.")
    is_paused = waits_for_resume(task)
    restart_or_hold(task, actor, reason, held_as="Set to run again, and held" if is_paused else "")
    audit_tasks(actor, "rerun", [task], reason, target)
    if task.parent_id:
        with locked_task(actor, task.parent_id) as parent:
            child_step = checkpoints.latest_headers(parent.pk).get(task.parent_path)
            has_used_result = (
                child_step and child_step.state == CheckpointState.DONE and not child_step.is_edit
            )
            if has_used_result and parent.status != Status.CANCELLED:
                _rerun(actor, parent, {task.parent_path}, reason, task.parent_path)


def _steps_to_void(order: Order, path: str) -> list[Record]:
    # Keep a finished saga's checkpoint: a cancel must still not undo that saga's side effects.
    later = (step for step in order.from_step(path) if step.kind != "saga")
    return [step for step in later if step.state != CheckpointState.VOID]
