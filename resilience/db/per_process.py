"""Objects that each process needs its own copy of, since connections and threads die in a fork."""

import atexit
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from resilience.db import write_refusal

T = TypeVar("T")
Item = TypeVar("Item", bound=Hashable)

logger = logging.getLogger(__name__)

_PAUSE_AFTER_ERROR = 1.0
# A parent's objects are kept, never collected: closing one here would break the parent's.
_inherited: list[object] = []


def per_process(build: Callable[[], T]) -> Callable[[], T]:
    """Decorate a function so that it runs once in each process, and then returns that result."""
    built: list[T] = []
    lock = threading.Lock()

    def forget() -> None:
        nonlocal lock
        _inherited.extend(built)
        built.clear()
        lock = threading.Lock()

    @functools.wraps(build)
    def get() -> T:
        if not built:
            with lock:
                if not built:
                    built.append(build())
        return built[0]

    os.register_at_fork(after_in_child=forget)
    return get


class Batcher(Generic[Item]):
    """Collects items, and passes them to `send` in batches on a background thread.

    The first item goes at once, and then at most one batch goes every `interval` seconds. A batch
    that fails is dropped, and so is an item from code that may not write.
    `what` names the items in logs.
    """

    def __init__(self, what: str, send: Callable[[set[Item]], None], interval: float) -> None:
        self._what = what
        self._send = send
        self._interval = interval
        self._pending: set[Item] = set()
        self._changed = threading.Condition()
        self._sending = False
        self._failing = False
        threading.Thread(target=self._run, name=f"resilience {what}", daemon=True).start()
        atexit.register(self.flush)

    def add(self, item: Item) -> None:
        if item in self._pending or write_refusal.get():
            return
        with self._changed:
            if not self._pending:
                self._changed.notify_all()
            self._pending.add(item)

    def flush(self, timeout: float = 1.0) -> None:
        """Wait until all items are sent, sending fails, or the timeout passes."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._failing or not (self._pending or self._sending), timeout
            )

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending)
                batch, self._pending, self._sending = self._pending, set(), True
            try:
                self._send(batch)
                self._failing = False
            except Exception as error:
                if not self._failing:
                    logger.warning(
                        "Cannot send %s (%s). Tasks are not affected.", self._what, error
                    )
                self._failing = True
            with self._changed:
                self._sending = False
                self._changed.notify_all()
            time.sleep(_PAUSE_AFTER_ERROR if self._failing else self._interval)
