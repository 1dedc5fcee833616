"""Check JSON from operators against the schemas that workers published."""

import json
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import from_json

from resilience.authoring.schemas import describe_error
from resilience.authoring.values import Codec, check_size
from resilience.policy.checks import storable
from resilience.policy.differences import Place
from resilience.policy.errors import InvalidValue

if TYPE_CHECKING:
    from jsonschema import FormatChecker

_PROBLEMS_SHOWN = 5
_FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID}


def parse_json(given: str | bytes, label: str) -> Any:
    check_size(label, len(given))
    try:
        text = given.decode("utf-8-sig") if isinstance(given, bytes) else given
        return from_json(text.encode(), allow_inf_nan=False)
    except UnicodeError:
        raise InvalidValue(f"{label} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise InvalidValue(f"{label} is not valid JSON: {error}.") from None


def stored_json(text: str | None) -> Any:
    """Damaged text is returned as it is, so that it can still be looked at."""
    try:
        return json.loads(text, parse_constant=str) if text else None
    except (ValueError, RecursionError):
        return text


def to_text(value: Any, label: str) -> str:
    return Codec(Any, label).encode(value).text


class Problem(NamedTuple):
    place: Place
    message: str


def check_against(schema_text: str, value: Any, label: str) -> None:
    if found := problems_in(schema_text, value, label, _PROBLEMS_SHOWN):
        listed = "; ".join(dict.fromkeys(problem.message for problem in found))
        raise InvalidValue(f"{label} does not fit its type: {listed}.")


def problems_in(schema_text: str, value: Any, label: str, most: int = 100) -> list[Problem]:
    # Imported here, because it is slow to import and most commands never need it.
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    schema = json.loads(schema_text, object_hook=_closed)
    validator = Draft202012Validator(schema, format_checker=_format_checker())
    try:
        errors = [best_match([error]) for error in islice(validator.iter_errors(value), most)]
    except RecursionError:
        raise InvalidValue(f"{label} is nested too deeply to check.") from None
    return [Problem(tuple(one.absolute_path), storable(describe_error(one))) for one in errors]


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Pydantic drops a field that it does not know. From a person, that is a typo to report."""
    if schema.get("type") == "object" and isinstance(schema.get("properties"), dict):
        schema.setdefault("additionalProperties", False)
    return schema


def _format_checker() -> "FormatChecker":
    from jsonschema import FormatChecker

    checker = FormatChecker(formats=())
    for name, kind in _FORMATS.items():

        def parses(value: object, kind: type = kind) -> bool:
            if isinstance(value, str):
                TypeAdapter(kind).validate_python(value)
            return True

        checker.checks(name, raises=ValueError)(parses)
    return checker
