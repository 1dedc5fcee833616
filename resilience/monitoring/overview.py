"""The overview: what needs a person now, and how tasks have ended over a time window."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db.models import Count, Func, IntegerField

from resilience.access.actors import Actor, Role
from resilience.alerts import acknowledging
from resilience.db.database import timestamp
from resilience.db.models import FailureGroup
from resilience.dependencies import operator_controls
from resilience.dependencies.breakers import BreakerState
from resilience.diagnosis.causes import Impact
from resilience.diagnosis.failure_groups import Group, summarise_groups
from resilience.diagnosis.failure_list import counts_in, over_time
from resilience.monitoring import worker_list
from resilience.monitoring.incidents import IncidentView, worst_incidents
from resilience.monitoring.query_parameters import FailureFilter
from resilience.monitoring.task_list import matching_tasks
from resilience.repair import bulk_jobs, inbox, second_approver
from resilience.statuses import Status
from resilience.time_windows import Window, window_named
from resilience.workflows import workflow_actions

# The ways in which a task ends, each with the task filters that find those tasks.
ENDINGS = {
    "succeeded": {"status": "succeeded", "degraded": "false"},
    "degraded": {"status": "succeeded", "degraded": "true"},
    "failed": {"status": "failed"},
    "cancelled": {"status": "cancelled"},
}

_INCIDENTS_SHOWN = 6
# The overview reads workers, breakers and blocked tasks for itself. Alerts about them lag.
_KINDS_READ_DIRECTLY = ("no_worker", "breaker", "logic_error", "held")


@dataclass(frozen=True)
class Outage:
    """The tasks that one incident blocks, with its main failure group."""

    tasks: int
    dependency: str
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


class CurrentAlert(NamedTuple):
    """An open alert, with the first of its conditions that is still active."""

    alert: acknowledging.AlertView
    condition: acknowledging.ConditionView


@dataclass(frozen=True)
class Overview:
    """The current state of the whole system, as the console's home page shows it."""

    inbox: int
    proposed_edits: int
    # Tasks that are held and have no item in the inbox.
    held: int
    # Every held task, with or without an item in the inbox.
    held_in_all: int
    failed: int
    # The most harmful open incidents, and how many others are open.
    incidents: list[IncidentView]
    more_incidents: int
    # Those of `incidents` that have a failure group.
    outages: list[Outage]
    alerts: list[acknowledging.AlertView]
    open_breakers: list[operator_controls.DependencyView]
    # The dependencies whose breakers are closed, and whose limits make tasks wait.
    at_their_limits: list[operator_controls.DependencyView]
    paused_workflows: list[str]
    jobs: list[bulk_jobs.Job]
    fleet: worker_list.Fleet
    running: int
    # How many of the fleet's slots hold a task. A task can also run outside the fleet.
    slots_in_use: int
    queue: list[worker_list.WorkflowQueue]
    history: History

    @property
    def current_alerts(self) -> list[CurrentAlert]:
        """The alerts that say something that is true now, and that no other field says."""
        found = []
        for alert in self.alerts:
            active = (one for one in alert.signs if one.ended_at is None)
            if first := next((one for one in active if one.kind not in _KINDS_READ_DIRECTLY), None):
                found.append(CurrentAlert(alert, first))
        return found

    @property
    def unserved(self) -> list[worker_list.WorkflowQueue]:
        """The queues of the workflows that no live worker has loaded."""
        return [one for one in self.queue if not one.served]

    @property
    def is_all_clear(self) -> bool:
        """Whether no task is stuck, and nothing needs a person."""
        for_a_person = (self.inbox, self.proposed_edits, self.held_in_all, self.failed)
        obstacles = (self.incidents, self.more_incidents, self.paused_workflows, self.unserved)
        return bool(self.fleet.workers) and not any(
            (*for_a_person, *obstacles, self.at_their_limits, self.current_alerts)
        )


def show_overview(actor: Actor, window: str = "24h") -> Overview:
    """Return the overview, with the history of a time window such as `24h`."""
    actor.require(Role.VIEWER)
    chosen, worst = window_named(window), worst_incidents(actor, _INCIDENTS_SHOWN)
    dependencies = operator_controls.list_dependencies(actor)
    closed = [one for one in dependencies if one.breaker == BreakerState.CLOSED]

    def count(**filters: str) -> int:
        return matching_tasks(actor, **filters).count()

    return Overview(
        inbox=inbox.count_open(actor),
        proposed_edits=second_approver.count_proposals(actor),
        held=count(status=Status.HELD, resumable="true"),
        held_in_all=count(status=Status.HELD),
        failed=count(status=Status.FAILED),
        incidents=worst.shown,
        more_incidents=worst.more,
        outages=_outages(actor, worst.shown),
        alerts=acknowledging.most_urgent(actor, 50).shown,
        open_breakers=[one for one in dependencies if one not in closed],
        at_their_limits=[one for one in closed if one.waiting and (one.rate or one.concurrency)],
        paused_workflows=workflow_actions.paused_workflows(actor),
        jobs=bulk_jobs.list_jobs(actor, state="running", limit=5).results,
        fleet=worker_list.describe_fleet(actor),
        running=count(status=Status.RUNNING),
        slots_in_use=worker_list.count_slots_in_use(actor),
        queue=worker_list.describe_queue(actor),
        history=_history(actor, chosen),
    )


def _outages(actor: Actor, incidents: list[IncidentView]) -> list[Outage]:
    groups = list(FailureGroup.objects.filter(id__in=[one.group for one in incidents if one.group]))
    views = {one.id: one for one in summarise_groups(actor, groups, FailureFilter())}
    return [
        Outage(one.tasks, one.dependency, views[one.group], {"incident": one.id})
        for one in incidents
        if one.group in views
    ]


class _Period(Func):
    """An SQL expression for the index of the period that a time falls in."""

    template = "floor((date_part('epoch', %(expressions)s) - %(start)s) / %(seconds)s)::int"
    output_field = IntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **more: Any) -> Any:
        template = "(strftime('%%%%s', %(expressions)s) - %(start)s) / %(seconds)s"
        return self.as_sql(compiler, connection, template=template, **more)


def _history(actor: Actor, window: Window) -> History:
    start = window.start(timestamp())
    since = datetime.fromtimestamp(start, UTC)
    tasks = {name: [0] * window.periods for name in ENDINGS}

    def counts(**filters: str) -> Iterator[tuple[int, str, int]]:
        ended = matching_tasks(actor, ended_since=since.isoformat(), **filters).annotate(
            period=_Period("ended_at", start=start, seconds=window.seconds)
        )
        for period, status, count in ended.values_list("period", "status").annotate(
            Count("status")
        ):
            yield min(period, window.periods - 1), status, count

    # Two queries, because an index alone can answer each of them.
    for period, _, count in counts(**ENDINGS["degraded"]):
        tasks["degraded"][period] += count
    for period, status, count in counts():
        if status in tasks:
            tasks[status][period] += count
    tasks["succeeded"] = [
        max(in_all - some, 0)
        for in_all, some in zip(tasks["succeeded"], tasks["degraded"], strict=True)
    ]
    full, degraded, failed, cancelled = map(sum, tasks.values())
    failures = over_time(counts_in(window), window, "impact")
    return History(
        start=since,
        seconds=window.seconds,
        tasks=tasks,
        failures={one.value: failures.get(one.value, [0] * window.periods) for one in Impact},
        ended=full + degraded + failed + cancelled,
        success_share=(full + degraded) / (full + degraded + failed)
        if full + degraded + failed
        else None,
        degraded_share=degraded / (full + degraded) if full + degraded else None,
    )
