"""The agents, tools and workflows that this process has defined, and what each name means."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Hashable
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from resilience.authoring.functions.callables import captured
from resilience.authoring.runtime import active_scope

if TYPE_CHECKING:
    from resilience.authoring.definitions import Durable

_TEST_RUNNERS = ("_pytest.", "unittest.")
_MOST_PINNED = 10_000
_CONSTANTS = (str, bytes, int, float, bool, type(None))


class Load(NamedTuple):
    """One run of a module's top-level code. A reload or a notebook's cell is another run."""

    module: str
    code: CodeType
    line: int


class Source:
    """Where a definition was made. All the copies of the definition share this object."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.load = _running_load()
        self.is_in_task = self.load is None and active_scope.get() is not None
        # Why no task may call the definition, if its name means another.
        self.clash = ""
        # A fallback's plain function is reached only through its step, whose name sets it apart.
        self.is_fallback = False

    def __str__(self) -> str:
        return self.name + (f" ({self.load.module}, line {self.load.line})" if self.load else "")

    def is_like(self, other: Source) -> bool:
        """Whether the two may share a name, since neither could be mistaken for the other."""
        if self.is_fallback and other.is_fallback:
            return self.name == other.name
        return _does_the_same(self.function, other.function)

    def is_reloaded_by(self, later: Source) -> bool:
        if self.load is None or later.load is None:
            return False
        return self.load.module == later.load.module and self.load.code is not later.load.code


def _running_load() -> Load | None:
    """Return the module whose top-level code is running, or None in a test or another thread."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_TEST_RUNNERS):
            return None
        if frame.f_code.co_name == "<module>":
            return Load(module, frame.f_code, frame.f_lineno)
        frame = frame.f_back
    return None


def _does_the_same(first: Any, second: Any, depth: int = 8) -> bool:
    """Whether two functions have the same code and carry the same values."""
    if first is second:
        return True
    if type(first) is not type(second) or not depth:
        return False
    if isinstance(first, _CONSTANTS):
        return bool(first == second)
    if not isinstance(first, functools.partial):
        code = getattr(first, "__code__", None)
        if code is None or code is not second.__code__:
            return False
    ours, theirs = captured(first), captured(second)
    return len(ours) == len(theirs) and all(
        _does_the_same(one, other, depth - 1) for one, other in zip(ours, theirs, strict=True)
    )


class Registry:
    """The definitions by kind and name. A name means its latest definition."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], Durable[..., Any]] = {}
        # The definitions that modules have made and not reloaded.
        self._loaded: dict[tuple[str, str], list[Source]] = {}
        self._pinned: dict[Hashable, Durable[..., Any]] = {}
        self._pinning = threading.Lock()
        # Rises with every definition, so that a worker knows when to publish again.
        self.generation = 0
        # Rises with every definition that no task has made, after which a parked pass is outdated.
        self.deploys = 0

    def add(self, definition: Durable[..., Any]) -> None:
        key, source = (definition.kind, definition.name), definition.source
        loaded = self._loaded.get(key, [])
        if source.load:
            kept = [one for one in loaded if one is not source and not one.is_reloaded_by(source)]
            for earlier in kept:
                is_same_load = earlier.load and earlier.load.code is source.load.code
                if is_same_load and not earlier.is_like(source):
                    earlier.clash = _describe_clash(key, [earlier, source])
            self._loaded[key] = [*kept, source]
        elif source.is_in_task and loaded:
            # One task must not change what a name means for all the others.
            rival = loaded[-1]
            is_found_by_name = key[0] == "workflow" or not getattr(definition, "read_only", True)
            if is_found_by_name and rival.name == source.name and not rival.is_like(source):
                source.clash = _describe_clash(key, [rival, source])
            return
        self._latest[key] = definition
        self.deploys += not source.is_in_task
        self.generation += 1

    def touch(self) -> None:
        """Record that a definition has changed, as when it gains a fallback."""
        self.generation += 1

    def find(self, kind: str, name: str) -> Durable[..., Any] | None:
        """Return the latest definition of that kind and name, or None."""
        return self._latest.get((kind, name))

    def pin(self, use: Hashable, definition: Durable[..., Any]) -> None:
        """Remember which definition a task or a side effect uses, if its name does not say so."""
        latest, source = self.find(definition.kind, definition.name), definition.source
        is_needed = source.is_in_task or (latest is not None and latest.source is not source)
        if is_needed or use in self._pinned:
            with self._pinning:
                self._pinned.pop(use, None)
                if is_needed:
                    self._pinned[use] = definition
                if len(self._pinned) > _MOST_PINNED:
                    del self._pinned[next(iter(self._pinned))]

    def find_for(self, use: Hashable, kind: str, name: str) -> Durable[..., Any] | None:
        """Return the definition that a task or a side effect uses, or None if that is unknown."""
        if (pinned := self._pinned.get(use)) and (pinned.kind, pinned.name) == (kind, name):
            return pinned
        found = self.find(kind, name)
        # A closure that some task made holds that task's values.
        is_anothers = found and found.source.is_in_task and captured(found.source.function)
        return None if is_anothers else found

    def all(self) -> list[Durable[..., Any]]:
        return list(self._latest.values())

    def workflow_names(self) -> list[str]:
        return sorted(name for kind, name in list(self._latest) if kind == "workflow")

    def clashes(self) -> list[str]:
        """Return an error message for each name that modules have given to different functions."""
        return [
            _describe_clash(key, sources)
            for key, sources in self._loaded.items()
            if not all(map(sources[0].is_like, sources))
        ]


def _describe_clash(key: tuple[str, str], sources: list[Source]) -> str:
    kind, name = key
    places = list(dict.fromkeys(map(str, sources)))
    where = " and ".join(places) if len(places) > 1 else f"each is {places[0]}"
    return f"Two {kind}s are named `{name}`: {where}. Give each its own with @{kind}(name=...)."


registry = Registry()
