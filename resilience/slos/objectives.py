"""The objectives and their pure arithmetic: duration histograms, error budgets and burn rates.

An objective is what is measured, such as recovery time. Its target is the share of events that
should be good.

Durations are kept as counts by bucket, which can be added and subtracted. The buckets' edges are
round numbers, so a count under a limit of two significant digits is exact. A bucket's middle is
within 1.3% of any duration in it.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import NamedTuple

from resilience.percentages import exact_percent
from resilience.time_windows import DAY, HOUR, MINUTE

_HUNDREDTHS = (*range(100, 200, 2), *range(200, 500, 5), *range(500, 1_000, 10))
# From 10 µs to some years. A bucket holds what is over the edge before it, up to its own.
EDGES = [float(f"{hundredths}e{power - 2}") for power in range(-5, 8) for hundredths in _HUNDREDTHS]

Sums = Mapping[str, int]

# With fewer events a share says too little, and nothing is met, missed or burning.
FEWEST_EVENTS = 20
LONGEST_DAYS = 90


def bucket_of(seconds: float) -> int:
    """Return the number of the histogram bucket that holds a duration."""
    return min(bisect_left(EDGES, seconds), len(EDGES) - 1)


def is_edge(seconds: float) -> bool:
    """Whether a duration is exactly the upper edge of a bucket."""
    return EDGES[bucket_of(seconds)] == seconds


def middle_of(bucket: int) -> float:
    """Return the duration in the middle of a bucket, in seconds."""
    return (EDGES[max(bucket - 1, 0)] + EDGES[bucket]) / 2


def count_within(buckets: Mapping[int, int], seconds: float) -> int:
    """Return how many of a histogram's durations are at most `seconds`."""
    last = bucket_of(seconds)
    return sum(count for bucket, count in buckets.items() if bucket <= last)


def percentile(buckets: Mapping[int, int], share: float, unfinished: int = 0) -> float | None:
    """Return a histogram's percentile by nearest rank, where `share` is from 0 to 1.

    `unfinished` is the number of further events that never ended. The result is None if the
    percentile is one of those, or if there are no events.
    """
    rank = math.ceil(round(share * (sum(buckets.values()) + unfinished), 9))
    for bucket in sorted(buckets):
        rank -= buckets[bucket]
        if rank <= 0 and buckets[bucket]:
            return middle_of(bucket)
    return None


class TargetSpec(NamedTuple):
    """An objective's target, with its window in days and any limit on duration."""

    # The share of events that should be good. With None, the objective is measured but has no
    # target.
    target: float | None
    days: int = 30
    # For an objective about a duration: the longest duration that counts as good.
    seconds: float | None = None

    def describe(self) -> str:
        """Say in words what the target is."""
        if self.target is None:
            return "no target"
        within = f" within {self.seconds:g} s" if self.seconds else ""
        days = f"{self.days} day{'s' * (self.days > 1)}"
        return f"a target of {exact_percent(self.target)}{within}, over {days}"


class Share(NamedTuple):
    """A number of good events out of a total number of events."""

    good: int = 0
    events: int = 0

    @property
    def actual(self) -> float | None:
        """The share of events that were good, or None if there were no events."""
        return self.good / self.events if self.events else None

    def burn(self, target: float) -> float | None:
        """Return the burn rate.

        At a rate of 1, the error budget lasts exactly as long as the window.
        """
        return round((1 - self.good / self.events) / (1 - target), 9) if self.events else None

    def budget_left(self, target: float) -> float | None:
        """Return the share of the error budget that is left. It is negative if overspent."""
        burn = self.burn(target)
        return None if burn is None else round(1 - burn, 9)


def buckets(sums: Sums, name: str) -> dict[int, int]:
    """Return the histogram called `name` from the summed counts, as counts by bucket."""
    prefix = f"{name}:"
    return {int(key[len(prefix) :]): count for key, count in sums.items() if key.startswith(prefix)}


