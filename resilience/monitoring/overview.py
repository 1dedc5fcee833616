"""The overview: what needs a person now, and how tasks have ended over a time window."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.db.models import Case, Count, Func, IntegerField, Max, Q, When

from resilience.access.actors import Actor, Role
from resilience.alerts import acknowledging
from resilience.db.database import timestamp
from resilience.db.models import Failure, FailureGroup, Task
from resilience.dependencies import operator_controls
from resilience.dependencies.breakers import BreakerState
from resilience.diagnosis.causes import Impact
from resilience.diagnosis.counting import catch_up
from resilience.diagnosis.failure_groups import Group, summarise_groups
from resilience.diagnosis.failure_list import counts_in, over_time
from resilience.diagnosis.fingerprints import GroupState
from resilience.monitoring import worker_list
from resilience.monitoring.query_parameters import FailureFilter
from resilience.repair import bulk_jobs, inbox, second_approver
from resilience.statuses import Status
from resilience.tasks.transitions import RESUMABLE
from resilience.time_windows import Window, window_named
from resilience.workflows import workflow_actions

_OUTAGES_SHOWN = 6


@dataclass(frozen=True)
class Outage:
    """The tasks that are stopped by one dependency, or else by one failure group."""

    tasks: int
    dependency: str
    # The newest group among their failures.
    group: Group
    # The filter that finds just these tasks.
    filters: dict[str, str]


@dataclass(frozen=True)
class History:
    """Counts of ended tasks and of failures, for each period of a time window."""

    start: datetime
    # Each list has a count for each period of this length, the oldest first.
    seconds: int
    # Tasks by how they ended: `succeeded` (in full), `degraded`, `failed` and `cancelled`.
    tasks: dict[str, list[int]]
    # Failures by impact.
    failures: dict[str, list[int]]
    ended: int
    # The share that succeeded, of the ended tasks that were not cancelled.
    success_share: float | None
    # The share that was degraded, of the tasks that succeeded.
    degraded_share: float | None


@dataclass(frozen=True)
class Overview:
    """The current state of the whole system, as the console's home page shows it."""

    inbox: int
    proposed_edits: int
    # Tasks that are held and have no item in the inbox.
    held: int
    failed: int
    outages: list[Outage]
    alerts: list[acknowledging.AlertView]
    open_breakers: list[operator_controls.DependencyView]
    paused_workflows: list[str]
    jobs: list[bulk_jobs.Job]
    fleet: worker_list.Fleet
    running: int
    queue: list[worker_list.WorkflowQueue]
    history: History


def show_overview(actor: Actor, window: str = "24h") -> Overview:
    """Return the overview, with the history of a time window such as `24h`."""
    actor.require(Role.VIEWER)
    chosen = window_named(window)
    catch_up()
    counted = Task.objects.filter(RESUMABLE | Q(status=Status.RUNNING))
    counts = dict(counted.values_list("status").annotate(count=Count("*")))
    return Overview(
        inbox=inbox.count_open(actor),
        proposed_edits=second_approver.count_proposals(actor),
        held=counts.get(Status.HELD, 0),
        failed=counts.get(Status.FAILED, 0),
        outages=_outages(actor),
        alerts=acknowledging.most_urgent(actor, 50).shown,
        open_breakers=[
            one
            for one in operator_controls.list_dependencies(actor)
            if one.breaker != BreakerState.CLOSED
        ],
        paused_workflows=workflow_actions.paused_workflows(actor),
        jobs=bulk_jobs.list_jobs(actor, state="running", limit=5).results,
        fleet=worker_list.describe_fleet(actor),
        running=counts.get(Status.RUNNING, 0),
        queue=worker_list.describe_queue(actor),
        history=_history(chosen),
    )


def _outages(actor: Actor) -> list[Outage]:
    """Return the dependencies and failure groups that have stopped the most tasks."""
    blocking = Failure.objects.filter(
        impact=Impact.BLOCKING, task_id__in=Task.objects.filter(RESUMABLE).values("id")
    ).exclude(group__in=FailureGroup.objects.filter(state=GroupState.MUTED))
    # Failures with no dependency are counted by their group.
    owner = Case(When(dependency="", then="group"))
    sums = blocking.annotate(owner=owner).values_list("dependency", "owner")
    worst = list(
        sums.annotate(tasks=Count("task", distinct=True), latest=Max("group")).order_by(
            "-tasks", "-latest"
        )[:_OUTAGES_SHOWN]
    )
    groups = list(FailureGroup.objects.filter(id__in=[row[3] for row in worst]))
    views = {int(one.id): one for one in summarise_groups(actor, groups, FailureFilter())}
    return [
        Outage(tasks, dependency, views[latest], {**about, "impact": Impact.BLOCKING.value})
        for dependency, _, tasks, latest in worst
        for about in [{"dependency": dependency} if dependency else {"group": str(latest)}]
        if latest in views
    ]


class _Period(Func):
    """An SQL expression for the index of the period that a time falls in."""

    template = "floor((date_part('epoch', %(expressions)s) - %(start)s) / %(seconds)s)::int"
    output_field = IntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **more: Any) -> Any:
        template = "(strftime('%%%%s', %(expressions)s) - %(start)s) / %(seconds)s"
        return self.as_sql(compiler, connection, template=template, **more)


def _history(window: Window) -> History:
    start = window.start(timestamp())
    tasks = {
        name: [0] * window.periods for name in ("succeeded", "degraded", "failed", "cancelled")
    }
    ended = Task.objects.filter(ended_at__gte=datetime.fromtimestamp(start, UTC)).annotate(
        period=_Period("ended_at", start=start, seconds=window.seconds), is_full=Q(degraded="")
    )
    for period, status, is_full, count in ended.values_list("period", "status", "is_full").annotate(
        count=Count("*")
    ):
        name = "degraded" if status == Status.SUCCEEDED and not is_full else status
        if name in tasks:
            tasks[name][min(period, window.periods - 1)] += count
    full, degraded, failed, cancelled = map(sum, tasks.values())
    failures = over_time(counts_in(window), window, "impact")
    return History(
        start=datetime.fromtimestamp(start, UTC),
        seconds=window.seconds,
        tasks=tasks,
        failures={one.value: failures.get(one.value, [0] * window.periods) for one in Impact},
        ended=full + degraded + failed + cancelled,
        success_share=(full + degraded) / (full + degraded + failed)
        if full + degraded + failed
        else None,
        degraded_share=degraded / (full + degraded) if full + degraded else None,
    )
