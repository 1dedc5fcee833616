"""Durations as counts by bucket, which can be added and subtracted.

The edges are round numbers, so a count under a limit of two significant digits is exact. A bucket's
middle is within 1.3% of anything in it.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping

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
