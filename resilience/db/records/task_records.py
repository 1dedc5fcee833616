"""Reads all the signed records of tasks, and signs a task again after an operator's change."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, OuterRef, TextField, Value
from django.db.models.functions import Cast, Replace

from resilience.db.connections import connection
from resilience.db.models import Checkpoint, Effect, Question, Task, Tombstone
from resilience.db.records.checkpoints import Record
from resilience.db.records.hash_chain import Chain, task_link
from resilience.db.records.integrity import TaskRecords, inspect_task
from resilience.db.records.ledger import Entry
from resilience.db.records.questions import QuestionRecord
from resilience.db.records.task_signatures import Signed, SignedTask

_SAVE = "UPDATE resilience_task SET signature = %s WHERE id = %s"


def read_tasks(
    task_ids: Collection[int], archived: Mapping[int, list[Record]] | None = None
) -> Iterator[TaskRecords]:
    """Yield all the signed records of each task, for `inspect_task`.

    `archived` has the checkpoints of the tasks whose checkpoints are not in the database.
    """
    # Read these as stored. A large value's name is its hash, so the value need not be fetched.
    values = (Cast(name, TextField()) for name in ("input", "output"))
    rows = list(Task.objects.filter(id__in=task_ids).values_list(*SignedTask._fields, *values))
    blank = Value("", TextField())
    without_content: list[Any] = [
        blank if name in ("input", "output") else name for name in Record._fields
    ]
    own = {"task_id__in": task_ids}
    answered = Question.objects.filter(**own).exclude(signature="").order_by("id")
    parts: list[tuple[Any, Any]] = [
        (Record, Checkpoint.objects.filter(**own).values_list(*without_content)),
        (Entry, Effect.objects.filter(**own).order_by("id").values_list(*Entry._fields)),
        (QuestionRecord, answered.values_list(*QuestionRecord._fields)),
    ]
    by_task: dict[tuple[Any, int], list[Any]] = defaultdict(list)
    for shape, found in parts:
        for row in found:
            by_task[shape, row[0]].append(shape._make(row))
    children = Task.objects.filter(parent_id__in=task_ids, run=1)
    for parent_id, identity in children.values_list("parent_id", "identity"):
        by_task[Task, parent_id or 0].append(identity)
    named = Effect.objects.filter(**own, kind="child")
    named = named.annotate(identity=Replace("output", Value('"'), output_field=TextField()))
    erased = named.filter(Exists(Tombstone.objects.filter(identity=OuterRef("identity"))))
    for parent_id, identity in erased.values_list("task_id", "identity"):
        by_task[Task, parent_id].append(identity)
    for *columns, given, output in rows:
        task = SignedTask._make(columns)
        checkpoints = (archived or {}).get(task.id, by_task[Record, task.id])
        others = (by_task[shape, task.id] for shape in (Entry, QuestionRecord, Task))
        yield TaskRecords(task, given, output, checkpoints, *others)


@dataclass
class Change:
    """An operator's change to a task: the chain to add records to, and what is to be signed."""

    chain: Chain
    # None if the signature was not valid. It then stays as it is, for `verify` to find.
    signed: Signed | None

    def update_signed(self, **changes: str) -> None:
        """Set these fields of what will be signed, unless the old signature was not valid."""
        self.signed = self.signed and self.signed._replace(**changes)


@contextmanager
def changing(task_ids: Collection[int]) -> Iterator[dict[int, Change]]:
    """Yield a `Change` for each task, and sign the tasks again after the block.

    The caller's transaction must have locked their rows.
    """
    rows = Task.objects.filter(id__in=task_ids).values_list(*SignedTask._fields)
    tasks, changes = list(map(SignedTask._make, rows)), {}
    for task in tasks:
        signed = task.verified()
        heads = (signed and signed.follows) or task_link(task.identity).reference
        changes[task.id] = Change(Chain(heads.split()), signed)
    yield changes
    saved = [
        (task.sign(change.signed._replace(follows=change.chain.heads)), task.id)
        for task, change in zip(tasks, changes.values(), strict=True)
        if change.signed
    ]
    with connection.cursor() as cursor:
        cursor.executemany(_SAVE, saved)


@contextmanager
def removing_from(task_id: int) -> Iterator[None]:
    """Let the block delete some records of a locked task, and then sign the task again.

    The new signature accepts the gaps that the block leaves, and no earlier gaps.
    """
    before = [
        flaw for one in read_tasks([task_id]) for flaw in inspect_task(one).integrity_problems
    ]
    yield
    for one in read_tasks([task_id]):
        after, earlier = inspect_task(one), {flaw.reference for flaw in before}
        accepted = [name for name in after.signed.accepted.split() if name not in earlier]
        with changing([task_id]) as changes:
            # Earlier gaps must stay visible, even if the record that revealed them is now gone.
            changes[task_id].chain = Chain({*after.heads, *earlier} - {""})
            changes[task_id].update_signed(accepted=" ".join(accepted))
