"""Merge the changes that two people made to the same JSON value, and report their conflicts."""

import copy
import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from resilience.json_diff import ABSENT, JsonPath, differences

# Changed items are compared each with each. Beyond this many pairs, they count as replaced.
_MOST_PAIRS = 10_000

# A list's items in order, by identity. An item of the base list is identified by its index there.
# A new item is identified by its content, so an item that both sides added is kept only once.
_Items = dict[Hashable, Any]


class MergeConflict(NamedTuple):
    """A part of the merged value that the two sides changed in different ways."""

    place: JsonPath
    # `ABSENT` for the side that removed it.
    mine: Any
    theirs: Any


class Merged(NamedTuple):
    """A merged value, and the parts of it that a person must check."""

    value: Any
    conflicts: list[MergeConflict]


def merge(base: Any, mine: Any, theirs: Any, place: JsonPath = ()) -> Merged:
    """Combine the changes from `base` to `mine` with those from `base` to `theirs`.

    Objects are merged field by field, and lists item by item. At a conflict the merged value has
    `mine`, unless `mine` removed the part that `theirs` changed.
    """
    if _is_same(base, mine):
        return Merged(copy.deepcopy(theirs), [])
    if _is_same(base, theirs) or _is_same(mine, theirs):
        return Merged(copy.deepcopy(mine), [])
    if isinstance(mine, dict) and isinstance(theirs, dict):
        return _merge_objects(base if isinstance(base, dict) else {}, mine, theirs, place)
    if all(isinstance(one, list) for one in (base, mine, theirs)):
        return _merge_lists(base, mine, theirs, place)
    kept = theirs if mine is ABSENT else mine
    return Merged(copy.deepcopy(kept), [MergeConflict(place, mine, theirs)])


def _is_same(one: Any, other: Any) -> bool:
    return not any(differences(one, other))


def _merge_objects(
    base: dict[str, Any], mine: dict[str, Any], theirs: dict[str, Any], place: JsonPath
) -> Merged:
    merged = Merged({}, [])
    for key in {**theirs, **mine}:
        old, own, other = (side.get(key, ABSENT) for side in (base, mine, theirs))
        value, conflicts = merge(old, own, other, (*place, key))
        if value is not ABSENT:
            merged.value[key] = value
        merged.conflicts.extend(conflicts)
    return merged


def _merge_lists(base: list[Any], mine: list[Any], theirs: list[Any], place: JsonPath) -> Merged:
    old_items: _Items = dict(enumerate(base))
    my_items, their_items = _identify(base, mine), _identify(base, theirs)
    in_base, in_mine, in_theirs = (
        [key for key in side if key in old_items and key in my_items and key in their_items]
        for side in (old_items, my_items, their_items)
    )
    first, second = (my_items, their_items) if in_mine != in_base else (their_items, my_items)
    merged = Merged([], [])
    for key in _interleave(first, second):
        old, own, other = (side.get(key, ABSENT) for side in (old_items, my_items, their_items))
        value, conflicts = merge(old, own, other, (*place, len(merged.value)))
        if value is not ABSENT:
            merged.value.append(value)
        merged.conflicts.extend(conflicts)
    both_reordered = in_base not in (in_mine, in_theirs) and in_mine != in_theirs
    if (
        both_reordered
        or _may_have_rewritten(old_items, my_items, their_items)
        or _may_have_rewritten(old_items, their_items, my_items)
    ):
        merged.conflicts.append(MergeConflict(place, mine, theirs))
    return merged


def _may_have_rewritten(base: _Items, side: _Items, other: _Items) -> bool:
    """Whether a new item of `side` may be a rewrite of an item that `other` changed or removed."""
    return bool(side.keys() - base.keys() - other.keys()) and any(
        not _is_same(base[key], other.get(key, ABSENT)) for key in base.keys() - side.keys()
    )


