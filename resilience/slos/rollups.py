"""Add to the rollups, and read them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from django.db.models import Q
from pydantic_core import from_json, to_json

from resilience.db.database import timestamp
from resilience.db.models import Definition, Rollup, Target
from resilience.slos.objectives import OBJECTIVES, Goal
from resilience.slos.task_counts import EVERYTHING, Counts
from resilience.time_windows import DAY, HOUR, MINUTE

ALL_TIME = 0
# How long the rows of each grain are kept. A day's are kept for good.
_KEPT = {MINUTE: 3 * HOUR, HOUR: 9 * DAY, DAY: float("inf")}

Place = tuple[int, str, int]
# By the start of each period.
Series = dict[int, dict[str, int]]


class Additions:
    def __init__(self) -> None:
        self._by_minute: Counts = defaultdict(Counter)
        self._grown: dict[str, Counter[str]] = defaultdict(Counter)

    def replace(self, old: Counts, new: Counts) -> None:
        """One task's counts. A count that only moves in time adds nothing to all time's."""
        net: dict[str, Counter[str]] = defaultdict(Counter) if old else self._grown
        for counts, change in ((new, Counter.update), (old, Counter.subtract)):
            for place, named in counts.items():
                change(self._by_minute[place], named)
                change(net[place[1]], named)
        for scopes, named in net.items() if old else ():
            self._grown[scopes].update(+named)

    def write(self) -> None:
        """Inside a transaction that no other writer of rollups can be in."""
        changes: dict[Place, Counter[str]] = defaultdict(Counter)
        moment = timestamp()
        for (minute, scopes), named in self._by_minute.items():
            grains = [grain for grain, kept in _KEPT.items() if minute > moment - kept]
            for scope in scopes.split() if any(named.values()) else ():
                for grain in grains:
                    changes[grain, scope, minute - minute % grain].update(named)
        for scopes, named in self._grown.items():
            for scope in scopes.split() if named else ():
                changes[ALL_TIME, scope, 0].update(named)
        _apply(changes)


def _apply(changes: dict[Place, Counter[str]]) -> None:
    near = Q(seconds=-1)
    for grain in {place[0] for place in changes}:
        scopes, starts = zip(*(place[1:] for place in changes if place[0] == grain), strict=True)
        near |= Q(seconds=grain, scope__in=set(scopes), start__in=set(starts))
    stored = Rollup.objects.filter(near).values_list(
        "seconds", "scope", "start", "counts", "latency"
    )
    for grain, scope, start, *texts in stored:
        for text in texts if (grain, scope, start) in changes else ():
            changes[grain, scope, start].update(from_json(text))
    rows = [
        Rollup(
            seconds=grain,
            scope=scope,
            start=start,
            counts=_part(named, False),
            latency=_part(named, True),
        )
        for (grain, scope, start), named in changes.items()
    ]
    Rollup.objects.bulk_create(
        rows,
        batch_size=500,
        update_conflicts=True,
        unique_fields=["seconds", "scope", "start"],
        update_fields=["counts", "latency"],
    )


def _part(named: Counter[str], of_latency: bool) -> str:
    return to_json(
        {k: n for k, n in named.items() if n and k.startswith("latency:") is of_latency}
    ).decode()


def prune() -> None:
    for grain in (MINUTE, HOUR):
        Rollup.objects.filter(seconds=grain, start__lt=timestamp() - _KEPT[grain] - grain).delete()


def read(
    grain: int, since: float, scopes: Iterable[str] | None = None, *, with_latency: bool = False
) -> dict[str, Series]:
    """By scope: all of them, unless some are named."""
    rows = Rollup.objects.filter(seconds=grain, start__gte=since).order_by("id")
    rows = rows if scopes is None else rows.filter(scope__in=list(scopes))
    found: dict[str, Series] = defaultdict(dict)
    for scope, start, counts, *latency in rows.values_list(
        "scope", "start", "counts", *["latency"] * with_latency
    ):
        found[scope][start] = from_json(counts) | (from_json(latency[0]) if latency else {})
    return found


def summed(series: Series, start: float = 0, end: float = float("inf")) -> dict[str, int]:
    total: dict[str, int] = defaultdict(int)
    for moment, named in series.items():
        if start <= moment < end:
            for name, count in named.items():
                total[name] += count
    return dict(total)


class Goals:
    """A scope's own; or else what is set for everything; or else the usual one."""

    def __init__(self) -> None:
        rows = Target.objects.values_list("scope", "objective", *Goal._fields)
        self.own = {(row[0], row[1]): Goal._make(row[2:]) for row in rows}

    def of(self, scope: str, objective: str) -> Goal:
        # A task's success or latency is another thing than a step's, so agents inherit neither.
        inherits = OBJECTIVES[objective].marked_by or not scope.startswith("agent:")
        general = self.own.get((EVERYTHING, objective)) if inherits else None
        return self.own.get((scope, objective)) or general or OBJECTIVES[objective].usual

    @property
    def need_latency(self) -> bool:
        return any(name == "latency" and goal.target for (_, name), goal in self.own.items())


def scope_of(kind: str, name: str) -> str:
    return f"{'workflow' if kind == 'workflow' else 'agent'}:{name}"


def teams_by_scope() -> dict[str, str]:
    published = Definition.objects.order_by("published_at").values_list("kind", "name", "team")
    latest = {scope_of(kind, name): team for kind, name, team in published}
    return {scope: team for scope, team in latest.items() if team}
