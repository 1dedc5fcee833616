"""Compare many values with private copies of them, and copy those again, at the speed of C.

A long history is compared and copied for every step. So this module does not visit its items one by
one. It takes all the dicts at one depth together, then all their values, and so on.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter, is_, setitem
from typing import Any
from uuid import UUID

from pydantic import BaseModel, RootModel

from resilience.authoring.encoding.value_parts import ATOMS, builtin_form, first_change

_IMMUTABLE = {date, datetime, time, timedelta, Decimal, UUID}
_FIELDS_SET, _EXTRA = attrgetter("__pydantic_fields_set__"), attrgetter("__pydantic_extra__")
_SET_SLOT = [vars(BaseModel)[name].__set__ for name in BaseModel.__slots__]


class Uncopyable(Exception):
    """A value has a part that only reading its JSON again can copy faithfully."""


class Snapshot:
    """A list of values that nobody else holds. Adding to it costs only what is added."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self.values: list[Any] = []
        self._kinds: list[type] = []
        self._groups: dict[type[_Atoms], _Atoms] = {}
        self.extend(values)

    def extend(self, values: Iterable[Any]) -> None:
        """Take these values over. After `Uncopyable`, the snapshot must not be used."""
        for value in values:
            kind: Any = type(value)
            shape = _group_of(kind)
            group = self._groups.get(shape) or self._groups.setdefault(shape, shape())
            group.positions.append(len(self.values))
            group.add(value)
            self.values.append(value)
            self._kinds.append(kind)

    def starts_with(self, values: list[Any]) -> bool:
        """Whether no ordinary code could tell these values from the snapshot's first ones."""
        if not _starts_with(self._kinds, list(map(type, values))):
            return False
        for group in self._groups.values():
            own = values
            if len(self._groups) > 1:
                positions = group.positions[: bisect_left(group.positions, len(values))]
                own = list(map(values.__getitem__, positions))
            if not group.starts_with(own):
                return False
        return True

    def copies(self) -> list[Any]:
        """Return copies of the values, which share only what cannot be changed."""
        found = self.values.copy()
        for positions, copies in self.mutable_copies():
            if len(positions) == len(found):
                return copies
            _run(map(found.__setitem__, positions, copies))
        return found

    def mutable_copies(self) -> Iterator[tuple[list[int], list[Any]]]:
        """Yield copies of the values that can be changed, in groups, with their positions."""
        for group in self._groups.values():
            if isinstance(group, _Containers):
                yield group.positions, group.copies()


class _Atoms:
    """Those values of a snapshot that are compared in one way, here by `==`."""

    def __init__(self) -> None:
        self.positions: list[int] = []
        self.values: list[Any] = []

    def add(self, value: Any) -> None:
        self.values.append(value)

    def starts_with(self, values: list[Any]) -> bool:
        """Compare values, whose classes are known to be the right ones."""
        if is_same := _starts_with(self.values, values):
            # Next time, the same objects are recognised without reading their text.
            self.values[: len(values)] = values
        return is_same


class _Floats(_Atoms):
    def starts_with(self, values: list[Any]) -> bool:
        return builtin_form(self.values[: len(values)]) == builtin_form(values)


class _Immutables(_Atoms):
    def starts_with(self, values: list[Any]) -> bool:
        is_identical = all(map(is_, self.values, values))
        return is_identical or first_change(self.values[: len(values)], values) is None


class _Containers(_Atoms):
    """Values with parts. The parts of all of them form one snapshot."""

    def __init__(self) -> None:
        super().__init__()
        self._parts = Snapshot()

    def copies(self) -> list[Any]:
        raise NotImplementedError


