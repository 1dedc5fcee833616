"""The statuses of objectives, and a scope's figures and charts, all read from the rollups."""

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
    Share,
    Sums,
    TargetSpec,
    buckets,
    state_of,
)
from resilience.slos.rollups import TargetLookup, scope_of
from resilience.slos.task_counts import EVERYTHING
from resilience.time_windows import DAY, HOUR, MINUTE, Window, window_named
from resilience.validation import check_label
from resilience.worker.maintenance import take_lease

MEASURING = "measure tasks"
MEASURE_EVERY_SECONDS = 2.0
_ORDER = (EVERYTHING, "team", "workflow", "agent")

_MARKERS_SHOWN = 200


@dataclass(frozen=True)
class Burn:
    """How fast an objective is using its error budget, in the two windows of one burn rule."""

    name: str
    long_seconds: int
    short_seconds: int
    long_rate: float | None
    short_rate: float | None
    threshold: float
    is_firing: bool


@dataclass(frozen=True)
class ObjectiveStatus:
    """One objective in one scope: its target, its actual result and its remaining error budget."""

    objective: str
    title: str
    # `met`, `burning`, `missed`, `too_little_data` or `no_target`.
    state: str
    target: float | None
    days: int
    seconds: float | None
    # Whether the target is set for this scope, and not inherited.
    is_own: bool
    good: int
    events: int
    actual: float | None
    # The share of the error budget that is left. It is negative when the budget is overspent.
    budget_left: float | None
    # Only for an objective about a duration. Null if there is no data, or if over 5% never ended.
    p95_seconds: float | None
    # Only for acceptance: the number of degraded results that nobody has rated.
    unrated: int | None
    burns: list[Burn]
    # Pass it as `based_on` when you set the target, so that you replace nobody's change.
    version: str


@dataclass(frozen=True)
class ScopeStatus:
    """The statuses of the objectives of one scope: everything, a team, a workflow or an agent."""

    scope: str
    objectives: list[ObjectiveStatus]


@dataclass(frozen=True)
class Point:
    """One period of an objective's chart."""

    start: datetime
    good: int
    events: int
    actual: float | None
    p95_seconds: float | None
    # The error budget left over the objective's own window, at the end of this period.
    budget_left: float | None
    # The value of the `point` filter that lists this period's tasks.
    point: str


@dataclass(frozen=True)
class WindowTotal:
    """An objective's result over the chart's whole window."""

    good: int
    events: int
    actual: float | None


@dataclass(frozen=True)
class Figures:
    """A scope's summary numbers. They count steps for an agent, and tasks for any other scope."""

    ended: int
    success_share: float | None
    degraded_share: float | None
    latency_p50_seconds: float | None
    latency_p95_seconds: float | None
    retries_per_failure: float | None
    saved_seconds: float
    saved_tokens: int
    # The endings that no objective counts, because a drill affected them.
    left_out_for_drills: int


@dataclass(frozen=True)
class Marker:
    """A deploy or a change of settings, to mark on a chart."""

    at: datetime
    # `deploy` or `change`.
    kind: str
    label: str


@dataclass(frozen=True)
class Dashboard:
    """Everything that the SLO page shows for one scope."""

    scope: str
    objectives: list[ObjectiveStatus]
    # The remaining fields cover the chart's window, in periods of this length.
    period_seconds: int
    figures: Figures
    points: dict[str, list[Point]]
    markers: list[Marker]
    totals: dict[str, WindowTotal]


def catch_up() -> None:
    """Measure tasks for about a second, unless a web or worker process is already doing that."""
    if take_lease(MEASURING, MEASURE_EVERY_SECONDS):
        measure_tasks(seconds=1)


def known_scopes() -> list[str]:
    """Return every scope that is published or has measurements, widest first."""
    found = {
        EVERYTHING,
        *Rollup.objects.filter(seconds=rollups.ALL_TIME).values_list("scope", flat=True),
    }
    for kind, name, team in Definition.objects.values_list("kind", "name", "team"):
        found |= {scope_of(kind, name), *[f"team:{team}"] * bool(team)}
    return sorted(found, key=lambda scope: (_ORDER.index(scope.partition(":")[0]), scope))


def check_scope(scope: str) -> str:
    """Return the scope's name, with "" read as `all`, or raise `NotFound` if it is unknown."""
    if (scope := check_label("scope", scope or EVERYTHING).strip()) not in known_scopes():
        raise NotFound(
            f"There is no scope {scope!r}. Write all, team:NAME, workflow:NAME or agent:NAME."
        )
    return scope


def list_statuses(actor: Actor) -> list[ScopeStatus]:
    """Return the statuses of the objectives with a target, in every scope that has had an event."""
    actor.require(Role.VIEWER)
    catch_up()
    return statuses(None)


