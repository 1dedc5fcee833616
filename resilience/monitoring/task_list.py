"""Filter, list and find tasks.

The task list, its CSV export and bulk jobs all use `matching_tasks`, so they agree on a filter.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Q, QuerySet

from resilience import step_paths
from resilience.access.actors import Actor, Role
from resilience.access.masking import masked, unless_masked
from resilience.archive.restoring import touch
from resilience.archive.step_summaries import StepSummary, has_output_of
from resilience.archive.tier_ages import Tier
from resilience.db.database import now
from resilience.db.failovers import missing_task
from resilience.db.models import (
    Assignment,
    BulkItem,
    Bundle,
    Checkpoint,
    Effect,
    Failure,
    ObjectiveEvent,
    Task,
    Waiter,
)
from resilience.db.queries import newest
from resilience.diagnosis.causes import Cause, Impact
from resilience.diagnosis.stopped_tasks import stopping_failures
from resilience.errors import InvalidValue, NotFound
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.monitoring.incident_tracking import affected_by_incident, blocked_by_incident
from resilience.monitoring.query_parameters import TaskFilter
from resilience.slos.objectives import OBJECTIVES
from resilience.slos.rollups import teams_by_scope
from resilience.statuses import MOVING, CheckpointState, EffectState, Status
from resilience.tasks import checkpoints, runs
from resilience.tasks.results import served_workflows, unserved_reason
from resilience.tasks.transitions import RESUMABLE
from resilience.trace_context import parse_parent
from resilience.validation import check_choice, check_count, check_label, parse_duration, parse_id

_POINT = re.compile(r"(\w+) (\S+) ([0-9]{1,10}) ([0-9]{1,8})")


class ChartPoint(NamedTuple):
    """One point of an objective's chart."""

    objective: str
    scope: str
    since: datetime
    until: datetime


@dataclass(frozen=True)
class TaskSummary:
    """A task as lists show it, without its input, output or steps."""

    id: str
    workflow: str
    status: str
    reason: str
    # The step that `reason` is about.
    step: str
    # The status that it will end with, once its side effects are reconciled and undone.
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
    # Counts from 1, and rises with each `continue_as_new`.
    run: int
    # The id that the start returned. Null if the task has had only one run.
    first_run: str | None
    # Whether this run has handed over to a later one. It then has no output.
    continued: bool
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
    """One page of tasks, the newest first."""

    results: list[TaskSummary]
    # The value of `before` that gives the next page.
    next: str | None


def matching_tasks(actor: Actor, **filters: str) -> QuerySet[Task]:
    """Return the tasks that match the filters and that the actor may see.

    `filters` are the fields of `TaskFilter`.
    """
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
    if wanted.ended_since:
        tasks = tasks.filter(ended_at__gte=_moment(wanted.ended_since))
    if wanted.resumable:
        check_choice("resumable filter", wanted.resumable, ("true",))
        tasks = tasks.filter(RESUMABLE)
    if wanted.waits_for:
        waiters = Waiter.objects.filter(dependency=wanted.waits_for)
        tasks = tasks.filter(status__in=MOVING, id__in=waiters.values("task_id"))
    if wanted.experiment or wanted.arm:
        tasks = tasks.filter(id__in=_assignments(wanted).values("task_id"))
    if wanted.incident:
        tasks = tasks.filter(blocked_by_incident(parse_id("incident", wanted.incident)))
    if wanted.affected_by:
        tasks = tasks.filter(affected_by_incident(parse_id("incident", wanted.affected_by)))
    if wanted.parent:
        tasks = tasks.filter(parent_id=parse_id("task", wanted.parent))
    if wanted.runs_of:
        tasks = tasks.filter(id__in=runs.all_runs([parse_id("task", wanted.runs_of)]).values("id"))
    if wanted.job:
        items = BulkItem.objects.filter(job_id=parse_id("job", wanted.job))
        tasks = tasks.filter(id__in=items.values("task_id"))
    if wanted.point:
        tasks = tasks.filter(_counted_in_point(parse_point(wanted.point)))
    if _asks_why_stopped(wanted):
        # This follows from the next condition. It lets the small index of stopped tasks serve.
        tasks = tasks.filter(status__in=(Status.FAILED, Status.HELD))
    if wanted.group or wanted.dependency or wanted.impact or _asks_why_stopped(wanted):
        tasks = tasks.filter(id__in=_failures(wanted).values("task_id"))
    if wanted.agent or wanted.version:
        made = made_by(wanted.agent, wanted.version).values("task_id")
        archived = Task.objects.filter(has_output_of(wanted.agent, wanted.version)).values("id")
        tasks = tasks.filter(id__in=made.union(archived, all=True))
    return tasks.filter(_matching_search(actor, wanted.search.strip())) if wanted.search else tasks


