"""Name the part of a value that would not survive being stored as JSON."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_json

from resilience.policy import limits
from resilience.policy.differences import field_of

Place = tuple[Any, ...]
_SEQUENCES = (list, tuple, deque)


def field_name(place: Iterable[Any]) -> str:
    name = field_of(place)
    return "the value" if name == "." else f"`{name}`"


def find_obstacle(value: Any, place: Place = ()) -> str | None:
    """The first part of `value` that JSON cannot hold at all."""
    if len(place) >= limits.VALUE_NESTING:
        return f"it contains itself, or is nested more than {limits.VALUE_NESTING} levels deep"
    parts = _parts(value)
    if parts is None:
        problem = _leaf_obstacle(value)
        return problem and f"{field_name(place)} {problem}"
    for name, part in parts.items():
        if isinstance(name, str) and (problem := _leaf_obstacle(name)):
            return f"a key in {field_name(place)} {problem}"
        if found := find_obstacle(part, (*place, name)):
            return found
    return None


def find_change(before: Any, after: Any, place: Place = ()) -> str | None:
    """The first part of `before` that came back different. A tuple may become a list."""
    where = field_name(place)
    old, new = _parts(before), _parts(after)
    if old is None or new is None:
        comparable = any("__eq__" in vars(kind) for kind in type(before).__mro__[:-1])
        if type(before) is type(after) and not comparable:
            return None
        if old is None and (problem := _leaf_obstacle(before)):
            return f"{where} {problem}"
        if old is None and (before == after) is True:
            return None
        return _retyped(where, before, after)
    if not (isinstance(before, type(after)) or _same_family(before, after)):
        return _retyped(where, before, after)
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


def _retyped(where: str, before: Any, after: Any) -> str:
    if type(before) is type(after):
        return f"{where} would come back changed"
    return (
        f"{where} is {type(before).__name__} and would come back as {type(after).__name__}; "
        "declare its type in the annotation"
    )


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, BaseModel):
        return {**dict(value), **(value.__pydantic_private__ or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return value
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    return None


def _leaf_obstacle(value: Any) -> str | None:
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
