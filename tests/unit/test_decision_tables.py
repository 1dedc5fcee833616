"""The types of conditions, and the differences between tables."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from resilience.errors import InvalidValue
from resilience.fallback_rules.condition_types import check_types
from resilience.fallback_rules.decision_tables import first_match
from resilience.fallback_rules.rules import Row
from resilience.fallback_rules.setting_differences import differences
from resilience.fallback_rules.table_differences import TableDifference

pytestmark = pytest.mark.only_on("sqlite")


class Item(BaseModel):
    cents: int = 1


class Order(BaseModel):
    amount: int = 4
    rate: float = 2.5
    name: str = "a"
    urgent: bool = True
    tags: list[str] = ["a"]
    items: list[Item] = [Item()]
    limits: dict[str, int] = {"a": 1}
    discount: int | None = 1


SCHEMA = Order.model_json_schema()
OPERANDS = ("amount", "rate", "name", "urgent", "tags", "limits", "2", "1.5", "'a'")
# The library evaluates these, though the language does not define them.
NOT_CEL = {"[tags + limits] != null", "[-urgent] != null"}


def succeeds(function, *arguments):
    try:
        function(*arguments)
    except InvalidValue:
        return False
    return True


@pytest.mark.parametrize(
    "form",
    [
        *(f"{{0}} {operator} {{1}}" for operator in ("<", ">=")),
        *(f"[{{0}} {operator} {{1}}] != null" for operator in "+-*/%"),
        *(f"{{0}}.{function}({{1}})" for function in ("startsWith", "matches", "contains")),
        *("size({0}) > 0", "!{0}", "[-{0}] != null", "{0} ? true : false", "{0}"),
    ],
)
def test_the_type_check_refuses_just_what_evaluation_refuses(form):
    def disagree(when):
        rows = [Row(name="r", when=when, then=1)]
        return succeeds(check_types, when, SCHEMA) != succeeds(
            first_match, rows, Order().model_dump()
        )

    conditions = {form.format(*pair) for pair in product(OPERANDS, repeat=2)}
    assert sorted(filter(disagree, conditions - NOT_CEL)) == []


@pytest.mark.parametrize(
    ("when", "problem"),
    [
        ("false && amount * 1.5 > 100", r"Write `double\(amount\)`"),
        ('true || amount < "550"', '`amount` is a whole number and `"550"` is text'),
        ("amount == '550'", "`==` cannot be used"),
        ("amount in ['a', 'b']", "is text"),
        ("items[0].cents + 1 > name", r"`items\[0\].cents \+ 1` is a whole number"),
        ("limits.a.startsWith('x')", "`startsWith` needs text"),
        ("urgent && discount", "`&&` needs true or false"),
    ],
)
def test_a_wrong_type_is_found_where_evaluation_would_skip_or_ignore_it(when, problem):
    with pytest.raises(InvalidValue, match=problem):
        check_types(when, SCHEMA)


@pytest.mark.parametrize(
    "when",
    [
        "double(amount) * 1.5 > 1 // amount * 1.5",
        "discount != null && discount + 2 > rate",
        "name in tags && 'a' in limits && limits['a'] == 1.0",
        "(urgent ? amount : 0) % 2 == 0 && !(name == 'x * 1.5')",
        r"name.matches(r'^\w$') && {'k': 1}.k == 1",
        "urgent && '''a''' == name && 1u == 1u && b'a' == b'a'",
    ],
)
def test_a_condition_that_works_passes_the_type_check(when):
    check_types(when, SCHEMA)
    assert first_match([Row(name="r", when=when, then=1)], Order().model_dump())


def table(names, **outputs):
    return [{"name": name, "when": "true", "then": outputs.get(name, 0)} for name in names]


tables = st.builds(
    lambda names, outputs: table(names, **outputs),
    st.lists(st.sampled_from("abcdef"), unique=True),
    st.dictionaries(st.sampled_from("abcdef"), st.sampled_from([None, 1])),
)


@settings(max_examples=100, deadline=None)
@given(tables, tables, st.integers(0, 6))
def test_a_difference_gives_the_edited_table_and_keeps_a_row_that_it_never_saw(
    before, after, place
):
    stored = TableDifference.between(before, after).model_dump_json(exclude_defaults=True)
    difference = TableDifference.model_validate_json(stored)
    assert difference.apply_to(before) == after
    assert difference.is_empty == (before == after)
    applied = difference.apply_to([*before[:place], *table("x"), *before[place:]])
    assert [row for row in applied if row["name"] != "x"] == after
    assert len(applied) == len(after) + 1


def test_a_live_row_is_tried_before_a_candidates_row_in_the_same_place():
    difference = TableDifference.between(table("a"), table("bac"))
    assert difference.apply_to(table("xay")) == table("xbayc")


def test_a_moved_row_shows_as_moved_even_if_its_number_is_the_same():
    *_, moved = differences({"rows": table("ab")}, {"rows": table("cba")})
    assert str(moved) == "position of row “b”: 2, below “a” → 2, below “c”"


def test_a_difference_between_long_texts_shows_the_part_that_differs():
    sides = (
        {"rows": table("a", a=f"{'x' * 3_000} {word} {'y' * 3_000}")} for word in ("cat", "dog")
    )
    [found] = differences(*sides)
    assert found.field == "output of row “a”"
    assert (found.before, found.after) == tuple(
        f"…{'x' * 39} {word} {'y' * 39}…" for word in ("cat", "dog")
    )
