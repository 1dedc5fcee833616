"""Give each step called in one scope its path."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Set
from typing import Any

from resilience import step_paths
from resilience.authoring.contracts import Arguments
from resilience.authoring.definitions import Durable
from resilience.db.records.checkpoints import Record
from resilience.engine.state import stored_inputs
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.engine.state.history import History
from resilience.errors import UsageError


class StepNames:
    """The paths that one scope has given to its calls."""

    def __init__(self, parent: str, history: History, task: ClaimedTask) -> None:
        self._parent = parent
        self._history = history
        self._task = task
        # By name: the earlier calls that no call had taken when one was first looked for.
        self._untaken: dict[str, dict[str, list[Record]]] = {}
        self._counts: dict[str, int] = {}
        self._taken: set[str] = set()
        # The paths that the order log has for coroutines' calls. No new call gets one by counting,
        # and none gets a promised one even by having the same input.
        self._reserved: Set[str] = frozenset()
        self._promised: Set[str] = frozenset()
        self._lock = threading.Lock()

    def reserve(self, paths: Iterable[str]) -> None:
        self._reserved = self._promised = frozenset(paths)

    def release(self, paths: Iterable[str]) -> None:
        """Let any call with the same input have one of these reserved paths."""
        self._promised = self._promised - set(paths)

    def take(self, path: str) -> bool:
        """Give out a path. Returns False if another call has it."""
        with self._lock:
            is_free = path not in self._taken
            self._taken.add(path)
        return is_free

    def is_taken(self, path: str) -> bool:
        return path in self._taken

    def is_free(self, path: str) -> bool:
        """Whether no call has a path, and the order log does not keep it for one."""
        return path not in self._taken and path not in self._promised

    def for_call(
        self,
        step: Durable[..., Any],
        arguments: Arguments,
        *,
        concurrent: bool,
        alone: bool = False,
    ) -> str:
        """Return a call's path: by its key, by its input if it is concurrent, or by a count.

        A coroutine's call that is `alone` keeps its place when its input changes.
        """
        if step.step_key is not None:
            return self._keyed(step.name, step.step_key)
        if concurrent:
            # A model's turn keeps its place, so that it can stand when only its prompt changes.
            same_input = self._by_input(step.name, arguments.hash)
            same_input = same_input or self._by_older_input(step.name, arguments)
            return same_input or self.counted(step.name, unused=not alone and step.kind != "model")
        return self.counted(step.name)

    def for_group(self, name: str) -> str:
        """Return the name of one `map` or `parallel`, such as `summarise#2[]`."""
        with self._lock:
            while True:
                group = f"{step_paths.counted(name, self._count(f'{name}[]'))}[]"
                if group not in self._reserved:
                    return group

    def for_items(self, group: str, keys: Iterable[str | int]) -> list[str]:
        """Return the paths of a group's items."""
        return [self._keyed(group.removesuffix("[]"), key) for key in keys]

    def counted(self, name: str, *, unused: bool = False, after: int = 0) -> str:
        """Return the next free path among `name`, `name#2` and so on, but not the first `after`."""
        with self._lock:
            if after > self._counts.get(name, 0):
                self._counts[name] = after
            while True:
                path = step_paths.join(self._parent, step_paths.counted(name, self._count(name)))
                is_used = path in self._reserved or (unused and path in self._history.latest)
                if not (is_used or path in self._taken):
                    self._taken.add(path)
                    return path

    def _by_input(self, name: str, input_hash: str) -> str:
        """Return the path that this input had in an earlier pass, or "".

        Concurrent calls arrive in another order on each pass, so their count proves nothing.
        """
        with self._lock:
            same_input = self._history.calls_with(self._parent, name, input_hash)
            # An edit that no call matches must still be reached, so that it holds the task.
            for path in (*same_input, *self._history.edited_calls(self._parent, name)):
                if self.is_free(path):
                    self._taken.add(path)
                    return path
        return ""

    def _by_older_input(self, name: str, arguments: Arguments) -> str:
        """Return the path that this input had when its types gave it another hash, or ""."""
        if self._task.claim.is_first:
            return ""
        if name not in self._untaken:
            alike = self._untaken[name] = defaultdict(list)
            for path in self._history.calls_of(self._parent, name):
                if path not in self._taken:
                    record = self._history.latest[path]
                    texts = stored_inputs.of_checkpoint(self._task, record)
                    alike[arguments.plain_hash(texts or {})].append(record)
        earlier = self._untaken[name]
        for record in earlier.get(arguments.plain_hash(arguments.texts), ()) if earlier else ():
            is_same = self.is_free(record.path) and stored_inputs.is_same(
                self._task, record, arguments
            )
            if is_same and self.take(record.path):
                return record.path
        return ""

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
