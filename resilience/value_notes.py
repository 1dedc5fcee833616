"""Notes in stored JSON, which hold what JSON cannot say about a Python value.

An object carries its note as one more member. Any other value is wrapped:

    {"why": "too much", "$python": {"class": "claims:Rejected"}}
    {"$python": {"zone": "Europe/Berlin"}, "$value": "2027-03-27T09:00:00+01:00"}

Only a codec reads notes. People, rules and REST clients see the JSON without them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

NOTE, VALUE = "$python", "$value"
# Every text that has a note, or an escaped key, contains this.
SIGN = f'{NOTE}"'
# A key of the user's own that looks like a note is stored with one more `$`.
_LIKE_NOTE = re.compile(r"\$+python")


@dataclass(slots=True)
class Noted:
    """A part of a JSON value, with its note."""

    value: Any
    note: dict[str, Any]


def may_have_notes(text: str) -> bool:
    """Whether stored JSON has a note or an escaped key, or some text that looks like one."""
    # The search for one character is many times faster.
    return "$" in text and SIGN in text


def parse(text: str | bytes) -> Any:
    """Parse stored JSON. Each part that has a note becomes a `Noted`."""
    return json.loads(text, object_hook=_read_object)


def to_text(tree: Any) -> str:
    """Return the text to store for JSON values, of which some may be `Noted`."""
    return to_json(_written(tree)).decode()


def plain(tree: Any) -> Any:
    """Return a copy of parsed JSON without its notes."""
    if type(tree) is Noted:
        return plain(tree.value)
    if type(tree) is dict:
        return {key: plain(part) for key, part in tree.items()}
    return [plain(part) for part in tree] if type(tree) is list else tree


def plain_json(text: str, **options: Any) -> Any:
    """Parse stored JSON, and leave out its notes. `options` are those of `json.loads`."""
    if SIGN not in text:
        return json.loads(text, **options)
    return plain(json.loads(text, object_hook=_read_object, **options))


def plain_text(text: str) -> str:
    """Return stored JSON text without its notes."""
    return to_json(plain_json(text)).decode() if SIGN in text else text


def split(tree: Any) -> tuple[Any, dict[str, Any]]:
    """Return a part without its own note, and that note. Its inner parts keep theirs."""
    note: dict[str, Any] = {}
    while type(tree) is Noted:
        tree, note = tree.value, tree.note | note
    return tree, note


def has_note(tree: Any, names: Collection[str]) -> bool:
    """Whether a part, or any part inside it, has a note with one of these entries."""
    value, note = split(tree)
    inner = value.values() if type(value) is dict else value if type(value) is list else ()
    return any(name in note for name in names) or any(has_note(part, names) for part in inner)


def carried_over(old: Any, new: Any) -> Any:
    """Return the edited JSON value `new`, with the notes of `old` that still apply.

    A changed field counts as set, and a changed time stays in its zone.
    """
    if type(old) is Noted:
        before = plain(old.value)
        if _same(before, new):
            return old
        if _kind(before) != _kind(new):
            return new
        note = {name: part for name, part in old.note.items() if name != "exact"}
        if isinstance(new, dict):
            changed = {key for key in before if key not in new or not _same(before[key], new[key])}
            if unset := [name for name in note.pop("unset", ()) if name not in changed]:
                note["unset"] = [name for name in unset if name in before or name not in new]
        inner = carried_over(old.value, new)
        return Noted(inner, note) if note else inner
    if type(old) is dict and isinstance(new, dict):
        return {key: carried_over(old.get(key), part) for key, part in new.items()}
    if type(old) is list and isinstance(new, list):
        return list(map(carried_over, _earlier_items(old, new), new))
    return new


def _earlier_items(old: list[Any], new: list[Any]) -> list[Any]:
    """Return the old item that each new item came from, or None for an item that was added."""
    before = list(map(plain, old))
    found = {n: n for n in range(min(len(old), len(new))) if _same(before[n], new[n])}
    if len(old) != len(new):
        found.clear()
    unused: dict[str, list[int]] = defaultdict(list)
    for number in reversed(range(len(old))):
        if number not in found:
            unused[_canonical(before[number])].append(number)
    for number, item in enumerate(new):
        if number not in found and (equal := unused[_canonical(item)]):
            found[number] = equal.pop()
    left = sorted(number for numbers in unused.values() for number in numbers)
    changed = [number for number in range(len(new)) if number not in found]
    if len(left) == len(changed):
        found.update(zip(changed, left, strict=True))
    else:
        # Items were changed as well as added or removed, so the likest are paired first.
        pairs = ((_shared(before[o], new[n]), n, o) for n in changed for o in left)
        for shared, number, earlier in sorted(pairs, key=lambda pair: -pair[0]):
            if shared and number not in found and earlier in left:
                found[number] = earlier
                left.remove(earlier)
    return [old[found[number]] if number in found else None for number in range(len(new))]


def _shared(one: Any, other: Any) -> int:
    """Count the members that two objects have in common."""
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return 0
    return sum(key in other and part == other[key] for key, part in one.items())


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _same(one: Any, other: Any) -> bool:
    return bool(one == other) and _kind(one) == _kind(other)


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


def _read_object(members: dict[str, Any]) -> Any:
    note = members.pop(NOTE) if type(members.get(NOTE)) is dict else None
    if note is not None and VALUE in members:
        return Noted(members[VALUE], note)
    for key in members:
        if key.startswith("$$"):
            members = {_unescaped(key): part for key, part in members.items()}
            break
    return members if note is None else Noted(members, note)


def escaped(key: str) -> str:
    """Return a key as it is stored."""
    return f"${key}" if key[:1] == "$" and _LIKE_NOTE.fullmatch(key) else key


def _unescaped(key: str) -> str:
    return key[1:] if _LIKE_NOTE.fullmatch(key, 1) and key[0] == "$" else key


def _written(tree: Any) -> Any:
    kind = type(tree)
    if kind is dict:
        return {escaped(key): _written(part) for key, part in tree.items()}
    if kind is list:
        return [_written(part) for part in tree]
    if kind is not Noted:
        return tree
    value, note = _written(tree.value), _written(tree.note)
    if type(tree.value) is dict and VALUE not in value:
        return {**value, NOTE: note}
    return {NOTE: note, VALUE: value}
