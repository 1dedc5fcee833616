"""Whose output reached whose input, as far as the values show. It is for display only."""

from typing import Any

from resilience.authoring.marks import parts_of

_SHORTEST_TEXT = 3


class Lineage:
    def __init__(self) -> None:
        self._makers: dict[int, str] = {}

    def note(self, maker: str, output: Any) -> None:
        """In the order in which they ran. A value that is passed along stays its first maker's."""
        for mark in _marks(output).values():
            self._makers.setdefault(mark, maker)

    def sources(self, arguments: Any) -> set[str]:
        marks, found = _marks(arguments), set()
        pending = [part for _, part in parts_of(arguments)]
        while pending:
            value = pending.pop()
            if (mark := marks.get(id(value))) in self._makers:
                found.add(self._makers[mark])
            else:
                pending += [part for _, part in parts_of(value)]
        return found


def _marks(whole: Any) -> dict[int, int]:
    """By each part's identity, a hash of its content. Parts that are too common are left out."""
    found: dict[int, int] = {}

    def visit(value: Any) -> int:
        parts = parts_of(value)
        if parts:
            mark = hash(frozenset((key, visit(part)) for key, part in parts))
        else:
            mark = hash(repr(value))
        is_text = isinstance(value, str) and len(value) >= _SHORTEST_TEXT
        if parts or is_text or (type(value) in (int, float) and value not in (-1, 0, 1)):
            found[id(value)] = mark
        return mark

    visit(whole)
    return found
