"""Where the objectives stand. All of it is read from the rollups."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from resilience.operations.actors import Actor, Role
from resilience.policy import histograms
from resilience.policy.checks import check_label
from resilience.policy.errors import NotFound
from resilience.policy.measuring import EVERYTHING
from resilience.policy.objectives import (
    BURN_RULES,
    LONGEST_DAYS,
    OBJECTIVES,
    Goal,
    Share,
    Sums,
    buckets,
    state_of,
)
from resilience.policy.windows import DAY, HOUR, MINUTE
from resilience.store import rollups
from resilience.store.database import timestamp
from resilience.store.goals import Goals, scope_of
from resilience.store.measurements import measure_tasks
from resilience.store.models import Definition, Rollup
from resilience.store.turns import take_turn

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
class Standing:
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
class ScopeStanding:
    scope: str
    objectives: list[Standing]


def catch_up() -> None:
    """For when no web or worker process is doing it."""
    if take_turn(MEASURING, MEASURE_EVERY_SECONDS):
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


def list_standings(actor: Actor) -> list[ScopeStanding]:
    """Every scope that has had an event, with its objectives that have a target."""
    actor.require(Role.VIEWER)
    catch_up()
    return standings(None)


def standings(scopes: Iterable[str] | None, *, in_full: bool = False) -> list[ScopeStanding]:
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
            ScopeStanding(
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
    return histograms.percentile(buckets(sums, objective), 0.95, endless)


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


def _standing(name: str, goal: Goal, is_own: bool, recent: _Recent) -> Standing:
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
    return Standing(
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
