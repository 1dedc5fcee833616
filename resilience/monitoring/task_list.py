"""Which tasks are meant. A list, its export and a bulk job all read a filter in the same way."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db.models import Count, Q, QuerySet

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.access.masking import masked, unless_masked
from resilience.archive.restoring import touch
from resilience.archive.step_summaries import Outline, has_output_of
from resilience.archive.tiers import Tier
from resilience.db.database import now
from resilience.db.failovers import missing_task
from resilience.db.models import BulkItem, Bundle, Checkpoint, Effect, Failure, ObjectiveEvent, Task
from resilience.db.queries import newest
from resilience.diagnosis.causes import Impact
from resilience.errors import InvalidValue
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.monitoring.filters import TaskFilter
from resilience.slos.objectives import OBJECTIVES
from resilience.slos.rollups import teams_by_scope
from resilience.statuses import CheckpointState, EffectState, Status
from resilience.tasks import checkpoints
from resilience.tasks.results import served_workflows, unserved_reason
from resilience.trace_context import parse_parent
from resilience.validation import check_choice, check_label, parse_duration, parse_id

_POINT = re.compile(r"(\w+) (\S+) ([0-9]{1,10}) ([0-9]{1,8})")


def matching_tasks(actor: Actor, **filters: str) -> QuerySet[Task]:
    actor.require_role(Role.VIEWER)
    wanted = TaskFilter(
        **{name: check_label(name, text) for name, text in filters.items() if text.strip()}
    )
    tasks = Task.objects.filter(actor.in_scope("workflow"))
    if wanted.workflow:
        tasks = tasks.filter(workflow=wanted.workflow)
    for name, text in wanted.model_dump(include={"subject", "key"}, exclude_defaults=True).items():
        tasks = tasks.filter(unless_masked(actor, text, Q(**{name: text})))
    if wanted.status:
        tasks = tasks.filter(status=check_choice("status", wanted.status, Status))
    if wanted.degraded:
        is_degraded = check_choice("degraded filter", wanted.degraded, ("true", "false")) == "true"
        tasks = tasks.exclude(degraded="") if is_degraded else tasks.filter(degraded="")
    if wanted.since:
        tasks = tasks.filter(created_at__gt=now() - timedelta(seconds=parse_duration(wanted.since)))
    if wanted.parent:
        tasks = tasks.filter(parent_id=parse_id("task", wanted.parent))
    if wanted.job:
        items = BulkItem.objects.filter(job_id=parse_id("job", wanted.job))
        tasks = tasks.filter(id__in=items.values("task_id"))
    if wanted.point:
        tasks = tasks.filter(_behind(wanted.point))
    if wanted.group or wanted.dependency or wanted.impact:
        tasks = tasks.filter(id__in=_failures(wanted).values("task_id"))
    if wanted.agent or wanted.version:
        made = made_by(wanted.agent, wanted.version).values("task_id")
        archived = Task.objects.filter(has_output_of(wanted.agent, wanted.version)).values("id")
        tasks = tasks.filter(id__in=made.union(archived, all=True))
    return tasks.filter(_named(actor, wanted.search.strip())) if wanted.search else tasks


def made_by(agent: str, version: str) -> QuerySet[Checkpoint]:
    """The outputs of an agent or a tool that still stand, and that nobody has edited."""
    if not agent:
        raise InvalidValue("A version needs the agent that it is of.")
    made = Checkpoint.objects.filter(
        name=agent, kind__in=("agent", "tool"), state=CheckpointState.DONE, author=""
    )
    return checkpoints.only_latest(made.filter(version=version) if version else made)


def _failures(wanted: TaskFilter) -> QuerySet[Failure]:
    failures = Failure.objects.all()
    if wanted.group:
        failures = failures.filter(group_id=parse_id("group", wanted.group))
    if wanted.impact:
        failures = failures.filter(impact=check_choice("impact", wanted.impact, Impact))
    return failures.filter(dependency=wanted.dependency) if wanted.dependency else failures


def _behind(point: str) -> Q:
    """A point is an objective, a scope, and a period's start and length in seconds."""
    if not (found := _POINT.fullmatch(point)) or found[1] not in OBJECTIVES:
        raise InvalidValue("That is not a point of a chart.")
    objective, scope, start, end = found[1], found[2], int(found[3]), int(found[3]) + int(found[4])
    if OBJECTIVES[objective].marked_by:
        events = ObjectiveEvent.objects.filter(
            objective=objective, scope=scope, minute__gte=start, minute__lt=end
        )
        return Q(id__in=events.values("task_id"))
    since, until = (datetime.fromtimestamp(moment, UTC) for moment in (start, end))
    kind, _, name = scope.partition(":")
    if kind == "agent":
        steps = Checkpoint.objects.filter(name=name, created_at__gte=since, created_at__lt=until)
        # An archived task keeps no times of its steps, so it counts if it was going at the time.
        going = Task.objects.filter(has_output_of(name), ended_at__gte=since, created_at__lt=until)
        return Q(id__in=steps.values("task_id").union(going.values("id"), all=True))
    owned = (one.partition(":") for one, team in teams_by_scope().items() if team == name)
    workflows = (
        [name]
        if kind == "workflow"
        else [one for its_kind, _, one in owned if its_kind == "workflow"]
    )
    return Q(ended_at__gte=since, ended_at__lt=until) & (Q(workflow__in=workflows) if name else Q())


def _named(actor: Actor, text: str) -> Q:
    header = parse_parent(text.lower())
    found = unless_masked(actor, text, Q(subject=text) | Q(key=text))
    found |= Q(trace_id=header.trace_id if header else text.lower())
    if (number := text.removeprefix("#")).isdecimal() and len(number) <= 18:
        found |= Q(id=int(number))
    return found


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
        Checkpoint.objects.filter(task_id__in=ids, revision=1).exclude(path=step_paths.INPUT),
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
