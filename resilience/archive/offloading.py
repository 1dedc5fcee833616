"""Move the checkpoints of ended tasks from the database into a bundle."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet

from resilience.archive.bundles import BUNDLE_BYTES, Writer
from resilience.archive.restoring import note_remnants
from resilience.archive.step_summaries import Heading, outline_of
from resilience.archive.tiers import Tier
from resilience.db import connections
from resilience.db.config import config
from resilience.db.database import Row, database
from resilience.db.models import Checkpoint, Failure, Measurement, Proposal, Task
from resilience.db.records.checkpoints import Record
from resilience.db.statements import columns
from resilience.slos.measuring import is_exporting

_MOST_TASKS = 5_000
_TASKS_AT_ONCE = 100
_READ_BYTES = 4 * 1024 * 1024
# For a row's hashes, signature and other short columns.
_ROW_BYTES = 400
_ROWS = f"""
    SELECT id, {columns(Record)} FROM resilience_checkpoint WHERE id = ANY($1::bigint[])"""


class Candidate(NamedTuple):
    id: int
    epoch: int
    ended_at: datetime
    touched_at: datetime | None


@dataclass
class Moved:
    tasks: int = 0
    checkpoints: int = 0
    # The last that was looked at. The next call goes on from there.
    reached: Candidate | None = None


@dataclass
class _Taken:
    rows: int = 0
    outline: str = ""
    headings: list[Heading] = field(default_factory=list)


def at_rest() -> QuerySet[Task]:
    """Ended, counted, and of no concern to a task that can still run or to a waiting edit."""
    own = {"task_id": OuterRef("id")}
    # Spans are made from checkpoints, but are not kept for an exporter that has gone.
    untraced = Measurement.objects.filter(**own, is_untraced=True)
    return Task.objects.filter(
        ~Exists(Task.objects.filter(id=OuterRef("parent_id"), ended_at=None)),
        ~Exists(Failure.objects.filter(**own, judged_at_epoch__isnull=False)),
        ~Exists(untraced) if is_exporting() else Q(),
        ~Exists(Proposal.objects.filter(**own, state="open")),
        ended_at__isnull=False,
        measured_epoch=F("epoch"),
        must_notify=False,
    )


def untouched_since(cutoff: datetime) -> Q:
    return Q(Q(touched_at=None) | Q(touched_at__lte=cutoff), ended_at__lte=cutoff)


def due_for_warming(cutoff: datetime) -> QuerySet[Task]:
    return at_rest().filter(untouched_since(cutoff), bundle_id=None)


def warm_some(cutoff: datetime, after: Candidate | None) -> Moved:
    """One bundle's worth, all from one hour."""
    from resilience.archive import parquet

    candidates = _candidates(cutoff, after)
    if not candidates:
        return Moved()
    latest = max(one.touched_at or one.ended_at for one in candidates)
    writer = Writer(
        Tier.WARM, hour_of(candidates[0].ended_at), max(latest, candidates[-1].ended_at), ""
    )
    taken: dict[Candidate, _Taken] = {}
    for some, sizes in _weighed(candidates):
        own = {one.id: taken.setdefault(one, _Taken()) for one in some}
        for rows in _read(sizes):
            writer.add(parquet.table_of(rows))
            for _, task_id, path, revision, kind, name, version, _, state, _, _, author, *_ in rows:
                own[task_id].headings.append(
                    Heading(path, revision, kind, name, version, state, author)
                )
        for one in own.values():
            one.rows, one.outline, one.headings = len(one.headings), outline_of(one.headings), []
    writer.flush()
    moved = _commit(writer, taken)
    return Moved(len(moved), sum(taken[one].rows for one in moved), list(taken)[-1])


def hour_of(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def day_of(moment: datetime) -> datetime:
    return hour_of(moment).replace(hour=0)


def _candidates(cutoff: datetime, after: Candidate | None) -> list[Candidate]:
    due = due_for_warming(cutoff).order_by("ended_at", "id")
    if after:
        due = due.filter(ended_at__gte=after.ended_at).exclude(
            ended_at=after.ended_at, id__lte=after.id
        )
    if (first := due.values_list("ended_at", flat=True).first()) is None:
        return []
    in_its_hour = due.filter(ended_at__lt=hour_of(first) + timedelta(hours=1))
    return list(map(Candidate._make, in_its_hour.values_list(*Candidate._fields)[:_MOST_TASKS]))


def _weighed(candidates: list[Candidate]) -> Iterator[tuple[list[Candidate], list[Row]]]:
    """Whole tasks, with the id and bytes of each of their rows, until a bundle is full."""
    length = "length" if config().embedded else "octet_length"
    statement = f"""
        SELECT task_id, id, {length}(output) + {length}(input) + {_ROW_BYTES}
        FROM resilience_checkpoint WHERE task_id = ANY($1::bigint[])"""
    total = 0
    for start in range(0, len(candidates), _TASKS_AT_ONCE):
        some, by_task = candidates[start : start + _TASKS_AT_ONCE], defaultdict(list)
        for task_id, *row in database().execute(statement, ([one.id for one in some],)):
            by_task[task_id].append(tuple(row))
        fitting = []
        for one in some:
            if total < BUNDLE_BYTES:
                fitting.append(one)
                total += sum(size for _, size in by_task[one.id])
        yield fitting, [row for one in fitting for row in by_task[one.id]]
        if total >= BUNDLE_BYTES:
            return


def _read(sizes: list[Row]) -> Iterator[list[Row]]:
    ids, total = [], 0
    for place, (row_id, size) in enumerate(sizes, 1):
        ids.append(row_id)
        total += size
        if total > _READ_BYTES or place == len(sizes):
            if rows := database().execute(_ROWS, (ids,)):
                yield rows
            ids, total = [], 0


def _commit(writer: Writer, taken: dict[Candidate, _Taken]) -> list[Candidate]:
    """Of the tasks that are still as they were read. While they are locked, none can change."""
    ids = [one.id for one in taken]
    with connections.atomic():
        writer.make_live()
        free = Task.objects.select_for_update(skip_locked=True).filter(id__in=ids, bundle_id=None)
        same = set(free.values_list(*Candidate._fields))
        stored = Checkpoint.objects.filter(task_id__in=ids).values_list("task_id")
        counts = dict(stored.annotate(Count("id")))
        moved = [one for one in taken if one in same and counts.get(one.id, 0) == taken[one].rows]
        alike = defaultdict(list)
        for one in moved:
            alike[taken[one].outline].append(one.id)
        for outline, some in alike.items():
            Task.objects.filter(id__in=some).update(bundle_id=writer.bundle.pk, outline=outline)
        Checkpoint.objects.filter(task_id__in=[one.id for one in moved]).delete()
        note_remnants(writer.bundle.pk, set(ids) - {one.id for one in moved})
    return moved
