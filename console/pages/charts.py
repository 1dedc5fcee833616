"""The layout of SVG charts: stacked bars for counts, and line plots for objectives."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from urllib.parse import quote_plus

from django.utils.html import format_html_join

from resilience.percentages import format_percent
from resilience.slos.dashboards import Dashboard, ObjectiveStatus, Point
from resilience.time_windows import DAY, HOUR, MINUTE

_PERIODS = {MINUTE: "minute", HOUR: "hour", DAY: "day"}
_HEIGHT = 100
# Even one failure beside thousands must show.
_THINNEST = 1.5
_MARKERS_NAMED = 5


@dataclass(frozen=True)
class Column:
    """One period's stacked bar."""

    start: datetime
    # Each part is a series' name, its top edge and its height.
    parts: list[tuple[str, str, str]]
    summary: str


@dataclass(frozen=True)
class Chart:
    """A stacked bar chart. `top` is the highest value on its axis."""

    columns: list[Column]
    totals: dict[str, int]
    top: int
    period: str


class Plot:
    """A line plot of an objective's actual value or remaining error budget.

    In its coordinates, each period is 1 wide and the plot is 100 high.
    """

    def __init__(self, board: Dashboard, status: ObjectiveStatus, *, of_budget: bool) -> None:
        points = board.points[status.objective]
        values = [one.budget_left if of_budget else one.actual for one in points]
        goal = 0.0 if of_budget else status.target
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
        # Each run begins with a dot, so that a single period between two gaps shows too.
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
        # This HTML is built here, because a template's loop would be ten times slower.
        self.columns = format_html_join(
            "",
            '<a href="/tasks/?point={}" tabindex="-1" data-at="{}"><title>{}</title>'
            '<rect x="{}" width="1" height="100"/></a>',
            (
                (
                    quote_plus(one.point),
                    one.start.isoformat(),
                    _tooltip(one, of_budget, marked.get(n, [])),
                    n,
                )
                for n, one in enumerate(points)
            ),
        )

    def _height(self, value: float) -> str:
        return f"{4 + 92 * (1 - value) / (1 - self.low):.1f}"


def chart(series: dict[str, list[int]], start: datetime, seconds: int) -> Chart:
    """Lay out series of counts as stacked bars, one for each period of `seconds` from `start`."""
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


def _tooltip(point: Point, of_budget: bool, changes: list[str]) -> str:
    """Return the tooltip of one period: its value, and the changes that were made in it."""
    words = (
        "no events"
        if point.actual is None
        else f"{format_percent(point.actual)}, {point.good:,} of {point.events:,}"
    )
    if of_budget and point.budget_left is not None:
        words = f"{format_percent(point.budget_left)} left"
    elif point.p95_seconds:
        words += f", p95 {point.p95_seconds:.3g} s"
    more = [f"and {len(changes) - _MARKERS_NAMED} more"] * (len(changes) > _MARKERS_NAMED)
    return "\n".join((words, *changes[-_MARKERS_NAMED:], *more))
