"""Parse a search such as `credit_score < 600 and city = "Oslo"` into data, never into SQL."""

import json
import math
import re
from typing import NamedTuple

from resilience import limits
from resilience.errors import InvalidValue
from resilience.json_diff import JsonPath
from resilience.validation import check_label

Scalar = str | int | float | bool | None

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*')"""
_TEST = re.compile(
    rf"""\s*(?P<field>(?:[^\s<>=!~"']|{_QUOTED})+)\s*(?P<operator><=|>=|!=|==|=|<|>|~)\s*
    (?P<value>{_QUOTED}|[^\s"'<>=]+)(?:\s+and\s+(?=\S)|\s*$)""",
    re.VERBOSE | re.IGNORECASE,
)
_PART = re.compile(rf"""\[([0-9]{{1,9}})\]|({_QUOTED})|([^.\[\]"']+)""")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_WORDS: dict[str, Scalar] = {"true": True, "false": False, "null": None}


class FieldTest(NamedTuple):
    """One comparison of an output's field with a value, such as `credit_score < 600`."""

    # The field as it was typed, and its parsed path. The path is empty for the whole output.
    field: str
    place: JsonPath
    # `~` finds text within text, in any letter case.
    operator: str
    value: Scalar


def parse_tests(text: str) -> list[FieldTest]:
    """Return the comparisons in a search's text, or raise `InvalidValue`."""
    check_label("search", text, limits.CONDITION_LENGTH)
    tests, position = [], 0
    while position < len(text):
        if not (found := _TEST.match(text, position)):
            raise InvalidValue(
                f"{text[position:].strip()[:60]!r} is not a test of a field. Write one like "
                'credit_score < 600, or city = "New York". Join several with `and`. '
                'If the name of a field has a space, put it in quotes: "credit score" < 600.'
            )
        tests.append(_test(found["field"], found["operator"].replace("==", "="), found["value"]))
        position = found.end()
    if len(tests) > limits.FIELD_TESTS:
        raise InvalidValue(f"A search tests at most {limits.FIELD_TESTS} fields.")
    return tests


def _test(field: str, operator: str, text: str) -> FieldTest:
    value = text if operator == "~" and text[0] not in "\"'" else _value(text)
    if (value is None or isinstance(value, bool)) and operator not in ("=", "!="):
        raise InvalidValue(f"{text} can be compared only with = and !=.")
    place = tuple(
        _unquoted(quoted) if quoted else name or int(index)
        for index, quoted, name in _PART.findall(field)
    )
    return FieldTest(field, place, operator, value)


def _unquoted(text: str) -> str:
    if text[0] == "'":
        return text[1:-1]
    try:
        content: str = json.loads(text)
        content.encode()
    except ValueError:
        raise InvalidValue(f"{text[:60]} is not valid text in JSON.") from None
    return content


def _value(text: str) -> Scalar:
    if text[0] in "\"'":
        return _unquoted(text)
    if not _NUMBER.fullmatch(text):
        return _WORDS.get(text.lower(), text)
    if not math.isfinite(float(text)):
        raise InvalidValue(f"{text[:60]} is too large a number.")
    return int(text) if text.lstrip("+-").isdigit() else float(text)
