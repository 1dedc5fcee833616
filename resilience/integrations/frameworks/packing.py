"""Store values that have no declared type, as JSON that names each object's class.

Reading a value imports nothing and calls no constructor, because an operator can edit the JSON.
"""

import dataclasses
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID

from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
)

from resilience import limits
from resilience.authoring.encoding.class_names import find_class, name_of
from resilience.authoring.encoding.places import BY_PARTS
from resilience.errors import InvalidValue

CLASS = "__class__"

# For each class: a function that converts an object to a value that can be packed, and its inverse.
_Converters = tuple[Callable[[Any], Any], Callable[[Any], Any]]
_CONVERTERS: dict[type, _Converters] = {
    tuple: (list, tuple),
    set: (lambda items: sorted(items, key=repr), set),
    frozenset: (lambda items: sorted(items, key=repr), frozenset),
    dict: (lambda items: [list(pair) for pair in items.items()], dict),
    float: (repr, float),
}


def register_converters(
    kind: type, encode: Callable[[Any], Any], decode: Callable[[Any], Any]
) -> None:
    """Register the functions that convert a class's objects to a packable value and back."""
    _CONVERTERS[kind] = encode, decode


def _register_as_text(kind: type) -> None:
    config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)
    adapter: TypeAdapter[Any] = TypeAdapter(kind, config=config)
    register_converters(
        kind, lambda value: adapter.dump_python(value, mode="json"), adapter.validate_strings
    )


for _kind in (bytes, date, datetime, time, timedelta, Decimal, UUID):
    _register_as_text(_kind)


def pack(value: Any, depth: int = 0) -> Any:
    """Convert a value to plain JSON values. Raise `InvalidValue` if that is not possible."""
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if depth > limits.VALUE_NESTING:
        raise InvalidValue(f"it holds itself, or is nested over {limits.VALUE_NESTING} deep")
    if kind is list:
        return [pack(item, depth + 1) for item in value]
    if kind is dict and CLASS not in value and all(type(key) is str for key in value):
        return {key: pack(item, depth + 1) for key, item in value.items()}
    name = name_of(kind)
    if "<locals>" in name:
        raise InvalidValue(f"the class `{kind.__name__}` is not defined at module level")
    return {CLASS: name} | {key: pack(part, depth + 1) for key, part in _parts(value).items()}


def unpack(data: Any) -> Any:
    """Rebuild the value that `pack` converted. Its classes must already be imported."""
    if isinstance(data, list):
        return [unpack(item) for item in data]
    if not isinstance(data, dict):
        return data
    parts = {key: unpack(part) for key, part in data.items() if key != CLASS}
    if CLASS not in data:
        return parts
    kind = find_class(str(data[CLASS]))
    try:
        return _assembled(kind, parts)
    except (LookupError, TypeError, AttributeError) as error:
        raise InvalidValue(f"those are not the parts of a `{kind.__name__}`: {error}") from None


def _parts(value: Any) -> dict[str, Any]:
    if converters := _CONVERTERS.get(type(value)):
        return {"value": converters[0](value)}
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, BaseModel):
        return {name: part for name, part in value if not _is_default(value, name, part)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise InvalidValue(f"JSON cannot hold a `{type(value).__name__}`")


def _is_default(model: BaseModel, name: str, value: Any) -> bool:
    field = type(model).model_fields.get(name)
    if field is None or name in model.model_fields_set:
        return False
    return not value if field.default_factory in (list, dict) else value is field.default


def _assembled(kind: type, parts: dict[str, Any]) -> Any:
    if converters := _CONVERTERS.get(kind):
        return converters[1](parts["value"])
    if issubclass(kind, Enum):
        return kind(parts["value"])
    if issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            if field.is_required() and name not in parts:
                raise KeyError(name)
        return kind.model_construct(**parts)
    if not dataclasses.is_dataclass(kind):
        raise InvalidValue(f"`{kind.__name__}` is no model, dataclass or enum")
    made: Any = object.__new__(kind)
    for member in dataclasses.fields(kind):
        if member.name in parts or member.default is dataclasses.MISSING:
            object.__setattr__(made, member.name, parts[member.name])
        else:
            object.__setattr__(made, member.name, member.default)
    return made


def _read(value: Any, info: ValidationInfo) -> Any:
    return unpack(value) if info.mode == "json" else value


# The annotation for an argument or an output that is stored with `pack`.
Packed = Annotated[
    Any,
    PlainValidator(_read),
    PlainSerializer(lambda value: pack(value)),
    WithJsonSchema({}),
    BY_PARTS,
]
