"""The rollups (each scope's counts by minute, hour, day and all time), and the targets in force."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from django.db.models import Q
from pydantic_core import from_json, to_json

from resilience.db.connections import connection
from resilience.db.database import timestamp
from resilience.db.models import Definition, Rollup, Target
from resilience.hashing import short_digest
from resilience.slos.drill_counts import DRILL_SCOPES
from resilience.slos.objectives import OBJECTIVES, TargetSpec
from resilience.slos.task_counts import EVERYTHING, Counts
from resilience.time_windows import DAY, HOUR, MINUTE

ALL_TIME = 0
# How long the rows of each grain (length of period) are kept. Daily rows are kept forever.
_KEPT = {MINUTE: 3 * HOUR, HOUR: 9 * DAY, DAY: float("inf")}
# `bulk_create` would send the JSON in arrays, for which psycopg escapes each quote in Python.
_WRITE = """
    INSERT INTO resilience_rollup (seconds, scope, start, counts, latency)
    VALUES (%s, %s, %s, %s, %s) ON CONFLICT (seconds, scope, start)
    DO UPDATE SET counts = excluded.counts, latency = excluded.latency"""

# A rollup's grain, scope and start.
RollupKey = tuple[int, str, int]
# Counts by name, for each period's start.
Series = dict[int, dict[str, int]]


class Additions:
    """Collects changes to tasks' counts, and then writes them to the rollups together."""

    def __init__(self) -> None:
        self._by_minute: Counts = defaultdict(Counter)
        self._grown: dict[str, Counter[str]] = defaultdict(Counter)

    def replace(self, old: Counts, new: Counts) -> None:
        """Replace one task's old counts with its new counts.

        A count that only moves to another minute adds nothing to the all-time totals.
        """
        net: dict[str, Counter[str]] = defaultdict(Counter) if old else self._grown
        for counts, change in ((new, Counter.update), (old, Counter.subtract)):
            for key, by_name in counts.items():
                change(self._by_minute[key], by_name)
                change(net[key[1]], by_name)
        for scopes, by_name in net.items() if old else ():
            self._grown[scopes].update(+by_name)

    def write(self) -> None:
        """Add the collected counts to the stored rollups.

        This reads each row and writes it back, so only one transaction at a time may call it.
        """
        changes: dict[RollupKey, Counter[str]] = defaultdict(Counter)
        moment = timestamp()
        for (minute, scopes), by_name in self._by_minute.items():
            grains = [grain for grain, kept in _KEPT.items() if minute > moment - kept]
            for scope in scopes.split() if any(by_name.values()) else ():
                for grain in grains:
                    changes[grain, scope, minute - minute % grain].update(by_name)
        for scopes, by_name in self._grown.items():
            # The rows for all time list the scopes that have objectives, and a drill has none.
            for scope in scopes.split() if by_name and not scopes.startswith(DRILL_SCOPES) else ():
                changes[ALL_TIME, scope, 0].update(by_name)
        _apply(changes)


def _apply(changes: dict[RollupKey, Counter[str]]) -> None:
    candidates = Q(seconds=-1)
    for grain in {key[0] for key in changes}:
        scopes, starts = zip(*(key[1:] for key in changes if key[0] == grain), strict=True)
        candidates |= Q(seconds=grain, scope__in=set(scopes), start__in=set(starts))
    stored = Rollup.objects.filter(candidates).values_list(
        "seconds", "scope", "start", "counts", "latency"
    )
    for grain, scope, start, *texts in stored:
        for text in texts if (grain, scope, start) in changes else ():
            changes[grain, scope, start].update(from_json(text))
    rows = [(*key, _part(by_name, False), _part(by_name, True)) for key, by_name in changes.items()]
    with connection.cursor() as cursor:
        cursor.executemany(_WRITE, rows)


def _part(by_name: Counter[str], of_latency: bool) -> str:
    return to_json(
        {k: n for k, n in by_name.items() if n and k.startswith("latency:") is of_latency}
    ).decode()


def prune() -> None:
    """Delete the minute and hour rollups that are too old to keep."""
    for grain in (MINUTE, HOUR):
        Rollup.objects.filter(seconds=grain, start__lt=timestamp() - _KEPT[grain] - grain).delete()


def read(
    grain: int, since: float, scopes: Iterable[str] | None = None, *, with_latency: bool = False
) -> dict[str, Series]:
    """Return each scope's rollups from `since` on, in periods of `grain` seconds.

    It reads all scopes unless `scopes` names some.
    """
    rows = Rollup.objects.filter(seconds=grain, start__gte=since).order_by("id")
    rows = rows if scopes is None else rows.filter(scope__in=list(scopes))
    found: dict[str, Series] = defaultdict(dict)
    for scope, start, counts, *latency in rows.values_list(
        "scope", "start", "counts", *["latency"] * with_latency
    ):
        found[scope][start] = from_json(counts) | (from_json(latency[0]) if latency else {})
    return found


def summed(series: Series, start: float = 0, end: float = float("inf")) -> dict[str, int]:
    """Return the total of each count over the periods from `start` until before `end`."""
    total: dict[str, int] = defaultdict(int)
    for moment, by_name in series.items():
        if start <= moment < end:
            for name, count in by_name.items():
                total[name] += count
    return dict(total)


class TargetLookup:
    """Looks up the target that applies to an objective in a scope."""

    def __init__(self) -> None:
        rows = Target.objects.values_list("scope", "objective", *TargetSpec._fields)
        self.own = {(row[0], row[1]): TargetSpec._make(row[2:]) for row in rows}

    def of(self, scope: str, objective: str) -> TargetSpec:
        """Return the scope's own target, or else the one set for `all`, or else the default."""
        # A task's success and latency differ from a step's, so agents inherit neither target.
        inherits = OBJECTIVES[objective].marked_by or not scope.startswith("agent:")
        general = self.own.get((EVERYTHING, objective)) if inherits else None
        return self.own.get((scope, objective)) or general or OBJECTIVES[objective].default

    def version_of(self, scope: str, objective: str) -> str:
        """Return a text that changes whenever the target that applies to a scope does."""
        return short_digest(*self.of(scope, objective), (scope, objective) in self.own)

    @property
    def need_latency(self) -> bool:
        """Whether any scope has a latency target, so that latency histograms must be read."""
        return any(name == "latency" and spec.target for (_, name), spec in self.own.items())


def scope_of(kind: str, name: str) -> str:
    """Return the scope of a workflow, agent or tool. A tool's scope also starts with `agent:`."""
    return f"{'workflow' if kind == 'workflow' else 'agent'}:{name}"


def teams_by_scope() -> dict[str, str]:
    """Return the team that owns each workflow and agent, by scope."""
    published = Definition.objects.order_by("published_at").values_list("kind", "name", "team")
    latest = {scope_of(kind, name): team for kind, name, team in published}
    return {scope: team for scope, team in latest.items() if team}
