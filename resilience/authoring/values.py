"""Encode typed values as JSON and decode them, and explain why a value cannot be stored."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from pydantic import (
    BaseModel,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, PydanticSerializationError, to_json

from resilience import limits
from resilience.authoring.field_annotations import WithMarks
from resilience.errors import InvalidValue, UsageError
from resilience.json_diff import JsonPath, field_of

_SEQUENCES = (list, tuple, deque)
_MIN_SIMILARITY = 0.6
_MOST_COMPARED = 200
_PROBLEMS_SHOWN = 5


def field_name(place: Iterable[Any]) -> str:
    """Return a field's path for an error message, or "the value" for the whole value."""
    name = field_of(place)
    return "the value" if name == "." else f"`{name}`"


def find_unstorable(value: Any, place: JsonPath = ()) -> str | None:
    """Describe the first part of `value` that JSON cannot hold, or return None."""
    if len(place) >= limits.VALUE_NESTING:
        return f"it contains itself, or is nested more than {limits.VALUE_NESTING} levels deep"
    parts = _members(value)
    if parts is None:
        problem = _why_unstorable(value)
        return problem and f"{field_name(place)} {problem}"
    for name, part in parts.items():
        if isinstance(name, str) and (problem := _why_unstorable(name)):
            return f"a key in {field_name(place)} {problem}"
        if found := find_unstorable(part, (*place, name)):
            return found
    return None


def find_change(before: Any, after: Any, place: JsonPath = ()) -> str | None:
    """Describe the first part of a value that changed on its way through JSON, or return None.

    A tuple that has become a list does not count as changed.
    """
    where = field_name(place)
    old, new = _members(before), _members(after)
    if old is None or new is None:
        comparable = any("__eq__" in vars(kind) for kind in type(before).__mro__[:-1])
        if type(before) is type(after) and not comparable:
            return None
        if old is None and (problem := _why_unstorable(before)):
            return f"{where} {problem}"
        if old is None and (before == after) is True:
            return None
        return _describe_change(where, before, after)
    if not (isinstance(before, type(after)) or _same_family(before, after)):
        return _describe_change(where, before, after)
    for name, part in old.items():
        if name not in new and isinstance(before, Mapping) and not isinstance(name, str):
            return f"{where} has a key of type {type(name).__name__}, which would become text"
        if name not in new:
            return (
                f"{field_name((*place, name))} of {type(before).__name__} would be lost, "
                f"because the declared type is {type(after).__name__}"
            )
        if found := find_change(part, new[name], (*place, name)):
            return found
    return None


def _same_family(before: Any, after: Any) -> bool:
    families: tuple[Any, ...] = (_SEQUENCES, Mapping)
    return any(isinstance(before, kind) and isinstance(after, kind) for kind in families)


