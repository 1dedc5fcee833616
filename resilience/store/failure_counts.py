"""Keep the counts of failures by minute and by hour, off the hot path.

A failure's impact changes as its task goes on, so it is judged again until the task has ended.
The failure's own mark and the counts change in one transaction, so each is counted once.
"""

import time
from collections import Counter, defaultdict
from typing import Any

from django.db.models import QuerySet

from resilience.policy.diagnosis import Cause, Impact, category_of
from resilience.policy.statuses import ENDED, Status
from resilience.policy.windows import HOUR, MINUTE
from resilience.store import transaction
from resilience.store.database import timestamp
from resilience.store.groups import FILED_AT_ONCE, file_failures
from resilience.store.impacts import Impacts
from resilience.store.models import Failure, FailureCount, Task
from resilience.store.transaction import connection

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
        with transaction.atomic():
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
