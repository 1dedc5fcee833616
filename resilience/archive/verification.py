"""Check the signature of every task and record, and that no record is missing or out of date."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from django.db.models import Count, Max, QuerySet

from resilience.access.actors import Actor, Role
from resilience.access.masking import masked
from resilience.archive.compaction import live_bundles
from resilience.archive.restoring import archived_records, was_archived
from resilience.archive.step_summaries import StepSummary
from resilience.db import connections
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Effect, Task
from resilience.db.records.checkpoints import Record, Verdict, verify
from resilience.db.records.integrity import IntegrityProblem, inspect_task
from resilience.db.records.task_records import read_tasks
from resilience.errors import Missing, Restoring
from resilience.monitoring.effect_list import entries
from resilience.monitoring.task_list import find_task
from resilience.tasks.checkpoints import stored_records
from resilience.tasks.stored_values import StoredValues

_GAP = "an earlier revision is missing"
_BATCH_ROWS = 900
_TASKS_AT_ONCE = 200
_BATCH_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class Fault:
    """A record that failed verification, and what is wrong with it."""

    task: str
    path: str
    revision: int
    problem: str


@dataclass
class Verification:
    """The result of a verification: how many records were checked, and the faults found."""

    checked: int = 0
    effects_checked: int = 0
    # How many checkpoints were not checked, because they are in deep storage.
    unread: int = 0
    faults: list[Fault] = field(default_factory=list)


def verify_checkpoints(
    actor: Actor, task_id: str | None = None, progress: Callable[[int], object] | None = None
) -> Verification:
    """Check the signatures and completeness of one task's records, or of every task's."""
    if task_id is None:
        actor.require(Role.VIEWER)
    chosen_task = {} if task_id is None else {"id": find_task(actor, task_id).pk}
    chosen = {"task_id": chosen_task["id"]} if chosen_task else {}
    checkpoints = Checkpoint.objects.filter(**chosen)
    result, keys = Verification(), keyring()
    archived = () if task_id else _archived_batches(result)
    for batch in chain(_batches(checkpoints), archived):
        for record in batch:
            result.checked += 1
            if (verdict := verify(keys, record)) is not Verdict.VALID:
                result.faults.append(
                    Fault(str(record.task_id), record.path, record.revision, verdict)
                )
        if progress:
            progress(result.checked)
    if chosen and was_archived(chosen["task_id"]):
        return verify_checkpoints(actor, task_id, progress)
    steps = checkpoints.values_list("task_id", "path").annotate(last=Max("revision"))
    for task, path, last in steps.filter(last__gt=Count("id")):
        result.faults.append(Fault(str(task), path, last, _GAP))
    for entry in entries(Effect.objects.filter(**chosen)):
        result.effects_checked += 1
        if not entry.has_valid_signature:
            problem = "its entry in the ledger does not match its signature"
            result.faults.append(Fault(str(entry.task_id), entry.path, 0, problem))
    for some in _task_batches(Task.objects.filter(bundle_id=None, **chosen_task)):
        result.faults += _task_faults(some)
    return masked(actor, result, {int(fault.task) for fault in result.faults})


def _archived_batches(result: Verification) -> Iterator[Iterable[Record]]:
    """Yield the checkpoints of each bundle without restoring them.

    Whatever cannot be read or is missing is recorded in `result`.
    """
    for bundle in live_bundles():
        tasks = dict(Task.objects.filter(bundle_id=bundle.pk).values_list("id", "outline"))
        try:
            found = archived_records(tasks)
        except Restoring:
            result.unread += sum(StepSummary.read(summary).rows for summary in tasks.values())
        except Missing as error:
            result.faults += [Fault(str(n), "", 0, str(error).rstrip(".")) for n in tasks]
        else:
            counts = Counter(record[:2] for record in found)
            result.faults += [
                Fault(str(task), path, last, _GAP)
                for (task, path), last in {one[:2]: one.revision for one in found}.items()
                if last > counts[task, path]
            ]
            by_task: dict[int, list[Record]] = {number: [] for number in tasks}
            for record in found:
                by_task[record.task_id].append(record)
            for some in _task_batches(Task.objects.filter(bundle_id=bundle.pk)):
                result.faults += _task_faults(some, by_task)
            yield map(StoredValues(found).with_output, found)


def _task_batches(tasks: QuerySet[Task]) -> Iterator[list[int]]:
    ids, after = tasks.order_by("id").values_list("id", flat=True), 0
    while some := list(ids.filter(id__gt=after)[:_TASKS_AT_ONCE]):
        yield some
        after = some[-1]


def _task_faults(
    task_ids: list[int], archived: dict[int, list[Record]] | None = None
) -> Iterator[Fault]:
    for stored in read_tasks(task_ids, archived):
        number = stored.task.id
        for answer in stored.answers:
            if not answer.has_valid_signature:
                yield Fault(str(number), answer.path, 0, "its answer does not match its signature")
        if inspect_task(stored).integrity_problems:
            yield from (
                Fault(str(number), one.path, 0, one.problem) for one in _recheck_under_lock(number)
            )


def _recheck_under_lock(task_id: int) -> list[IntegrityProblem]:
    """Return a task's integrity problems, read while the task is locked.

    Without the lock, a task that is running or being archived may only seem to have a gap.
    """
    with connections.atomic(uses_archive=True):
        task = Task.objects.select_for_update().filter(id=task_id)
        is_archived = any(task.values_list("bundle_id", flat=True))
        found = read_tasks([task_id], {task_id: archived_records([task_id])} if is_archived else {})
        return [one for stored in found for one in inspect_task(stored).integrity_problems]


def _batches(checkpoints: QuerySet[Checkpoint]) -> Iterator[Iterable[Record]]:
    after, values = 0, StoredValues()
    while sizes := list(
        checkpoints.filter(id__gt=after).order_by("id").values_list("id", "size")[:_BATCH_ROWS]
    ):
        first, total = sizes[0][0], 0
        for after, size in sizes:  # noqa: B007 - the last id reached ends the batch
            total += size
            if total > _BATCH_BYTES:
                break
        batch = checkpoints.filter(id__range=(first, after)).order_by("id")
        yield map(values.with_output, stored_records(batch, with_input=False))
