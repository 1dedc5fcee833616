"""Tell those who depend on a task that it changed: its parent, and the next in its key's line.

The change and the `unsettled` flag are one write, and the dispatcher sweeps for the flag, so a
crash between the change and these follow-ups loses nothing.
"""

from collections.abc import Callable
from datetime import datetime

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from resilience.db import statements
from resilience.db.database import Duplicate, Row, database, now
from resilience.db.live_updates import announce
from resilience.db.models import Effect, Failure, Question, Task
from resilience.diagnosis.causes import Action
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.statuses import ENDED, OUTCOME_OPEN, EffectState, QuestionState, Status, UndoState


def notify_dependents(task_id: int, ring: Callable[[str], None]) -> None:
    execute = database().execute
    for parent_id, key, status, epoch in execute(statements.READ_DEPENDANTS, (task_id,)):
        moved: list[Row] = []
        if key is not None:
            moved += _admit_next(key)
        if parent_id is not None and status in ENDED:
            moved += execute(statements.WAKE, (parent_id,))
        execute(statements.MARK_SETTLED, (task_id, status, epoch))
        for moved_id, workflow, moved_status in moved:
            announce(moved_id)
            if moved_status == Status.QUEUED:
                ring(workflow)


def _admit_next(key: str) -> list[Row]:
    try:
        return database().execute(statements.ADMIT_NEXT, (key,))
    except Duplicate:
        return []


# Begins the sentence that is added to the reason of a task that wound up its effects.
TALLY = "Effects undone:"


def close_tasks(
    tasks: QuerySet[Task], status: Status, reason: str, *, undo_all: bool = False
) -> list[int]:
    """Fence them and end them. One with effects to settle or undo is queued for that first.

    Returns their ids. They must be announced and settled afterwards.
    """
    ids = list(tasks.values_list("id", flat=True))
    unowned = {"epoch": F("epoch") + 1, "worker_id": None, "wake_at": None, "unsettled": True}
    wiped = {
        "reason": "",
        "step": "",
        "output": None,
        "ended_at": None,
        "asks": False,
        "crashes": 0,
    }
    order = {"closing": status, "closing_reason": reason, "undo_all": undo_all or F("undo_all")}
    # The fence comes first, so that the look at the ledger below misses no intent.
    if not ids or not tasks.filter(id__in=ids).update(
        status=Status.QUEUED, **unowned, **wiped, **order
    ):
        return []
    closing = Task.objects.filter(id__in=ids, closing=status)
    still_open = Question.objects.filter(task__in=closing, state=QuestionState.OPEN)
    still_open.update(state=QuestionState.VOID)
    effects = Effect.objects.filter(task_id=OuterRef("id"))
    happened = effects.filter(state=EffectState.DONE).exclude(
        Q(fate=UndoState.UNDONE) | Q(kind="undo")
    )
    closing.exclude(
        Q(Exists(effects.filter(Q(state__in=OUTCOME_OPEN) | Q(fate=UndoState.UNDOING))))
        | Q(Exists(happened.exclude(sagas="[]")))
        | Q(Exists(happened), undo_all=True)
    ).update(status=status, reason=reason, ended_at=now(), holds_key=False, closing="", **unowned)
    return ids


def cancel_family(task_id: int, reason: str) -> list[int]:
    """A level at a time: once a parent is fenced, it can start no child that this would miss."""
    cancelled, level = [], [task_id]
    while level:
        over = Q(status__in=(Status.SUCCEEDED, Status.CANCELLED)) | Q(closing=Status.CANCELLED)
        cancelled += close_tasks(Task.objects.filter(~over, id__in=level), Status.CANCELLED, reason)
        level = list(Task.objects.filter(parent_id__in=level).values_list("id", flat=True))
    return cancelled


def task_failure(
    task_id: int,
    workflow: str,
    trace_id: str,
    finding: DiagnosedFailure,
    action: Action,
    began_at: datetime | None = None,
) -> Failure:
    """The unsaved record of something that befell a task as a whole."""
    record = finding.as_record(
        action, started_at=began_at, task_id=task_id, name=workflow, trace_id=trace_id
    )
    return Failure(**record._asdict())
