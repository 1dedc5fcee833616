"""Lay a task's graph out in columns, from left to right."""

from collections import Counter
from dataclasses import dataclass

from resilience.operations.graphs import Graph, Node
from resilience.policy import paths

_HEIGHT, _ROW, _GAP, _MARGIN = 36, 50, 44, 12
_LETTER, _PADDING, _LONGEST = 7.6, 42, 26


@dataclass(frozen=True)
class Box:
    node: Node
    label: str
    x: int
    y: int
    width: int


class Drawing:
    def __init__(self, graph: Graph) -> None:
        nodes = [Node(paths.INPUT, "input", 1, "queued", ""), *graph.nodes]
        columns = {paths.INPUT: 0}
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
