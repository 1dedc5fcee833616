"""Assign new failures to groups, work out their impact, and keep the counts that charts read.

The work is done in batches, so that many failures at once do not compete for one row.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from resilience import step_paths
from resilience.db import connections
from resilience.db.connections import connection
from resilience.db.database import timestamp
from resilience.db.models import Checkpoint, Effect, Failure, FailureCount, FailureGroup, Task
from resilience.diagnosis.causes import WORKER_LOST, Action, Cause, Impact, category_of
from resilience.diagnosis.fingerprints import GroupState, fingerprint
from resilience.statuses import ENDED, CheckpointState, EffectState, Status
from resilience.time_windows import HOUR, MINUTE

_GROUPED_AT_ONCE = 2_000
_COLUMNS = ("id", "name", "error_type", "http_status", "message", "cause", "pattern", "created_at")

_MINUTES_KEPT_SECONDS = 2 * HOUR
_BATCH = 500
# A page request counts at most this many failures. Workers count the rest.
_BATCH_FOR_A_PAGE = 100
_MAX_WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.005
_COUNTED_BY = ("group_id", "agent", "tool", "model", "dependency", "pattern", "cause")
_READ = ("task", "path", *_COUNTED_BY, "impact", "created_at")
_KEY_COLUMNS = f"seconds, start, {', '.join(_COUNTED_BY)}, impact"
_ADD = f"""
    INSERT INTO resilience_failurecount ({_KEY_COLUMNS}, category, count)
    VALUES ({", ".join(["%s"] * (len(_COUNTED_BY) + 5))})
    ON CONFLICT ({_KEY_COLUMNS})
    DO UPDATE SET count = resilience_failurecount.count + excluded.count"""


def group_new_failures() -> int:
    """Assign a batch of new failures to their groups, and return how many were assigned."""
    ungrouped = Failure.objects.filter(group=None).order_by("id")
    if not ungrouped.exists():
        return 0
    with connections.atomic():
        rows = ungrouped.select_for_update(skip_locked=True).values_list(*_COLUMNS, named=True)
        by_fingerprint: dict[str, list[Any]] = defaultdict(list)
        for row in rows[:_GROUPED_AT_ONCE]:
            by_fingerprint[
                fingerprint(row.name, row.error_type, row.http_status, row.message)
            ].append(row)
        # Always lock rows in the same order, so that two processes cannot deadlock.
        for key, members in sorted(by_fingerprint.items()):
            group = _add_to_group(key, members)
            Failure.objects.filter(id__in=[row.id for row in members]).update(group=group)
    return sum(map(len, by_fingerprint.values()))


def _add_to_group(key: str, members: list[Any]) -> FailureGroup:
    """Add failures to the group with the fingerprint `key`, and create or reopen it if needed."""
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


class Impacts:
    """Works out the impact of each of a batch of failures.

    An impact depends on what later happened to the step, so it can change while the task runs.
    """

    def __init__(self, failures: Sequence[Failure]) -> None:
        ids = {failure.task_id for failure in failures}
        paths = {place for one in failures for place in (one.path, *step_paths.ancestors(one.path))}
        tasks = Task.objects.filter(id__in=ids).values_list("id", "status", "degraded", "bundle_id")
        self._tasks = {number: (status, degraded) for number, status, degraded, _ in tasks}
        self._archived = {number for number, *_, bundle_id in tasks if bundle_id}
        self._steps: dict[tuple[int, str], tuple[str, str]] = {}
        at_those_paths = {"task_id__in": ids, "path__in": paths}
        checkpoints = Checkpoint.objects.filter(**at_those_paths).order_by("revision")
        for task_id, path, state, degraded in checkpoints.values_list(
            "task_id", "path", "state", "degraded"
        ):
            self._steps[task_id, path] = state, degraded
        done = Effect.objects.filter(**at_those_paths, state=EffectState.DONE, kind="tool")
        for task_id, path in done.values_list("task_id", "path"):
            self._steps[task_id, path] = CheckpointState.DONE, ""

    def of(self, failure: Failure) -> Impact:
        """Return the current impact of one of the failures."""
        if failure.task_id in self._archived and failure.impact:
            return Impact(failure.impact)
        for place in (failure.path, *step_paths.ancestors(failure.path)):
            state, degraded = self._steps.get((failure.task_id, place), ("", ""))
            if state == CheckpointState.DONE:
                return Impact.DEGRADED if degraded else Impact.UNNOTICED
        status, degraded = self._tasks.get(failure.task_id, ("", ""))
        if status == Status.SUCCEEDED:
            return Impact.DEGRADED if degraded and failure.path else Impact.UNNOTICED
        is_taken_over = failure.error_type == WORKER_LOST and failure.action == Action.RETRY
        return Impact.UNNOTICED if is_taken_over else Impact.BLOCKING


def catch_up() -> None:
    """Group and count the newest failures, so that a read that follows includes them."""
    give_up_at = time.monotonic() + _MAX_WAIT_SECONDS
    wanted = _not_final().order_by("-id")[:_BATCH_FOR_A_PAGE]
    while True:
        has_backlog = group_new_failures() == _GROUPED_AT_ONCE
        _, uncounted = _count(wanted)
        if not uncounted or has_backlog or time.monotonic() > give_up_at:
            return
        # Another process has locked them. Poll, because waiting for its locks could deadlock or
        # hang.
        time.sleep(_POLL_SECONDS)
        wanted = _not_final().filter(id__in=uncounted)


def count_all_failures() -> None:
    """Recount the failures whose impact may have changed, and delete old minute counts."""
    after = 0
    while after := _count(_not_final().filter(id__gt=after).order_by("id")[:_BATCH])[0]:
        pass
    old = timestamp() - _MINUTES_KEPT_SECONDS
    if (stale := FailureCount.objects.filter(seconds=MINUTE, start__lt=old)).exists():
        stale.delete()


def mark_for_recount(task_ids: list[int]) -> None:
    """Mark the failures of tasks that run again, so that their impact is worked out again.

    It updates all of their failures, and so waits for any batch that is being counted.
    """
    Failure.objects.filter(task_id__in=task_ids).update(judged_at_epoch=-1)


def _not_final() -> QuerySet[Failure]:
    """Return the failures whose impact can still change."""
    return Failure.objects.filter(judged_at_epoch__isnull=False)


def _count(failures: QuerySet[Failure]) -> tuple[int, set[int]]:
    """Update the impact and the counts of these failures.

    Return the last id that was read, or 0, and the ids that could not be counted yet.
    """
    # Filter in Python: given the whole query, PostgreSQL reads every such failure each time.
    rows = list(failures.values_list("id", "task_id", "group_id", "judged_at_epoch"))
    tasks = Task.objects.filter(id__in={row[1] for row in rows}, ended_at=None)
    idle = set(tasks.exclude(status=Status.RUNNING).values_list("id", "epoch"))
    left = {n for n, task, group, epoch in rows if not group or (task, epoch) not in idle}
    if due := [n for n, _, group, _ in rows if group and n in left]:
        with connections.atomic():
            locked = Failure.objects.select_for_update(skip_locked=True).filter(id__in=due)
            _update_impacts(taken := list(locked.only(*_READ, "error_type", "action")))
        left -= {one.pk for one in taken}
    return rows[-1][0] if rows else 0, left


def _update_impacts(failures: list[Failure]) -> None:
    """Store each failure's current impact, and move its count if the impact has changed."""
    # Read the epochs before the impacts, so that a change in between is counted next time.
    tasks = Task.objects.filter(id__in={one.task_id for one in failures})
    epochs = {
        number: None if status in ENDED else epoch
        for number, status, epoch in tasks.values_list("id", "status", "epoch")
    }
    impacts, changes = Impacts(failures), Counter[tuple[Any, ...]]()
    ids_by_result: dict[tuple[Impact, int | None], list[int]] = defaultdict(list)
    for one in failures:
        impact = impacts.of(one)
        ids_by_result[impact, epochs.get(one.task_id)].append(one.pk)
        if impact != one.impact:
            changes.update(_count_keys(one, impact.value))
            changes.subtract(_count_keys(one, one.impact) if one.impact else ())
    for (impact, epoch), ids in ids_by_result.items():
        Failure.objects.filter(id__in=ids).update(impact=impact.value, judged_at_epoch=epoch)
    # Always lock rows in the same order, so that two processes cannot deadlock.
    rows = [(*place, change) for place, change in sorted(changes.items()) if change]
    with connection.cursor() as cursor:
        cursor.executemany(_ADD, rows)


def _count_keys(one: Failure, impact: str) -> list[tuple[Any, ...]]:
    """Return the keys of a failure's count rows: its hour's, and its minute's if it is recent."""
    moment = int(one.created_at.timestamp())
    category = category_of(Cause(one.cause), tool=one.tool, model=one.model).value
    kind = (*(getattr(one, name) for name in _COUNTED_BY), impact, category)
    is_recent = moment > timestamp() - _MINUTES_KEPT_SECONDS
    return [(span, moment - moment % span, *kind) for span in (HOUR, MINUTE)[: 1 + is_recent]]
