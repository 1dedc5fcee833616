"""File new failures under their groups. Done in batches, so that a storm fights over no row."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from resilience.policy.grouping import GroupState, fingerprint
from resilience.store import transaction
from resilience.store.models import Failure, FailureGroup

FILED_AT_ONCE = 2_000
_COLUMNS = ("id", "name", "error_type", "http_status", "message", "cause", "pattern", "created_at")


def file_failures() -> int:
    """Returns how many it filed."""
    unfiled = Failure.objects.filter(group=None).order_by("id")
    if not unfiled.exists():
        return 0
    with transaction.atomic():
        rows = unfiled.select_for_update(skip_locked=True).values_list(*_COLUMNS, named=True)
        alike: dict[str, list[Any]] = defaultdict(list)
        for row in rows[:FILED_AT_ONCE]:
            alike[fingerprint(row.name, row.error_type, row.http_status, row.message)].append(row)
        # In one order everywhere, so that two sweeps cannot deadlock.
        for key, members in sorted(alike.items()):
            group = _join(key, members)
            Failure.objects.filter(id__in=[row.id for row in members]).update(group=group)
    return sum(map(len, alike.values()))


def _join(key: str, members: list[Any]) -> FailureGroup:
    times: list[datetime] = [row.created_at for row in members]
    blank = {"latest_id": 0, "count": 0, "state": GroupState.OPEN.value}
    seen = {"first_seen_at": min(times), "last_seen_at": max(times)}
    locked = FailureGroup.objects.select_for_update()
    group, _ = locked.get_or_create(fingerprint=key, defaults={**blank, **seen})
    latest = members[-1]
    if latest.id > group.latest_id:
        group.latest_id, group.name, group.error_type = latest.id, latest.name, latest.error_type
        group.message, group.cause, group.pattern = latest.message, latest.cause, latest.pattern
    group.count += len(members)
    group.first_seen_at = min(group.first_seen_at, *times)
    group.last_seen_at = max(group.last_seen_at, *times)
    if group.resolved_at and group.last_seen_at > group.resolved_at:
        group.state, group.resolved_at = GroupState.OPEN.value, None
        group.reopened_at = group.last_seen_at
    group.save()
    return group
