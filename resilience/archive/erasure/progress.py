"""Carry out an erasure in resumable batches: database rows, then archive files, then the cache."""

import functools
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q

from resilience.archive import bundles, compaction
from resilience.archive.erasure import rows, subjects
from resilience.archive.move_to_parquet import day_of, untouched_since
from resilience.archive.restoring import restore_tasks
from resilience.archive.retention import lifecycle
from resilience.archive.tier_ages import Lifecycle
from resilience.db import blobs, connections, queries
from resilience.db.config import config
from resilience.db.connections import connection
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce
from resilience.db.models import (
    BulkJob,
    Effect,
    Erasure,
    ErasureItem,
    Failure,
    Proposal,
    Task,
    Tombstone,
)
from resilience.db.records.hot_tier import cache
from resilience.dependencies.breakers import Condition
from resilience.dependencies.shared_state import condition_of
from resilience.errors import Missing, Restoring
from resilience.tasks import forks

# The kind of the erasure that final deletion makes. It has no receipt.
RETENTION = "retention"
_BATCH = 500
# Rebuilding a larger file would keep workers waiting for too long.
_LARGEST_REBUILT_BYTES = 256 * 1024 * 1024


def beyond_limit(ages: Lifecycle, moment: datetime) -> Q:
    """Return a filter for the tasks that the retention limit does not keep at `moment`.

    The filter does not consider which tasks called them.
    """
    is_old = Q(id=0)
    if ages.keep_days:
        # Whole days, as the cold tier's bundles are.
        is_old = untouched_since(day_of(moment - timedelta(days=ages.keep_days)))
    elif ages.keep_tasks:
        ended = Task.objects.filter(ended_at__lte=moment).order_by("-ended_at")
        if last_kept := ended.values_list("ended_at", flat=True)[ages.keep_tasks - 1 :].first():
            is_old = Q(ended_at__lt=last_kept)
    has_waiting_edit = Exists(Proposal.objects.filter(task_id=OuterRef("id"), state="open"))
    is_due = Q(is_old, ~has_waiting_edit, ended_at__isnull=False)
    # A handle and a key name the first run, and lead to the latest. So those two go last.
    staying = Task.objects.exclude(is_due).filter(first_run_id__isnull=False)
    is_needed = Q(first_run_id__in=staying.values("first_run_id")) & (Q(run=1) | Q(continued=False))
    return is_due & ~is_needed


def add_tasks(erasure: Erasure, task_ids: Iterable[int]) -> None:
    """Add tasks to those that an erasure has to delete."""
    items = (ErasureItem(erasure=erasure, task_id=task_id) for task_id in task_ids)
    ErasureItem.objects.bulk_create(items, batch_size=_BATCH, ignore_conflicts=True)


def erase_batch(erasure: Erasure) -> bool:
    """Delete the next batch of an erasure's tasks from the database.

    Return False if none was left.
    """
    keyring()
    pending = ErasureItem.objects.filter(erasure=erasure, is_done=False, child_id=0)
    if ids := list(pending.order_by("task_id").values_list("task_id", flat=True)[:_BATCH]):
        _erase(erasure, ids)
    return bool(ids)


def advance(erasure: Erasure) -> bool:
    """Do the next piece of an erasure's work. Return False once nothing is left.

    If only blocked work remains, this raises the error that blocks it.
    """
    if erase_batch(erasure):
        return True
    bundles.sweep()
    waiting = None
    for item in ErasureItem.objects.filter(erasure=erasure, is_done=False).order_by("id")[:_BATCH]:
        try:
            _forget_child(erasure, item)
            return True
        except (Restoring, Missing) as error:
            waiting = error
    for merge in compaction.purges():
        try:
            bundles.rewrite(*merge)
            add_counts(erasure, Counter(bundles_rewritten=1))
            return True
        except (Restoring, Missing) as error:
            waiting = error
    add_counts(erasure, Counter(large_values_and_files=blobs.remove_unheld()))
    ids = list(ErasureItem.objects.filter(erasure=erasure).values_list("task_id", flat=True))
    cached = sum(cache().forget(ids[n : n + _BATCH]) for n in range(0, len(ids), _BATCH))
    add_counts(erasure, Counter(cached_copies=cached))
    if waiting:
        raise waiting
    return False


