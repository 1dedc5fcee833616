"""Two people's edits of one value are merged, and neither is lost without a mark."""

import copy
import itertools
import random

import pytest

from resilience.json_diff import ABSENT, value_at
from resilience.json_merge import merge

pytestmark = pytest.mark.only_on("sqlite")

TEA, CUPS, MILK = ({"item": name, "cents": len(name)} for name in ("tea", "cups", "a milk"))


@pytest.mark.parametrize(
    ("base", "one", "other", "both"),
    [
        (
            [TEA, CUPS],
            [TEA, CUPS, MILK],
            [TEA | {"cents": 9}, CUPS],
            [TEA | {"cents": 9}, CUPS, MILK],
        ),
        ([TEA, CUPS], [CUPS], [TEA, CUPS | {"cents": 9}], [CUPS | {"cents": 9}]),
        ([TEA, CUPS], [CUPS, TEA], [TEA | {"cents": 9}, CUPS], [CUPS, TEA | {"cents": 9}]),
        (
            [TEA],
            [MILK, TEA | {"item": "t"}],
            [TEA | {"cents": 9}],
            [MILK, {"item": "t", "cents": 9}],
        ),
        ([TEA], [TEA, MILK], [CUPS, TEA, MILK], [CUPS, TEA, MILK]),
        (["a", "b", "c"], ["b", "c", "d"], ["a", "b", "C"], ["b", "C", "d"]),
        ([0, 0, 0, 0], [1, 0, 0, 1], [0, 5, 0, 0], [1, 5, 0, 1]),
    ],
)
def test_changes_to_different_items_of_a_list_are_both_kept(base, one, other, both):
    assert merge(base, one, other) == merge(base, other, one) == (both, [])


@pytest.mark.parametrize(
    ("mine", "theirs", "value", "conflict"),
    [
        (
            [MILK, TEA | {"cents": 8}],
            [TEA | {"cents": 9}],
            [MILK, TEA | {"cents": 8}],
            ((1, "cents"), 8, 9),
        ),
        ([], [TEA | {"cents": 9}], [TEA | {"cents": 9}], ((0,), ABSENT, TEA | {"cents": 9})),
        ([TEA | {"cents": 8}], [], [TEA | {"cents": 8}], ((0,), TEA | {"cents": 8}, ABSENT)),
        ([CUPS], [MILK], [MILK, CUPS], ((), [CUPS], [MILK])),
    ],
)
def test_two_changes_to_one_item_are_a_conflict(mine, theirs, value, conflict):
    assert merge([TEA], mine, theirs) == (value, [conflict])


def test_two_different_orders_are_a_conflict():
    assert merge([1, 2, 3], [2, 1, 3], [1, 3, 2]) == ([2, 1, 3], [((), [2, 1, 3], [1, 3, 2])])


def numbers_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_in(part)]
    return [] if value is ABSENT else [value]


def containers_in(value):
    if isinstance(value, dict | list):
        yield value
        for part in value.values() if isinstance(value, dict) else value:
            yield from containers_in(part)


def random_value(chance, fresh, depth):
    """Every number in it is new, so that it can be traced through a merge."""
    kind = chance.choice(["number", "list", "object"]) if depth else "number"
    if kind == "list":
        return [random_value(chance, fresh, depth - 1) for _ in range(chance.randint(0, 4))]
    if kind == "object":
        return {key: random_value(chance, fresh, depth - 1) for key in "abc"}
    return next(fresh)


def random_edit(chance, fresh, base):
    value = copy.deepcopy(base)
    for _ in range(chance.randint(1, 3)):
        part, new = chance.choice(list(containers_in(value))), random_value(chance, fresh, 1)
        action = chance.choice(["add", "change", "remove", "move"]) if part else "add"
        keys = list(part if isinstance(part, dict) else range(len(part)))
        if action == "change":
            part[chance.choice(keys)] = new
        elif action == "remove":
            del part[chance.choice(keys)]
        elif isinstance(part, dict):
            part[chance.choice("de")] = new
        else:
            item = part.pop(chance.choice(keys)) if action == "move" else new
            part.insert(chance.randint(0, len(part)), item)
    return value


def test_no_change_is_lost_without_a_conflict_that_shows_it():
    clean = 0
    for seed in range(1_500):
        chance, fresh = random.Random(seed), itertools.count()
        base = [random_value(chance, fresh, 2) for _ in range(4)]
        mine, theirs = random_edit(chance, fresh, base), random_edit(chance, fresh, base)
        value, conflicts = merge(base, mine, theirs)
        old, merged = set(numbers_in(base)), numbers_in(value)
        marked = {n for one in conflicts for n in numbers_in([one.mine, one.theirs])}
        for side in (set(numbers_in(mine)), set(numbers_in(theirs))):
            assert side - old <= {*merged} | marked, f"something new is lost: seed {seed}"
            assert (old - side) & {*merged} <= marked, f"something removed is back: seed {seed}"
        untouched = old & set(numbers_in(mine)) & set(numbers_in(theirs))
        assert untouched <= {*merged} | marked, seed
        assert all(value_at(value, one.place) is not ABSENT for one in conflicts), seed
        assert conflicts or len(merged) == len({*merged}), seed
        clean += not conflicts
    # A merge that called everything a conflict would pass the checks above.
    assert clean > 750
