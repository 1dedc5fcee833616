"""Give each step called in one scope its path."""

import threading
from collections.abc import Iterable
from typing import Any

from resilience import step_paths
from resilience.authoring.contracts import Arguments
from resilience.authoring.definitions import Durable
from resilience.engine.state.history import History
from resilience.errors import UsageError


class StepNames:
    """The paths that one scope has given to its calls."""

    __slots__ = ("_counts", "_history", "_lock", "_parent", "_taken")

    def __init__(self, parent: str, history: History) -> None:
        self._parent = parent
        self._history = history
        self._counts: dict[str, int] = {}
        self._taken: set[str] = set()
        self._lock = threading.Lock()

    def for_call(self, step: Durable[..., Any], arguments: Arguments, *, concurrent: bool) -> str:
        """Return a call's path: by its key, by its input if it is concurrent, or by a count."""
        if step.step_key is not None:
            return self._keyed(step.name, step.step_key)
        if concurrent:
            return self._by_input(step.name, arguments.hash)
        return self.counted(step.name)

    def for_group(self, name: str, keys: Iterable[str | int]) -> list[str]:
        """Return the paths of the items of one `map` or `parallel`."""
        with self._lock:
            group = step_paths.counted(name, self._count(f"{name}[]"))
        return [self._keyed(group, key) for key in keys]

    def counted(self, name: str, *, unused: bool = False) -> str:
        """Return the next free path among `name`, `name#2` and so on."""
        with self._lock:
            while True:
                path = step_paths.join(self._parent, step_paths.counted(name, self._count(name)))
                if path not in self._taken and not (unused and path in self._history.latest):
                    self._taken.add(path)
                    return path

    def _by_input(self, name: str, input_hash: str) -> str:
        """Return the path that this input had in an earlier pass, or else a new one.

        Concurrent calls arrive in another order on each pass, so their count proves nothing.
        """
        with self._lock:
            same_input = self._history.calls_with(self._parent, name, input_hash)
            # An edit that no call matches must still be reached, so that it holds the task.
            for path in (*same_input, *self._history.edited_calls(self._parent, name)):
                if path not in self._taken:
                    self._taken.add(path)
                    return path
        return self.counted(name, unused=True)

    def _keyed(self, name: str, key: str | int) -> str:
        path = step_paths.join(self._parent, step_paths.keyed(name, key))
        with self._lock:
            if path in self._taken:
                raise UsageError(f"Two steps are named `{path}`. Each needs a key of its own.")
            self._taken.add(path)
        return path

    def _count(self, name: str) -> int:
        self._counts[name] = count = self._counts.get(name, 0) + 1
        return count