def wipe_free_space() -> bool:
    """Clear deleted rows out of SQLite's log and free pages. Return False if the log was busy."""
    if not config().embedded:
        return True
    with connection.cursor() as cursor:
        if config().sqlite_path.stat().st_size <= _LARGEST_REBUILT_BYTES:
            cursor.execute("VACUUM")
        return not cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def relatives_of(ids: Collection[int]) -> set[int]:
    """Return what is erased with these tasks: their other runs, children, forks and refreshes."""
    tasks = Task.objects.filter(id__in=ids)
    refreshes = Q(trace_id__in=tasks.values("trace_id"), workflow__endswith=".refresh")
    # A caller's one trace may span the tasks of many subjects.
    refreshes &= Q(subject__in=tasks.values("subject")) | Q(subject=None)
    same_task = Q(first_run_id__in=tasks.exclude(first_run_id=None).values("first_run_id"))
    return {
        task_id
        for relation in (same_task, Q(parent_id__in=ids), Q(forked_from__in=ids), refreshes)
        for task_id in Task.objects.filter(relation).values_list("id", flat=True)
    }


def with_relatives(ids: Iterable[int]) -> set[int]:
    """Return these task ids with those of their relatives, at any depth."""
    found = set(ids)
    pending = list(found)
    while pending:
        new = relatives_of(pending[-_BATCH:]) - found
        pending[-_BATCH:] = new
        found |= new
    return found


def kept_parents(ids: list[int]) -> list[int]:
    """Return the tasks that would stay, and lose their copy of a child, if these were erased."""
    batches = (ids[n : n + _BATCH] for n in range(0, len(ids), _BATCH))
    callers = {caller_id for batch in batches for caller_id, *_ in _calls_of(batch)} - set(ids)
    return sorted({n for caller_id in callers for n in _with_forks(caller_id)} - set(ids))


def note_kept(erasure: Erasure, names: Iterable[str]) -> None:
    """Add to the receipt the names of things that stay and may still hold the erased data."""
    erasure.refresh_from_db(fields=["kept_others"])
    erasure.kept_others = json.dumps(
        list(dict.fromkeys([*json.loads(erasure.kept_others), *names]))
    )
    erasure.save(update_fields=["kept_others"])


def _erase(erasure: Erasure, ids: list[int]) -> None:
    tasks, is_requested = Task.objects.filter(id__in=ids), erasure.kind != RETENTION
    if is_requested:
        # Committed first, so that a start sees either the task or its tombstone.
        findable = tasks.filter(Q(key__isnull=False) | Q(parent_id__isnull=False))
        tombstones = [
            Tombstone(identity) for identity in findable.values_list("identity", flat=True)
        ]
        Tombstone.objects.bulk_create(tombstones, ignore_conflicts=True)
    _forget_last_failures(ids)
    # A task stays if it was resumed or opened, or the limit was raised, since it was chosen.
    is_still_chosen = Q() if is_requested else beyond_limit(lifecycle(), now())
    jobs = rows.jobs_of(ids)
    with connections.atomic():
        # Jobs before tasks, which is the order in which a running job locks them.
        list(BulkJob.objects.select_for_update().filter(id__in=jobs).order_by("id").values("id"))
        # Once they are locked, none can start a child or be forked.
        list(tasks.select_for_update().order_by("id").values("id"))
        deleted_ids = list(tasks.filter(is_still_chosen).values_list("id", flat=True))
        if is_requested:
            add_tasks(erasure, relatives_of(ids))
            _add_parents(erasure, ids)
            _note_copies(erasure, ids)
        counts = Counter(bulk_jobs=rows.blank_jobs(jobs, deleted_ids))
        add_counts(erasure, counts + rows.delete_tasks(deleted_ids, keeps_audit=is_requested))
        ErasureItem.objects.filter(erasure=erasure, child_id=0, task_id__in=ids).update(
            is_done=True
        )
    for task_id in ids:
        announce(task_id)


