"""Move the checkpoints of ended tasks from the database into a bundle in the warm tier."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet

from resilience.archive.bundles import BUNDLE_BYTES, Writer
from resilience.archive.restoring import record_stale_rows
from resilience.archive.step_summaries import CheckpointHeader, summarize
from resilience.archive.tier_ages import Tier
from resilience.db import connections
from resilience.db.config import config
from resilience.db.database import Row, database
from resilience.db.models import Checkpoint, Failure, Measurement, Proposal, Task
from resilience.db.records.checkpoints import Record
from resilience.db.statements import columns
from resilience.slos.measuring import is_exporting

_MAX_TASKS = 5_000
_TASKS_AT_ONCE = 100
_READ_BYTES = 4 * 1024 * 1024
# The estimated size of a row's hashes, signature and other short columns.
_ROW_BYTES = 400
_ROWS = f"""
    SELECT id, {columns(Record)} FROM resilience_checkpoint WHERE id = ANY($1::bigint[])"""


class Candidate(NamedTuple):
    """A task that is due to be archived, with the columns that show whether it changes."""

    id: int
    epoch: int
    ended_at: datetime
    touched_at: datetime | None


@dataclass
class Moved:
    """How many tasks and checkpoints one batch has archived, and where the next batch starts."""

    tasks: int = 0
    checkpoints: int = 0
    # The last task that was considered. The next call continues after it.
    cursor: Candidate | None = None


@dataclass
class _TaskCopy:
    """What has been copied of one task into the new bundle."""

    rows: int = 0
    summary: str = ""
    headers: list[CheckpointHeader] = field(default_factory=list)


def archivable_tasks() -> QuerySet[Task]:
    """Return the tasks whose checkpoints are no longer needed in the database.

    Such a task has ended and has been measured. No task that can still run depends on it, and no
    edit of it waits for approval.
    """
    own = {"task_id": OuterRef("id")}
    # Spans are made from checkpoints, so a task waits for them, but only while an exporter runs.
    untraced = Measurement.objects.filter(**own, is_untraced=True)
    return Task.objects.filter(
        ~Exists(Task.objects.filter(id=OuterRef("parent_id"), ended_at=None)) | Q(continued=True),
        ~Exists(Failure.objects.filter(**own, judged_at_epoch__isnull=False)),
        ~Exists(untraced) if is_exporting() else Q(),
        ~Exists(Proposal.objects.filter(**own, state="open")),
        ended_at__isnull=False,
        measured_epoch=F("epoch"),
        must_notify=False,
    )


def untouched_since(cutoff: datetime) -> Q:
    """Return a filter for the tasks that ended by `cutoff` and have not been used since."""
    return Q(Q(touched_at=None) | Q(touched_at__lte=cutoff), ended_at__lte=cutoff)


def due_for_offloading(cutoff: datetime) -> QuerySet[Task]:
    """Return the archivable tasks that are still in the database and unused since `cutoff`."""
    return archivable_tasks().filter(untouched_since(cutoff), bundle_id=None)


def offload_batch(cutoff: datetime, after: Candidate | None) -> Moved:
    """Archive up to one bundle of tasks, which all ended in the same hour.

    Pass the cursor that the previous call returned as `after`.
    """
    candidates = _candidates(cutoff, after)
    if not candidates:
        return Moved()
    latest = max(one.touched_at or one.ended_at for one in candidates)
    writer = Writer(
        Tier.WARM, hour_of(candidates[0].ended_at), max(latest, candidates[-1].ended_at), ""
    )
    copies: dict[Candidate, _TaskCopy] = {}
    for some, sizes in _batches_with_sizes(candidates):
        own = {one.id: copies.setdefault(one, _TaskCopy()) for one in some}
        for rows in _read(sizes):
            writer.add(rows)
            for _, task_id, path, revision, kind, name, version, _, state, _, _, author, *_ in rows:
                own[task_id].headers.append(
                    CheckpointHeader(path, revision, kind, name, version, state, author)
                )
        for one in own.values():
            one.rows, one.summary, one.headers = len(one.headers), summarize(one.headers), []
    writer.flush()
    moved = _commit(writer, copies)
    return Moved(len(moved), sum(copies[one].rows for one in moved), list(copies)[-1])


def hour_of(moment: datetime) -> datetime:
    """Return the start of the hour that contains `moment`."""
    return moment.replace(minute=0, second=0, microsecond=0)


def day_of(moment: datetime) -> datetime:
    """Return the start of the day that contains `moment`."""
    return hour_of(moment).replace(hour=0)


def _candidates(cutoff: datetime, after: Candidate | None) -> list[Candidate]:
    """Return the next tasks that are due, from the earliest hour that has any."""
    due = due_for_offloading(cutoff).order_by("ended_at", "id")
    if after:
        due = due.filter(ended_at__gte=after.ended_at).exclude(
            ended_at=after.ended_at, id__lte=after.id
        )
    if (first := due.values_list("ended_at", flat=True).first()) is None:
        return []
    in_its_hour = due.filter(ended_at__lt=hour_of(first) + timedelta(hours=1))
    return list(map(Candidate._make, in_its_hour.values_list(*Candidate._fields)[:_MAX_TASKS]))


def _batches_with_sizes(candidates: list[Candidate]) -> Iterator[tuple[list[Candidate], list[Row]]]:
    """Yield batches of whole tasks, with each row's id and size, until a bundle is full."""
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
    """Yield the checkpoint rows with these ids, a few megabytes at a time."""
    ids, total = [], 0
    for position, (row_id, size) in enumerate(sizes, 1):
        ids.append(row_id)
        total += size
        if total > _READ_BYTES or position == len(sizes):
            if rows := database().execute(_ROWS, (ids,)):
                yield rows
            ids, total = [], 0


def _commit(writer: Writer, copies: dict[Candidate, _TaskCopy]) -> list[Candidate]:
    """Point the unchanged tasks at the new bundle, delete their rows, and return those tasks.

    The tasks are locked meanwhile, so none can change.
    """
    ids = [one.id for one in copies]
    with connections.atomic():
        writer.make_live()
        free = Task.objects.select_for_update(skip_locked=True).filter(id__in=ids, bundle_id=None)
        same = set(free.values_list(*Candidate._fields))
        stored = Checkpoint.objects.filter(task_id__in=ids).values_list("task_id")
        counts = dict(stored.annotate(Count("id")))
        moved = [one for one in copies if one in same and counts.get(one.id, 0) == copies[one].rows]
        by_summary = defaultdict(list)
        for one in moved:
            by_summary[copies[one].summary].append(one.id)
        for summary, some in by_summary.items():
            Task.objects.filter(id__in=some).update(bundle_id=writer.bundle.pk, outline=summary)
        Checkpoint.objects.filter(task_id__in=[one.id for one in moved]).delete()
        record_stale_rows(writer.bundle.pk, set(ids) - {one.id for one in moved})
    return moved
