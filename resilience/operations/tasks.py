"""Read and list tasks."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, QuerySet

from resilience.engine.outcomes import served_workflows, unserved_reason
from resilience.operations.actors import Actor, Role
from resilience.operations.masking import masked
from resilience.operations.paging import newest
from resilience.operations.task_filters import matching_tasks
from resilience.policy import paths
from resilience.policy.checks import parse_id
from resilience.policy.effects import EffectState
from resilience.policy.statuses import Status
from resilience.policy.storage import Tier
from resilience.store.archive.outlines import Outline
from resilience.store.archive.touching import touch
from resilience.store.controls import controls_in_force
from resilience.store.failovers import missing_task
from resilience.store.models import Bundle, Checkpoint, Effect, Task


@dataclass(frozen=True)
class TaskSummary:
    id: str
    workflow: str
    status: str
    reason: str
    # The step that `reason` is about.
    step: str
    # The status that it will end with, once its effects are settled and undone.
    closing: str
    degraded: bool
    degraded_reason: str
    key: str | None
    subject: str | None
    concurrency_key: str | None
    priority: int
    trace_id: str
    parent: str | None
    forked_from: str | None
    step_count: int
    # Where its checkpoints are: `database`, `warm` or `cold`.
    tier: str
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    wake_at: datetime | None
    deadline_at: datetime | None


@dataclass(frozen=True)
class TaskPage:
    results: list[TaskSummary]
    # Pass it as `before` for the next page.
    next: str | None


def find_task(actor: Actor, task_id: str | int) -> Task:
    """With its checkpoints in the database. Raises `Restoring` while that has to be waited for."""
    touch(task := find_row(actor, task_id))
    return task


def find_row(actor: Actor, task_id: str | int) -> Task:
    actor.require_role(Role.VIEWER)
    number = parse_id("task", task_id)
    if (task := _light(Task.objects.filter(id=number)).first()) is None:
        raise missing_task(number)
    actor.require_workflow(task.workflow)
    return task


def summarise_task(actor: Actor, task_id: str | int) -> TaskSummary:
    task = find_row(actor, task_id)
    return masked(actor, summarise([task])[0], [task.pk])


def list_tasks(actor: Actor, *, before: str = "", limit: int = 50, **filters: str) -> TaskPage:
    """Newest first. `filters` are the fields of `TaskFilter`."""
    found, following = newest(_light(matching_tasks(actor, **filters)), before, limit)
    return masked(actor, TaskPage(summarise(found), following), [task.pk for task in found])


def newest_summaries(tasks: QuerySet[Task], limit: int) -> list[TaskSummary]:
    return summarise(newest(_light(tasks), "", limit)[0])


def count_by_status(actor: Actor, **filters: str) -> dict[str, int]:
    tasks = matching_tasks(actor, **{**filters, "status": ""})
    counts = dict(tasks.values_list("status").annotate(count=Count("*")))
    return {status.value: counts.get(status, 0) for status in Status}


def summarise(tasks: list[Task]) -> list[TaskSummary]:
    ids = [task.pk for task in tasks]
    steps: Counter[int] = Counter()
    for rows in (
        Checkpoint.objects.filter(task_id__in=ids, revision=1).exclude(path=paths.INPUT),
        Effect.objects.filter(task_id__in=ids, state=EffectState.DONE).exclude(kind="child"),
    ):
        steps.update(dict(rows.values_list("task_id").annotate(count=Count("*"))))
    steps.update({task.pk: Outline.read(task.outline).steps for task in tasks if task.bundle_id})
    bundles = Bundle.objects.filter(id__in={task.bundle_id for task in tasks if task.bundle_id})
    tiers = dict(bundles.values_list("id", "tier"))
    queued = [task for task in tasks if task.status == Status.QUEUED]
    reasons = _why_queued(queued) if queued else {}
    return [
        TaskSummary(
            id=str(task.pk),
            workflow=task.workflow,
            status=task.status,
            reason=reasons.get(task.pk, task.reason),
            step=task.step,
            closing=task.closing,
            degraded=bool(task.degraded),
            degraded_reason=task.degraded,
            key=task.key,
            subject=task.subject,
            concurrency_key=task.concurrency_key,
            priority=task.priority,
            trace_id=task.trace_id,
            parent=str(task.parent_id) if task.parent_id else None,
            forked_from=str(task.forked_from) if task.forked_from else None,
            step_count=steps.get(task.pk, 0),
            tier=tiers.get(task.bundle_id or 0, Tier.DATABASE.value),
            created_at=task.created_at,
            started_at=task.started_at,
            ended_at=task.ended_at,
            wake_at=task.wake_at,
            deadline_at=task.deadline_at,
        )
        for task in tasks
    ]


def _light(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.defer("input", "output", "escaped", "unreached")


def _why_queued(tasks: list[Task]) -> dict[int, str]:
    served, paused = served_workflows(), controls_in_force().get(within=0).paused_workflows
    keys = {task.concurrency_key for task in tasks if not task.holds_key} - {None}
    holding = Task.objects.filter(concurrency_key__in=keys, holds_key=True)
    holders = dict(holding.values_list("concurrency_key", "id"))
    reasons = {}
    for task in tasks:
        if task.workflow in paused:
            reasons[task.pk] = f"`{task.workflow}` is paused. It goes on when that is released."
        elif task.workflow not in served:
            reasons[task.pk] = unserved_reason(task.workflow)
        elif not task.holds_key and (holder := holders.get(task.concurrency_key)):
            reasons[task.pk] = f"Task {holder} holds its concurrency key."
        else:
            reasons[task.pk] = ""
    return reasons
