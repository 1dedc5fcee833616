"""The parts of a Python value, and whether ordinary code could tell two values apart."""

import dataclasses
import marshal
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime, time, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from operator import attrgetter
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from resilience.authoring.encoding.type_adapters import BUILTIN_KINDS, schema_parts
from resilience.json_diff import JsonPath

SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)
# For two values of one of these classes, `==` misses nothing.
ATOMS = frozenset({str, int, bool, type(None), bytes})
_TEXT = frozenset({str})
_FIELDS_SET = attrgetter("__pydantic_fields_set__")
_CONTAINERS = frozenset({list, tuple, deque, dict, OrderedDict, defaultdict, *SETS})
_BUILTINS = (*_CONTAINERS, str, int, float, bytes)

# An attribute may lead back to its own object, as a link to a parent does.
_being_compared: ContextVar[tuple[tuple[int, int], ...]] = ContextVar("compared", default=())

# A model's place, its copy, and the fields that are set in the original.
UnsetFields = list[tuple[list[Any], BaseModel, set[str]]]


def has_fields(kind: type) -> bool:
    """Whether a class is a model or a dataclass."""
    return hasattr(kind, "__pydantic_fields__") or hasattr(kind, "__dataclass_fields__")


def field_names(kind: Any) -> tuple[str, ...]:
    """Return the names of the fields that a model or a dataclass declares."""
    if not hasattr(kind, "__dataclass_fields__"):
        return tuple(kind.__pydantic_fields__)
    return tuple(field.name for field in dataclasses.fields(kind))


def fields_of(value: Any) -> dict[str, Any]:
    """Return the fields of a model, with its extra ones, or of a dataclass."""
    if isinstance(value, BaseModel):
        own = value.__dict__
        fields = {name: own[name] for name in field_names(type(value)) if name in own}
        return fields | (value.__pydantic_extra__ or {})
    names = field_names(type(value))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def attributes_of(value: Any) -> dict[str, Any]:
    """Return what an object holds beside its fields or items, such as private attributes."""
    kind: type = type(value)
    if kind in _CONTAINERS or isinstance(value, Enum):
        return {}
    if not (has_fields(kind) or isinstance(value, _BUILTINS)):
        return {}
    declared = field_names(kind) if has_fields(kind) else ()
    found = {
        name: part
        for name, part in getattr(value, "__dict__", {}).items()
        if name not in declared
        and not name.startswith("__")
        and not isinstance(getattr(kind, name, None), cached_property)
    }
    return found | (value.__pydantic_private__ or {}) if isinstance(value, BaseModel) else found


def parts_in(value: Any) -> Mapping[Any, Any] | None:
    """Return a value's fields, members or items by their names, or None if it has no parts."""
    if has_fields(type(value)):
        return fields_of(value) | attributes_of(value)
    if isinstance(value, Mapping):
        return value
    return dict(enumerate(value)) if isinstance(value, (*SEQUENCES, *SETS)) else None


def is_resource(value: Any, other: Any) -> bool:
    """Whether two attributes are objects of one class without `==`, such as two locks."""
    kind = type(value)
    return kind is type(other) and all("__eq__" not in vars(one) for one in kind.__mro__[:-1])


def first_change(before: Any, after: Any, unset: UnsetFields | None = None) -> JsonPath | None:
    """Return the place of the first part in which two values differ, or None if none does.

    Equality is not enough: classes, order, time zones and a model's set fields count too. With
    `unset`, a model whose set fields differ is added to that list instead.
    """
    if before is after:
        return None
    kind = type(before)
    if kind is not type(after):
        return ()
    if kind in ATOMS:
        return None if before == after else ()
    if kind is list or kind is tuple:
        if len(before) != len(after):
            return ()
        if len(before) > 1 and _are_same_flat_models(before, after):
            return None
        return _first_among(enumerate(before), after, unset)
    if kind is dict and (keys := [*before]) == [*after] and {*map(type, [*keys, *after])} <= _TEXT:
        return _first_among(before.items(), after, unset)
    if kind is datetime and before.tzinfo is after.tzinfo:
        return None if before == after and before.fold == after.fold else ()
    if hasattr(kind, "__pydantic_root_model__"):
        return _first_in_model(before, after, unset)
    if has_fields(kind):
        found = _first_in_named(fields_of(before), fields_of(after), unset)
    elif isinstance(before, (dict, *SEQUENCES, *SETS)):
        found = _first_in_container(before, after, unset)
    else:
        found = None if _is_same_leaf(before, after) else ()
    return _first_in_attributes(before, after) if found is None else found


def _first_among(parts: Iterable[Any], after: Any, unset: UnsetFields | None) -> JsonPath | None:
    """Compare each named part with the part of `after` that has its name."""
    for name, one in parts:
        other = after[name]
        if (kind := type(one)) in ATOMS and kind is type(other) and one == other:
            continue
        known = len(unset) if unset else 0
        if (found := first_change(one, other, unset)) is not None:
            return (name, *found)
        if unset:
            for number in range(known, len(unset)):
                unset[number][0].insert(0, name)
    return None