def _by_duration(name: str, unfinished: str = "") -> Callable[[Sums, TargetSpec], Share]:
    """Return a function that counts an event as good if its duration is within the limit."""

    def share(sums: Sums, spec: TargetSpec) -> Share:
        found = buckets(sums, name)
        return Share(
            count_within(found, spec.seconds or 0), sum(found.values()) + sums.get(unfinished, 0)
        )

    return share


def _by_outcome(good: tuple[str, ...], bad: str) -> Callable[[Sums, TargetSpec], Share]:
    """Return a function that adds up the named counts of good and bad events."""

    def share(sums: Sums, spec: TargetSpec) -> Share:
        count = sum(sums.get(name, 0) for name in good)
        return Share(count, count + sums.get(bad, 0))

    return share


class Objective(NamedTuple):
    """One thing that is measured, with its default target and how its good events are counted."""

    title: str
    events: str
    default: TargetSpec
    share: Callable[[Sums, TargetSpec], Share]
    # The counts that link a task to a point on the chart. Empty if every ended task is linked.
    marked_by: tuple[str, ...] = ()


OBJECTIVES = {
    "recovery": Objective(
        "Recovery time",
        "failures",
        TargetSpec(0.95, seconds=8),
        _by_duration("recovery", "unrecovered"),
        ("recovery", "unrecovered"),
    ),
    "acceptance": Objective(
        "Fallback acceptance",
        "rated results",
        TargetSpec(0.95),
        _by_outcome(("accepted",), "rejected"),
        ("accepted", "rejected"),
    ),
    "checkpoint_hits": Objective(
        "Checkpoint hit rate",
        "recoveries",
        TargetSpec(0.7),
        _by_outcome(("hits",), "misses"),
        ("hits", "misses"),
    ),
    "success": Objective(
        "Success", "endings", TargetSpec(None), _by_outcome(("succeeded", "degraded"), "failed")
    ),
    "full_quality": Objective(
        "Full quality", "successes", TargetSpec(None), _by_outcome(("succeeded",), "degraded")
    ),
    "latency": Objective(
        "Latency", "successes", TargetSpec(None, seconds=60), _by_duration("latency")
    ),
}


def state_of(share: Share, target: float | None, *, is_burning: bool = False) -> str:
    """Return an objective's state: `no_target`, `too_little_data`, `missed`, `burning` or `met`."""
    if target is None:
        return "no_target"
    if share.events < FEWEST_EVENTS:
        return "too_little_data"
    if (share.budget_left(target) or 0) < 0:
        return "missed"
    return "burning" if is_burning else "met"


class BurnRule(NamedTuple):
    """A rule that alerts when an error budget burns too fast in both a long and a short window."""

    name: str
    long: int
    short: int
    # The share of the budget that the long window may use.
    budget_share: float
    # A low target cannot burn that fast. The rule then fires when the share of good events falls
    # below the target by this fraction of the target.
    shortfall: float
    severity: str

    def threshold(self, spec: TargetSpec) -> float:
        """Return the burn rate above which this rule fires for the given target."""
        assert spec.target is not None
        by_budget = max(self.budget_share * spec.days * DAY / self.long, 1)
        return round(min(by_budget, 1 + self.shortfall * spec.target / (1 - spec.target)), 2)

    def fires(self, spec: TargetSpec, long: Share, short: Share) -> bool:
        """Whether the burn rate is over the threshold in both windows.

        The long window shows that the problem matters, and the short one that it is still
        happening.
        """
        assert spec.target is not None
        rates = (share.burn(spec.target) or 0 for share in (long, short))
        return long.events >= FEWEST_EVENTS and min(rates) > self.threshold(spec)


BURN_RULES = (
    BurnRule("fast", HOUR, 5 * MINUTE, 0.02, 0.75, "page"),
    BurnRule("steady", 6 * HOUR, 30 * MINUTE, 0.05, 0.4, "page"),
    BurnRule("slow", 3 * DAY, 6 * HOUR, 0.1, 0.1, "ticket"),
)
