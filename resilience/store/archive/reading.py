"""Read archived checkpoints where they are, or bring a task's back into the database."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, TypeVar

from resilience.policy.errors import Missing, Restoring
from resilience.policy.storage import DEEP_CLASSES
from resilience.store import blobs, transaction
from resilience.store.archive.outlines import Outline
from resilience.store.changes import announce
from resilience.store.checkpoints import Record
from resilience.store.database import Row, now
from resilience.store.models import Bundle, BundleFile, Recall, Remnant, Task
from resilience.store.objects import objects
from resilience.store.statements import columns
from resilience.store.transaction import connection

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
    from resilience.store.archive import parquet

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


def bring_back(task_ids: Collection[int]) -> None:
    """Afterwards, they are tasks like any other. Raises `Restoring` if they must be waited for."""
    _by_bundle(task_ids, _bring_back)


def recall(task_ids: Iterable[int]) -> None:
    """Have them brought back in the background."""
    Recall.objects.bulk_create([Recall(task_id=n) for n in task_ids], ignore_conflicts=True)


def note_remnants(bundle_id: int, task_ids: Iterable[int]) -> None:
    Remnant.objects.bulk_create(Remnant(bundle_id=bundle_id, task_id=n) for n in task_ids)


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
    from resilience.store.archive import parquet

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
    with transaction.atomic():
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
    bring_back(outlines.keys() - still)