def statuses(scopes: Iterable[str] | None, *, in_full: bool = False) -> list[ScopeStatus]:
    """Return the objectives' statuses for `scopes`, or for all scopes with events if that is None.

    `in_full` adds the objectives that have no target.
    """
    targets, moment, named = TargetLookup(), timestamp(), None if scopes is None else list(scopes)
    days = max((spec.days for spec in targets.own.values()), default=0)
    span_by_grain = {
        MINUTE: HOUR,
        HOUR: max(rule.long for rule in BURN_RULES),
        DAY: min(max(days, 30), LONGEST_DAYS) * DAY,
    }
    read = {
        grain: rollups.read(
            grain, _start(moment, span, grain), named, with_latency=in_full or targets.need_latency
        )
        for grain, span in span_by_grain.items()
    }
    found = []
    for scope in named or [one for one in known_scopes() if one == EVERYTHING or one in read[DAY]]:
        recent = _Recent({grain: series[scope] for grain, series in read.items()}, moment)
        wanted = (name for name in OBJECTIVES if in_full or targets.of(scope, name).target)
        found.append(
            ScopeStatus(
                scope,
                [_objective_status(name, scope, targets, recent) for name in wanted],
            )
        )
    return found


def p95_of(objective: str, sums: Sums) -> float | None:
    """Return the 95th percentile of an objective's durations, or None if it has none."""
    if OBJECTIVES[objective].default.seconds is None:
        return None
    unfinished = sums.get("unrecovered", 0) if objective == "recovery" else 0
    return objectives.percentile(buckets(sums, objective), 0.95, unfinished)


def name_point(objective: str, scope: str, start: int, seconds: int) -> str:
    """Return the value of the task list's `point` filter for one period of an objective."""
    return f"{objective} {scope} {start} {seconds}"


def as_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _start(moment: float, span: int, grain: int) -> int:
    """Return the start of a span of whole periods whose last period is the current one."""
    return (int(moment) // grain + 1) * grain - span


class _Recent:
    """Sums one scope's rollups over recent spans of time, and caches the sums."""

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


def _objective_status(
    name: str, scope: str, targets: TargetLookup, recent: _Recent
) -> ObjectiveStatus:
    spec = targets.of(scope, name)
    objective, sums = OBJECTIVES[name], recent.over(spec.days * DAY, DAY)
    share, burns = objective.share(sums, spec), []
    for rule in BURN_RULES if spec.target else ():
        long, short = (
            objective.share(recent.over(span), spec) if share.events else Share()
            for span in (rule.long, rule.short)
        )
        rates = (one.burn(spec.target or 0) for one in (long, short))
        burns.append(
            Burn(
                rule.name,
                rule.long,
                rule.short,
                next(rates),
                next(rates),
                rule.threshold(spec),
                rule.fires(spec, long, short),
            )
        )
    return ObjectiveStatus(
        objective=name,
        title=objective.title,
        state=state_of(share, spec.target, is_burning=any(one.is_firing for one in burns)),
        **spec._asdict(),
        is_own=(scope, name) in targets.own,
        **share._asdict(),
        actual=share.actual,
        budget_left=share.budget_left(spec.target) if spec.target else None,
        p95_seconds=p95_of(name, sums),
        unrated=sums.get("unrated", 0) if name == "acceptance" else None,
        burns=burns,
        version=targets.version_of(scope, name),
    )


def show_dashboard(actor: Actor, scope: str = "", window: str = "30d") -> Dashboard:
    """Return a scope's objectives, with its figures and charts over `window`."""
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
    whole = rollups.summed(periods)
    return Dashboard(
        scope,
        objectives,
        chosen.seconds,
        _figures(whole),
        {one.objective: _points(scope, one, chosen, periods, days) for one in objectives},
        _markers(scope, as_time(start)),
        {one.objective: _total(one, whole) for one in objectives},
    )


def _total(status: ObjectiveStatus, sums: Sums) -> WindowTotal:
    spec = TargetSpec(status.target, status.days, status.seconds)
    share = OBJECTIVES[status.objective].share(sums, spec)
    return WindowTotal(share.good, share.events, share.actual)


def _points(
    scope: str,
    status: ObjectiveStatus,
    window: Window,
    periods: rollups.Series,
    days: rollups.Series,
) -> list[Point]:
    name, spec = status.objective, TargetSpec(status.target, status.days, status.seconds)
    shares = {start: OBJECTIVES[name].share(sums, spec) for start, sums in periods.items()}
    daily = (
        {day: OBJECTIVES[name].share(sums, spec) for day, sums in days.items()}
        if spec.target
        else {}
    )

    def budget_after(start: int, target: float) -> float | None:
        today = start - start % DAY
        within = [one for day, one in daily.items() if today - spec.days * DAY < day <= today]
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
            budget_after(start, spec.target) if spec.target else None,
            name_point(name, scope, start, window.seconds),
        )
        for start, share in shares.items()
    ]


def _figures(sums: Sums) -> Figures:
    success, full = (
        OBJECTIVES[name].share(sums, TargetSpec(None)) for name in ("success", "full_quality")
    )
    failures, latency = (
        OBJECTIVES["recovery"].share(sums, TargetSpec(None)).events,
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
        left_out_for_drills=sums.get("drill", 0),
    )


def _markers(scope: str, since: datetime) -> list[Marker]:
    kind, _, name = scope.partition(":")
    deploys = Definition.objects.filter(first_published_at__gte=since)
    kinds = ("agent ", "rule ", "pattern ", "dependency ", "experiment ", "drill ")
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
