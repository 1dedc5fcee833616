"""The names under which classes are stored, and how to find a class again without importing it."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from resilience.errors import InvalidValue

# The stored names of our own classes that users can import or receive. The names are hashed into
# steps' inputs, so they are fixed labels, not import paths, and never change when a class moves.
_LABELS = {
    "resilience.authoring.retries:Backoff": "resilience.policy.retries:Backoff",
    "resilience.authoring.retries:Budget": "resilience.policy.retries:Budget",
    "resilience.diagnosis.causes:Cause": "resilience.policy.diagnosis:Cause",
    "resilience.diagnosis.causes:Layer": "resilience.policy.diagnosis:Layer",
    "resilience.statuses:Status": "resilience.policy.statuses:Status",
    "resilience.integrations.client:TaskEvent": "resilience.integrations.client.plans:TaskEvent",
    # Python 3.13 has these in a private module.
    **{
        f"pathlib._local:{name}": f"pathlib:{name}"
        for name in ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
    },
}
_PLACES = {label: place for place, label in _LABELS.items() if label.startswith("resilience.")}


def name_of(kind: Any) -> str:
    """Return the stored name of a class or a function, such as `claims:Rejected`."""
    place = f"{_module_of(kind)}:{kind.__qualname__}"
    return _LABELS.get(place, place)


def find_class(name: str, declared: Iterable[type] = ()) -> type:
    """Return the loaded class with a stored name, or raise `InvalidValue`.

    A class that is not at module level is found only among `declared` and their subclasses.
    """
    if isinstance(found := find_loaded(name), type):
        return found
    for kind in _with_subclasses(declared):
        if name_of(kind) == name:
            return kind
    raise InvalidValue(f"no class `{name[:200]}` is loaded")


def find_loaded(name: str) -> Any:
    """Return what a loaded module has under a stored name, or None."""
    module, _, inner = _PLACES.get(name, name).partition(":")
    script = sys.modules["__main__"] if module == _script_name() else None
    for found in (script, sys.modules.get(module)):
        for part in inner.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if found is not None:
            return found
    return None


def _with_subclasses(kinds: Iterable[type]) -> Iterator[type]:
    for kind in kinds:
        yield kind
        yield from _with_subclasses(reversed(type.__subclasses__(kind)))


def _module_of(kind: Any) -> str:
    return _script_name() if kind.__module__ == "__main__" else str(kind.__module__)


def _script_name() -> str:
    """Return the name by which a worker imports the running script."""
    main = sys.modules["__main__"]
    return main.__spec__.name if main.__spec__ else _stem(getattr(main, "__file__", "main"))


@cache
def _stem(path: str) -> str:
    return Path(path).stem
