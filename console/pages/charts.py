"""Lay counts out as stacked bars."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from resilience.policy.windows import DAY, HOUR, MINUTE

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
