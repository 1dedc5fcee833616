"""A process's copy of some settings. It is looked at when needed, and read again if it changed."""

import secrets
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from resilience.db import statements
from resilience.db.database import database
from resilience.db.models import Setting

T = TypeVar("T")

FRESH_SECONDS = 0.25


def note_change(topic: str) -> None:
    """First in the transaction that makes the change: it also makes two such take turns."""
    Setting.write(topic, secrets.token_hex(8))


class Snapshot(Generic[T]):
    def __init__(self, topic: str, read: Callable[[], T]) -> None:
        self._topic = topic
        self._read = read
        self._lock = threading.Lock()
        self._value: T
        self._version: object = None
        self._checked_at = float("-inf")

    def get(self, *, within: float = FRESH_SECONDS) -> T:
        stale_before = time.monotonic() - within
        if self._checked_at <= stale_before:
            with self._lock:
                if self._checked_at <= stale_before:
                    self._refresh()
        return self._value

    def _refresh(self) -> None:
        checked_at = time.monotonic()
        version = database().execute(statements.READ_SETTING, (self._topic,))
        if version != self._version:
            self._value = self._read()
        self._version, self._checked_at = version, checked_at
