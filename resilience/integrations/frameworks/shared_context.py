"""Record and replay the changes that tools make to a framework's shared context object."""

import dataclasses
import json
import sys
import sysconfig
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence, MutableSet
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel

from resilience.errors import InvalidValue
from resilience.hashing import digest
from resilience.integrations.frameworks.packing import pack, unpack

_WHOLE = "@"
_MAX_DEPTH = 4
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class _Field(NamedTuple):
    holder: Any
    key: str
    value: Any
    # The packed value as JSON text, or None if it cannot be packed.
    text: str | None
    # For a value that cannot be packed: the value and its items, to compare by identity.
    members: list[Any]


class Snapshot:
    """The public fields of a shared context at one moment.

    It includes the fields of nested objects of the user's own classes, but does not look inside a
    library's object, such as a client or a connection.
    """

    def __init__(self, shared: Any) -> None:
        self._shared = shared
        self._fields = dict(_walk(shared, "", _MAX_DEPTH))

    @property
    def digest(self) -> str:
        """A hash of the context's own storable fields, or "" if it has none.

        Nested objects that cannot be stored are left out, because they may wrap clients that keep
        counters.
        """
        own = {
            n: one.text
            for n, one in self._fields.items()
            if one.text and one.holder is self._shared
        }
        return digest(json.dumps(own, sort_keys=True)) if own else ""

    @property
    def can_change(self) -> bool:
        """Whether a tool could change the context."""
        if _WHOLE in self._fields:
            return isinstance(self._shared, MutableSequence | MutableSet | MutableMapping)
        stored = (one for one in self._fields.values() if one.text)
        return not _is_frozen(self._shared) or not all(
            one.holder is self._shared and isinstance(one.value, str | int | float | Enum | None)
            for one in stored
        )

    def changes(self) -> tuple[dict[str, Any], list[str]]:
        """Return what has changed since the snapshot.

        The result is the packed new values by field, and the names of the fields whose change
        cannot be stored.
        """
        now, changed, lost = Snapshot(self._shared)._fields, dict[str, Any](), []
        for name in self._fields | now:
            old, new = self._fields.get(name), now.get(name)
            if new and new.text:
                changed |= {name: json.loads(new.text)} if not old or old.text != new.text else {}
            elif not (old and new and list(map(id, old.members)) == list(map(id, new.members))):
                lost.append(name)
        return changed, lost

    def restore(self) -> None:
        """Undo all changes since the snapshot, so that a retry does not see a failed attempt's."""
        changed, lost = self.changes()
        now = Snapshot(self._shared)._fields
        for name in (*changed, *lost):
            if old := self._fields.get(name):
                _assign(
                    old.holder, old.key, unpack(json.loads(old.text)) if old.text else old.value
                )
            elif isinstance(holder := now[name].holder, MutableMapping):
                del holder[now[name].key]
            else:
                delattr(holder, now[name].key)

    def apply(self, changes: Mapping[str, Any]) -> None:
        """Apply to the context the changes that a checkpoint recorded."""
        now = Snapshot(self._shared)._fields
        for name, packed in changes.items():
            if name in now and now[name].text == json.dumps(packed):
                continue
            outer, _, key = name.rpartition(".")
            place = (now[outer].value, key) if outer in now else (self._shared, name)
            _assign(*(now[name][:2] if name in now else place), unpack(packed))


def _walk(holder: Any, prefix: str, depth: int) -> Iterator[tuple[str, _Field]]:
    for key, value in _fields_of(holder).items():
        try:
            yield prefix + key, _Field(holder, key, value, json.dumps(pack(value)), [])
        except InvalidValue:
            inside = value.values() if isinstance(value, dict) else value
            members = [value, *inside] if isinstance(value, list | set | dict) else [value]
            yield prefix + key, _Field(holder, key, value, None, members)
            if depth and _is_user_object(value):
                yield from _walk(value, f"{prefix}{key}.", depth - 1)


def _is_user_object(value: Any) -> bool:
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    return file is not None and hasattr(value, "__dict__") and not file.startswith(_LIBRARIES)


def _assign(holder: Any, key: str, value: Any) -> None:
    old = _fields_of(holder).get(key)
    # In place, because the caller may hold the same list.
    if isinstance(old, list) and isinstance(value, list):
        old[:] = value
    elif isinstance(old, dict | set) and type(old) is type(value) and old is not value:
        old.clear()
        old.update(value)
    elif isinstance(holder, MutableMapping):
        holder[key] = value
    else:
        object.__setattr__(holder, key, value)


def _fields_of(shared: Any) -> dict[str, Any]:
    if isinstance(shared, Mapping) and all(isinstance(key, str) for key in shared):
        named = dict(shared)
    elif dataclasses.is_dataclass(shared) and not hasattr(shared, "__dict__"):
        named = {field.name: getattr(shared, field.name) for field in dataclasses.fields(shared)}
    elif hasattr(shared, "__dict__") and not isinstance(shared, Enum):
        named = dict(shared) if isinstance(shared, BaseModel) else vars(shared)
    else:
        return {_WHOLE: shared} if shared is not None else {}
    return {name: value for name, value in named.items() if not name.startswith("_")}


def _is_frozen(shared: Any) -> bool:
    if isinstance(shared, BaseModel):
        return bool(shared.model_config.get("frozen"))
    return shared is None or getattr(getattr(shared, "__dataclass_params__", None), "frozen", False)
