"""Parse JSON, and validate it against a JSON Schema that a tool declares or a worker published."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import from_json

from resilience import value_notes
from resilience.authoring.field_annotations import alternatives, member
from resilience.authoring.values import Codec, check_size, describe_missing, field_name
from resilience.errors import InvalidValue, UsageError
from resilience.json_diff import JsonPath
from resilience.validation import storable
from resilience.value_notes import Noted, plain, plain_json

if TYPE_CHECKING:
    from jsonschema import FormatChecker, ValidationError


_PROBLEMS_SHOWN = 5
_TYPES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "an object",
    "string": "text",
}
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
        errors = islice(self._validator.iter_errors(plain_json(json_text)), _PROBLEMS_SHOWN)
        return "; ".join(dict.fromkeys(found for error in errors for found in _problems(error)))


def describe_error(error: "ValidationError") -> str:
    """Return a short message for a `jsonschema` error, without the offending value."""
    message = error.message
    if error.validator == "anyOf":
        kinds = [option.get("type") or option.get("$ref", "") for option in error.schema["anyOf"]]  # type: ignore[index]
        message = _must_be(str(kind).rpartition("/")[2] for kind in kinds)
    elif error.validator == "type":
        wanted: Any = error.validator_value
        message = _must_be([wanted] if isinstance(wanted, str) else wanted)
    # The message begins with the value, which may be secret or huge.
    message = message.removeprefix(f"{error.instance!r} ")[:300]
    return f"{field_name(error.absolute_path)} {message}" if error.absolute_path else message


def _must_be(types: Iterable[str]) -> str:
    return f"must be {' or '.join(_TYPES.get(name, name) for name in types)}"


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
    """Parse JSON from the database, without its notes.

    Damaged text is returned unparsed, so that it can be shown.
    """
    try:
        return plain_json(text, parse_constant=str) if text else None
    except (ValueError, RecursionError):
        return text


def to_text(value: Any, label: str, stored: str = "") -> str:
    """Return the text to store for JSON that a person gave, with the notes of the `stored` one.

    Raise `InvalidValue`, naming `label`, if JSON cannot hold it.
    """
    text = Codec(Any, label).encode(value).text
    if value_notes.SIGN not in text and value_notes.SIGN not in stored:
        return text
    earlier = value_notes.parse(stored or "null")
    return value_notes.to_text(value_notes.carried_over(earlier, plain_json(text)))


class Problem(NamedTuple):
    """One validation error, with the path of the field that has it."""

    place: JsonPath
    message: str


def check_against(schema_text: str, value: Any, label: str, stored: str = "") -> None:
    """Raise `InvalidValue`, naming `label`, unless a value fits a published schema."""
    if found := problems_in(schema_text, value, label, _PROBLEMS_SHOWN, stored):
        listed = "; ".join(dict.fromkeys(problem.message for problem in found))
        raise InvalidValue(f"{label} does not fit its type: {listed}.")


def problems_in(
    schema_text: str, value: Any, label: str, most: int = 100, stored: str = ""
) -> list[Problem]:
    """Return up to `most` errors from validating a value against a published schema.

    `stored` is the text that was edited. What its notes allow, such as a subclass's own fields,
    is no error.
    """
    # Imported here, because it is slow to import and most commands never need it.
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    schema = json.loads(schema_text, object_hook=_closed)
    validator = Draft202012Validator(schema, format_checker=_format_checker())
    try:
        allowed = set()
        if value_notes.SIGN in stored:
            tree = value_notes.parse(stored)
            earlier = validator.iter_errors(plain(tree))
            allowed = {_kind_of(one) for one in earlier if _is_allowed(one, tree)}
        found = (one for one in validator.iter_errors(value) if _kind_of(one) not in allowed)
        errors = [best_match([error]) for error in islice(found, most)]
    except RecursionError:
        raise InvalidValue(f"{label} is nested too deeply to check.") from None
    return [Problem(tuple(one.absolute_path), storable(describe_error(one))) for one in errors]


def _kind_of(error: "ValidationError") -> tuple[Any, ...]:
    """Return what an error has in common with the same error after other fields were edited."""
    subject = sorted(error.instance) if isinstance(error.instance, dict) else [error.message]
    return *error.absolute_schema_path, *subject


def _is_allowed(error: "ValidationError", tree: Any) -> bool:
    """Whether stored JSON breaks its schema at a part whose notes say that it may."""
    for key in error.absolute_path:
        tree, note = value_notes.split(tree)
        if "validate" in note or "construct" in note:
            return True
        tree = tree[key]
    return value_notes.has_note(tree, ("class", "ordered", "validate"))


def as_published(schema_text: str, arguments: Any) -> Any:
    """Return parsed arguments as their types would write them, by the published schema alone.

    This is for a process that does not have the workflow's code.
    """
    root = json.loads(schema_text)

    def walk(schemas: list[Any], tree: Any) -> Any:
        if type(tree) is Noted:
            return Noted(walk(schemas, tree.value), tree.note)
        here = [one for schema in schemas for one in alternatives(schema, root)]
        if isinstance(tree, list):
            items = [walk([member(s, n) for s in here], part) for n, part in enumerate(tree)]
            is_set = any(one.get("uniqueItems") for one in here)
            return sorted(items, key=lambda item: json.dumps(plain(item))) if is_set else items
        if not isinstance(tree, dict):
            return _in_usual_form(here, tree)
        found = {key: walk([member(s, key) for s in here], part) for key, part in tree.items()}
        for shape in here:
            fields, required = shape.get("properties", {}), shape.get("required", ())
            if fields.keys() >= tree.keys() >= set(required):
                for name, field in fields.items():
                    if "default" in field:
                        found.setdefault(name, walk([field], field["default"]))
                    elif name not in required and found.get(name) in ([], {}):
                        # A schema does not say what a default factory makes.
                        del found[name]
                break
        return found

    with suppress(RecursionError):
        return walk([root], arguments)
    return arguments


def _in_usual_form(schemas: list[Any], value: Any) -> Any:
    """Return a time, a UUID or a decimal in the one form that Pydantic writes."""
    kinds = [_FORMATS[one["format"]] for one in schemas if one.get("format") in _FORMATS]
    if {"number", "string"} <= {str(one.get("type")) for one in schemas if "enum" not in one}:
        kinds += [Decimal] * (type(value) in (int, float))
    for kind in kinds:
        with suppress(ValueError):
            adapter: TypeAdapter[Any] = TypeAdapter(kind)
            return adapter.dump_python(adapter.validate_json(json.dumps(value)), mode="json")
    return value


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