def _add_parents(erasure: Erasure, ids: list[int]) -> None:
    """Add the callers that stay, and their forks, so that the erased child is removed from each."""
    calls = _calls_of(ids)
    deleted = ErasureItem.objects.filter(
        erasure=erasure, child_id=0, task_id__in={caller_id for caller_id, *_ in calls}
    )
    deleted_ids = set(deleted.values_list("task_id", flat=True))
    items = (
        ErasureItem(erasure=erasure, task_id=task_id, child_id=child_id, child_path=path)
        for caller_id, child_id, path in calls
        if caller_id not in deleted_ids
        for task_id in _with_forks(caller_id)
    )
    ErasureItem.objects.bulk_create(items, batch_size=_BATCH, ignore_conflicts=True)


def _calls_of(ids: list[int]) -> list[tuple[int, int, str]]:
    """Return the caller's id, the child's id and the step's path for each call of these tasks.

    A child with a key may have been called by other tasks than its own parent.
    """
    tasks = Task.objects.filter(id__in=ids)
    children = tasks.filter(parent_id__isnull=False).values_list("parent_id", "id", "parent_path")
    keyed = {json.dumps(one): n for n, one in tasks.exclude(key=None).values_list("id", "identity")}
    callers = Effect.objects.filter(kind="child", output__in=keyed)
    return [(parent_id or 0, child_id, path) for parent_id, child_id, path in children] + [
        (caller_id, keyed[identity], path)
        for identity, caller_id, path in callers.values_list("output", "task_id", "path")
    ]


def _with_forks(task_id: int) -> Iterator[int]:
    level = [task_id]
    while level:
        yield from level
        level = list(Task.objects.filter(forked_from__in=level).values_list("id", flat=True))


def _note_copies(erasure: Erasure, ids: list[int]) -> None:
    """Report the tasks that share a side effect with these, and drop examples copied from these."""
    lent = Effect.objects.filter(task_id__in=ids).exclude(borrowed_by="")
    originals = Task.objects.filter(id__in=ids, forked_from__isnull=False)
    sharing = {
        *(int(forks.borrower(one)) for one in lent.values_list("borrowed_by", flat=True)),
        *filter(None, originals.values_list("forked_from", flat=True)),
    }
    staying = Task.objects.filter(id__in=sharing).order_by("id").values_list("id", flat=True)
    messages = set(Failure.objects.filter(task_id__in=ids).values_list("message", flat=True))

    @functools.cache
    def is_theirs_alone(example: str) -> bool:
        others = Failure.objects.filter(queries.starts_with("message", example))
        is_theirs = any(one.startswith(example) for one in messages)
        return is_theirs and not others.exclude(task_id__in=ids).exists()

    # A pattern's keywords may come from the same message.
    names = subjects.drop_examples(is_theirs_alone) if messages else []
    add_counts(erasure, Counter(pattern_examples=len(names)))
    note_kept(erasure, [*(f"task {n}" for n in staying), *(f"pattern {name}" for name in names)])


def _forget_child(erasure: Erasure, item: ErasureItem) -> None:
    restore_tasks([item.task_id])
    with connections.atomic():
        if Task.objects.select_for_update().filter(id=item.task_id).values_list("id"):
            add_counts(erasure, rows.forget_child(item.task_id, item.child_id, item.child_path))
        ErasureItem.objects.filter(id=item.pk).update(is_done=True, child_path="")
    announce(item.task_id)


def _forget_last_failures(task_ids: list[int]) -> None:
    """Clear the latest failure of each dependency that these tasks failed on, whoever's it was."""

    def forget(old: Condition) -> Condition:
        return old._replace(last_failure="")

    failures = Failure.objects.filter(task_id__in=task_ids).exclude(dependency="")
    for name in failures.values_list("dependency", flat=True).distinct():
        condition_of(name).update(forget)


def add_counts(erasure: Erasure, counts: Counter[str]) -> None:
    """Add to the receipt's counts of what has been erased."""
    erasure.refresh_from_db(fields=["counts"])
    erasure.counts = json.dumps(counts + Counter(json.loads(erasure.counts)), sort_keys=True)
    erasure.save(update_fields=["counts"])
