"""Final deletion: count the tasks that are past the retention limit, and delete them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Exists, Max, OuterRef, QuerySet
from django.db.models.expressions import RawSQL

from resilience.archive.erasure import progress, requests
from resilience.archive.erasure.progress import beyond_limit
from resilience.archive.move_to_parquet import archivable_tasks
from resilience.archive.retention import lifecycle
from resilience.archive.tier_ages import Lifecycle
from resilience.db.database import now
from resilience.db.locks import exclusive
from resilience.db.models import Erasure, ErasureItem, Task
from resilience.errors import Conflict

_CHOSEN_AT_ONCE = 50_000
_COUNT_VALID_FOR = timedelta(minutes=15)
# A task's ledger names each child that it called, by its identity as JSON text. A child that has a
# key, or whose parent was forked, has other callers than its parent.
_CALLED_BY = """
    SELECT COALESCE(run.id, t.id) FROM {0}
    JOIN resilience_effect e ON e.task_id = {0}.id AND e.kind = 'child'
    JOIN resilience_task t ON t.identity = replace(e.output, '"', '')
    LEFT JOIN resilience_task run ON run.first_run_id = t.id"""


@dataclass(frozen=True)
class Deletion:
    """What a retention limit would delete now. Later runs also delete tasks that pass it later."""

    tasks: int
    by_status: dict[str, int]
    # How many tasks stay, ended or not.
    kept: int
    # When the newest of the tasks to delete ended.
    newest_ended_at: datetime | None
    # Send it back with the count, or tasks that end in between make the count too low.
    counted_at: datetime

    @property
    def in_words(self) -> str:
        """A sentence that says how many tasks the limit deletes and keeps."""
        kinds = ", ".join(f"{count:,} {status}" for status, count in self.by_status.items())
        return (
            f"This limit deletes {self.tasks:,} task{'s' * (self.tasks != 1)} for good "
            f"({kinds}), and keeps {self.kept:,}."
        )


class Unconfirmed(Conflict):
    """An error raised when a limit would delete more tasks than the caller has agreed to."""

    def __init__(self, deletion: Deletion) -> None:
        super().__init__(
            f"{deletion.in_words} Nothing was saved. "
            f"To go ahead, send it again with confirm_tasks={deletion.tasks}."
        )
        self.deletion = deletion


def expired(ages: Lifecycle, moment: datetime) -> QuerySet[Task]:
    """Return the tasks that final deletion deletes at `moment`. The preview counts the same ones.

    A child stays as long as any task that called it, which could otherwise start it again.
    """
    is_due = beyond_limit(ages, moment)
    due, due_values = Task.objects.filter(is_due).values("id").query.sql_with_params()
    young, young_values = Task.objects.exclude(is_due).values("id").query.sql_with_params()
    chosen = f"""
        WITH RECURSIVE young(id) AS ({young}), spared(id) AS (
            {_CALLED_BY.format("young")} UNION {_CALLED_BY.format("spared")}
        ) {due} EXCEPT SELECT id FROM spared"""
    return Task.objects.filter(id__in=RawSQL(chosen, (*young_values, *due_values)))


def count_expired(ages: Lifecycle, moment: datetime) -> Deletion:
    """Return how many tasks these settings would delete and keep at `moment`."""
    groups = expired(ages, moment).values_list("status").annotate(Count("id"), Max("ended_at"))
    rows = sorted(groups)
    total = sum(count for _, count, _ in rows)
    return Deletion(
        tasks=total,
        by_status={status: count for status, count, _ in rows},
        kept=Task.objects.count() - total,
        newest_ended_at=max((newest for *_, newest in rows), default=None),
        counted_at=moment,
    )


def check_confirmed(ages: Lifecycle, confirmed: int, counted_at: datetime | None) -> int:
    """Return how many tasks the limit deletes. Raise `Unconfirmed` if that exceeds `confirmed`."""
    moment = now()
    if counted_at and moment - _COUNT_VALID_FOR < counted_at < moment:
        earlier = count_expired(ages, counted_at)
        if earlier.tasks <= confirmed:
            return earlier.tasks
    if (deletion := count_expired(ages, moment)).tasks > confirmed:
        raise Unconfirmed(deletion)
    return deletion.tasks


def delete_expired() -> Iterator[int]:
    """Delete the expired tasks, and yield the running total after each batch.

    No receipt is made.
    """
    earlier, ids = Erasure.objects.filter(kind=progress.RETENTION).first(), _next_to_delete()
    if not (earlier or ids):
        return
    erasure = earlier or requests.create_erasure(progress.RETENTION, "", "", "")
    before = _deleted(erasure)
    Erasure.objects.filter(id=erasure.pk).update(ended_at=None)
    # An interrupted deletion chose its tasks by settings that may have changed since.
    ErasureItem.objects.filter(erasure=erasure).delete()
    # Delete all rows first, so that a bundle whose tasks have all expired is never written again.
    while ids:
        # A task that was spared at the last moment may be due after all.
        ErasureItem.objects.filter(erasure=erasure, task_id__in=Task.objects.values("id")).delete()
        progress.add_tasks(erasure, ids)
        while _delete_batch(erasure):
            yield _deleted(erasure) - before
        ids = _next_to_delete()
    if requests.carry_out(erasure).ended_at:
        erasure.delete()


def _next_to_delete() -> list[int]:
    """Return the ids of the next expired tasks, parents first.

    A task waits until the objectives have counted it and its spans have been exported.
    """
    ages = lifecycle()
    if not (ages.keep_days or ages.keep_tasks):
        return []
    has_parent = Exists(Task.objects.filter(id=OuterRef("parent_id")))
    # Deleting the first run frees the key, from which the later runs' identities are derived.
    has_later_runs = Exists(Task.objects.filter(first_run_id=OuterRef("id"), run__gt=1))
    ready = (expired(ages, now()) & archivable_tasks()).filter(~has_parent, ~has_later_runs)
    return list(ready.values_list("id", flat=True)[:_CHOSEN_AT_ONCE])


def _delete_batch(erasure: Erasure) -> bool:
    with exclusive("archive"):
        return progress.erase_batch(erasure)


def _deleted(erasure: Erasure) -> int:
    return int(json.loads(erasure.counts).get("tasks", 0))
