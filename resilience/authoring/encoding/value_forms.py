"""The JSON forms of values that have no parts, such as times, bytes and members of enums."""

import base64
import math
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from enum import Enum, Flag
from functools import lru_cache
from importlib import import_module
from typing import Any, cast
from zoneinfo import ZoneInfo

from pydantic import ConfigDict, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import TzInfo, from_json, to_json, to_jsonable_python

from resilience.authoring.encoding.type_adapters import adapter_for
from resilience.authoring.encoding.value_parts import (
    ATOMS,
    field_names,
    has_fields,
    is_foreign_offset,
)
from resilience.json_diff import differences

Note = dict[str, Any]
_TIMES = TypeAdapter(time, config=ConfigDict(defer_build=True))
_DATEUTIL_FILE = re.compile(r"tzfile\('.*/zoneinfo/(.+)'\)")
_BASES = (datetime, date, time, timedelta, str, int, float, bytes)


def why_unstorable(value: Any) -> str | None:
    """Say why a value without parts can never be stored, or return None if it may be."""
    if isinstance(value, SecretStr | SecretBytes | Secret):
        return f"is a {type(value).__name__}, and secrets are never stored"
    if isinstance(value, float) and not math.isfinite(value):
        return f"is {value}, which is not a JSON number"
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeError:
            return "contains a lone surrogate, which is not valid Unicode"
    zone = value.tzinfo if isinstance(value, datetime | time) else None
    if isinstance(zone, ZoneInfo) and zone.key is None:
        return "has a time zone without a name"
    is_standard = isinstance(zone, ZoneInfo | timezone | TzInfo | None)
    if not (is_standard or is_foreign_offset(zone) or _note_on_library_zone(zone)):
        return f"has a time zone of type {type(zone).__name__}; use `zoneinfo.ZoneInfo`"
    return None


def adapter_of(kind: type) -> TypeAdapter[Any] | None:
    """Return the adapter of one class, or None if it can have none."""
    return _cached_adapter(kind)


@lru_cache(maxsize=1024)
def _cached_adapter(kind: Any) -> TypeAdapter[Any] | None:
    with suppress(PydanticUserError, NameError):
        return adapter_for(kind)
    return None


def needs_own_form(value: Any) -> bool:
    """Whether the JSON that Pydantic writes for a value may lose a part of it."""
    if isinstance(value, complex):
        return any(repr(part) == "-0.0" for part in (value.real, value.imag))
    if isinstance(value, re.Pattern):
        return isinstance(value.pattern, bytes)
    # A field that is declared as a `float` would round it.
    return isinstance(value, int) and abs(value) > 2**53


def to_plain(value: Any) -> Any:
    """Return the JSON value for a value without parts. Raise `ValueError` if it has none."""
    if isinstance(value, Enum):
        with suppress(ValueError):
            return to_jsonable_python(value.value)
        return value.name
    if isinstance(value, re.Pattern):
        return to_plain(value.pattern)
    if isinstance(value, complex):
        return str(value).strip("()")
    if isinstance(value, bytes | bytearray):
        return value.decode() if _is_text(value) else base64.b64encode(value).decode()
    adapter = adapter_of(_base_of(type(value)))
    if adapter is None or isinstance(value, type):
        raise ValueError("It has no JSON form.")
    return from_json(adapter.dump_json(value, warnings=False))


def note_on(value: Any) -> Note:
    """Return what a value's JSON leaves out, apart from its class."""
    if isinstance(value, re.Pattern):
        kind = {} if isinstance(value.pattern, str) else {"bytes": True, **note_on(value.pattern)}
        return {"flags": value.flags, **kind}
    if isinstance(value, bytes | bytearray):
        return {} if _is_text(value) else {"base64": True}
    if not isinstance(value, datetime | time):
        return {}
    note: Note = {"fold": 1} if value.fold else {}
    zone, offset = value.tzinfo, value.utcoffset()
    if isinstance(zone, ZoneInfo):
        note["zone"] = zone.key
    elif isinstance(zone, TzInfo):
        note["parsed"] = True
    elif isinstance(zone, timezone) and offset is not None:
        if repr(zone) != repr(timezone(offset)):
            note["zone_name"] = zone.tzname(None)
        if offset % timedelta(minutes=1):
            note["offset"] = offset.total_seconds()
    elif zone and not is_foreign_offset(zone):
        note |= _note_on_library_zone(zone)
    return note


