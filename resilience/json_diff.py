"""Compare JSON values, and carry one person's changes over to another's."""

import copy
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple

Place = tuple[Any, ...]


class _Absent(Enum):
    ABSENT = "absent"


# A field or an item that one side lacks.
ABSENT: Any = _Absent.ABSENT


class Difference(NamedTuple):
    place: Place
    before: Any
    after: Any

    @property
    def field(self) -> str:
        return field_of(self.place)


def field_of(place: Iterable[Any]) -> str:
    """Such as `items[0].price`. The whole value is `.`."""
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part!s:.80}" for part in place)
    return name.removeprefix(".") or "."


def differences(before: Any, after: Any, place: Place = ()) -> Iterator[Difference]:
    """A list whose length has changed is one difference."""
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from differences(before.get(key, ABSENT), after.get(key, ABSENT), (*place, key))
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield Difference(place, before, after)


def value_at(value: Any, place: Place) -> Any:
    for key in place:
        if isinstance(value, dict):
            value = value.get(key, ABSENT)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return ABSENT
    return value


def put(value: Any, place: Place, new: Any) -> Any:
    """Changes `value` where it can, and returns it. Putting `ABSENT` removes a field or item."""
    if not place:
        return new
    parent = value_at(value, place[:-1])
    if new is not ABSENT:
        parent[place[-1]] = new
    elif value_at(parent, place[-1:]) is not ABSENT:
        del parent[place[-1]]
    return value


def merge(base: Any, mine: Any, theirs: Any) -> Any:
    """Theirs, with my changes on top. Where both changed the same thing, mine stands."""
    if next(differences(base, mine), None) is None:
        return copy.deepcopy(theirs)
    if all(isinstance(one, dict) for one in (base, mine, theirs)):
        sides = (
            (key, [one.get(key, ABSENT) for one in (base, mine, theirs)])
            for key in {**theirs, **mine}
        )
        merged = {key: merge(*three) for key, three in sides}
        return {key: value for key, value in merged.items() if value is not ABSENT}
    if all(isinstance(one, list) and len(one) == len(base) for one in (base, mine, theirs)):
        return [merge(*three) for three in zip(base, mine, theirs, strict=True)]
    return copy.deepcopy(mine)