def _interleave(first: _Items, second: _Items) -> Iterator[Hashable]:
    """Yield the keys of `first` in order, and each other key before its successor in `second`."""
    before: dict[Hashable, list[Hashable]] = {}
    waiting: list[Hashable] = []
    for key in second:
        if key in first:
            before[key], waiting = waiting, []
        else:
            waiting.append(key)
    for key in first:
        yield from before.get(key, ())
        yield key
    yield from waiting


def _identify(base: list[Any], side: list[Any]) -> _Items:
    """Return a side's items by identity."""
    texts = [_text(item) for item in side]
    origins, seen = _origins(base, side, texts), Counter[str]()
    items: _Items = {}
    for index, text in enumerate(texts):
        seen[text] += index not in origins
        items[origins.get(index, (text, seen[text]))] = side[index]
    return items


def _origins(base: list[Any], side: list[Any], texts: list[str]) -> dict[int, int]:
    """Map the index of each item that a side kept, moved or changed to its index in `base`."""
    old_texts = [_text(item) for item in base]
    origins: dict[int, int] = {}
    changed: list[tuple[range, range]] = []
    for tag, old_from, old_to, start, end in SequenceMatcher(None, old_texts, texts).get_opcodes():
        if tag == "equal":
            origins.update(zip(range(start, end), range(old_from, old_to), strict=True))
        else:
            changed.append((range(old_from, old_to), range(start, end)))
    # In a list such as [0, 0, 1], the position is all that identifies an item.
    if len(base) == len(side) and _are_plain([*base, *side]):
        in_place = sum(old == new for old, new in zip(old_texts, texts, strict=True))
        if in_place >= len(origins) and sorted(old_texts) != sorted(texts):
            return {index: index for index in range(len(side))}

    removed = defaultdict[str, list[int]](list)
    for index in (index for olds, _ in changed for index in olds):
        removed[old_texts[index]].append(index)
    for index in (index for _, news in changed for index in news):
        if removed[texts[index]]:
            origins[index] = removed[texts[index]].pop()

    found = set(origins.values())
    for olds, news in changed:
        origins |= _pair_changed(
            {index: base[index] for index in olds if index not in found},
            {index: side[index] for index in news if index not in origins},
        )
    return origins


def _pair_changed(olds: dict[int, Any], news: dict[int, Any]) -> dict[int, int]:
    """Map new items to the old items, in the same stretch of a list, that they are edits of.

    Two objects are a pair if at least half of their values agree, and neither has an equally good
    other match. A wrong pair would put one person's change into an item that they never saw.
    """
    if _are_plain([*olds.values(), *news.values()]):
        return dict(zip(news, olds, strict=True)) if len(olds) == len(news) else {}
    if len(olds) * len(news) > _MOST_PAIRS:
        return {}
    old_leaves, new_leaves = (
        {index: set(_leaves(item)) for index, item in side.items()} for side in (olds, news)
    )
    scores = {
        (new, old): len(after & before) / min(len(after), len(before))
        for new, after in new_leaves.items()
        for old, before in old_leaves.items()
    }
    best_old = {new: _only_best({old: scores[new, old] for old in olds}) for new in news}
    best_new = {old: _only_best({new: scores[new, old] for new in news}) for old in olds}
    return {new: old for new, old in best_old.items() if old is not None and best_new[old] == new}


def _only_best(scores: dict[int, float]) -> int | None:
    needed = max([0.5, *scores.values()])
    best = [index for index, score in scores.items() if score >= needed]
    return best[0] if len(best) == 1 else None


def _leaves(value: Any, fields: JsonPath = ()) -> Iterator[tuple[JsonPath, str]]:
    """Yield each plain value with the fields that lead to it. List indexes are left out."""
    if not value or not isinstance(value, dict | list):
        yield fields, _text(value)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, fields)
    else:
        for name, part in value.items():
            yield from _leaves(part, (*fields, name))


def _are_plain(items: Sequence[Any]) -> bool:
    return not any(isinstance(item, dict | list) for item in items)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
