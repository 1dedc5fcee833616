"""Choose the bundles to rewrite: to merge them, move them to the cold tier or purge erased rows."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from django.db.models import Exists, OuterRef, QuerySet

from resilience.archive.bundles import BUNDLE_BYTES
from resilience.archive.move_to_parquet import day_of
from resilience.archive.tier_ages import Tier
from resilience.db.models import Bundle, StaleRows, Task


class Merge(NamedTuple):
    """A plan to rewrite some bundles as one. Its fields are the arguments of `bundles.rewrite`."""

    sources: list[Bundle]
    tier: str
    period: datetime
    storage_class: str


def live_bundles() -> QuerySet[Bundle]:
    return Bundle.objects.filter(state=Bundle.LIVE).order_by("period", "id")


def compactions() -> list[Merge]:
    """Return the merges that drop empty bundles and join the small warm bundles of each hour.

    A cold bundle is left alone until it is empty, since a provider bills each file for months.
    """
    empty = live_bundles().exclude(Exists(Task.objects.filter(bundle_id=OuterRef("id"))))
    merges = [in_place(one) for one in empty]
    small = (
        live_bundles().filter(tier=Tier.WARM, raw_bytes__lt=BUNDLE_BYTES // 2).exclude(id__in=empty)
    )
    for period, same in groupby(small, lambda one: one.period):
        merges += [Merge(some, Tier.WARM, period, "") for some in _packed(same) if len(some) > 1]
    return merges


def moves_to_cold(cutoff: datetime, storage_class: str) -> list[Merge]:
    """Return the merges that move warm bundles unused since `cutoff` to the cold tier, by day."""
    due = live_bundles().filter(tier=Tier.WARM, touched_at__lte=cutoff)
    return [
        Merge(some, Tier.COLD, day, storage_class)
        for day, same in groupby(due, lambda one: day_of(one.period))
        for some in _packed(same)
    ]


def purges() -> list[Merge]:
    """Return a rewrite for each bundle that still holds rows of an erased task."""
    erased = StaleRows.objects.filter(is_erased=True).values("bundle")
    return [in_place(one) for one in live_bundles().filter(id__in=erased)]


def in_place(bundle: Bundle) -> Merge:
    """Return a plan to rewrite one bundle with the same tier, period and storage class."""
    return Merge([bundle], bundle.tier, bundle.period, bundle.storage_class)


def is_current(merge: Merge) -> bool:
    """Whether all the source bundles of the merge are still live."""
    return live_bundles().filter(id__in=[one.pk for one in merge.sources]).count() == len(
        merge.sources
    )


def _packed(bundles: Iterable[Bundle]) -> Iterator[list[Bundle]]:
    """Yield the bundles in groups that each fit into one bundle."""
    pack: list[Bundle] = []
    for bundle in bundles:
        if pack and sum(one.raw_bytes for one in pack) + bundle.raw_bytes > BUNDLE_BYTES:
            yield pack
            pack = []
        pack.append(bundle)
    yield pack
