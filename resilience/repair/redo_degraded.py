"""List the degraded results of a task, and redo them at full quality."""

import json
from dataclasses import dataclass
from typing import Any

from resilience.access.actors import Actor
from resilience.access.audit import audit_tasks, check_reason
from resilience.access.masking import masked
from resilience.authoring.degradations import Degradation
from resilience.authoring.json_schemas import stored_json
from resilience.db.models import Checkpoint, Task
from resilience.monitoring.task_list import find_run, find_task
from resilience.repair import previews
from resilience.repair.edits_at_risk import Action, or_propose
from resilience.repair.planning import Changes
from resilience.repair.task_actions import apply_changes, locked_task
from resilience.statuses import Status
from resilience.tasks import checkpoints

DEGRADATIONS_SHOWN = 200


@dataclass(frozen=True)
class DegradationView(Degradation):
    """A degradation, with the fresh value that its refresh task has fetched."""

    # The output of its refresh task, once that task has succeeded.
    fresh: Any = None
    is_refreshed: bool = False


def list_degradations(actor: Actor, task_id: str | int) -> list[Degradation]:
    """Return the degradations of a task's latest run, masked for the actor."""
    task = find_task(actor, task_id, latest_run=True)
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


def redo_task(
    actor: Actor, task_id: str | int, reason: str = "", *, plan_version: str | None = None
) -> None:
    """Run a task's degraded and failed steps again, and then any step whose input changes.

    Side effects that were sent stay in effect. If the new results would change one, the task is
    held until a person decides.
    """
    reason, task_id = check_reason(reason), find_run(actor, task_id).pk
    with or_propose(actor, task_id, Action.REDO, reason):
        redo_or_refuse(actor, task_id, reason, plan_version)


def redo_or_refuse(
    actor: Actor, task_id: str | int, reason: str, plan_version: str | None = None
) -> None:
    """Redo a task like `redo_task`, but make no proposal if a second person is needed.

    A bulk job uses this, and skips a task that raises `NeedsSecondPerson`.
    """
    with locked_task(actor, task_id, signs=True) as task:
        changes = Changes(Action.REDO, task, reason).redo()
        previews.confirm(changes, actor, plan_version)
        apply_changes(actor, changes)
        audit_tasks(actor, "redo", [task], reason)