def _note_on_library_zone(zone: Any) -> Note:
    """Return the note for a named zone of pytz or dateutil. It is empty for any other zone."""
    module = type(zone).__module__
    if module == "pytz.tzfile":
        # A pytz zone also holds one of its offsets, which arithmetic does not change.
        name, *offset = zone.__reduce__()[1]
        return {"zone": name, "pytz": offset}
    if module == "dateutil.tz.tz" and (found := _DATEUTIL_FILE.fullmatch(repr(zone))):
        return {"zone": found[1], "dateutil": True}
    return {}


def _named_zone(note: Note) -> tzinfo:
    # This also refuses a name that is a path to some other file.
    zone: Any = ZoneInfo(note["zone"])
    if "pytz" in note:
        zone = import_module("pytz").tzinfo.unpickler(zone.key, *note["pytz"])
    elif "dateutil" in note:
        zone = import_module("dateutil.tz").gettz(zone.key)
    return cast(tzinfo, zone)


def from_plain(kind: type, plain: Any, note: Note) -> Any:
    """Build a value of a class from its JSON and its note. No constructor of a subclass runs."""
    if issubclass(kind, Flag):
        return kind(plain)
    if issubclass(kind, Enum):
        return next(member for member in kind if not any(differences(to_plain(member), plain)))
    if kind is re.Pattern:
        return re.compile(
            from_plain(bytes, plain, note) if "bytes" in note else plain, note["flags"]
        )
    base: Any = _base_of(kind)
    value: Any
    if issubclass(kind, bytes | bytearray):
        value = base64.b64decode(plain, validate=True) if "base64" in note else plain.encode()
        if kind is bytearray:
            return bytearray(value)
    elif base is int and isinstance(plain, float):
        # An edit may have given a fraction to a number that was whole.
        if not plain.is_integer():
            return plain
        value = int(plain)
    elif adapter := adapter_of(base):
        value = adapter.validate_json(to_json(plain))
    else:
        raise TypeError(f"JSON cannot hold a `{kind.__name__}`")
    if isinstance(value, datetime | time):
        value = in_zone(value, note)
    if kind is base:
        return value
    arguments = (value,) if base in (*ATOMS, float) else value.__reduce_ex__(4)[1]
    return base.__new__(kind, *arguments)


def in_zone(moment: datetime | time, note: Note) -> datetime | time:
    """Return a time that was read from text, in the zone that its note names."""
    moment, offset = moment.replace(fold=note.get("fold", 0)), moment.utcoffset()
    if "zone" in note:
        local = moment.replace(tzinfo=_named_zone(note))
        if offset is None or not isinstance(moment, datetime):
            return local
        # Another offset means an edit, or new rules for the zone. The instant then counts.
        is_as_stored = _is_near(local.utcoffset() or timedelta(), offset)
        return local if is_as_stored else moment.astimezone(local.tzinfo)
    if offset is None:
        return moment
    if "parsed" in note:
        parsed = _TIMES.validate_python(time(tzinfo=timezone(offset)).isoformat())
        return moment.replace(tzinfo=parsed.tzinfo)
    if "offset" in note and _is_near(exact := timedelta(seconds=note["offset"]), offset):
        offset = exact
    name = [note["zone_name"]] if "zone_name" in note else []
    return moment.replace(tzinfo=timezone(offset, *name))


def _is_near(offset: timedelta, written: timedelta) -> bool:
    """Whether an offset is the one that was written, which has only whole minutes."""
    return abs(offset - written) < timedelta(minutes=1)


def with_standard_zones(value: Any) -> Any:
    """Replace Pydantic's class for UTC offsets with Python's, in a value that was just read.

    Most times are in `datetime.UTC`, and those then need no note.
    """
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is datetime or kind is time:
        is_parsed = type(value.tzinfo) is TzInfo
        return value.replace(tzinfo=timezone(value.utcoffset())) if is_parsed else value
    if has_fields(kind):
        own = getattr(value, "__dict__", {})
        for name in field_names(kind):
            if type(part := own.get(name)) not in ATOMS:
                own[name] = with_standard_zones(part)
    elif kind is dict:
        return {with_standard_zones(key): with_standard_zones(part) for key, part in value.items()}
    elif kind in (list, tuple, set, frozenset):
        return kind(map(with_standard_zones, value))
    return value


def _base_of(kind: type) -> type:
    if kind is bool or hasattr(kind, "__get_pydantic_core_schema__"):
        return kind
    return next((base for base in _BASES if issubclass(kind, base)), kind)


def _is_text(content: bytes | bytearray) -> bool:
    try:
        content.decode()
    except UnicodeError:
        return False
    return True
