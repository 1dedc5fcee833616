"""When a worker counts as gone, and what becomes of a task that keeps losing its worker."""

from collections.abc import Collection
from dataclasses import dataclass, field

HEARTBEAT_SECONDS = 0.5
LEASE_SECONDS = 15.0
# After an outage every worker looks dead until it has reconnected.
GRACE_SECONDS = 5.0
# How long a workflow function may run without calling a step.
STALL_SECONDS = 60.0
# A host's clock that is this far from the database's is pointed out.
_NOTABLE_SKEW_SECONDS = 1.0

# Workers lost in a row with no new checkpoint. A crash takes bystanders too, so the
# company shrinks in stages until only the culprit is left to count a fourth.
SUSPECT_AFTER = 2
ALONE_AFTER = 3
HOLD_AFTER = 4
SUSPECTS_AT_ONCE = 16


def describe_skew(seconds: float) -> str:
    """Empty for a clock that is near enough."""
    if abs(seconds) < _NOTABLE_SKEW_SECONDS:
        return ""
    return f"{abs(seconds):,.0f} s {'ahead of' if seconds > 0 else 'behind'} the database"


@dataclass
class FailureDetector:
    """One worker's view of the others, fed once a heartbeat."""

    _absent: frozenset[str] = field(default_factory=frozenset)
    _last_look: float | None = None
    _unsure_until: float = float("-inf")

    def doubt(self, now: float) -> None:
        """This worker could not reach the database, so perhaps nobody could."""
        self._absent = frozenset()
        self._unsure_until = now + GRACE_SECONDS

    def gone(self, absent: Collection[str], expired: Collection[str], now: float) -> set[str]:
        """`absent` workers hold no presence lock; `expired` ones have let their lease end."""
        if self._last_look is not None and now - self._last_look > LEASE_SECONDS / 2:
            self.doubt(now)
        self._last_look = now
        if now < self._unsure_until:
            return set()
        twice_absent = self._absent.intersection(absent)
        self._absent = frozenset(absent)
        return {*twice_absent, *expired}
