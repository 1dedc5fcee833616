"""List the degraded results of a task, and redo them at full quality."""

import json
from dataclasses import dataclass
from typing import Any

from resilience import step_paths
from resilience.access.actors import Actor
from resilience.access.audit import audit_tasks, check_reason
from resilience.access.masking import masked
from resilience.authoring.degradations import Degradation
from resilience.authoring.json_schemas import stored_json
from resilience.db.models import Checkpoint, Task
from resilience.db.records.checkpoints import Record
from resilience.errors import Conflict
from resilience.monitoring.task_list import find_task
from resilience.repair import revisions
from resilience.repair.edits_at_risk import Action, check_none_at_risk, or_propose
from resilience.repair.task_actions import locked_task, restart
from resilience.statuses import CheckpointState, Status
from resilience.tasks import checkpoints
from resilience.tasks.transitions import check_may_change

DEGRADATIONS_SHOWN = 200


@dataclass(frozen=True)
class DegradationView(Degradation):
    """A degradation, with the fresh value that its refresh task has fetched."""

    # The output of its refresh task, once that task has succeeded.
    fresh: Any = None
    is_refreshed: bool = False


def list_degradations(actor: Actor, task_id: str | int) -> list[Degradation]:
    """Return a task's degradations, masked for the actor."""
    task = find_task(actor, task_id)
    return masked(actor, degradations_of(task), [task.pk])


def degradations_of(task: Task) -> list[Degradation]:
    """Return the degradations in a task's latest checkpoints, leaving out unreached steps."""
    latest = checkpoints.only_latest(
        Checkpoint.objects.filter(task_id=task.pk).exclude(degraded="")
    )
    rows, unreached = (
        latest.order_by("id").values_list("path", "details"),
        set(json.loads(task.unreached)),
    )
    details = (stored_json(text) for path, text in rows if path not in unreached)
    listed = (one.get("degradations", ()) for one in details if isinstance(one, dict))
    return [Degradation(**fields) for some in listed for fields in some]


def with_fresh_values(degradations: list[Degradation]) -> list[DegradationView]:
    """Return the first 200 degradations, each with the output of its refresh task if it has one."""
    shown = degradations[:DEGRADATIONS_SHOWN]
    done = Task.objects.filter(
        id__in=[d.refresh_task for d in shown if d.refresh_task], status=Status.SUCCEEDED
    )
    fresh = {str(number): output for number, output in done.values_list("id", "output")}
    return [
        DegradationView(**vars(one), fresh=stored_json(output), is_refreshed=output is not None)
        for one in shown
        for output in [fresh.get(one.refresh_task or "")]
    ]


def redo_task(actor: Actor, task_id: str | int, reason: str = "") -> None:
    """Run a task's degraded and failed steps again, and then any step whose input changes.

    Side effects that were sent stay in effect. If the new results would change one, the task is
    held until a person decides.
    """
    reason = check_reason(reason)
    with or_propose(actor, task_id, Action.REDO, reason):
        redo_or_refuse(actor, task_id, reason)


def redo_or_refuse(actor: Actor, task_id: str | int, reason: str) -> None:
    """Redo a task like `redo_task`, but make no proposal if a second person is needed.

    A bulk job uses this, and skips a task that raises `NeedsSecondPerson`.
    """
    with locked_task(actor, task_id, signs=True) as task:
        check_may_change(task)
        if not (task.status == Status.SUCCEEDED and task.degraded):
            raise Conflict(
                f"Task {task.pk} did not succeed with a degraded result, "
                "so there is nothing to redo."
            )
        steps = [step.path for step in _degraded_or_failed(task)]
        check_none_at_risk(actor, task, steps, with_children=True)
        _redo(task, actor, reason)


def _degraded_or_failed(task: Task) -> list[Record]:
    """Return the degraded and failed steps that are not inside an edited step."""
    latest = checkpoints.latest_headers(task.pk)
    return [
        step
        for step in latest.values()
        if step.degraded or step.state == CheckpointState.FAILED
        if not any(latest[p].is_edit for p in step_paths.ancestors(step.path) if p in latest)
    ]


def _redo(task: Task, actor: Actor, reason: str) -> None:
    steps = _degraded_or_failed(task)
    revisions.void(steps, actor, reason or "To be redone at full quality.")
    children = (
        Task.objects.select_for_update()
        .defer("input", "output")
        .filter(parent_id=task.pk, closing="")
    )
    for child in children.filter(status=Status.SUCCEEDED).exclude(degraded=""):
        _redo(child, actor, reason)
    awaited = {step.path for step in steps}
    for child in children.filter(status=Status.FAILED):
        if child.parent_path in awaited:
            restart([child], actor, reason)
    restart([task], actor, reason)
    audit_tasks(actor, "redo", [task], reason)
