"""Decide when a worker counts as dead, and how to isolate a task that keeps crashing workers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

HEARTBEAT_SECONDS = 0.5
LEASE_SECONDS = 15.0
# After an outage every worker looks dead until it has reconnected.
GRACE_SECONDS = 5.0
# How long a workflow function may run without calling a step.
STALL_SECONDS = 60.0
# A host whose clock differs this much from the database's gets a warning.
_NOTABLE_SKEW_SECONDS = 1.0

# How many workers a task may lose in a row without a new checkpoint. A crash also hits innocent
# tasks, so suspects run in a small group and then alone. Only the guilty task loses a fourth.
SUSPECT_AFTER = 2
ALONE_AFTER = 3
HOLD_AFTER = 4
SUSPECTS_AT_ONCE = 16


@dataclass(frozen=True)
class LoopBlocker:
    """A line of async code that has blocked a worker's event loop, and so made other tasks wait."""

    # The file and the line.
    place: str
    # The step and the task that last ran it. They are empty if the code belonged to no task.
    step: str
    task: str
    times: int
    longest_seconds: float
    last_at: datetime


def describe_skew(seconds: float) -> str:
    """Describe how far a host's clock is from the database's. Return "" if it is close."""
    if abs(seconds) < _NOTABLE_SKEW_SECONDS:
        return ""
    return f"{abs(seconds):,.0f} s {'ahead of' if seconds > 0 else 'behind'} the database"


@dataclass
class FailureDetector:
    """Decides which other workers are dead, from what one worker sees at each heartbeat."""

    _absent: frozenset[str] = field(default_factory=frozenset)
    _last_check: float | None = None
    _grace_until: float = float("-inf")

    def start_grace_period(self, now: float) -> None:
        """Declare no worker dead for a grace period.

        Call it when this worker could not reach the database, because perhaps no worker could.
        """
        self._absent = frozenset()
        self._grace_until = now + GRACE_SECONDS

    def gone(self, absent: Collection[str], expired: Collection[str], now: float) -> set[str]:
        """Return the ids of the workers that count as dead.

        `absent` workers hold no presence lock, and are dead if the previous check found the same.
        `expired` workers have not renewed their lease, and are dead at once.
        """
        if self._last_check is not None and now - self._last_check > LEASE_SECONDS / 2:
            self.start_grace_period(now)
        self._last_check = now
        if now < self._grace_until:
            return set()
        twice_absent = self._absent.intersection(absent)
        self._absent = frozenset(absent)
        return {*twice_absent, *expired}
