"""Tells apart the objects whose methods are steps, and finds them again, without storing them.

An instance is *lasting* if loading the code makes it, so that every worker has it. Any other
instance is made again by each pass, and is known by a hash of its state.
"""

import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import itertools
import pathlib
import re
import sys
import sysconfig
import uuid
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr

from resilience.authoring.functions.callables import captured
from resilience.authoring.functions.registry import registry
from resilience.authoring.runtime import runtime
from resilience.hashing import digest
from resilience.validation import check_label

_SCALARS = (
    *(str, bytes, bytearray, int, float, complex, type(None), range, enum.Enum, decimal.Decimal),
    *(datetime.date, datetime.time, datetime.timedelta, uuid.UUID, pathlib.PurePath, AnyUrl),
    re.Pattern,
)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# What says which service and account a library's client talks to. The rest changes as it is used.
_CLIENT_FIELDS = ("base_url", "api_key")
# A longer key of a dict may be a secret or personal data, so a path that has one is hashed.
_READABLE_PATH = re.compile(r"[\w.-]+(\['?[\w-]{1,12}'?\][\w.]*)*")
_DEEPEST = 12
# How far inside a module's variables an instance is looked for.
_SEARCH_DEPTH, _SEARCH_WIDTH = 2, 1_000


class Instance:
    """What this process knows about one object. It keeps no reference to the object."""

    def __init__(self, value: Any) -> None:
        places = _places()
        self._class_name = (value if isinstance(value, type) else type(value)).__name__
        self.is_lasting = id(value) in places
        # Set once its label is known to lead back to it, and to no other object.
        self.is_found = False
        self._path = places.get(id(value), (None, ""))[1]
        # A client or a cache changes as it is used, so only its first state counts.
        self._first = {} if self._path else _state(value, places)
        self._watched = set() if self.is_lasting else _public_data(value).keys()
        self._calls: list[None] = []
        self._settings = _private_settings(value)

    def label(self, value: Any) -> str:
        """Return the text that stands for the object in a step's input."""
        if (key := _own_key(value)) is not None:
            return f"{self._class_name}[{check_label('instance key', str(key))}]"
        if _READABLE_PATH.fullmatch(self._path):
            return self._path
        described = self._path or f"{_qualified(type(value))} {sorted(self._state(value).items())}"
        return f"{self._class_name}({runtime().fingerprint(described)})"

    @contextmanager
    def in_call(self, value: Any) -> Iterator[None]:
        """Leave out of the label what a step does to private attributes, as a replay would."""
        self._calls.append(None)
        try:
            yield
        finally:
            self._settings = _private_settings(value)
            self._calls.pop()

    def _state(self, value: Any) -> dict[str, str]:
        if not (self._calls or self.is_lasting):
            before, self._settings = self._settings, _private_settings(value)
            self._first |= dict(self._settings.items() - before.items())
        first = {name: text for name, text in self._first.items() if name not in self._watched}
        return first | self.watched_state(value)

    def watched_state(self, value: Any) -> dict[str, str]:
        """Return a hash of each attribute that a replay must see again, by name."""
        return {} if self.is_lasting or _own_key(value) is not None else _public_data(value)


_known: dict[int, Instance] = {}


def instance_of(value: Any) -> Instance:
    """Return the record of an object, which is made when the object is first used."""
    if (known := _known.get(id(value))) is None:
        known = Instance(value)
        # An object with `__slots__` may allow no weak reference, and is then examined each time.
        with suppress(TypeError):
            weakref.finalize(value, _known.pop, id(value), None)
            known = _known.setdefault(id(value), known)
    return known


def lasting_instances(class_name: str, *, classes: bool) -> list[Any]:
    """Return the lasting instances of a class and its subclasses, or else those classes."""

    def is_wanted(value: Any) -> bool:
        if isinstance(value, type) != classes:
            return False
        ancestors = (value if classes else type(value)).__mro__
        return any(_qualified(one) == class_name for one in ancestors)

    return [value for value, _ in _places().values() if is_wanted(value)]


def _own_key(value: Any) -> Any:
    has_key = not isinstance(value, type) and (
        hasattr(type(value), "instance_key") or "instance_key" in _attributes(value)
    )
    return value.instance_key if has_key else None


Places = dict[int, tuple[Any, str]]


def _places() -> Places:
    """Return the lasting objects by id, each with its path, such as `app.shops['eu']`.

    The path is empty for an item of a list or a closure, whose position a deploy may change.
    """
    level: list[tuple[Any, str]] = []
    packages = set()
    for definition in registry.all():
        packages.add(str(definition.source.function.__module__).partition(".")[0])
        if not definition.source.is_in_task:
            level += [(value, "") for value in captured(definition.source.function)]
    variables = [
        (value, f"{prefix}.{name}")
        for prefix, module in _own_modules(len(sys.modules), frozenset(packages))
        for name, value in list(vars(sys.modules.get(module, object)).items())
        if name.strip("_") and not name.startswith("__")
    ]
    level, found = variables + level, Places()
    for depth in range(_SEARCH_DEPTH + 1):
        new = []
        for value, path in level:
            if id(value) not in found and not _is_scalar(value):
                found[id(value)] = (
                    value,
                    _qualified(value) if issubclass(type(value), type) else path,
                )
                new.append(found[id(value)])
        level = [part for one in new for part in _parts(*one)] if depth < _SEARCH_DEPTH else []
    return found


