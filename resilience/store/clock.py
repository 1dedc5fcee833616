"""The database's clock, as a process reads it between queries. Hosts need not agree on the time.

The reading is an offset from the monotonic clock, so a step of the host's clock does not move it.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Protocol

from resilience.policy.errors import StoreUnavailable

# A host's clock may run 0.05% off, which is 30 ms in this time.
_FRESH_SECONDS = 60.0
# A suspend stops the monotonic clock, and shows as a step of the host's clock.
_STEP_SECONDS = 0.25
_SLOW_ANSWER_SECONDS = 0.05
_TRIES = 3


class Host(Protocol):
    def time(self) -> float: ...
    def monotonic(self) -> float: ...


class Clock:
    """`ask` queries the database's time, in seconds since 1970. `host` has the host's clocks."""

    def __init__(self, ask: Callable[[], float], host: Host = time) -> None:
        self._ask = ask
        self._host = host
        self._lock = threading.Lock()
        self._offset = self._hosts_offset = host.time() - host.monotonic()
        self._fresh_until = float("-inf")

    def read(self) -> float:
        """It costs a query only if nothing has set it lately, or the host's clock has stepped."""
        if not self._is_stale(steady := self._host.monotonic()):
            return steady + self._offset
        with self._lock:
            if self._is_stale(self._host.monotonic()):
                try:
                    # In an outage the last offset is the best that is known.
                    with contextlib.suppress(StoreUnavailable):
                        self.set(self._ask)
                finally:
                    self._mark_fresh()
        return self._host.monotonic() + self._offset

    def skew(self) -> float:
        """How many seconds the host's clock is ahead."""
        moment = self.read()
        return self._host.time() - moment

    def set(self, ask: Callable[[], float]) -> None:
        """Correct it by the least that the answer demands, so a slow answer does no harm."""
        for _ in range(_TRIES):
            asked_at, answer, answered_at = self._host.monotonic(), ask(), self._host.monotonic()
            before = self._offset
            self._offset = min(max(before, answer - answered_at), answer - asked_at)
            if self._offset == before or answered_at - asked_at < _SLOW_ANSWER_SECONDS:
                break
        self._mark_fresh()

    def _is_stale(self, steady: float) -> bool:
        has_stepped = abs(self._host.time() - steady - self._hosts_offset) > _STEP_SECONDS
        return has_stepped or steady > self._fresh_until

    def _mark_fresh(self) -> None:
        self._hosts_offset = self._host.time() - self._host.monotonic()
        self._fresh_until = self._host.monotonic() + _FRESH_SECONDS
