"""File new failures under their groups. Done in batches, so that a storm fights over no row."""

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
from resilience.diagnosis.grouping import GroupState, fingerprint
from resilience.statuses import ENDED, CheckpointState, EffectState, Status
from resilience.time_windows import HOUR, MINUTE

FILED_AT_ONCE = 2_000
_COLUMNS = ("id", "name", "error_type", "http_status", "message", "cause", "pattern", "created_at")


def file_failures() -> int:
    """Returns how many it filed."""
    unfiled = Failure.objects.filter(group=None).order_by("id")
    if not unfiled.exists():
        return 0
    with connections.atomic():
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


class Impacts:
    """An impact follows from what has become of the step, so it changes as the task goes on."""

    def __init__(self, failures: Sequence[Failure]) -> None:
        ids = {failure.task_id for failure in failures}
        places = {
            place for one in failures for place in (one.path, *step_paths.ancestors(one.path))
        }
        tasks = Task.objects.filter(id__in=ids).values_list("id", "status", "degraded", "bundle_id")
        self._tasks = {number: (status, degraded) for number, status, degraded, _ in tasks}
        self._archived = {number for number, *_, bundle_id in tasks if bundle_id}
        self._steps: dict[tuple[int, str], tuple[str, str]] = {}
        at_those_places = {"task_id__in": ids, "path__in": places}
        checkpoints = Checkpoint.objects.filter(**at_those_places).order_by("revision")
        for task_id, path, state, degraded in checkpoints.values_list(
            "task_id", "path", "state", "degraded"
        ):
            self._steps[task_id, path] = state, degraded
        done = Effect.objects.filter(**at_those_places, state=EffectState.DONE, kind="tool")
        for task_id, path in done.values_list("task_id", "path"):
            self._steps[task_id, path] = CheckpointState.DONE, ""

    def of(self, failure: Failure) -> Impact:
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


_MINUTES_KEPT_SECONDS = 2 * HOUR
_BATCH = 500
# A page does no more than this itself. Workers do the rest.
_BATCH_FOR_A_PAGE = 100
_PATIENCE_SECONDS = 2.0
_LOOK_SECONDS = 0.005
_READ = ("task", "path", "group", "agent", "tool", "model", "cause", "impact", "created_at")
_PLACE = "seconds, start, group_id, agent, tool, model, cause, impact"
_ADD = f"""
    INSERT INTO resilience_failurecount ({_PLACE}, category, count)
    VALUES ({", ".join(["%s"] * 10)})
    ON CONFLICT ({_PLACE})
    DO UPDATE SET count = resilience_failurecount.count + excluded.count"""


def catch_up() -> None:
    """Before a read, so that it shows what has just happened."""
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    wanted = _unsettled().order_by("-id")[:_BATCH_FOR_A_PAGE]
    while True:
        has_backlog = file_failures() == FILED_AT_ONCE
        _, held = _count(wanted)
        if not held or has_backlog or time.monotonic() > give_up_at:
            return
        # Another's sweep has them. Waiting on its locks could deadlock, or never end.
        time.sleep(_LOOK_SECONDS)
        wanted = _unsettled().filter(id__in=held)


def count_all_failures() -> None:
    after = 0
    while after := _count(_unsettled().filter(id__gt=after).order_by("id")[:_BATCH])[0]:
        pass
    old = timestamp() - _MINUTES_KEPT_SECONDS
    if (stale := FailureCount.objects.filter(seconds=MINUTE, start__lt=old)).exists():
        stale.delete()


def judge_again(task_ids: list[int]) -> None:
    """For tasks that run again. It marks them all, and so waits for a sweep in progress."""
    Failure.objects.filter(task_id__in=task_ids).update(judged_at_epoch=-1)


def _unsettled() -> QuerySet[Failure]:
    return Failure.objects.filter(judged_at_epoch__isnull=False)


def _count(failures: QuerySet[Failure]) -> tuple[int, set[int]]:
    """Returns the last id that it looked at, or 0, and those that it could not count yet."""
    # Sifted here: given the whole question, PostgreSQL reads every unsettled failure each time.
    rows = list(failures.values_list("id", "task_id", "group_id", "judged_at_epoch"))
    tasks = Task.objects.filter(id__in={row[1] for row in rows}, ended_at=None)
    resting = set(tasks.exclude(status=Status.RUNNING).values_list("id", "epoch"))
    left = {n for n, task, group, epoch in rows if not group or (task, epoch) not in resting}
    if due := [n for n, _, group, _ in rows if group and n in left]:
        with connections.atomic():
            locked = Failure.objects.select_for_update(skip_locked=True).filter(id__in=due)
            _judge(taken := list(locked.only(*_READ, "error_type", "action")))
        left -= {one.pk for one in taken}
    return rows[-1][0] if rows else 0, left


def _judge(failures: list[Failure]) -> None:
    # Read before the impacts, so that a change in between is judged again.
    tasks = Task.objects.filter(id__in={one.task_id for one in failures})
    epochs = {
        number: None if status in ENDED else epoch
        for number, status, epoch in tasks.values_list("id", "status", "epoch")
    }
    impacts, changes = Impacts(failures), Counter[tuple[Any, ...]]()
    marks: dict[tuple[Impact, int | None], list[int]] = defaultdict(list)
    for one in failures:
        impact = impacts.of(one)
        marks[impact, epochs.get(one.task_id)].append(one.pk)
        if impact != one.impact:
            changes.update(_places(one, impact.value))
            changes.subtract(_places(one, one.impact) if one.impact else ())
    for (impact, epoch), ids in marks.items():
        Failure.objects.filter(id__in=ids).update(impact=impact.value, judged_at_epoch=epoch)
    # In one order everywhere, so that two sweeps cannot deadlock.
    rows = [(*place, change) for place, change in sorted(changes.items()) if change]
    with connection.cursor() as cursor:
        cursor.executemany(_ADD, rows)


def _places(one: Failure, impact: str) -> list[tuple[Any, ...]]:
    moment = int(one.created_at.timestamp())
    category = category_of(Cause(one.cause), tool=one.tool, model=one.model).value
    kind = (one.group_id, one.agent, one.tool, one.model, one.cause, impact, category)
    is_recent = moment > timestamp() - _MINUTES_KEPT_SECONDS
    return [(span, moment - moment % span, *kind) for span in (HOUR, MINUTE)[: 1 + is_recent]]
