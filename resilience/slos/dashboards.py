"""Where the objectives stand. All of it is read from the rollups."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Q

from resilience.access.actors import Actor, Role
from resilience.db import queries
from resilience.db.database import timestamp
from resilience.db.models import AuditEntry, Definition, Rollup
from resilience.errors import NotFound
from resilience.slos import objectives, rollups
from resilience.slos.measuring import measure_tasks
from resilience.slos.objectives import (
    BURN_RULES,
    LONGEST_DAYS,
    OBJECTIVES,
    Goal,
    Share,
    Sums,
    buckets,
    state_of,
)
from resilience.slos.rollups import Goals, scope_of
from resilience.slos.task_counts import EVERYTHING
from resilience.time_windows import DAY, HOUR, MINUTE, Window, window_named
from resilience.validation import check_label
from resilience.worker.maintenance import take_lease

MEASURING = "measure tasks"
MEASURE_EVERY_SECONDS = 2.0
_ORDER = (EVERYTHING, "team", "workflow", "agent")


@dataclass(frozen=True)
class Burn:
    name: str
    long_seconds: int
    short_seconds: int
    long_rate: float | None
    short_rate: float | None
    threshold: float
    is_firing: bool


@dataclass(frozen=True)
class ObjectiveStatus:
    objective: str
    title: str
    # `met`, `burning`, `missed`, `too_little_data` or `no_target`.
    state: str
    target: float | None
    days: int
    seconds: float | None
    # It is set for this scope, and not inherited.
    is_own: bool
    good: int
    events: int
    actual: float | None
    # 1 is untouched, and under 0 is overspent.
    budget_left: float | None
    # For a duration. Null if there is none, or if over 5% never ended.
    p95_seconds: float | None
    # For acceptance: the degraded results that nobody has judged.
    unrated: int | None
    burns: list[Burn]


@dataclass(frozen=True)
class ScopeStatus:
    scope: str
    objectives: list[ObjectiveStatus]


def catch_up() -> None:
    """For when no web or worker process is doing it."""
    if take_lease(MEASURING, MEASURE_EVERY_SECONDS):
        measure_tasks(seconds=1)


def known_scopes() -> list[str]:
    """Those that are published, and those that only history has."""
    found = {
        EVERYTHING,
        *Rollup.objects.filter(seconds=rollups.ALL_TIME).values_list("scope", flat=True),
    }
    for kind, name, team in Definition.objects.values_list("kind", "name", "team"):
        found |= {scope_of(kind, name), *[f"team:{team}"] * bool(team)}
    return sorted(found, key=lambda scope: (_ORDER.index(scope.partition(":")[0]), scope))


def check_scope(scope: str) -> str:
    if (scope := check_label("scope", scope or EVERYTHING).strip()) not in known_scopes():
        raise NotFound(
            f"There is no scope {scope!r}. Write all, team:NAME, workflow:NAME or agent:NAME."
        )
    return scope


def list_statuses(actor: Actor) -> list[ScopeStatus]:
    """Every scope that has had an event, with its objectives that have a target."""
    actor.require(Role.VIEWER)
    catch_up()
    return statuses(None)


def statuses(scopes: Iterable[str] | None, *, in_full: bool = False) -> list[ScopeStatus]:
    """`in_full` adds the objectives that have no target."""
    goals, moment, named = Goals(), timestamp(), None if scopes is None else list(scopes)
    days = max((goal.days for goal in goals.own.values()), default=0)
    reach = {
        MINUTE: HOUR,
        HOUR: max(rule.long for rule in BURN_RULES),
        DAY: min(max(days, 30), LONGEST_DAYS) * DAY,
    }
    read = {
        grain: rollups.read(
            grain, _start(moment, span, grain), named, with_latency=in_full or goals.need_latency
        )
        for grain, span in reach.items()
    }
    found = []
    for scope in named or [one for one in known_scopes() if one == EVERYTHING or one in read[DAY]]:
        recent = _Recent({grain: series[scope] for grain, series in read.items()}, moment)
        wanted = (name for name in OBJECTIVES if in_full or goals.of(scope, name).target)
        found.append(
            ScopeStatus(
                scope,
                [
                    _standing(name, goals.of(scope, name), (scope, name) in goals.own, recent)
                    for name in wanted
                ],
            )
        )
    return found


def p95_of(objective: str, sums: Sums) -> float | None:
    if OBJECTIVES[objective].usual.seconds is None:
        return None
    endless = sums.get("unrecovered", 0) if objective == "recovery" else 0
    return objectives.percentile(buckets(sums, objective), 0.95, endless)


def as_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _start(moment: float, span: int, grain: int) -> int:
    """A span is whole periods, of which the last is the present one."""
    return (int(moment) // grain + 1) * grain - span


class _Recent:
    def __init__(self, series: dict[int, rollups.Series], moment: float) -> None:
        self._series = series
        self._moment = moment
        self._sums: dict[tuple[int, int], Sums] = {}

    def over(self, span: int, grain: int | None = None) -> Sums:
        grain = grain or (MINUTE if span <= HOUR else HOUR)
        if (span, grain) not in self._sums:
            self._sums[span, grain] = rollups.summed(
                self._series[grain], _start(self._moment, span, grain)
            )
        return self._sums[span, grain]


def _standing(name: str, goal: Goal, is_own: bool, recent: _Recent) -> ObjectiveStatus:
    objective, sums = OBJECTIVES[name], recent.over(goal.days * DAY, DAY)
    share, burns = objective.share(sums, goal), []
    for rule in BURN_RULES if goal.target else ():
        long, short = (
            objective.share(recent.over(span), goal) if share.events else Share()
            for span in (rule.long, rule.short)
        )
        rates = (one.burn(goal.target or 0) for one in (long, short))
        burns.append(
            Burn(
                rule.name,
                rule.long,
                rule.short,
                next(rates),
                next(rates),
                rule.threshold(goal),
                rule.fires(goal, long, short),
            )
        )
    return ObjectiveStatus(
        objective=name,
        title=objective.title,
        state=state_of(share, goal.target, is_burning=any(one.is_firing for one in burns)),
        **goal._asdict(),
        is_own=is_own,
        **share._asdict(),
        actual=share.actual,
        budget_left=share.budget_left(goal.target) if goal.target else None,
        p95_seconds=p95_of(name, sums),
        unrated=sums.get("unrated", 0) if name == "acceptance" else None,
        burns=burns,
    )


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
    objectives: list[ObjectiveStatus]
    # The rest covers the chart's window, in periods of this length.
    period_seconds: int
    figures: Figures
    points: dict[str, list[Point]]
    markers: list[Marker]


def show_dashboard(actor: Actor, scope: str = "", window: str = "30d") -> Dashboard:
    actor.require(Role.VIEWER)
    catch_up()
    scope, chosen = check_scope(scope), window_named(window)
    objectives = statuses([scope], in_full=True)[0].objectives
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
    scope: str,
    standing: ObjectiveStatus,
    window: Window,
    periods: rollups.Series,
    days: rollups.Series,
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
            p95_of(name, periods[start]),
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
        latency_p50_seconds=objectives.percentile(latency, 0.5),
        latency_p95_seconds=objectives.percentile(latency, 0.95),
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
        about = Q(target=f"agent {name}") | queries.starts_with("target", f"rule {name} ")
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
