"""Delete tasks' database rows, and what other rows quote from them.

Each function runs inside the caller's transaction.
"""

import json
import secrets
from collections import Counter
from collections.abc import Collection

from django.db.models import Exists, OuterRef, Q

from resilience.archive.erasure.mentions import ERASED
from resilience.archive.step_summaries import StepSummary
from resilience.db import blobs
from resilience.db.models import (
    AuditEntry,
    BlobUse,
    BulkItem,
    BulkJob,
    Checkpoint,
    Effect,
    Event,
    Failure,
    FailureGroup,
    Proposal,
    Question,
    Setting,
    StaleRows,
    Task,
)
from resilience.db.records import ledger
from resilience.db.records.ledger import Entry
from resilience.db.records.task_records import removing_from
from resilience.statuses import EffectState, Status, UndoState
from resilience.tasks.stored_values import StoredValues
from resilience.tasks.transitions import replay_from_start

_NAMES = {
    "Task": "tasks",
    "Checkpoint": "checkpoints",
    "Effect": "effects",
    "Event": "events",
    "Failure": "failures",
    "Question": "inbox_items",
    "Proposal": "proposed_edits",
    "ModelCall": "model_calls",
    "LastGood": "last_good_values",
    "Feedback": "ratings",
}


def delete_tasks(task_ids: Collection[int], *, keeps_audit: bool) -> Counter[str]:
    """Delete locked tasks with all their rows, and return the counts by kind of record.

    A pass in progress can write no more, since its writes are fenced on the task's row.
    """
    tasks, counts = Task.objects.filter(id__in=task_ids), Counter[str]()
    archived = list(tasks.filter(bundle_id__isnull=False).values_list("id", "bundle_id", "outline"))
    StaleRows.objects.bulk_create(
        StaleRows(task_id=n, bundle_id=bundle) for n, bundle, _ in archived
    )
    StaleRows.objects.filter(task_id__in=task_ids).update(is_erased=True)
    counts["checkpoints"] = sum(StepSummary.read(summary).rows for *_, summary in archived)
    held = BlobUse.objects.filter(
        Q(task_id__in=task_ids) | Q(task_id=0, identity__in=tasks.values("identity"))
    )
    named = (digest for _, digest in blobs.files_beside_checkpoints(Q(task_id__in=task_ids)))
    blobs.forget_uploads([*held.values_list("digest", flat=True), *named])
    held.delete()
    counts["business_keys_kept"] = _keep_reservations(task_ids)
    entries = AuditEntry.objects.filter(task_id__in=task_ids)
    # Who did what and when is not the subject's data.
    blank = dict.fromkeys(("target", "reason", "before", "after"), "")
    counts["audit_entries"] = entries.update(**blank) if keeps_audit else entries.delete()[0]
    BulkItem.objects.filter(task_id__in=task_ids).exclude(skipped_for="").update(skipped_for=ERASED)
    failures = list(Failure.objects.filter(task_id__in=task_ids).values_list("id", flat=True))
    keys = list(tasks.filter(holds_key=True).values_list("concurrency_key", flat=True))
    if not keeps_audit and tasks.exclude(key=None).exists():
        _note_freed_keys()
    for label, count in tasks.only("id").delete()[1].items():
        counts[_NAMES.get(label.partition(".")[2], "other_rows")] += count
    _resample_groups(failures)
    # The dispatchers then admit the next task that waits for each concurrency key.
    Task.objects.filter(concurrency_key__in=keys, status=Status.QUEUED).update(must_notify=True)
    return counts


def forget_child(parent_id: int, child_id: int, path: str) -> Counter[str]:
    """Remove an erased child's data from its parent, and return the counts by kind of record.

    The parent stays. When it is replayed, it finds the child's tombstone, and that step fails.
    """
    awaited = Q(kind="workflow", input=json.dumps({"task": str(child_id)}, separators=(",", ":")))
    own = Checkpoint.objects.filter(task_id=parent_id)
    paths = {path, *own.filter(awaited).values_list("path", flat=True)}
    at_those = {"task_id": parent_id, "path__in": paths}
    failures = list(Failure.objects.filter(**at_those).values_list("id", flat=True))
    counts = Counter[str]()
    with removing_from(parent_id):
        for model in (Checkpoint, Failure, Proposal, Question):
            counts[_NAMES[model.__name__]] = model._default_manager.filter(**at_those).delete()[0]
    # Any of the parent's events may quote the child.
    counts["events"] = Event.objects.filter(task_id=parent_id).delete()[0]
    _resample_groups(failures)
    entries = AuditEntry.objects.filter(task_id=parent_id, target__in=paths)
    counts["audit_entries"] = entries.update(reason="", before="", after="")
    StaleRows.objects.filter(task_id=parent_id).update(is_erased=True)
    parent = Task.objects.filter(id=parent_id)
    for column in ("reason", "degraded", "closing_reason"):
        quoting = parent.filter(**{f"{column}__contains": f"task {child_id}: "})
        quoting.update(**{column: f"It was about task {child_id}, which has been erased."})
    replay_from_start(parent)
    return counts


