"""Turn typed values into stored JSON text and back, without loss."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, PydanticSerializationError, to_json

from resilience.authoring.losses import field_name, find_change, find_obstacle
from resilience.authoring.marks import WithMarks
from resilience.policy import limits
from resilience.policy.breaches import renamed_to
from resilience.policy.errors import InvalidValue, UsageError

_PROBLEMS_SHOWN = 5


class Encoded(NamedTuple):
    text: str
    # Read back from the text: what a replay would see.
    value: Any


class Codec:
    """Validates and stores values of one type. `label` names them in errors."""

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

    def encode(self, value: Any, misfit: type[InvalidValue] = InvalidValue) -> Encoded:
        """`misfit` is raised for a value of the wrong shape, as against one that JSON loses."""
        try:
            checked = self._adapter.validate_python(value, by_name=True)
        except ValidationError as error:
            raise misfit(self._describe(error)) from None
        try:
            data = self._dump(checked)
            check_size(self.label, len(data))
            loaded = self._adapter.validate_json(data, by_alias=False, by_name=True)
        except (PydanticSerializationError, ValidationError, UnicodeError) as error:
            problem = find_obstacle(checked) or (
                describe_problems(error) if isinstance(error, ValidationError) else str(error)
            )
            raise InvalidValue(f"{self.label} cannot be stored: {problem}.") from None
        if not _equal(loaded, checked) and (change := find_change(checked, loaded)):
            raise InvalidValue(f"{self.label} cannot be stored: {change}.")
        return Encoded(data.decode(), loaded)

    def for_display(self, value: Any) -> str:
        """JSON for a person to read. It need not come back as the same value."""
        try:
            data = to_json(value, inf_nan_mode="strings", fallback=repr)
        except (PydanticSerializationError, ValueError):
            raise InvalidValue(f"{self.label} cannot be stored: {find_obstacle(value)}.") from None
        check_size(self.label, len(data))
        return data.decode()

    def decode(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text, by_alias=False, by_name=True)
        except ValidationError as error:
            raise InvalidValue(self._describe(error)) from None

    def schema(self, *, with_marks: bool = False) -> dict[str, Any]:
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
    """`declared` holds the type's field names, none of which is taken for a renamed one."""

    # The offending values stay out of the message: they may be secret or huge.
    def describe(item: ErrorDetails) -> str:
        place, given = item["loc"], item["input"]
        if item["type"] == "missing" and place and isinstance(given, dict):
            return describe_missing(place, given, declared)
        message = item["msg"].removeprefix("Value error, ").rstrip(".")
        return f"{field_name(place)}: {message}" if place else message

    found = error.errors(include_url=False)
    shown = [describe(item) for item in found[:_PROBLEMS_SHOWN]]
    if len(found) > _PROBLEMS_SHOWN:
        shown.append(f"and {len(found) - _PROBLEMS_SHOWN:,} more")
    return "; ".join(shown)


def describe_missing(
    place: Sequence[str | int], beside: Collection[object], declared: Collection[str]
) -> str:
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
    """A set's order differs between processes, and would change an input's hash."""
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
