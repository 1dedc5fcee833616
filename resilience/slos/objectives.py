"""Durations as counts by bucket, which can be added and subtracted.

The edges are round numbers, so a count under a limit of two significant digits is exact. A bucket's
middle is within 1.3% of anything in it.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import NamedTuple

from resilience.time_windows import DAY, HOUR, MINUTE

_HUNDREDTHS = (*range(100, 200, 2), *range(200, 500, 5), *range(500, 1_000, 10))
# From 10 µs to some years. A bucket holds what is over the edge before it, up to its own.
EDGES = [float(f"{hundredths}e{power - 2}") for power in range(-5, 8) for hundredths in _HUNDREDTHS]


def bucket_of(seconds: float) -> int:
    return min(bisect_left(EDGES, seconds), len(EDGES) - 1)


def is_edge(seconds: float) -> bool:
    return EDGES[bucket_of(seconds)] == seconds


def middle_of(bucket: int) -> float:
    return (EDGES[max(bucket - 1, 0)] + EDGES[bucket]) / 2


def count_within(buckets: Mapping[int, int], seconds: float) -> int:
    last = bucket_of(seconds)
    return sum(count for bucket, count in buckets.items() if bucket <= last)


def percentile(buckets: Mapping[int, int], share: float, endless: int = 0) -> float | None:
    """By nearest rank. `endless` more never ended; None if it is one of those, or none exist."""
    rank = math.ceil(round(share * (sum(buckets.values()) + endless), 9))
    for bucket in sorted(buckets):
        rank -= buckets[bucket]
        if rank <= 0 and buckets[bucket]:
            return middle_of(bucket)
    return None


Sums = Mapping[str, int]

# With fewer events a share says too little, and nothing is met, missed or burning.
FEWEST_EVENTS = 20
LONGEST_DAYS = 90


class Goal(NamedTuple):
    # The share of events that are to be good. None leaves it as a figure with no objective.
    target: float | None
    days: int = 30
    # For a duration: the longest that is good.
    seconds: float | None = None


class Share(NamedTuple):
    good: int = 0
    events: int = 0

    @property
    def actual(self) -> float | None:
        return self.good / self.events if self.events else None

    def burn(self, target: float) -> float | None:
        """At 1 the budget lasts exactly as long as the window."""
        return round((1 - self.good / self.events) / (1 - target), 9) if self.events else None

    def budget_left(self, target: float) -> float | None:
        burn = self.burn(target)
        return None if burn is None else round(1 - burn, 9)


def buckets(sums: Sums, name: str) -> dict[int, int]:
    prefix = f"{name}:"
    return {int(key[len(prefix) :]): count for key, count in sums.items() if key.startswith(prefix)}


def _timely(name: str, endless: str = "") -> Callable[[Sums, Goal], Share]:
    def share(sums: Sums, goal: Goal) -> Share:
        found = buckets(sums, name)
        return Share(
            count_within(found, goal.seconds or 0), sum(found.values()) + sums.get(endless, 0)
        )

    return share


def _among(good: tuple[str, ...], bad: str) -> Callable[[Sums, Goal], Share]:
    def share(sums: Sums, goal: Goal) -> Share:
        count = sum(sums.get(name, 0) for name in good)
        return Share(count, count + sums.get(bad, 0))

    return share


class Objective(NamedTuple):
    title: str
    events: str
    usual: Goal
    share: Callable[[Sums, Goal], Share]
    # The counts that say that a task is behind a point. Empty where every ended task is.
    marked_by: tuple[str, ...] = ()


OBJECTIVES = {
    "recovery": Objective(
        "Recovery time",
        "failures",
        Goal(0.95, seconds=8),
        _timely("recovery", "unrecovered"),
        ("recovery", "unrecovered"),
    ),
    "acceptance": Objective(
        "Fallback acceptance",
        "rated results",
        Goal(0.95),
        _among(("accepted",), "rejected"),
        ("accepted", "rejected"),
    ),
    "checkpoint_hits": Objective(
        "Checkpoint hit rate",
        "recoveries",
        Goal(0.7),
        _among(("hits",), "misses"),
        ("hits", "misses"),
    ),
    "success": Objective(
        "Success", "endings", Goal(None), _among(("succeeded", "degraded"), "failed")
    ),
    "full_quality": Objective(
        "Full quality", "successes", Goal(None), _among(("succeeded",), "degraded")
    ),
    "latency": Objective("Latency", "successes", Goal(None, seconds=60), _timely("latency")),
}


def state_of(share: Share, target: float | None, *, is_burning: bool = False) -> str:
    if target is None:
        return "no_target"
    if share.events < FEWEST_EVENTS:
        return "too_little_data"
    if (share.budget_left(target) or 0) < 0:
        return "missed"
    return "burning" if is_burning else "met"


class BurnRule(NamedTuple):
    name: str
    long: int
    short: int
    # The share of the budget that the long window may use.
    spends: float
    # A loose target cannot burn that fast. Then it fires this far from its target towards nothing.
    reach: float
    severity: str

    def threshold(self, goal: Goal) -> float:
        assert goal.target is not None
        usual = max(self.spends * goal.days * DAY / self.long, 1)
        return round(min(usual, 1 + self.reach * goal.target / (1 - goal.target)), 2)

    def fires(self, goal: Goal, long: Share, short: Share) -> bool:
        """The long window says that it matters, and the short one that it is still going on."""
        assert goal.target is not None
        rates = (share.burn(goal.target) or 0 for share in (long, short))
        return long.events >= FEWEST_EVENTS and min(rates) > self.threshold(goal)


BURN_RULES = (
    BurnRule("fast", HOUR, 5 * MINUTE, 0.02, 0.75, "page"),
    BurnRule("steady", 6 * HOUR, 30 * MINUTE, 0.05, 0.4, "page"),
    BurnRule("slow", 3 * DAY, 6 * HOUR, 0.1, 0.1, "ticket"),
)