@lru_cache(maxsize=1024)
def is_flat_model(kind: Any) -> bool:
    """Whether a class is a model whose fields are only dicts, lists, text and numbers."""
    if not issubclass(kind, BaseModel) or kind is BaseModel or kind.__private_attributes__:
        return False
    kinds = [part["type"] for part in schema_parts(kind.__pydantic_core_schema__)]
    inner = set(kinds[1:]) - {"model-fields", "model-field", "default"}
    return bool(kinds) and inner <= BUILTIN_KINDS and kind.model_config.get("extra") != "allow"


def builtin_form(value: Any) -> bytes:
    """Return bytes that tell apart any two values made of dicts, lists, text and numbers.

    This is faster than `first_change`. It raises `ValueError` for a subclass or another class.
    """
    # Later versions also record which parts are the same object.
    return marshal.dumps(value, 2)


def _is_same_builtin(before: Any, after: Any) -> bool:
    try:
        return builtin_form(before) == builtin_form(after)
    except ValueError:
        return False


def _are_same_flat_models(before: Any, after: Any) -> bool:
    kind = before[0].__class__
    return (
        is_flat_model(kind)
        and {*map(type, before), *map(type, after)} == {kind}
        and [*map(_FIELDS_SET, before)] == [*map(_FIELDS_SET, after)]
        and _is_same_builtin([*map(vars, before)], [*map(vars, after)])
    )


def _first_in_model(before: Any, after: Any, unset: UnsetFields | None) -> JsonPath | None:
    one, other, kind = before.__dict__, after.__dict__, before.__class__
    if is_flat_model(kind) and _is_same_builtin(one, other):
        found = None
    elif (
        before.__pydantic_extra__ is before.__pydantic_private__ is after.__pydantic_extra__
        and one.keys() == other.keys() == kind.__pydantic_fields__.keys()
    ):
        found = _first_among(one.items(), other, unset)
    elif (found := _first_in_named(fields_of(before), fields_of(after), unset)) is None:
        found = _first_in_attributes(before, after)
    if found is not None or before.__pydantic_fields_set__ == after.__pydantic_fields_set__:
        return found
    if unset is None:
        return ()
    unset.append(([], after, before.__pydantic_fields_set__))
    return None


def _first_in_named(
    before: dict[str, Any], after: dict[str, Any], unset: UnsetFields | None
) -> JsonPath | None:
    for name in before.keys() ^ after.keys():
        return (name,)
    return _first_among(before.items(), after, unset)


def _first_in_attributes(before: Any, after: Any) -> JsonPath | None:
    one, other = attributes_of(before), attributes_of(after)
    pair = (id(before), id(after))
    if not (one or other) or pair in _being_compared.get():
        return None
    made_anew = {name: part for name, part in one.items() if is_resource(part, other.get(name))}
    token = _being_compared.set((*_being_compared.get(), pair))
    try:
        return _first_in_named(one, other | made_anew, None)
    finally:
        _being_compared.reset(token)


def _first_in_container(before: Any, after: Any, unset: UnsetFields | None) -> JsonPath | None:
    if len(before) != len(after):
        return ()
    if isinstance(before, SETS):
        equal = {item: item for item in after}
        is_same = all(item in equal and first_change(item, equal[item]) is None for item in before)
        return None if is_same else ()
    if isinstance(before, deque) and before.maxlen != after.maxlen:
        return ()
    if isinstance(before, defaultdict) and before.default_factory != after.default_factory:
        return ()
    if not isinstance(before, dict):
        return _first_among(enumerate(before), list(after), unset)
    if first_change(list(before), list(after)) is not None:
        return ()
    return _first_among(before.items(), dict(zip(before, after.values(), strict=True)), unset)


def _is_same_leaf(before: Any, after: Any) -> bool:
    if isinstance(before, float | complex | Decimal | range | PurePath):
        # Equal ones may differ in the sign of a zero, in their exponent or in their case.
        return repr(before) == repr(after)
    if isinstance(before, datetime | time):
        return (
            before.fold == after.fold
            and before.isoformat() == after.isoformat()
            and _is_same_zone(before.tzinfo, after.tzinfo)
        )
    if isinstance(before, Enum | re.Pattern | type) or not is_resource(before, after):
        with suppress(ValueError, TypeError):
            return bool(before == after)
    one, other = getattr(before, "__dict__", {}), getattr(after, "__dict__", {})
    return not isinstance(before, type) and first_change(one, other) is None


def _is_same_zone(before: Any, after: Any) -> bool:
    if before is after:
        return True
    if type(before) is type(after):
        return repr(before) == repr(after)
    return type(after) is timezone and is_foreign_offset(before)


def is_foreign_offset(zone: Any) -> bool:
    """Whether a time zone is another library's class for a fixed offset, such as `tzutc()`."""
    library = type(zone).__module__.partition(".")[0]
    is_foreign = library not in ("builtins", "datetime", "zoneinfo", "pydantic_core")
    return is_foreign and zone.utcoffset(None) is not None
