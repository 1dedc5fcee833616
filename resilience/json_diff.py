"""Compare JSON values, and read and set their parts by path."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple

# The keys and indexes that lead to one part of a JSON value, such as ("items", 0, "price").
JsonPath = tuple[Any, ...]


class _Absent(Enum):
    ABSENT = "absent"


# A field or an item that one side lacks.
ABSENT: Any = _Absent.ABSENT


class Difference(NamedTuple):
    """One part of a JSON value that has changed, with its old and its new value."""

    place: JsonPath
    before: Any
    after: Any

    @property
    def field(self) -> str:
        return field_of(self.place)


def field_of(place: Iterable[Any]) -> str:
    """Return a path as text, such as `items[0].price`. The path of the whole value is `.`."""
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part!s:.80}" for part in place)
    return name.removeprefix(".") or "."


def differences(before: Any, after: Any, place: JsonPath = ()) -> Iterator[Difference]:
    """Yield each part in which two JSON values differ.

    A list whose length has changed counts as one difference.
    """
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from differences(before.get(key, ABSENT), after.get(key, ABSENT), (*place, key))
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield Difference(place, before, after)


def value_at(value: Any, place: JsonPath) -> Any:
    """Return the part of `value` at a path, or `ABSENT` if there is no such part."""
    for key in place:
        if isinstance(value, dict):
            value = value.get(key, ABSENT)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return ABSENT
    return value


def put(value: Any, place: JsonPath, new: Any) -> Any:
    """Set the part of `value` at a path, and return the whole value.

    `value` is changed in place unless the path is empty. `ABSENT` removes the field or item.
    """
    if not place:
        return new
    parent = value_at(value, place[:-1])
    if new is not ABSENT:
        parent[place[-1]] = new
    elif value_at(parent, place[-1:]) is not ABSENT:
        del parent[place[-1]]
    return value
