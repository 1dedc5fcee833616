"""Read archived checkpoints where they are, or bring a task's back into the database."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any, TypeVar

from resilience.archive.step_summaries import Outline
from resilience.archive.tiers import DEEP_CLASSES
from resilience.db import blobs, connections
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
_INSERT = f"""
    INSERT INTO resilience_checkpoint (id, {columns(Record)})
    VALUES (%s{", %s" * len(Record._fields)})"""


def side_by_side(work: Callable[[A], T], items: Sequence[A], at_once: int = AT_ONCE) -> Iterator[T]:
    """A few at a time, so that no more than those are in memory."""
    with ThreadPoolExecutor(at_once) as pool:
        for start in range(0, len(items), at_once):
            yield from pool.map(work, items[start : start + at_once])


def tables_of(
    bundle_id: int, task_ids: Collection[int], agent: str = "", at_once: int = AT_ONCE
) -> Iterator[Any]:
    from resilience.archive import parquet

    files, place = BundleFile.objects.filter(bundle_id=bundle_id), objects()
    keys = list((files.filter(agent=agent) if agent else files).values_list("key", flat=True))
    wanted = list(task_ids)
    return side_by_side(
        lambda key: parquet.decode(key, place.get(key), task_ids=wanted), keys, at_once
    )


def check_whole(tables: Iterable[Any], outlines: Mapping[int, str]) -> Iterator[Any]:
    """Passes them on, and raises after the last if a task's rows are not all there."""
    found = Counter[int]()
    for table in tables:
        found.update(table["task_id"].to_pylist())
        yield table
    for task_id, outline in outlines.items():
        if found[task_id] != (expected := Outline.read(outline).rows):
            raise Missing(
                f"The archive has {found[task_id]:,} of the {expected:,} checkpoints of task "
                f"{task_id}. Put its files back from a backup."
            )


def ask_for(bundle: Bundle) -> bool:
    """Have it restored if it is in deep storage. Returns whether it can be read now."""
    if bundle.storage_class not in DEEP_CLASSES:
        return True
    return restore_files(bundle.pk)


def restore_files(bundle_id: int) -> bool:
    keys = list(BundleFile.objects.filter(bundle_id=bundle_id).values_list("key", flat=True))
    return all(list(side_by_side(objects().restore, keys)))


def archived_records(task_ids: Iterable[int], agent: str = "") -> list[Record]:
    """Of those that are archived, which they stay. A large value is still its name."""
    found = _by_bundle(list(task_ids), lambda bundle, outlines: _rows(bundle, outlines, agent))
    return [Record._make(row[1:]) for rows in found for row in rows]


def with_values(record: Record) -> Record:
    output, given = (blobs.fetch(text, or_name=True) for text in (record.output, record.input))
    return record._replace(output=output, input=given)


def restore_tasks(task_ids: Collection[int]) -> None:
    """Afterwards, they are tasks like any other. Raises `Restoring` if they must be waited for."""
    _by_bundle(task_ids, _bring_back)


def recall(task_ids: Iterable[int]) -> None:
    """Have them brought back in the background."""
    RestoreRequest.objects.bulk_create(
        [RestoreRequest(task_id=n) for n in task_ids], ignore_conflicts=True
    )


def note_remnants(bundle_id: int, task_ids: Iterable[int]) -> None:
    StaleRows.objects.bulk_create(StaleRows(bundle_id=bundle_id, task_id=n) for n in task_ids)


def _by_bundle(task_ids: Collection[int], work: Callable[[int, dict[int, str]], T]) -> list[T]:
    groups: dict[Any, dict[int, str]] = defaultdict(dict)
    archived = Task.objects.filter(id__in=task_ids, bundle_id__isnull=False)
    for bundle_id, task_id, outline in archived.values_list("bundle_id", "id", "outline"):
        groups[bundle_id][task_id] = outline
    results = []
    for bundle_id, outlines in groups.items():
        try:
            results.append(work(bundle_id, outlines))
        except Missing:
            if Bundle.objects.filter(id=bundle_id, state=Bundle.LIVE).exists():
                raise
            # It was replaced while it was being read.
            results += _by_bundle(outlines, work)
    return results


def _rows(bundle_id: int, outlines: dict[int, str], agent: str = "") -> list[Row]:
    from resilience.archive import parquet

    tables = tables_of(bundle_id, outlines, agent)
    checked = tables if agent else check_whole(tables, outlines)
    return sorted(row for table in checked for row in parquet.rows_of(table))


def _bring_back(bundle_id: int, outlines: dict[int, str]) -> None:
    try:
        rows = _rows(bundle_id, outlines)
    except Restoring:
        restore_files(bundle_id)
        recall(outlines)
        raise Restoring(
            f"Task {min(outlines)} is being restored from deep storage, which can take hours."
        ) from None
    adapt = connection.ops.adapt_datetimefield_value
    with connections.atomic():
        tasks = Task.objects.filter(id__in=list(outlines), bundle_id=bundle_id)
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
        note_remnants(bundle_id, still)
    for task_id in still:
        announce(task_id)
    # Those that moved to another bundle meanwhile.
    restore_tasks(outlines.keys() - still)


# So that a page that is read again and again writes once in a while.
_RECENT = timedelta(minutes=1)


def touch(task: Task) -> None:
    """Afterwards its checkpoints are in the database, and a move that is under way leaves them."""
    if task.ended_at is None:
        return
    if task.bundle_id or now() - (task.touched_at or task.ended_at) > _RECENT:
        Task.objects.filter(id=task.pk).update(touched_at=now())
        restore_tasks([task.pk])
        task.bundle_id, task.outline = None, ""


def was_archived(task_id: int) -> bool:
    """For after a reading that took no lock, since a touch protects only for the warm age."""
    return Task.objects.filter(id=task_id, bundle_id__isnull=False).exists()
