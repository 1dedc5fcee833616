"""A framework's context object, which its tools share and may change."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping, MutableMapping, MutableSequence, MutableSet
from enum import Enum
from typing import Any

from pydantic import BaseModel

from resilience.integrations.bridging.packing import pack, unpack
from resilience.policy.errors import InvalidValue
from resilience.policy.fingerprints import digest

_WHOLE = "."


class Snapshot:
    """Its public fields at one moment. A client or a connection among them is not looked into."""

    def __init__(self, shared: Any) -> None:
        self._shared = shared
        self._values = _fields_of(shared)
        self._texts: dict[str, str] = {}
        for name, value in self._values.items():
            with contextlib.suppress(InvalidValue):
                self._texts[name] = json.dumps(pack(value))

    @property
    def digest(self) -> str:
        return digest(json.dumps(self._texts, sort_keys=True)) if self._texts else ""

    @property
    def can_change(self) -> bool:
        if _WHOLE in self._values:
            return isinstance(self._shared, MutableSequence | MutableSet)
        scalars = (str, int, float, type(None), Enum)
        return not _is_frozen(self._shared) or not all(
            isinstance(self._values[name], scalars) for name in self._texts
        )

    def changes(self) -> tuple[dict[str, Any], list[str]]:
        """Since then: the new values, packed; and the fields whose change cannot be stored."""
        now = Snapshot(self._shared)
        changed = {n: json.loads(t) for n, t in now._texts.items() if t != self._texts.get(n)}
        lost = [
            name
            for name in dict.fromkeys([*self._values, *now._values])
            if name not in now._texts
            and (name in self._texts or now._values.get(name) is not self._values.get(name))
        ]
        return changed, lost

    def restore(self) -> None:
        """So that no retry sees what a failed attempt left behind."""
        changed, lost = self.changes()
        for name in (*changed, *lost):
            if name in self._texts:
                apply(self._shared, {name: json.loads(self._texts[name])})
            elif name in self._values:
                _assign(self._shared, name, self._values[name])
            elif isinstance(self._shared, MutableMapping):
                del self._shared[name]
            else:
                delattr(self._shared, name)


def apply(shared: Any, changes: Mapping[str, Any]) -> None:
    now = Snapshot(shared)
    for name, packed in changes.items():
        if now._texts.get(name) != json.dumps(packed):
            _assign(shared, name, unpack(packed))


def _assign(shared: Any, name: str, value: Any) -> None:
    old = _fields_of(shared).get(name)
    # In place, because the caller may hold the same list.
    if isinstance(old, list) and isinstance(value, list):
        old[:] = value
    elif isinstance(old, dict | set) and type(old) is type(value) and old is not value:
        old.clear()
        old.update(value)
    elif isinstance(shared, MutableMapping):
        shared[name] = value
    else:
        object.__setattr__(shared, name, value)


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
