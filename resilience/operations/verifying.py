"""Check the signature of every checkpoint and effect, and that no revision is missing."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from django.db.models import Count, Max, QuerySet

from resilience.operations.actors import Actor, Role
from resilience.operations.effects import entries
from resilience.operations.masking import masked
from resilience.operations.revisions import records
from resilience.operations.tasks import find_task
from resilience.policy.errors import Missing, Restoring
from resilience.store.archive.merging import live
from resilience.store.archive.outlines import Outline
from resilience.store.archive.reading import archived_records, with_values
from resilience.store.archive.touching import was_archived
from resilience.store.checkpoints import Record, Verdict, verify
from resilience.store.keyring import keyring
from resilience.store.models import Checkpoint, Effect, Task

_GAP = "an earlier revision is missing"
_BATCH_ROWS = 900
_BATCH_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class Fault:
    task: str
    path: str
    revision: int
    problem: str


@dataclass
class Verification:
    checked: int = 0
    effects_checked: int = 0
    # Checkpoints in deep storage, which would have to be restored first.
    unread: int = 0
    faults: list[Fault] = field(default_factory=list)


def verify_checkpoints(
    actor: Actor, task_id: str | None = None, progress: Callable[[int], object] | None = None
) -> Verification:
    if task_id is None:
        actor.require(Role.VIEWER)
    chosen = {} if task_id is None else {"task_id": find_task(actor, task_id).pk}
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
        if not entry.is_genuine:
            problem = "its entry in the ledger does not match its signature"
            result.faults.append(Fault(str(entry.task_id), entry.path, 0, problem))
    return masked(actor, result, {int(fault.task) for fault in result.faults})


def _archived_batches(result: Verification) -> Iterator[Iterable[Record]]:
    """Read where they are. It notes in `result` whatever it cannot read, or finds missing."""
    for bundle in live():
        tasks = dict(Task.objects.filter(bundle_id=bundle.pk).values_list("id", "outline"))
        try:
            found = archived_records(tasks)
        except Restoring:
            result.unread += sum(Outline.read(outline).rows for outline in tasks.values())
        except Missing as loss:
            result.faults += [Fault(str(n), "", 0, str(loss).rstrip(".")) for n in tasks]
        else:
            counts = Counter(record[:2] for record in found)
            result.faults += [
                Fault(str(task), path, last, _GAP)
                for (task, path), last in {one[:2]: one.revision for one in found}.items()
                if last > counts[task, path]
            ]
            yield map(with_values, found)


def _batches(checkpoints: QuerySet[Checkpoint]) -> Iterator[list[Record]]:
    after = 0
    while sizes := list(
        checkpoints.filter(id__gt=after).order_by("id").values_list("id", "size")[:_BATCH_ROWS]
    ):
        first, total = sizes[0][0], 0
        for after, size in sizes:  # noqa: B007 - the last id reached ends the batch
            total += size
            if total > _BATCH_BYTES:
                break
        yield list(records(checkpoints.filter(id__range=(first, after)), with_input=False))