def jobs_of(task_ids: Collection[int]) -> list[int]:
    """Return the ids of the bulk jobs that include any of these tasks."""
    items = BulkItem.objects.filter(task_id__in=task_ids)
    return list(items.values_list("job_id", flat=True).distinct())


def blank_jobs(job_ids: Collection[int], deleted_ids: Collection[int]) -> int:
    """Erase the reason and search texts of each bulk job whose last tasks are being deleted.

    Such a job was about those tasks. Returns how many jobs were changed.
    """
    count, exists = 0, Exists(Task.objects.filter(id=OuterRef("task_id")))
    for job in BulkJob.objects.select_for_update().filter(id__in=job_ids).order_by("id"):
        staying = BulkItem.objects.filter(exists, job=job).exclude(task_id__in=deleted_ids)
        # Search from the highest id, since tasks are deleted in the order of their ids.
        if staying.order_by("-task_id").first():
            continue
        filters = json.loads(job.filters)
        filters |= {name: ERASED for name in ("subject", "key", "search") if name in filters}
        BulkJob.objects.filter(id=job.pk).update(reason=ERASED, filters=json.dumps(filters))
        for entry in AuditEntry.objects.filter(task_id=None, target=f"job {job.pk}"):
            if "filters" in (after := json.loads(entry.after or "{}")):
                entry.after = json.dumps(after | {"filters": filters})
            entry.reason = entry.reason and ERASED
            entry.save()
        count += 1
    return count


def _keep_reservations(task_ids: Collection[int]) -> int:
    """Empty and keep each ledger entry that has held a business key, or holds an entity's state.

    Such an entry outlives its task. It keeps an idempotency key that came from the business key, so
    that no later call takes that key and looks to the target like a repeat.
    """
    holding = Effect.objects.filter(
        Q(lock__isnull=False) | Q(move__isnull=False) | ~Q(business_hash=""), task_id__in=task_ids
    )
    rows = list(holding.select_for_update().values_list("id", *Entry._fields))
    # An entry's arguments may be copied from one that is about to be emptied.
    values = StoredValues()
    is_valid = [values.with_arguments(Entry(*row[1:])).has_valid_signature for row in rows]
    for (row_id, *fields), was_valid in zip(rows, is_valid, strict=True):
        entry = Entry(*fields)
        times = (entry.first_sent_at, entry.sent_at, entry.lands_by_at)
        key = entry.key if entry.business_hash else secrets.token_hex(16)
        kept = Entry(0, key, 0, entry.kind, entry.name, "", "", "[]", "", "{}", *times)
        kept = kept.changed(
            # An effect with an unknown outcome may have happened, and nobody can now find out.
            state=EffectState.DONE.value,
            fate=UndoState.KEPT.value,
            borrowed_by=ERASED,
            lock=entry.lock,
            business_hash=entry.business_hash,
            entity=entry.entity and ledger.erased_name(entry.entity),
            **{name: getattr(entry, name) for name in ("move", "move_from", "move_to")},
        )
        # A forged entry must not come out of this with a good signature.
        kept = kept if was_valid else kept._replace(signature="")
        Effect.objects.filter(id=row_id).update(**kept._asdict())
    return len(rows)


def _note_freed_keys() -> None:
    """Advance the key generation, so that a task that reuses a key gets new idempotency keys."""
    generation = Setting.objects.select_for_update().get_or_create(
        name=Setting.KEY_GENERATION, defaults={"value": "0"}
    )[0]
    Setting.write(Setting.KEY_GENERATION, str(int(generation.value) + 1))


def _resample_groups(deleted_failures: list[int]) -> None:
    """Make each failure group that quotes a deleted failure quote its latest remaining one."""
    for start in range(0, len(deleted_failures), 5_000):
        some = deleted_failures[start : start + 5_000]
        for group in FailureGroup.objects.select_for_update().filter(latest_id__in=some):
            others = Failure.objects.filter(group=group).order_by("-id")
            latest = others.values_list("id", "message").first()
            group.latest_id, group.message = latest or (group.latest_id, ERASED)
            group.save()
