"""A process's cached copy of settings in the database, read again only after they change."""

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
    """Mark a topic's settings as changed, so that every process reads them again.

    Call this first in the transaction that makes the change. It also makes a concurrent change
    wait.
    """
    Setting.write(topic, secrets.token_hex(8))


class Snapshot(Generic[T]):
    """A cached result of `read`, which is renewed after `note_change` is called for its topic."""

    def __init__(self, topic: str, read: Callable[[], T]) -> None:
        self._topic = topic
        self._read = read
        self._lock = threading.Lock()
        self._value: T
        self._version: object = None
        self._checked_at = float("-inf")

    def get(self, *, within: float = FRESH_SECONDS) -> T:
        """Return the value.

        Look for a change first, unless that was done in the last `within` s.
        """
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
