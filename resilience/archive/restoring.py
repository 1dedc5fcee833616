"""Read archived checkpoints in place, or restore a task's checkpoints into the database."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any, TypeVar

from resilience.archive.step_summaries import StepSummary
from resilience.archive.tier_ages import DEEP_CLASSES
from resilience.db import connections
from resilience.db.connections import connection
from resilience.db.database import Row, now
from resilience.db.live_updates import announce
from resilience.db.models import Bundle, BundleFile, RestoreRequest, StaleRows, Task
from resilience.db.object_store import objects
from resilience.db.records.checkpoints import Record
from resilience.db.statements import columns
from resilience.errors import Missing, Restoring

A = TypeVar("A")
T = TypeVar("T")

AT_ONCE = 4
# A task is touched at most this often, so that a page that is reloaded seldom causes a write.
_TOUCH_INTERVAL = timedelta(minutes=1)
_INSERT = f"""
    INSERT INTO resilience_checkpoint (id, {columns(Record)})
    VALUES (%s{", %s" * len(Record._fields)})"""


def map_in_threads(
    work: Callable[[A], T], items: Sequence[A], at_once: int = AT_ONCE
) -> Iterator[T]:
    """Yield `work(item)` for each item, in order.

    Only `at_once` items are worked on at a time, so that no more results than that are in memory.
    """
    with ThreadPoolExecutor(at_once) as pool:
        for start in range(0, len(items), at_once):
            yield from pool.map(work, items[start : start + at_once])


def rows_by_file(
    bundle_id: int, task_ids: Collection[int], agent: str = "", at_once: int = AT_ONCE
) -> Iterator[list[Row]]:
    """Yield these tasks' checkpoint rows from each file of a bundle, or from one agent's files."""
    from resilience.archive import parquet

    files, store = BundleFile.objects.filter(bundle_id=bundle_id), objects()
    keys = list((files.filter(agent=agent) if agent else files).values_list("key", flat=True))
    wanted = list(task_ids)
    return map_in_threads(
        lambda key: parquet.decode(key, store.get(key), task_ids=wanted), keys, at_once
    )


def check_complete(files: Iterable[list[Row]], summaries: Mapping[int, str]) -> Iterator[list[Row]]:
    """Yield each file's rows, and raise `Missing` after the last if a task lacks any rows."""
    found = Counter[int]()
    for rows in files:
        found.update(row[1] for row in rows)
        yield rows
    for task_id, summary in summaries.items():
        if found[task_id] != (expected := StepSummary.read(summary).rows):
            raise Missing(
                f"The archive has {found[task_id]:,} of the {expected:,} checkpoints of task "
                f"{task_id}. Restore the archive's files from a backup."
            )


def request_restore(bundle: Bundle) -> bool:
    """Ask for a bundle's files if they are in deep storage.

    Return whether they are readable now.
    """
    if bundle.storage_class not in DEEP_CLASSES:
        return True
    return _request_files(bundle.pk)


def _request_files(bundle_id: int) -> bool:
    """Ask deep storage for each file of a bundle. Return whether all are readable now."""
    keys = list(BundleFile.objects.filter(bundle_id=bundle_id).values_list("key", flat=True))
    return all(list(map_in_threads(objects().restore, keys)))


def archived_records(task_ids: Iterable[int], agent: str = "") -> list[Record]:
    """Return the checkpoints of those tasks that are archived, without restoring the tasks.

    Their values are as they are stored. `StoredValues` reads the whole text.
    """
    found = _for_each_bundle(
        list(task_ids), lambda bundle, summaries: _rows(bundle, summaries, agent)
    )
    return [Record._make(row[1:]) for rows in found for row in rows]


def restore_tasks(task_ids: Collection[int]) -> None:
    """Copy these tasks' archived checkpoints back into the database.

    Raises `Restoring` if the files are in deep storage and must be waited for.
    """
    _for_each_bundle(task_ids, _restore_from)


def queue_restore(task_ids: Iterable[int]) -> None:
    """Record a restore request for each task, which a maintenance job then carries out."""
    RestoreRequest.objects.bulk_create(
        [RestoreRequest(task_id=n) for n in task_ids], ignore_conflicts=True
    )


def record_stale_rows(bundle_id: int, task_ids: Iterable[int]) -> None:
    """Record that a bundle still holds old rows of these tasks, so that an erasure finds them."""
    StaleRows.objects.bulk_create(StaleRows(bundle_id=bundle_id, task_id=n) for n in task_ids)


def _for_each_bundle(
    task_ids: Collection[int], work: Callable[[int, dict[int, str]], T]
) -> list[T]:
    """Call `work` for each bundle that holds some of these tasks, with their step summaries."""
    groups: dict[Any, dict[int, str]] = defaultdict(dict)
    archived = Task.objects.filter(id__in=task_ids, bundle_id__isnull=False)
    for bundle_id, task_id, summary in archived.values_list("bundle_id", "id", "outline"):
        groups[bundle_id][task_id] = summary
    results = []
    for bundle_id, summaries in groups.items():
        try:
            results.append(work(bundle_id, summaries))
        except Missing:
            if Bundle.objects.filter(id=bundle_id, state=Bundle.LIVE).exists():
                raise
            # The bundle was replaced while it was being read.
            results += _for_each_bundle(summaries, work)
    return results


def _rows(bundle_id: int, summaries: dict[int, str], agent: str = "") -> list[Row]:
    files = rows_by_file(bundle_id, summaries, agent)
    checked = files if agent else check_complete(files, summaries)
    return sorted(row for rows in checked for row in rows)


def _restore_from(bundle_id: int, summaries: dict[int, str]) -> None:
    try:
        rows = _rows(bundle_id, summaries)
    except Restoring:
        _request_files(bundle_id)
        queue_restore(summaries)
        raise Restoring(
            f"Task {min(summaries)} is being restored from deep storage, which can take hours."
        ) from None
    adapt = connection.ops.adapt_datetimefield_value
    with connections.atomic():
        tasks = Task.objects.filter(id__in=list(summaries), bundle_id=bundle_id)
        still = set(tasks.select_for_update().order_by("id").values_list("id", flat=True))
        with connection.cursor() as cursor:
            cursor.executemany(
                _INSERT,
                [
                    [adapt(value) if isinstance(value, datetime) else value for value in row]
                    for row in rows
                    if row[1] in still
                ],
            )
        tasks.update(bundle_id=None, outline="", touched_at=now())
        record_stale_rows(bundle_id, still)
    for task_id in still:
        announce(task_id)
    # Some tasks may have moved to another bundle meanwhile.
    restore_tasks(summaries.keys() - still)


def touch(task: Task) -> None:
    """Mark an ended task as just used, and restore it if it is archived.

    Afterwards its checkpoints are in the database, and archiving that is under way skips it.
    """
    if task.ended_at is None:
        return
    if task.bundle_id or now() - (task.touched_at or task.ended_at) > _TOUCH_INTERVAL:
        Task.objects.filter(id=task.pk).update(touched_at=now())
        restore_tasks([task.pk])
        task.bundle_id, task.outline = None, ""


def was_archived(task_id: int) -> bool:
    """Whether the task is archived now.

    Check this after reading a task's checkpoints without a lock, because `touch` protects them only
    until the task is old enough for the warm tier again.
    """
    return Task.objects.filter(id=task_id, bundle_id__isnull=False).exists()