class _Lists(_Containers):
    _copy: Any = list

    def __init__(self) -> None:
        super().__init__()
        self._lengths: list[int] = []
        # For each part: the number of its container, and its index or key in that.
        self._owners: list[int] = []
        self._keys: list[Any] = []

    def add(self, value: Any) -> None:
        self._add(value, range(len(value)), value)

    def _add(self, value: Any, keys: Iterable[Any], parts: Iterable[Any]) -> None:
        self._owners += [len(self.values)] * len(value)
        self._keys += keys
        self._lengths.append(len(value))
        self._parts.extend(parts)
        self.values.append(value)

    def starts_with(self, values: list[Any]) -> bool:
        return self._has_parts(values, values)

    def _has_parts(self, values: list[Any], parts: Iterable[Iterable[Any]]) -> bool:
        has_lengths = _starts_with(self._lengths, list(map(len, values)))
        return has_lengths and self._parts.starts_with(list(chain.from_iterable(parts)))

    def copies(self) -> list[Any]:
        found = list(map(type(self)._copy, self.values))
        for positions, copies in self._parts.mutable_copies():
            owners = map(found.__getitem__, map(self._owners.__getitem__, positions))
            _run(map(setitem, owners, map(self._keys.__getitem__, positions), copies))
        return found


class _Tuples(_Lists):
    def copies(self) -> list[Any]:
        return list(map(tuple, super().copies()))


class _Dicts(_Lists):
    _copy = dict.copy

    def __init__(self) -> None:
        super().__init__()
        self._names = Snapshot()

    def add(self, value: Any) -> None:
        self._names.extend(value)
        self._add(value, value, value.values())

    def starts_with(self, values: list[Any]) -> bool:
        has_parts = self._has_parts(values, map(dict.values, values))
        return has_parts and self._names.starts_with(list(chain.from_iterable(values)))


class _Dataclasses(_Containers):
    def add(self, value: Any) -> None:
        self._parts.extend([vars(value)])
        self.values.append(type(value))

    def starts_with(self, values: list[Any]) -> bool:
        return self._parts.starts_with(list(map(vars, values)))

    def copies(self) -> list[Any]:
        found = list(map(object.__new__, self.values))
        _run(map(object.__setattr__, found, repeat("__dict__"), self._parts.copies()))
        return found


class _Models(_Dataclasses):
    def __init__(self) -> None:
        super().__init__()
        self._fields_set: list[set[str]] = []
        self._extra = Snapshot()

    def add(self, value: Any) -> None:
        super().add(value)
        self._fields_set.append(_FIELDS_SET(value))
        self._extra.extend([_EXTRA(value)])

    def starts_with(self, values: list[Any]) -> bool:
        return (
            super().starts_with(values)
            and _starts_with(self._fields_set, list(map(_FIELDS_SET, values)))
            and self._extra.starts_with(list(map(_EXTRA, values)))
        )

    def copies(self) -> list[Any]:
        found = list(map(object.__new__, self.values))
        fields, fields_set = self._parts.copies(), map(set.copy, self._fields_set)
        slots = (fields, fields_set, self._extra.copies(), repeat(None))
        for set_slot, parts in zip(_SET_SLOT, slots, strict=True):
            _run(map(set_slot, found, parts))
        return found


_GROUPS: dict[Any, type[_Atoms]] = {
    **dict.fromkeys(ATOMS, _Atoms),
    **dict.fromkeys(_IMMUTABLE, _Immutables),
    float: _Floats,
    list: _Lists,
    tuple: _Tuples,
    dict: _Dicts,
}


@lru_cache(maxsize=1024)
def _group_of(kind: Any) -> type[_Atoms]:
    if kind in _GROUPS or issubclass(kind, Enum):
        return _GROUPS.get(kind, _Immutables)
    has_slots = [one for one in kind.__mro__ if vars(one).get("__slots__") and one is not BaseModel]
    if not has_slots and kind.__new__ is object.__new__:
        # A model with private attributes has a `post_init`, which makes them anew for each copy.
        if issubclass(kind, BaseModel) and not issubclass(kind, RootModel):
            if not kind.__pydantic_post_init__:
                return _Models
        elif hasattr(kind, "__dataclass_fields__"):
            return _Dataclasses
    raise Uncopyable


def _starts_with(whole: list[Any], start: list[Any]) -> bool:
    return start == (whole if len(whole) == len(start) else whole[: len(start)])


def _run(calls: Iterator[Any]) -> None:
    deque(calls, maxlen=0)
