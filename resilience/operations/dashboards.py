"""One scope's objectives over time, with its other figures and what was changed meanwhile."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q

from resilience.operations import slos
from resilience.operations.actors import Actor, Role
from resilience.operations.slos import Standing, as_time
from resilience.policy import histograms
from resilience.policy.objectives import OBJECTIVES, Goal, Share, Sums, buckets
from resilience.policy.windows import DAY, Window, window_named
from resilience.store import lookups, rollups
from resilience.store.database import timestamp
from resilience.store.models import AuditEntry, Definition

_MARKERS_SHOWN = 200


@dataclass(frozen=True)
class Point:
    start: datetime
    good: int
    events: int
    actual: float | None
    p95_seconds: float | None
    # Over the objective's own window, up to the end of this period.
    budget_left: float | None
    # The `point` filter that finds its tasks.
    point: str


@dataclass(frozen=True)
class Figures:
    """For an agent, of its steps. For any other scope, of tasks."""

    ended: int
    success_share: float | None
    degraded_share: float | None
    latency_p50_seconds: float | None
    latency_p95_seconds: float | None
    retries_per_failure: float | None
    saved_seconds: float
    saved_tokens: int


@dataclass(frozen=True)
class Marker:
    at: datetime
    # `deploy` or `change`.
    kind: str
    label: str


@dataclass(frozen=True)
class Dashboard:
    scope: str
    objectives: list[Standing]
    # The rest covers the chart's window, in periods of this length.
    period_seconds: int
    figures: Figures
    points: dict[str, list[Point]]
    markers: list[Marker]


def show_dashboard(actor: Actor, scope: str = "", window: str = "30d") -> Dashboard:
    actor.require(Role.VIEWER)
    slos.catch_up()
    scope, chosen = slos.check_scope(scope), window_named(window)
    objectives = slos.standings([scope], in_full=True)[0].objectives
    start = chosen.start(timestamp())
    earliest = start - start % DAY - max(one.days for one in objectives) * DAY
    days = rollups.read(DAY, earliest, [scope], with_latency=True)[scope]
    fine = (
        days
        if chosen.seconds == DAY
        else rollups.read(chosen.grain, start, [scope], with_latency=True)[scope]
    )
    starts = range(start, start + chosen.periods * chosen.seconds, chosen.seconds)
    periods = {
        one: fine.get(one, {})
        if chosen.seconds == DAY
        else rollups.summed(fine, one, one + chosen.seconds)
        for one in starts
    }
    return Dashboard(
        scope,
        objectives,
        chosen.seconds,
        _figures(rollups.summed(periods)),
        {one.objective: _points(scope, one, chosen, periods, days) for one in objectives},
        _markers(scope, as_time(start)),
    )


def _points(
    scope: str, standing: Standing, window: Window, periods: rollups.Series, days: rollups.Series
) -> list[Point]:
    name, goal = standing.objective, Goal(standing.target, standing.days, standing.seconds)
    shares = {start: OBJECTIVES[name].share(sums, goal) for start, sums in periods.items()}
    daily = (
        {day: OBJECTIVES[name].share(sums, goal) for day, sums in days.items()}
        if goal.target
        else {}
    )

    def budget_after(start: int, target: float) -> float | None:
        today = start - start % DAY
        within = [one for day, one in daily.items() if today - goal.days * DAY < day <= today]
        later = [one for other, one in shares.items() if start < other < today + DAY]
        return Share(
            *(sum(one[n] for one in within) - sum(one[n] for one in later) for n in range(2))
        ).budget_left(target)

    return [
        Point(
            as_time(start),
            share.good,
            share.events,
            share.actual,
            slos.p95_of(name, periods[start]),
            budget_after(start, goal.target) if goal.target else None,
            f"{name} {scope} {start} {window.seconds}",
        )
        for start, share in shares.items()
    ]


def _figures(sums: Sums) -> Figures:
    success, full = (
        OBJECTIVES[name].share(sums, Goal(None)) for name in ("success", "full_quality")
    )
    failures, latency = (
        OBJECTIVES["recovery"].share(sums, Goal(None)).events,
        buckets(sums, "latency"),
    )
    return Figures(
        ended=success.events,
        success_share=success.actual,
        degraded_share=sums.get("degraded", 0) / full.events if full.events else None,
        latency_p50_seconds=histograms.percentile(latency, 0.5),
        latency_p95_seconds=histograms.percentile(latency, 0.95),
        retries_per_failure=sums.get("retries", 0) / failures if failures else None,
        saved_seconds=sums.get("saved_ms", 0) / 1_000,
        saved_tokens=sums.get("saved_tokens", 0),
    )


def _markers(scope: str, since: datetime) -> list[Marker]:
    kind, _, name = scope.partition(":")
    deploys = Definition.objects.filter(first_published_at__gte=since)
    kinds = ("agent ", "rule ", "pattern ", "dependency ", "experiment ")
    about = Q(*(Q(target__startswith=one) for one in kinds), _connector=Q.OR)
    if kind == "agent":
        deploys = deploys.filter(name=name)
        about = Q(target=f"agent {name}") | lookups.starts_with("target", f"rule {name} ")
    changes = AuditEntry.objects.filter(about, task_id=None, created_at__gte=since).order_by(
        "-created_at"
    )
    versions = deploys.order_by("-first_published_at").values_list(
        "first_published_at", "name", "version"
    )
    found = [
        Marker(at, "deploy", f"{what} {version}")
        for at, what, version in versions[:_MARKERS_SHOWN]
        if at
    ]
    listed = changes.values_list("created_at", "action", "target")[:_MARKERS_SHOWN]
    found += [Marker(at, "change", f"{action}: {target}") for at, action, target in listed]
    return sorted(found, key=lambda one: one.at)
