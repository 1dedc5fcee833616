"""Parse JSON, and validate it against a JSON Schema that a tool declares or a worker published."""

import json
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import from_json

from resilience.authoring.values import Codec, check_size, describe_missing, field_name
from resilience.errors import InvalidValue, UsageError
from resilience.json_diff import JsonPath
from resilience.validation import storable

if TYPE_CHECKING:
    from jsonschema import FormatChecker, ValidationError


_PROBLEMS_SHOWN = 5
_FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID}


class Schema:
    """A JSON Schema that a tool declares for its input or its output."""

    def __init__(self, declared: Mapping[str, Any]) -> None:
        # Imported here, because it is slow to import and most programs never need it.
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        self.declared = dict(declared)
        dialect = validators.validator_for(self.declared, Draft202012Validator)
        try:
            dialect.check_schema(self.declared)
        except SchemaError as error:
            raise UsageError(f"That is not a valid JSON Schema: {error.message}.") from None
        # With a registry of its own, a `$ref` to a URL is never fetched.
        self._validator = dialect(self.declared, registry=Registry())

    def problem(self, json_text: str) -> str:
        """Return why a JSON text does not fit the schema, or "" if it fits."""
        errors = islice(self._validator.iter_errors(json.loads(json_text)), _PROBLEMS_SHOWN)
        return "; ".join(dict.fromkeys(found for error in errors for found in _problems(error)))


def describe_error(error: "ValidationError") -> str:
    """Return a short message for a `jsonschema` error, without the offending value."""
    message = error.message
    if error.validator == "anyOf":
        kinds = [option.get("type") or option.get("$ref", "") for option in error.schema["anyOf"]]  # type: ignore[index]
        message = f"must be {' or '.join(str(kind).rpartition('/')[2] for kind in kinds)}"
    # The message begins with the value, which may be secret or huge.
    message = message.removeprefix(f"{error.instance!r} ")[:300]
    return f"{field_name(error.absolute_path)} {message}" if error.absolute_path else message


def _problems(error: Any) -> Iterator[str]:
    if error.validator != "required":
        yield describe_error(error)
        return
    declared = error.schema.get("properties", error.validator_value)
    for name in error.validator_value:
        if name not in error.instance:
            yield describe_missing((*error.absolute_path, name), error.instance, declared)


def parse_json(given: str | bytes, label: str) -> Any:
    """Parse JSON that a user gave. Raise `InvalidValue`, naming `label`, if it is not valid."""
    check_size(label, len(given))
    try:
        text = given.decode("utf-8-sig") if isinstance(given, bytes) else given
        return from_json(text.encode(), allow_inf_nan=False)
    except UnicodeError:
        raise InvalidValue(f"{label} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise InvalidValue(f"{label} is not valid JSON: {error}.") from None


def stored_json(text: str | None) -> Any:
    """Parse JSON from the database. Damaged text is returned unparsed, so that it can be shown."""
    try:
        return json.loads(text, parse_constant=str) if text else None
    except (ValueError, RecursionError):
        return text


def to_text(value: Any, label: str) -> str:
    """Encode a value as JSON text. Raise `InvalidValue`, naming `label`, if JSON cannot hold it."""
    return Codec(Any, label).encode(value).text


class Problem(NamedTuple):
    """One validation error, with the path of the field that has it."""

    place: JsonPath
    message: str


def check_against(schema_text: str, value: Any, label: str) -> None:
    """Raise `InvalidValue`, naming `label`, unless a value fits a published schema."""
    if found := problems_in(schema_text, value, label, _PROBLEMS_SHOWN):
        listed = "; ".join(dict.fromkeys(problem.message for problem in found))
        raise InvalidValue(f"{label} does not fit its type: {listed}.")


def problems_in(schema_text: str, value: Any, label: str, most: int = 100) -> list[Problem]:
    """Return up to `most` errors from validating a value against a published schema."""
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
    """Make an object's schema refuse unknown fields.

    Pydantic would drop such a field silently, but in a person's input it is probably a typo.
    """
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
