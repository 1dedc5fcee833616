"""Lay counts out as stacked bars."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from urllib.parse import quote_plus

from django.utils.html import format_html_join

from resilience.slos.dashboards import Dashboard, ObjectiveStatus, Point
from resilience.time_windows import DAY, HOUR, MINUTE

_PERIODS = {MINUTE: "minute", HOUR: "hour", DAY: "day"}
_HEIGHT = 100
# Even one failure beside thousands must show.
_THINNEST = 1.5


@dataclass(frozen=True)
class Column:
    start: datetime
    # Each with its series, its top and its height.
    parts: list[tuple[str, str, str]]
    summary: str


@dataclass(frozen=True)
class Chart:
    columns: list[Column]
    totals: dict[str, int]
    top: int
    period: str


def chart(series: dict[str, list[int]], start: datetime, seconds: int) -> Chart:
    period, stacks = timedelta(seconds=seconds), list(zip(*series.values(), strict=True))
    top = _round_up(max(map(sum, stacks)))
    columns = []
    for number, counts in enumerate(stacks):
        present = [(name, count) for name, count in zip(series, counts, strict=True) if count]
        parts, edge = [], float(_HEIGHT)
        for name, count in present:
            height = max(count / top * _HEIGHT, _THINNEST)
            edge = max(edge - height, 0)
            parts.append((name, f"{edge:.1f}", f"{height:.1f}"))
        summary = ", ".join(f"{count:,} {name}" for name, count in present) or "none"
        columns.append(Column(start + number * period, parts, summary))
    return Chart(
        columns,
        {name: sum(counts) for name, counts in series.items()},
        top,
        _PERIODS.get(seconds, f"{seconds // HOUR} hours"),
    )


def _round_up(most: int) -> int:
    scale: int = 10 ** (len(str(most)) - 1)
    return next(step * scale for step in (1, 2, 4, 6, 8, 10) if step * scale >= most)


_MARKERS_NAMED = 5


class Plot:
    """A period is 1 wide, and the plot 100 high."""

    def __init__(self, board: Dashboard, standing: ObjectiveStatus, *, of_budget: bool) -> None:
        points = board.points[standing.objective]
        values = [one.budget_left if of_budget else one.actual for one in points]
        goal = 0.0 if of_budget else standing.target
        known = [one for one in (*values, goal) if one is not None]
        self.title = "Error budget left" if of_budget else "Actual"
        self.start, self.width = points[0].start, len(points)
        self.low = min(*known, 0.99) if known else 0
        self.goal = None if goal is None else self._height(goal)
        self.is_empty = all(one is None for one in values)
        runs = (
            list(run)
            for is_known, run in groupby(enumerate(values), lambda one: one[1] is not None)
            if is_known
        )
        # Each run begins with a dot, so that a period that stands alone shows too.
        self.line = "".join(
            f"M{run[0][0] + 0.5} {self._height(run[0][1] or 0)}h0"
            + "".join(f"L{n + 0.5} {self._height(value or 0)}" for n, value in run[1:])
            for run in runs
        )
        marked: dict[int, list[str]] = {}
        for marker in board.markers:
            period = int((marker.at - self.start).total_seconds() // board.period_seconds)
            marked.setdefault(min(period, self.width - 1), []).append(
                f"{marker.kind}: {marker.label}"
            )
        self.markers = [(n + 0.5, labels[-1].partition(":")[0]) for n, labels in marked.items()]
        # Here and not in the template, whose loop would cost ten times as much for each period.
        self.columns = format_html_join(
            "",
            '<a href="/tasks/?point={}" tabindex="-1" data-at="{}"><title>{}</title>'
            '<rect x="{}" width="1" height="100"/></a>',
            (
                (
                    quote_plus(one.point),
                    one.start.isoformat(),
                    _hover(one, of_budget, marked.get(n, [])),
                    n,
                )
                for n, one in enumerate(points)
            ),
        )

    def _height(self, value: float) -> str:
        return f"{4 + 92 * (1 - value) / (1 - self.low):.1f}"


def _hover(point: Point, of_budget: bool, changes: list[str]) -> str:
    words = (
        "no events"
        if point.actual is None
        else f"{point.actual:.1%}, {point.good:,} of {point.events:,}"
    )
    if of_budget and point.budget_left is not None:
        words = f"{point.budget_left:.1%} left"
    elif point.p95_seconds:
        words += f", p95 {point.p95_seconds:.3g} s"
    more = [f"and {len(changes) - _MARKERS_NAMED} more"] * (len(changes) > _MARKERS_NAMED)
    return "\n".join((words, *changes[-_MARKERS_NAMED:], *more))
