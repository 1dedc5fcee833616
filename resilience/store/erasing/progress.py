"""Carry out an erasure a piece at a time. What is left to do is in the database, so any process
can go on after a crash. The caller holds the archive's lock for each piece."""

import json
from collections import Counter
from collections.abc import Iterable

from django.db.models import Q

from resilience.policy.breakers import Condition
from resilience.policy.errors import Missing, Restoring
from resilience.store import blobs, transaction
from resilience.store.archive import bundles, merging
from resilience.store.archive.reading import bring_back
from resilience.store.caches import cache
from resilience.store.changes import announce
from resilience.store.config import config
from resilience.store.dependencies import condition_of
from resilience.store.erasing import rows
from resilience.store.keyring import keyring
from resilience.store.models import Erasure, ErasureItem, Failure, Task, Tombstone
from resilience.store.transaction import connection

RETENTION = "retention"
_BATCH = 500
# Rebuilding a larger file would keep workers waiting for too long.
_LARGEST_REBUILT_BYTES = 256 * 1024 * 1024


def add_tasks(erasure: Erasure, task_ids: Iterable[int]) -> None:
    items = (ErasureItem(erasure=erasure, task_id=task_id) for task_id in task_ids)
    ErasureItem.objects.bulk_create(items, batch_size=_BATCH, ignore_conflicts=True)


def erase_some(erasure: Erasure) -> bool:
    """From the database. Returns False if no task was left."""
    keyring()
    pending = ErasureItem.objects.filter(erasure=erasure, is_done=False, child_id=0)
    if ids := list(pending.order_by("task_id").values_list("task_id", flat=True)[:_BATCH]):
        _erase(erasure, ids)
    return bool(ids)


def do_a_piece(erasure: Erasure) -> bool:
    """Returns False once nothing is left. It raises what is in its way when only that is."""
    if erase_some(erasure):
        return True
    bundles.sweep()
    waiting = None
    for item in ErasureItem.objects.filter(erasure=erasure, is_done=False).order_by("id")[:_BATCH]:
        try:
            _forget_child(erasure, item)
            return True
        except (Restoring, Missing) as error:
            waiting = error
    for merge in merging.purges():
        try:
            bundles.rewrite(*merge)
            _add(erasure, Counter(bundles_rewritten=1))
            return True
        except (Restoring, Missing) as error:
            waiting = error
    _add(erasure, Counter(large_values_and_files=blobs.remove_unheld()))
    ids = list(ErasureItem.objects.filter(erasure=erasure).values_list("task_id", flat=True))
    cached = sum(cache().forget(ids[n : n + _BATCH]) for n in range(0, len(ids), _BATCH))
    _add(erasure, Counter(cached_copies=cached))
    if waiting:
        raise waiting
    return False


def wipe_free_space() -> bool:
    """SQLite's log and the gaps in its pages still have the old rows. False if it was busy."""
    if not config().embedded:
        return True
    with connection.cursor() as cursor:
        if config().sqlite_path.stat().st_size <= _LARGEST_REBUILT_BYTES:
            cursor.execute("VACUUM")
        return not cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _erase(erasure: Erasure, ids: list[int]) -> None:
    tasks, is_asked_for = Task.objects.filter(id__in=ids), erasure.kind != RETENTION
    if is_asked_for:
        # Committed first, so that a start sees either the task or its tombstone.
        findable = tasks.filter(Q(key__isnull=False) | Q(parent_id__isnull=False))
        stones = [Tombstone(identity) for identity in findable.values_list("identity", flat=True)]
        Tombstone.objects.bulk_create(stones, ignore_conflicts=True)
    _forget_last_failures(ids)
    with transaction.atomic():
        # Once they are locked, none can start a child or be forked.
        locked = list(tasks.select_for_update().order_by("id").values_list("id", "ended_at"))
        if is_asked_for:
            _add_relatives(erasure, ids)
        # One that was resumed since it was chosen for final deletion stays.
        going = [task_id for task_id, ended_at in locked if is_asked_for or ended_at]
        _add(erasure, rows.delete_tasks(going, keeps_audit=is_asked_for))
        ErasureItem.objects.filter(erasure=erasure, child_id=0, task_id__in=ids).update(
            is_done=True
        )
    for task_id in ids:
        announce(task_id)


def _add_relatives(erasure: Erasure, ids: list[int]) -> None:
    tasks = Task.objects.filter(id__in=ids)
    refreshes = Q(trace_id__in=tasks.values("trace_id"), workflow__endswith=".refresh")
    # A caller's one trace may span the tasks of many subjects.
    refreshes &= Q(subject__in=tasks.values("subject")) | Q(subject=None)
    for kin in (Q(parent_id__in=ids), Q(forked_from__in=ids), refreshes):
        add_tasks(erasure, Task.objects.filter(kin).values_list("id", flat=True))
    going = ErasureItem.objects.filter(erasure=erasure, child_id=0).values("task_id")
    orphaning = tasks.filter(parent_id__isnull=False).exclude(parent_id__in=going)
    for child_id, parent_id, path in orphaning.values_list("id", "parent_id", "parent_path"):
        level = [parent_id or 0]
        while level:
            ErasureItem.objects.bulk_create(
                [
                    ErasureItem(erasure=erasure, task_id=n, child_id=child_id, child_path=path)
                    for n in level
                ],
                ignore_conflicts=True,
            )
            level = list(Task.objects.filter(forked_from__in=level).values_list("id", flat=True))


def _forget_child(erasure: Erasure, item: ErasureItem) -> None:
    bring_back([item.task_id])
    with transaction.atomic():
        if Task.objects.select_for_update().filter(id=item.task_id).values_list("id"):
            _add(erasure, rows.forget_child(item.task_id, item.child_id, item.child_path))
        ErasureItem.objects.filter(id=item.pk).update(is_done=True, child_path="")
    announce(item.task_id)


def _forget_last_failures(task_ids: list[int]) -> None:
    """A dependency quotes its latest failure, whoever's that was."""

    def forget(old: Condition) -> Condition:
        return old._replace(last_failure="")

    met = Failure.objects.filter(task_id__in=task_ids).exclude(dependency="")
    for name in met.values_list("dependency", flat=True).distinct():
        condition_of(name).update(forget)


def _add(erasure: Erasure, counts: Counter[str]) -> None:
    erasure.refresh_from_db(fields=["counts"])
    erasure.counts = json.dumps(counts + Counter(json.loads(erasure.counts)), sort_keys=True)
    erasure.save(update_fields=["counts"])
