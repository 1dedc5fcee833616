"""The layout of the task page's two diagrams: the waterfall of attempts, and the graph of steps."""

import contextlib
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from django.core.paginator import Paginator

from resilience import step_paths
from resilience.db.database import now
from resilience.monitoring.task_detail import Attempt, Step, TaskDetail
from resilience.monitoring.task_graph import Graph, Node
from resilience.statuses import Status

_ROWS_PER_PAGE = 100
_ROWS_AT_A_GLANCE = 20
_THINNEST_PERCENT = 0.8
# The step graph's sizes, in pixels. `_LONGEST` is a label's length in characters.
_HEIGHT, _ROW, _GAP, _MARGIN = 36, 50, 44, 12
_LETTER, _PADDING, _LONGEST = 7.6, 42, 26


@dataclass(frozen=True)
class Bar:
    """One attempt or wait in the waterfall. `left` and `width` are percentages of the time axis."""

    outcome: str
    left: str
    width: str
    took: timedelta


@dataclass(frozen=True)
class Row:
    """One step in the waterfall, with a bar for each attempt and wait."""

    step: Step
    label: str
    depth: int
    bars: list[Bar]
    took: timedelta | None
    is_effect: bool


class Waterfall:
    """One page of a task's steps, laid out along a time axis.

    `find` keeps the steps whose path contains it. `only_trouble` keeps those that have not
    succeeded, were degraded or were retried.
    """

    def __init__(
        self,
        task: TaskDetail,
        chosen_path: str,
        page_number: str | None,
        find: str,
        only_trouble: bool,
    ) -> None:
        self._now = now()
        self.chosen = next((step for step in task.steps if step.path == chosen_path), None)
        self.is_long = len(task.steps) > _ROWS_AT_A_GLANCE
        text = find.strip().lower()
        listed = [
            s
            for s in task.steps
            if text in s.path.lower() and (not only_trouble or _has_trouble(s))
        ]
        order = {step.path: index for index, step in enumerate(listed)}
        pages = Paginator(listed, _ROWS_PER_PAGE)
        self.page = pages.get_page(page_number or order.get(chosen_path, 0) // _ROWS_PER_PAGE + 1)
        attempts = {step.path: self._attempts(step, task) for step in self.page}
        queued = Attempt(0, "queued", task.created_at, task.started_at or task.ended_at)
        on_first_page = self.page.number == 1
        spans = [one for listed in attempts.values() for one in listed] + [queued] * on_first_page
        self._start = min((one.started_at for one in spans), default=self._now)
        end = max((one.ended_at or self._now for one in spans), default=self._now)
        self.span = max(end - self._start, timedelta(milliseconds=1))
        self.queue = self._bar(queued) if on_first_page else None
        self.rows = [self._row(step, attempts[step.path], order) for step in self.page]

    def _attempts(self, step: Step, task: TaskDetail) -> list[Attempt]:
        """Return a step's attempts, the backoffs between them, and the wait that follows."""
        if not step.attempts:
            return []
        since = step.attempts[-1].ended_at
        until = None
        if step.kind == "sleep" and isinstance(step.output, str):
            # A damaged checkpoint must not take the page down.
            with contextlib.suppress(ValueError, TypeError):
                until = min(datetime.fromisoformat(step.output), task.ended_at or self._now)
        elif step.status == Status.WAITING:
            until = self._now
        gaps = [
            (one.ended_at, later.started_at)
            for one, later in pairwise(step.attempts)
            if one.retry_at
        ]
        waits = (
            (start, end) for start, end in (*gaps, (since, until)) if start and end and end > start
        )
        return [*(Attempt(0, "waiting", start, end) for start, end in waits), *step.attempts]

    def _row(self, step: Step, attempts: list[Attempt], listed: dict[str, int]) -> Row:
        above = [path for path in step_paths.ancestors(step.path) if path in listed]
        bars = [self._bar(attempt) for attempt in attempts]
        timed = [bar.took for bar in bars if bar.outcome != "waiting" or step.kind == "sleep"]
        return Row(
            step,
            label=step.path.removeprefix(f"{above[0]}/") if above else step.path,
            depth=min(len(above), 4),
            bars=bars,
            took=sum(timed, timedelta()) if timed else None,
            is_effect=step.kind == "tool" and not step.revision,
        )

    def _bar(self, attempt: Attempt) -> Bar:
        took = max((attempt.ended_at or self._now) - attempt.started_at, timedelta())
        width = max(100 * (took / self.span), _THINNEST_PERCENT)
        left = min(100 * ((attempt.started_at - self._start) / self.span), 100 - width)
        return Bar(attempt.outcome, f"{left:.2f}%", f"{width:.2f}%", took)


def _has_trouble(step: Step) -> bool:
    return step.status != Status.SUCCEEDED or step.degraded or step.tries > 1


@dataclass(frozen=True)
class Box:
    """One node of the step graph, with its position in pixels."""

    node: Node
    label: str
    x: int
    y: int
    width: int


class GraphLayout:
    """The layout of a task's step graph, in which data flows from left to right."""

    def __init__(self, graph: Graph) -> None:
        nodes = [Node(step_paths.INPUT, "input", 1, "queued", ""), *graph.nodes]
        columns = {step_paths.INPUT: 0}
        for node in graph.nodes:
            sources = (edge.source for edge in graph.edges if edge.target == node.name)
            columns[node.name] = 1 + max((columns[source] for source in sources), default=0)
        labels = {node.name: _label(node) for node in nodes}
        heights, rows = Counter(columns.values()), Counter[int]()
        widths = [
            max(
                round(len(labels[n]) * _LETTER) + _PADDING
                for n, c in columns.items()
                if c == column
            )
            for column in range(len(heights))
        ]
        # A line that passes over a column goes above its boxes.
        self._lift = _ROW // 2 * any(columns[e.target] - columns[e.source] > 1 for e in graph.edges)
        tallest, boxes = max(heights.values()), {}
        for node in nodes:
            column = columns[node.name]
            x = _MARGIN + sum(widths[:column]) + column * _GAP
            y = _MARGIN + self._lift + (2 * rows[column] + tallest - heights[column]) * _ROW // 2
            boxes[node.name] = Box(node, labels[node.name], x, y, widths[column])
            rows[column] += 1
        self.boxes = list(boxes.values())
        self.lines = [
            (self._line(boxes[e.source], boxes[e.target]), e.is_observed) for e in graph.edges
        ]
        self.width = 2 * _MARGIN + sum(widths) + (len(widths) - 1) * _GAP
        self.height = 2 * _MARGIN + self._lift + (tallest - 1) * _ROW + _HEIGHT
        self.left_out = graph.nodes_left_out

    def _line(self, source: Box, target: Box) -> str:
        x1, y1 = source.x + source.width, source.y + _HEIGHT // 2
        x2, y2, bend = target.x - 2, target.y + _HEIGHT // 2, _GAP // 2
        if x2 - x1 <= _GAP:
            return f"M{x1} {y1}C{x1 + bend} {y1} {x2 - bend} {y2} {x2} {y2}"
        top = _MARGIN + self._lift // 3
        rise = f"M{x1} {y1}C{x1 + bend} {y1} {x1 + bend} {top} {x1 + _GAP} {top}"
        return f"{rise}H{x2 - _GAP}C{x2 - bend} {top} {x2 - bend} {y2} {x2} {y2}"


def _label(node: Node) -> str:
    name = node.name.removeprefix("@")
    short = name if len(name) <= _LONGEST else f"{name[: _LONGEST - 1]}…"
    return f"{short} \u00d7{node.calls:,}" if node.calls > 1 else short
