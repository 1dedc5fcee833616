"""The Prometheus metrics.

They come from the database, so every web process reports the same totals.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from resilience.access.actors import Actor, Role
from resilience.alerts.acknowledging import count_unacknowledged
from resilience.dependencies import operator_controls
from resilience.dependencies.breakers import BreakerState
from resilience.monitoring import task_list, worker_list
from resilience.repair import inbox
from resilience.slos import dashboards, objectives, rollups
from resilience.slos.measuring import unmeasured
from resilience.slos.objectives import buckets

# The most workflows, agents or dependencies that get their own label. No label contains a task's or
# an error's text.
MOST_NAMES = 200
OTHERS = "(others)"
_BOUNDS = (0.01, 0.1, 0.5, 1, 2, 4, 8, 15, 30, 60, 300, 1_800)
# Each counter's name, help text, kind of scope, second label, and that label's values.
_COUNTERS = (
    (
        "tasks_ended",
        "Times that a task has ended.",
        "workflow",
        "outcome",
        ("succeeded", "degraded", "failed", "cancelled", "drill"),
    ),
    (
        "steps",
        "Steps that have ended.",
        "agent",
        "outcome",
        ("succeeded", "degraded", "failed", "drill"),
    ),
    ("restarts", "Takeovers and resumes.", "workflow", "checkpoints", ("hits", "misses")),
    (
        "degraded_results_rated",
        "Degraded results that a person accepted or rejected.",
        "workflow",
        "verdict",
        ("accepted", "rejected"),
    ),
    (
        "model_use",
        "Tokens sent to and from models.",
        "workflow",
        "kind",
        ("input_tokens", "output_tokens"),
    ),
    (
        "recovery_events",
        "Retries, and failures that had not recovered in time.",
        "workflow",
        "kind",
        ("retries", "unrecovered"),
    ),
)
_HISTOGRAMS = (
    (
        "task_duration_seconds",
        "Time from when a task was due until it succeeded.",
        "workflow",
        "latency",
    ),
    ("step_duration_seconds", "Duration of a step's successful attempt.", "agent", "latency"),
    ("recovery_seconds", "Time from a failure to the next good output.", "workflow", "recovery"),
)


def show_metrics(actor: Actor) -> bytes:
    """Return all the metrics in Prometheus's text format."""
    actor.require(Role.VIEWER)
    dashboards.catch_up()
    return generate_latest(_Collector([*_totals(), *_gauges(actor), *_objectives()]))


class _Collector:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def _totals() -> Iterator[Metric]:
    by_kind: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    # Scopes come in the order of their first events, so no name ever moves into or out of `OTHERS`.
    for scope, series in rollups.read(rollups.ALL_TIME, 0, with_latency=True).items():
        kind, _, name = scope.partition(":")
        by_kind[kind][name if len(by_kind[kind]) < MOST_NAMES else OTHERS].update(series[0])
    for name, help_text, kind, label, values in _COUNTERS:
        counter = CounterMetricFamily(f"resilience_{name}", help_text, labels=[kind, label])
        for owner, sums in by_kind[kind].items():
            for value in values:
                counter.add_metric([owner, value], sums[value])
        yield counter
    failures = CounterMetricFamily(
        "resilience_failures",
        "Failures, whether or not the task recovered.",
        labels=["workflow", "cause"],
    )
    for owner, sums in by_kind["workflow"].items():
        for key in (one for one in sums if one.startswith("cause:")):
            failures.add_metric([owner, key.removeprefix("cause:")], sums[key])
    yield failures
    for name, help_text, kind, counted in _HISTOGRAMS:
        yield _histogram(
            name,
            help_text,
            kind,
            {owner: buckets(sums, counted) for owner, sums in by_kind[kind].items()},
        )


def _histogram(
    name: str, help_text: str, label: str, by_owner: Mapping[str, Mapping[int, int]]
) -> Metric:
    family = HistogramMetricFamily(f"resilience_{name}", help_text, labels=[label])
    for owner, found in by_owner.items():
        within = [(str(float(bound)), objectives.count_within(found, bound)) for bound in _BOUNDS]
        total = sum(objectives.middle_of(bucket) * count for bucket, count in found.items())
        family.add_metric([owner], [*within, ("+Inf", sum(found.values()))], total)
    return family


def _gauge(
    name: str, help_text: str, labels: list[str], rows: Iterable[tuple[list[str], float | None]]
) -> Metric:
    family = GaugeMetricFamily(f"resilience_{name}", help_text, labels=labels)
    for values, number in rows:
        if number is not None:
            family.add_metric(values, number)
    return family


def _gauges(actor: Actor) -> Iterator[Metric]:
    fleet, services = (
        worker_list.describe_fleet(actor),
        operator_controls.list_dependencies(actor)[:MOST_NAMES],
    )
    yield _gauge(
        "tasks",
        "Tasks that have each status now.",
        ["status"],
        (([s], n) for s, n in task_list.count_by_status(actor).items()),
    )
    yield _gauge(
        "breaker_open",
        "1 while the dependency's circuit breaker is open.",
        ["dependency"],
        (([one.name], one.breaker != BreakerState.CLOSED) for one in services),
    )
    for name, help_text, number in (
        ("workers", "Workers that are alive.", fleet.workers),
        ("worker_slots", "Tasks that the live workers can run at once.", fleet.slots),
        ("parked_tasks", "Waiting tasks that workers keep in memory.", fleet.parked),
        ("parked_bytes", "An estimate of the memory that parked tasks take.", fleet.parked_bytes),
        ("inbox_items", "Open items in the inbox.", inbox.count_open(actor)),
        ("alerts", "Open alerts that nobody has acknowledged.", count_unacknowledged(actor)),
        (
            "tasks_unmeasured",
            "Tasks whose latest pass is not yet in the counters.",
            unmeasured().count(),
        ),
    ):
        yield _gauge(name, help_text, [], [([], number)])


def _objectives() -> Iterator[Metric]:
    found = [
        ([one.scope, status.objective], status)
        for one in dashboards.statuses(None)[: 2 * MOST_NAMES]
        for status in one.objectives
    ]
    for name, help_text in (
        ("target", "The share of events that should be good."),
        ("actual", "The share of events that were good in the objective's window."),
        ("events", "Events in the objective's window."),
        ("budget_left", "The share of the error budget that is left. Negative if it is overspent."),
    ):
        yield _gauge(
            f"objective_{name}",
            help_text,
            ["scope", "objective"],
            ((labels, getattr(one, name)) for labels, one in found),
        )
