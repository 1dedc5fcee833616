"""Objects that a process owns: connections and threads do not survive a fork."""

import functools
import os
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def per_process(build: Callable[[], T]) -> Callable[[], T]:
    # A parent's object is kept, never collected: closing it here would break the parent's.
    built: dict[int, T] = {}
    locks: dict[int, threading.Lock] = {}

    @functools.wraps(build)
    def get() -> T:
        pid = os.getpid()
        if pid not in built:
            with locks.setdefault(pid, threading.Lock()):
                if pid not in built:
                    built[pid] = build()
        return built[pid]

    return get