@functools.lru_cache(maxsize=1)
def _own_modules(_count: int, packages: frozenset[str]) -> list[tuple[str, str]]:
    """Return the user's modules, each as a worker would name it and as this process does.

    A module comes before those that import it, so an object is named after the one that made it.
    """
    found = []
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        file = vars(module).get("__file__") if inspect.ismodule(module) else None
        is_own = package in packages or (file and not is_library_file(str(file)))
        if is_own and package not in ("resilience", "console"):
            found.append((_module_name(name), name))
    return sorted(found, key=lambda pair: pair[1] == "__main__")


def _module_name(name: str) -> str:
    script = vars(sys.modules[name]) if name == "__main__" else {}
    if spec := script.get("__spec__"):
        return str(spec.name)
    return pathlib.Path(script["__file__"]).stem if script.get("__file__") else name


def _qualified(named: Any) -> str:
    return qualified_name(named.__module__, named.__qualname__)


def qualified_name(module: str, name: str) -> str:
    """Return a class's full name, which is the same in a script and in a worker that imports it."""
    return f"{_module_name(module)}.{name}"


def _parts(value: Any, path: str) -> list[tuple[Any, str]]:
    kind = type(value)
    if issubclass(kind, dict):
        items = list(itertools.islice(dict.items(value), _SEARCH_WIDTH))
        return [
            (item, f"{path}[{key!r}]" if path and type(key) in (str, int) else "")
            for key, item in items
        ]
    if issubclass(kind, list | tuple):
        return [(item, "") for item in value[:_SEARCH_WIDTH]]
    if issubclass(kind, type) or _is_library(kind):
        return []
    return [(item, path and f"{path}.{name}") for name, item in _attributes(value).items()]


def _is_scalar(value: Any) -> bool:
    # `isinstance` would wake a lazy proxy, such as Django's settings.
    return issubclass(type(value), _SCALARS) and not issubclass(type(value), enum.Enum)


def is_library_file(file: str) -> bool:
    """Whether a source file belongs to Python or to an installed package."""
    return file.startswith((*_LIBRARIES, "<frozen"))


def _is_library(kind: type) -> bool:
    if kind.__name__ == "SimpleNamespace" or kind.__module__ == "__main__":
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_ours = str(kind.__module__).startswith("resilience.")
    return is_ours or file is None or is_library_file(file)


def _attributes(value: Any) -> dict[str, Any]:
    """Return an object's attributes, without those that it only caches."""
    found: dict[str, Any] = {}
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if inspect.ismemberdescriptor(slot) and not name.startswith("__"):
                with suppress(AttributeError):
                    found[name] = slot.__get__(value)
    with suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    if isinstance(value, BaseModel):
        found |= (value.__pydantic_private__ or {}) | (value.__pydantic_extra__ or {})
    return {
        name: item
        for name, item in found.items()
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


class _NotData(Exception):
    """The value holds something other than plain data, such as a client."""


def _state(value: Any, places: Places) -> dict[str, str]:
    if isinstance(value, type):
        return {"": _qualified(value)}
    state = {
        name: _describe(item, places, [id(value)]) for name, item in _attributes(value).items()
    }
    if isinstance(value, (*_SCALARS, Mapping, list, tuple, set, frozenset)):
        state[""] = _describe(value, places, [])
    return {name: digest(text) for name, text in state.items()}


def _private_settings(value: Any) -> dict[str, str]:
    """Return a hash of each private attribute that a setter may change. Counters are left out."""
    return {
        name: digest(ascii(item))
        for name, item in ({} if isinstance(value, type) else _attributes(value)).items()
        if name.startswith("_") and isinstance(item, str | bool | enum.Enum)
    }


def _public_data(value: Any) -> dict[str, str]:
    state = {}
    for name, item in {} if isinstance(value, type) else _attributes(value).items():
        if item is not None and not name.startswith("_"):
            with suppress(_NotData):
                state[name] = digest(_describe(item, None, [id(value)]))
    return state


def _describe(value: Any, places: Places | None, around: list[int]) -> str:
    """Return a text that is the same in every process. Without `places`, it takes only data."""

    def each(items: Iterable[Any]) -> Iterator[str]:
        return (_describe(item, places, [*around, id(value)]) for item in items)

    if id(value) in around or len(around) > _DEEPEST:
        return "..."
    if isinstance(value, SecretStr | SecretBytes):
        return ascii(value.get_secret_value())
    if isinstance(value, _SCALARS):
        return ascii(value)
    if isinstance(value, Mapping):
        return f"{{{','.join(sorted(each(value.items())))}}}"
    if isinstance(value, set | frozenset):
        return f"{{{','.join(sorted(each(value)))}}}"
    if isinstance(value, list | tuple | deque):
        return f"[{','.join(each(value))}]"
    if isinstance(value, type):
        return _qualified(value)
    kind = type(value)
    is_record = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    if places is None and not is_record:
        raise _NotData
    if places and not is_record and (path := places.get(id(value), (None, ""))[1]):
        return path
    if inspect.isroutine(value) and hasattr(value, "__qualname__"):
        return f"{value.__qualname__}({','.join(each(captured(value)))})"
    if isinstance(value, functools.partial):
        return f"partial({','.join(each(captured(value)))})"
    if is_record or not _is_library(kind):
        return f"{_qualified(kind)}({','.join(sorted(each(_attributes(value).items())))})"
    fields = (getattr(value, name, None) for name in _CLIENT_FIELDS)
    shown = [str(one) for one in fields if isinstance(one, str) or type(one).__name__ == "URL"]
    return f"{kind.__qualname__}({shown!a})"
