"""Deltas: values that are stored as their new text, and ranges of their task's earlier values.

A delta is a `+`, a JSON list of parts, a line break, and the new text:

    +[[0,4096,"input","reply#2",1],15]
    ,"And later?"]}

A number takes that many characters from the new text. A list copies a range, given by its start and
its length, from the whole text of a source, which may be a delta too.

Only the storage changes. Every hash and signature is of the whole text.
"""

import json
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from resilience import limits

# No JSON text begins with this character.
PREFIX = "+"

# Where a value is in its task: ("input" or "output", path, revision), or ("arguments", key).
Source = tuple[Any, ...]
# Returns the stored text of those sources that exist. With True, it adds all the task's deltas.
Loader = Callable[[Collection[Source], bool], Mapping[Source, str]]

_LONGEST = 2 * limits.VALUE_BYTES
_EXPANDED_KEPT = 4


class Copy(NamedTuple):
    """A range of characters in a source's whole text."""

    start: int
    length: int
    source: Source


Part = str | Copy


def is_delta(stored: str) -> bool:
    return stored[:1] == PREFIX


def to_text(parts: Sequence[Part]) -> str:
    """Return what to store for a value with these parts: a delta, unless all of it is new."""
    listed: list[Any] = []
    for part in parts:
        if isinstance(part, Copy):
            listed.append([part.start, part.length, *part.source])
        elif listed and isinstance(listed[-1], int):
            listed[-1] += len(part)
        elif part:
            listed.append(len(part))
    new = "".join(part for part in parts if isinstance(part, str))
    if all(isinstance(part, int) for part in listed):
        return new
    return f"{PREFIX}{json.dumps(listed, separators=(',', ':'))}\n{new}"


class _Delta:
    """A parsed delta. Parsing a damaged one raises `ValueError` or `TypeError`."""

    def __init__(self, stored: str) -> None:
        header, _, new = stored[1:].partition("\n")
        self._parts: list[Part] = []
        lengths, used = [], 0
        for part in json.loads(header):
            if isinstance(part, int):
                self._parts.append(text := new[used : used + part])
                lengths.append(len(text))
                used += part
            else:
                start, length, *source = part
                if list(map(type, source)) not in ([str, str], [str, str, int]):
                    raise TypeError
                self._parts.append(Copy(start, length, tuple(source)))
                lengths.append(length)
        self._starts = list(accumulate(lengths, initial=0))
        self.length: int = self._starts[-1]
        if min(lengths) <= 0 or self.length > _LONGEST:
            raise ValueError

    def parts_in(self, start: int, length: int) -> Iterator[tuple[int, Part]]:
        """Yield the parts of a range of the whole text, each with its offset in that range."""
        end, first = start + length, bisect_right(self._starts, start) - 1
        if start < 0 or end > self.length:
            raise ValueError
        for number in range(first, bisect_right(self._starts, end - 1)):
            part, at = self._parts[number], self._starts[number]
            low, high = max(start, at) - at, min(end, self._starts[number + 1]) - at
            if isinstance(part, str):
                yield at + low - start, part[low:high]
            else:
                yield at + low - start, Copy(part.start + low, high - low, part.source)


class Expander:
    """Turns the stored values of one task back into their whole text.

    It follows only the ranges that it needs, so one value costs no more than the stored text
    behind it. However long the chain of deltas is, it calls `load` about three times.
    """

    def __init__(self, load: Loader) -> None:
        self._load = load
        self._loads = 0
        self._stored: dict[Source, str | _Delta] = {}
        # When values are read in the order of their writing, each is made from one of these.
        self._expanded: OrderedDict[Source, str] = OrderedDict()

    @classmethod
    def over(cls, stored: Mapping[Source, str]) -> "Expander":
        """Return an expander for a task whose stored values are all at hand."""
        return cls(lambda wanted, _: {one: stored[one] for one in wanted if one in stored})

    def expand(self, stored: str, source: Source) -> str:
        """Return the whole text of the value that is stored at `source`.

        A delta that is damaged or lacks a source is returned as it is, and no hash will match it.
        """
        if is_delta(stored):
            with suppress(ValueError, TypeError, LookupError, RecursionError):
                stored = self._expanded[source] = self._joined(_Delta(stored))
                if len(self._expanded) > _EXPANDED_KEPT:
                    self._expanded.popitem(last=False)
        return stored

    def read(self, sources: Collection[Source]) -> dict[Source, str]:
        """Return the whole text of each of these sources that exists."""
        found = self._load(sources, False) if sources else {}
        return {one: self.expand(found[one], one) for one in sources if one in found}

    def _joined(self, delta: _Delta) -> str:
        # Each part has its position in the result, and the number of deltas that led to it.
        todo = [(at, part, 0) for at, part in delta.parts_in(0, delta.length)]
        texts, waiting = [], []
        while todo:
            position, part, depth = todo.pop()
            if isinstance(part, str):
                texts.append((position, part))
            elif (value := self._value_of(part.source)) is None:
                waiting.append((position, part, depth))
            elif isinstance(value, str):
                texts.append((position, value[part.start : part.start + part.length]))
            elif depth > len(self._stored):
                raise ValueError("The deltas form a cycle.")
            else:
                inner = value.parts_in(part.start, part.length)
                todo += [(position + at, one, depth + 1) for at, one in inner]
            if waiting and not todo:
                self._fetch({part.source for _, part, _ in waiting})
                todo, waiting = [*waiting], []
        return "".join(text for _, text in sorted(texts))

    def _value_of(self, source: Source) -> str | _Delta | None:
        value = self._expanded.get(source) or self._stored.get(source)
        if isinstance(value, str) and is_delta(value):
            value = self._stored[source] = _Delta(value)
        return value

    def _fetch(self, wanted: set[Source]) -> None:
        # One source is often enough. After that, following a chain would take a query for each.
        found = self._load(wanted, self._loads % 16 == 1)
        self._loads += 1
        self._stored = {**found, **self._stored}
        if not wanted <= found.keys():
            raise LookupError