def made_by(agent: str, version: str) -> QuerySet[Checkpoint]:
    """Return the latest, unedited checkpoints of an agent or a tool. An empty version means any."""
    if not agent:
        raise InvalidValue("The version filter needs the agent filter too. Name the agent.")
    made = Checkpoint.objects.filter(
        name=agent, kind__in=("agent", "tool"), state=CheckpointState.DONE, author=""
    )
    return checkpoints.only_latest(made.filter(version=version) if version else made)


def _moment(text: str) -> datetime:
    """Return the time that a text names: a date and time, or a duration before now."""
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return now() - timedelta(seconds=parse_duration(text))


def _assignments(wanted: TaskFilter) -> QuerySet[Assignment]:
    if not wanted.experiment:
        raise InvalidValue("The arm filter needs the experiment filter too. Name the experiment.")
    assigned = Assignment.objects.filter(experiment_id=parse_id("experiment", wanted.experiment))
    if not wanted.arm:
        return assigned
    arm = check_choice("arm", wanted.arm, ("control", "candidate"))
    return assigned.filter(is_candidate=arm == "candidate")


def _asks_why_stopped(wanted: TaskFilter) -> bool:
    return bool(wanted.stopped or wanted.step or wanted.cause)


def _failures(wanted: TaskFilter) -> QuerySet[Failure]:
    failures = stopping_failures() if _asks_why_stopped(wanted) else Failure.objects.all()
    if wanted.stopped:
        check_choice("stopped filter", wanted.stopped, ("true",))
    if wanted.step:
        failures = failures.filter(name=wanted.step)
    if wanted.cause:
        failures = failures.filter(cause=check_choice("cause", wanted.cause, Cause))
    if wanted.group:
        failures = failures.filter(group_id=parse_id("group", wanted.group))
    if wanted.impact:
        failures = failures.filter(impact=check_choice("impact", wanted.impact, Impact))
    return failures.filter(dependency=wanted.dependency) if wanted.dependency else failures


def parse_point(text: str) -> ChartPoint:
    """Read the `point` filter: an objective, a scope, and a start and a length in seconds."""
    if not (found := _POINT.fullmatch(text)) or found[1] not in OBJECTIVES:
        raise InvalidValue(
            "That is not a point of a chart. Choose a point on an objective's chart."
        )
    since = datetime.fromtimestamp(int(found[3]), UTC)
    return ChartPoint(found[1], found[2], since, since + timedelta(seconds=int(found[4])))


def _counted_in_point(point: ChartPoint) -> Q:
    """Return the condition for the tasks that one point of an objective's chart counts."""
    objective, scope, since, until = point
    if OBJECTIVES[objective].marked_by:
        events = ObjectiveEvent.objects.filter(
            objective=objective,
            scope=scope,
            minute__gte=since.timestamp(),
            minute__lt=until.timestamp(),
        )
        return Q(id__in=events.values("task_id"))
    kind, _, name = scope.partition(":")
    if kind == "agent":
        steps = Checkpoint.objects.filter(name=name, created_at__gte=since, created_at__lt=until)
        # An archived task keeps no times of its steps, so it counts if it was active at the time.
        archived = Task.objects.filter(
            has_output_of(name), ended_at__gte=since, created_at__lt=until
        )
        return Q(id__in=steps.values("task_id").union(archived.values("id"), all=True))
    owned = (one.partition(":") for one, team in teams_by_scope().items() if team == name)
    workflows = (
        [name]
        if kind == "workflow"
        else [one for its_kind, _, one in owned if its_kind == "workflow"]
    )
    return Q(ended_at__gte=since, ended_at__lt=until) & (Q(workflow__in=workflows) if name else Q())


def _matching_search(actor: Actor, text: str) -> Q:
    """Return the condition for the tasks whose id, trace id, subject or key is this text."""
    header = parse_parent(text.lower())
    found = unless_masked(actor, text, Q(subject=text) | Q(key=text))
    found |= Q(trace_id=header.trace_id if header else text.lower())
    if (number := text.removeprefix("#")).isdecimal() and len(number) <= 18:
        found |= Q(id=int(number))
    return found