def _describe_change(where: str, before: Any, after: Any) -> str:
    if type(before) is type(after):
        return f"{where} would come back changed"
    return (
        f"{where} is {type(before).__name__} and would come back as {type(after).__name__}; "
        "declare its type in the annotation"
    )


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, BaseModel):
        return {**dict(value), **(value.__pydantic_private__ or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return value
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    return None


def _why_unstorable(value: Any) -> str | None:
    if isinstance(value, SecretStr | SecretBytes | Secret):
        return f"is a {type(value).__name__}, and secrets are never stored"
    if isinstance(value, float) and not math.isfinite(value):
        return f"is {value}, which is not a JSON number"
    try:
        to_json(value)
    except PydanticSerializationError:
        if isinstance(value, str):
            return "contains a lone surrogate, which is not valid Unicode"
        return f"is of type {type(value).__name__}, which is not JSON"
    return None


def renamed_to(missing: str, present: Collection[object], declared: Collection[str]) -> str | None:
    """Return the undeclared field whose name is most like the missing field's, or None."""

    def similarity(other: str) -> float:
        old, new = missing.lower(), other.lower()
        contains = min(len(old), len(new)) >= 3 and (old in new or new in old)
        return SequenceMatcher(None, old, new).ratio() + contains

    undeclared = [name[:80] for name in present if isinstance(name, str) and name not in declared]
    best = max(undeclared[:_MOST_COMPARED], key=similarity, default=None)
    return best if best and similarity(best) >= _MIN_SIMILARITY else None


class Encoded(NamedTuple):
    """A value as JSON text, together with the value that the text decodes to."""

    text: str
    # Read back from the text: what a replay would see.
    value: Any


class Codec:
    """Validates values of one type, and converts them to and from JSON.

    `label` names the value in error messages.
    """

    def __init__(self, annotation: Any, label: str) -> None:
        self.label = label
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self._adapter.rebuild()
        except (PydanticUserError, NameError) as error:
            reason = str(error).split(". ")[0].splitlines()[0]
            raise UsageError(f"{label} has a type that JSON cannot hold: {reason}.") from None
        kinds = {part["type"] for part in _parts(self._adapter.core_schema)}
        self._has_sets = not kinds.isdisjoint({"set", "frozenset"})

    def encode(self, value: Any, validation_error: type[InvalidValue] = InvalidValue) -> Encoded:
        """Validate a value and encode it.

        Raise `validation_error` if the value does not fit the type, and `InvalidValue` if it fits
        but would not come back from JSON unchanged.
        """
        try:
            checked = self._adapter.validate_python(value, by_name=True)
        except ValidationError as error:
            raise validation_error(self._describe(error)) from None
        try:
            data = self._dump(checked)
            check_size(self.label, len(data))
            loaded = self._adapter.validate_json(data, by_alias=False, by_name=True)
        except (PydanticSerializationError, ValidationError, UnicodeError) as error:
            problem = find_unstorable(checked) or (
                describe_problems(error) if isinstance(error, ValidationError) else str(error)
            )
            raise InvalidValue(f"{self.label} cannot be stored: {problem}.") from None
        if not _equal(loaded, checked) and (change := find_change(checked, loaded)):
            raise InvalidValue(f"{self.label} cannot be stored: {change}.")
        return Encoded(data.decode(), loaded)

    def for_display(self, value: Any) -> str:
        """Return JSON for a person to read, which need not decode to the same value."""
        try:
            data = to_json(value, inf_nan_mode="strings", fallback=repr)
        except (PydanticSerializationError, ValueError):
            raise InvalidValue(
                f"{self.label} cannot be stored: {find_unstorable(value)}."
            ) from None
        check_size(self.label, len(data))
        return data.decode()

    def decode(self, text: str) -> Any:
        """Parse and validate JSON text. Raise `InvalidValue` if it does not fit the type."""
        try:
            return self._adapter.validate_json(text, by_alias=False, by_name=True)
        except ValidationError as error:
            raise InvalidValue(self._describe(error)) from None

    def errors_in(self, text: str) -> list[ErrorDetails]:
        """Return each of Pydantic's errors for JSON text, with the location that it names."""
        try:
            self._adapter.validate_json(text, by_alias=False, by_name=True)
        except ValidationError as error:
            return error.errors(include_url=False)
        return []

    def schema(self, *, with_marks: bool = False) -> dict[str, Any]:
        """Return the type's JSON Schema. `with_marks` includes annotations such as `Locked`."""
        generator = WithMarks if with_marks else GenerateJsonSchema
        try:
            return self._adapter.json_schema(by_alias=False, schema_generator=generator)
        except PydanticUserError as error:
            raise UsageError(f"{self.label} has no JSON Schema: {error.message}") from None

    def _dump(self, value: Any) -> bytes:
        options: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": False}
        if not self._has_sets:
            return self._adapter.dump_json(value, **options)
        plain = self._adapter.dump_python(value, mode="json", **options)
        return to_json(_sort_sets(value, plain))

    def _describe(self, error: ValidationError) -> str:
        declared = set(_field_names(self._adapter.core_schema))
        return f"{self.label} does not fit its type: {describe_problems(error, declared)}."


def check_size(label: str, size: int) -> None:
    """Raise `InvalidValue` if `size` bytes of JSON are over the limit for one value."""
    if size > limits.VALUE_BYTES:
        raise InvalidValue(
            f"{label} is {size:,} bytes of JSON, over the size limit of "
            f"{limits.VALUE_BYTES // 2**20} MiB. Store it elsewhere and pass a reference."
        )


def _equal(left: Any, right: Any) -> bool:
    try:
        return bool(left == right)
    except (ValueError, TypeError, RecursionError):
        return False


def describe_problems(error: ValidationError, declared: Collection[str] = ()) -> str:
    """Summarise a Pydantic error in one line.

    `declared` has the type's field names, so that none is reported as a missing field's new name.
    """

    # The offending values stay out of the message: they may be secret or huge.
    def describe(item: ErrorDetails) -> str:
        place, given = item["loc"], item["input"]
        if item["type"] == "missing" and place and isinstance(given, dict):
            return describe_missing(place, given, declared)
        return f"{field_name(place)}: {message_of(item)}" if place else message_of(item)

    found = error.errors(include_url=False)
    shown = [describe(item) for item in found[:_PROBLEMS_SHOWN]]
    if len(found) > _PROBLEMS_SHOWN:
        shown.append(f"and {len(found) - _PROBLEMS_SHOWN:,} more")
    return "; ".join(shown)


def message_of(error: ErrorDetails) -> str:
    """Return the message of one Pydantic error, as its validator worded it."""
    return error["msg"].removeprefix("Value error, ").rstrip(".")


def describe_missing(
    place: Sequence[str | int], beside: Collection[object], declared: Collection[str]
) -> str:
    """Describe a missing field, as renamed if a field `beside` it has a similar name."""
    if new_name := renamed_to(str(place[-1]), beside, declared):
        return f"{field_name(place)} became {field_name((*place[:-1], new_name))}"
    return f"{field_name(place)}: Field required"


def _field_names(schema: Any) -> Iterator[str]:
    for part in _parts(schema):
        fields = part.get("fields", ())
        yield from (field if isinstance(field, str) else field.get("name", "") for field in fields)


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        if isinstance(schema.get("type"), str):
            yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _parts(part)


def _sort_sets(value: Any, plain: Any) -> Any:
    """Sort the lists in `plain` that came from sets in `value`.

    A set's order differs between processes, and would change an input's hash.
    """
    if getattr(value, "__pydantic_root_model__", False):
        value = value.root
    if isinstance(plain, list) and hasattr(value, "__len__") and len(value) == len(plain):
        items = [_sort_sets(item, dumped) for item, dumped in zip(value, plain, strict=True)]
        return sorted(items, key=json.dumps) if isinstance(value, set | frozenset) else items
    if not isinstance(plain, dict):
        return plain
    if isinstance(value, Mapping) and len(value) == len(plain):
        parts = list(value.values())
    else:
        parts = [getattr(value, name, None) for name in plain]
    return {name: _sort_sets(part, plain[name]) for part, name in zip(parts, plain, strict=True)}
