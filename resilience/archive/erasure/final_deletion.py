"""Final deletion: count the tasks that a limit would delete, and delete them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Exists, Max, OuterRef

from resilience.archive.erasure import progress, requests
from resilience.archive.erasure.progress import expired
from resilience.archive.offloading import at_rest
from resilience.archive.retention import lifecycle
from resilience.archive.tiers import Lifecycle
from resilience.db.database import now
from resilience.db.locks import exclusive
from resilience.db.models import Erasure, ErasureItem, Task
from resilience.errors import Conflict

_CHOSEN_AT_ONCE = 50_000
_COUNT_LASTS = timedelta(minutes=15)


@dataclass(frozen=True)
class Deletion:
    """What a limit would delete now. Later runs also take the tasks that pass it from now on."""

    tasks: int
    by_status: dict[str, int]
    # How many tasks stay, ended or not.
    kept: int
    # When the newest of those that go ended.
    newest_ended_at: datetime | None
    # Send it back with the count, or tasks that end in between make the count too low.
    counted_at: datetime

    @property
    def in_words(self) -> str:
        kinds = ", ".join(f"{count:,} {status}" for status, count in self.by_status.items())
        return (
            f"This limit deletes {self.tasks:,} task{'s' * (self.tasks != 1)} for good "
            f"({kinds}), and keeps {self.kept:,}."
        )


class Unconfirmed(Conflict):
    """A limit would delete more tasks than the caller has agreed to."""

    def __init__(self, deletion: Deletion) -> None:
        super().__init__(
            f"{deletion.in_words} Nothing was saved. "
            f"To go ahead, send it again with confirm_tasks={deletion.tasks}."
        )
        self.deletion = deletion


def count_expired(ages: Lifecycle, moment: datetime) -> Deletion:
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
    """Returns how many tasks the limit takes. It raises if that is more than were confirmed."""
    moment = now()
    if counted_at and moment - _COUNT_LASTS < counted_at < moment:
        earlier = count_expired(ages, counted_at)
        if earlier.tasks <= confirmed:
            return earlier.tasks
    if (deletion := count_expired(ages, moment)).tasks > confirmed:
        raise Unconfirmed(deletion)
    return deletion.tasks


def delete_expired() -> Iterator[int]:
    """Yields how many tasks it has deleted so far. It needs no receipt."""
    earlier, ids = Erasure.objects.filter(kind=progress.RETENTION).first(), _next_to_go()
    if not (earlier or ids):
        return
    erasure = earlier or requests.order(progress.RETENTION, "", "", "")
    before = _deleted(erasure)
    Erasure.objects.filter(id=erasure.pk).update(ended_at=None)
    # One that was cut off chose its tasks by settings that may have changed since.
    ErasureItem.objects.filter(erasure=erasure).delete()
    # All the rows first, so that a bundle whose tasks have all expired is never written again.
    while ids:
        # A task that was spared at the last moment may be due after all.
        ErasureItem.objects.filter(erasure=erasure, task_id__in=Task.objects.values("id")).delete()
        progress.add_tasks(erasure, ids)
        while _delete_some(erasure):
            yield _deleted(erasure) - before
        ids = _next_to_go()
    if requests.carry_out(erasure).ended_at:
        erasure.delete()


def _next_to_go() -> list[int]:
    """Parents first. A task waits until the objectives and the spans have been made from it."""
    ages = lifecycle()
    if not (ages.keep_days or ages.keep_tasks):
        return []
    has_parent = Exists(Task.objects.filter(id=OuterRef("parent_id")))
    ready = (expired(ages, now()) & at_rest()).filter(~has_parent)
    return list(ready.values_list("id", flat=True)[:_CHOSEN_AT_ONCE])


def _delete_some(erasure: Erasure) -> bool:
    with exclusive("archive"):
        return progress.erase_some(erasure)


def _deleted(erasure: Erasure) -> int:
    return int(json.loads(erasure.counts).get("tasks", 0))