def find_task(actor: Actor, task_id: str | int, *, latest_run: bool = False) -> Task:
    """Return a task that the actor may see, and restore its checkpoints if they are archived.

    With `latest_run`, return that run of it. Raises `Restoring` while the restore from deep storage
    is still in progress.
    """
    touch(task := (find_run if latest_run else find_task_row)(actor, task_id))
    return task


def find_task_row(actor: Actor, task_id: str | int) -> Task:
    """Return a task that the actor may see, without restoring it from the archive."""
    actor.require_role(Role.VIEWER)
    number = parse_id("task", task_id)
    if (task := _without_large_columns(Task.objects.filter(id=number)).first()) is None:
        raise missing_task(number)
    actor.require_workflow(task.workflow)
    return task


def find_run(actor: Actor, task_id: str | int, run: int | None = None) -> Task:
    """Return the task's run with this number, or its latest run, without restoring it."""
    task = find_task_row(actor, task_id)
    if run is None:
        latest = _without_large_columns(runs.latest_run(task.pk))
        return (latest.first() or task) if task.continued else task
    if (number := runs.id_of_run(task, check_count("run", run, 1, 2**62))) is None:
        raise NotFound(f"Task {task.pk} has no run {run}, or that run has been deleted.")
    return find_task_row(actor, number)


def summarise_task(actor: Actor, task_id: str | int, *, latest_run: bool = False) -> TaskSummary:
    """Return the summary of one task, or of its latest run, masked for the actor."""
    task = (find_run if latest_run else find_task_row)(actor, task_id)
    return masked(actor, summarise([task])[0], [task.pk])


def summarise_started(actor: Actor, task_id: str | int) -> TaskSummary:
    """Return the summary of a task's latest run, under the id that every start of it returns."""
    return replace(summarise_task(actor, task_id, latest_run=True), id=str(task_id))


def list_tasks(actor: Actor, *, before: str = "", limit: int = 50, **filters: str) -> TaskPage:
    """Return a page of matching tasks, the newest first. `filters` are fields of `TaskFilter`."""
    found, next_page = newest(
        _without_large_columns(matching_tasks(actor, **filters)), before, limit
    )
    return masked(actor, TaskPage(summarise(found), next_page), [task.pk for task in found])


def newest_summaries(tasks: QuerySet[Task], limit: int) -> list[TaskSummary]:
    """Return unmasked summaries of the newest tasks of a query."""
    return summarise(newest(_without_large_columns(tasks), "", limit)[0])


def count_by_status(actor: Actor, **filters: str) -> dict[str, int]:
    """Count the matching tasks of each status. A `status` filter is ignored."""
    tasks = matching_tasks(actor, **{**filters, "status": ""})
    counts = dict(tasks.values_list("status").annotate(count=Count("*")))
    return {status.value: counts.get(status, 0) for status in Status}


def summarise(tasks: list[Task]) -> list[TaskSummary]:
    """Return unmasked summaries of these tasks."""
    ids = [task.pk for task in tasks]
    steps: Counter[int] = Counter()
    for rows in (
        Checkpoint.objects.filter(task_id__in=ids, revision=1)
        .exclude(path=step_paths.INPUT)
        .exclude(kind=step_paths.ORDER),
        Effect.objects.filter(task_id__in=ids, state=EffectState.DONE).exclude(kind="child"),
    ):
        steps.update(dict(rows.values_list("task_id").annotate(count=Count("*"))))
    steps.update(
        {task.pk: StepSummary.read(task.outline).steps for task in tasks if task.bundle_id}
    )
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
            run=task.run,
            first_run=str(task.first_run_id) if task.first_run_id else None,
            continued=task.continued,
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


def _without_large_columns(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.defer("input", "output", "escaped", "unreached")


def _why_queued(tasks: list[Task]) -> dict[int, str]:
    """Return, by task id, why each queued task cannot start. The reason is empty if it can."""
    served, paused = served_workflows(), controls_in_force().get(within=0).paused_workflows
    keys = {task.concurrency_key for task in tasks if not task.holds_key} - {None}
    holding = Task.objects.filter(concurrency_key__in=keys, holds_key=True)
    holders = dict(holding.values_list("concurrency_key", "id"))
    reasons = {}
    for task in tasks:
        if task.workflow in paused:
            reasons[task.pk] = f"`{task.workflow}` is paused. The task waits until it is released."
        elif task.workflow not in served:
            reasons[task.pk] = unserved_reason(task.workflow)
        elif not task.holds_key and (holder := holders.get(task.concurrency_key)):
            reasons[task.pk] = f"Task {holder} holds its concurrency key."
        else:
            reasons[task.pk] = ""
    return reasons
