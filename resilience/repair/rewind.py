"""Run finished steps again: all from one step on, or all that one version of an agent produced.

The ledger does not change. A side effect that is in effect is not sent again. If the task now makes
a different call, it is held until a person decides.
"""

from dataclasses import dataclass

from resilience.access.actors import Actor
from resilience.access.audit import audit_tasks, check_reason
from resilience.access.masking import masked
from resilience.errors import Conflict
from resilience.monitoring.task_list import find_task, made_by
from resilience.repair import previews
from resilience.repair.downstream_steps import Downstream, downstream_of
from resilience.repair.edits_at_risk import Action, or_propose
from resilience.repair.planning import Changes
from resilience.repair.plans import Plan
from resilience.repair.task_actions import apply_changes, locked_task
from resilience.tasks.transitions import renew_attempts


@dataclass(frozen=True)
class RewindPreview(Downstream):
    """The plan of a rewind, with the side effects that it keeps in full."""

    plan: Plan


def preview_rewind(actor: Actor, task_id: str | int, step: str) -> RewindPreview:
    """Return what a rewind to this step would do."""
    task = find_task(actor, task_id)
    plan = previews.plan_of(Changes(Action.REWIND, task, locks=False).rewind(step))
    return masked(actor, RewindPreview(**vars(downstream_of(plan)), plan=plan), [task.pk])


def rewind_task(
    actor: Actor,
    task_id: str | int,
    step: str,
    reason: str = "",
    *,
    hold: bool = False,
    plan_version: str | None = None,
) -> None:
    """Run a task again from `step` on. The step `@input` means the start of the task."""
    reason = check_reason(reason)
    with (
        or_propose(actor, task_id, Action.REWIND, reason, hold=hold),
        locked_task(actor, task_id, signs=True) as task,
    ):
        changes = Changes(Action.REWIND, task, reason).rewind(step, hold=hold)
        if hold and plan_version is not None and not changes.refusal:
            # A plan also says what happens once the held task is resumed.
            previews.check_version(Changes(Action.REWIND, task).rewind(step), plan_version)
        previews.confirm(changes, actor, None if hold else plan_version)
        renew_attempts(task)
        apply_changes(actor, changes)
        audit_tasks(actor, "rewind", [task], reason, changes.step)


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
        changes = Changes(Action.RERUN, task, reason).rerun(paths, resumes=False)
        previews.confirm(changes, actor, None)
        apply_changes(actor, changes)
        audit_tasks(actor, "rerun", [task], reason, f"{agent} {version}".strip())
