"""Decide whether two inputs with different hashes are the same, and name the field that differs.

A hash changes when a model gains an optional field, when a client leaves out a default, and when a
release stores a value in another way. None of those makes it another call.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from resilience import value_notes
from resilience.hashing import input_hash
from resilience.json_diff import ABSENT, Difference, JsonPath, differences
from resilience.value_notes import Noted, plain, split

# The paths of fields, without the indexes of any lists on the way.
Fields = Collection[Sequence[str]]
# The notes that say something about a value, and not only how to read it.
_TELLING = ("class", "zone", "fold", "flags", "base64", "maxlen", "factory", "keys", "exact")
_AS_DECLARED = "as declared"


class Strictness(Enum):
    """How much of what JSON cannot say was stored with an input, and so can be compared."""

    # Classes, time zones, private attributes and which fields were set.
    EXACT = auto()
    # Only the classes of models. The input may have come from a REST client.
    CLASSES = auto()
    # Nothing. Release 0.3.0 stored the input.
    JSON = auto()


def hash_without(texts: Mapping[str, str], volatile: Fields) -> str:
    """Return the hash of an input, given each argument's text, without its volatile fields."""
    if not volatile:
        return input_hash(texts)
    trees = {name: value_notes.parse(text) for name, text in texts.items()}
    for place in volatile:
        _drop(trees, place)
    return input_hash({name: value_notes.to_text(tree) for name, tree in trees.items()})


def default_hash(argument: Any) -> str:
    """Return the hash by which a parameter's default is published, since it may be a secret."""
    return input_hash({"": value_notes.to_text(plain(argument))})


def fields_that_differ(
    stored: Any, today: Any, given: Any, strictness: Strictness, volatile: Fields = ()
) -> list[Difference]:
    """Return the fields in which a call differs from a stored input.

    All three are parsed JSON with notes. `today` is `stored` as today's types read it.
    """
    ignored = set(map(tuple, volatile))

    def walk(stored: Any, old: Any, new: Any, place: JsonPath) -> Iterator[Difference]:
        stored, (old, old_note), (new, new_note) = split(stored)[0], split(old), split(new)
        yield from _in_notes(old_note, new_note, place, strictness, isinstance(new, dict))
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            items = stored if isinstance(stored, list) and len(stored) == len(old) else old
            for number, parts in enumerate(zip(items, old, new, strict=True)):
                yield from walk(*parts, (*place, number))
        elif isinstance(old, dict) and isinstance(new, dict):
            stored = stored if isinstance(stored, dict) else old
            was_unset, is_unset = old_note.get("unset", ()), new_note.get("unset", ())
            for key in {**old, **new}:
                at, before, after = (*place, key), old.get(key, ABSENT), new.get(key, ABSENT)
                is_left_out = (key not in stored and key in is_unset) or (
                    after is ABSENT and key in was_unset
                )
                if is_left_out or tuple(p for p in at if isinstance(p, str)) in ignored:
                    continue
                yield from walk(stored.get(key, before), before, after, at)
                is_known = strictness is Strictness.EXACT and key in stored
                if is_known and (key in was_unset) != (key in is_unset):
                    sides = (ABSENT, plain(after)) if key in was_unset else (plain(before), ABSENT)
                    yield Difference(at, *sides)
        else:
            yield from differences(plain(old), plain(new), place)

    return list(walk(stored, today, given, ()))


def _in_notes(
    old: dict[str, Any], new: dict[str, Any], place: JsonPath, how: Strictness, is_object: bool
) -> Iterator[Difference]:
    if old == new or how is Strictness.JSON:
        return
    for name in _TELLING if how is Strictness.EXACT else ["class"][:is_object]:
        # 3 and 3.0 are one input.
        before, after = (
            _AS_DECLARED if not note.get(name) or note[name] == "builtins:int" else note[name]
            for note in (old, new)
        )
        is_container = any(str(one).startswith("collections:") for one in (before, after))
        if before != after and (how is Strictness.EXACT or not is_container):
            yield Difference(place, f"{name}: {plain(before)}", f"{name}: {plain(after)}")
    if how is Strictness.EXACT:
        before, after = (note.get("attributes", {}) for note in (old, new))
        for name in {**before, **after}:
            if before.get(name) != after.get(name):
                # Nobody is shown a private attribute.
                yield Difference((*place, name), "a private value", "another private value")


def _drop(tree: Any, place: Sequence[str]) -> None:
    """Remove the field at a path from parsed JSON, in every item of any list on the way."""
    if type(tree) is Noted:
        _drop(tree.value, place)
    elif isinstance(tree, list):
        for item in tree:
            _drop(item, place)
    elif isinstance(tree, dict) and len(place) > 1:
        _drop(tree.get(place[0]), place[1:])
    elif isinstance(tree, dict):
        tree.pop(place[0], None)
