"""Every change of a task's status: whether it is allowed, and which columns it resets.

Workers change a status with single SQL statements. Operators' changes use the ORM, inside a
transaction that has locked the task. A change of the epoch fences the pass that was running.
"""

import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from django.db.models import (
    BigIntegerField,
    Case,
    Exists,
    F,
    OuterRef,
    Q,
    QuerySet,
    TextField,
    Value,
    When,
)
from django.db.models.functions import Coalesce

from resilience.db.connections import on_commit
from resilience.db.database import Duplicate, Row, database, now
from resilience.db.live_updates import announce
from resilience.db.models import Effect, Question, Restart, Task
from resilience.db.per_process import per_process
from resilience.db.statements import Claim, columns
from resilience.diagnosis.counting import mark_for_recount
from resilience.errors import Conflict
from resilience.fallback_rules.first_outcomes import keep_first_outcomes
from resilience.liveness import ALONE_AFTER, HOLD_AFTER, SUSPECT_AFTER
from resilience.statuses import ENDED, MOVING, QuestionKind, QuestionState, Status
from resilience.tasks import runs

# Tells the workers that a task of the named workflow is ready.
Notify = Callable[[str], None]

DELAYED = "It was started with a delay."

# The tasks that each of an operator's actions changes. A task that is held for an answer goes on
# when it gets the answer, and no sooner.
RESUMABLE = Q(status=Status.FAILED) | Q(status=Status.HELD, asks=False)
PAUSABLE = Q(status__in=MOVING)
CANCELLABLE = ~Q(status__in=(Status.SUCCEEDED, Status.CANCELLED)) & ~Q(closing=Status.CANCELLED)
CAN_ROLL_BACK = Q(status__in=(Status.FAILED, Status.CANCELLED))
CHANGEABLE = ~Q(status=Status.CANCELLED) & Q(closing="", continued=False)

# No pass may write for the task any more, and no timer will wake it.
_FENCED = {"epoch": F("epoch") + 1, "worker_id": None, "wake_at": None}
_NO_REASON_TO_HOLD = {"asks": False, "is_paused": False}
_NO_LAST_PASS = {"step": "", "output": None, "ended_at": None, "crashes": 0, **_NO_REASON_TO_HOLD}


# Changes that workers make.


def epoch_step() -> int:
    """A random amount that a claim adds to the epoch, so that no epoch repeats after a failover."""
    return 1 + secrets.randbelow(_EPOCHS - 1)


def next_epoch(epoch: int, step: int) -> int:
    """Return the epoch that a claim or a parking pass with this step gives a task."""
    return (epoch + step) % _EPOCHS


# By task: how to tell a pass in this process, with calls that wait, its new count of wake-ups.
waiting_here: dict[int, Callable[[int], None]] = {}
# A task's id, and its id, status and epoch as they were when its dependents were notified.
_Seen = tuple[int, str]

# A worker looks for ready tasks three times in this long.
_RESERVED_FOR = timedelta(seconds=0.3)
_NOT_RESERVED = """(parked_by IS NULL OR parked_by = $1 OR reserved_until <= $2
    OR parked_by NOT IN (SELECT id FROM resilience_worker))"""
# Half of what a bigint holds, so that adding a step cannot overflow.
_EPOCHS = 2**62
_READY = "status = 'queued' AND (concurrency_key IS NULL OR holds_key)"
# As the partial index has it.
_HAS_CRASHED = "crashes > 0 AND ended_at IS NULL"
_CHANGED = "status, must_notify, parent_id, concurrency_key, epoch"
_HAS_DEPENDENTS = "(parent_id IS NOT NULL OR concurrency_key IS NOT NULL)"


def _claim(condition: str, crashes: str = "crashes") -> str:
    return f"""
    WITH chosen AS MATERIALIZED (
        SELECT id FROM resilience_task
        WHERE {_READY} AND workflow = ANY($3::text[]) AND {condition} AND {_NOT_RESERVED}
            AND workflow NOT IN (SELECT workflow FROM resilience_workflowpause)
            AND EXISTS (SELECT 1 FROM resilience_worker WHERE id = $1)
        ORDER BY priority DESC, id LIMIT $4 FOR UPDATE SKIP LOCKED)
    UPDATE resilience_task
    SET status = 'running', worker_id = $1, epoch = (epoch + $5) % {_EPOCHS}, reason = '',
        step = '', asks = FALSE, parked_by = NULL, crashes = {crashes},
        started_at = COALESCE(started_at, $2)
    WHERE id IN (SELECT id FROM chosen)
    RETURNING {columns(Claim).replace('"is_first"', "epoch = $5")}"""


# Each takes the worker, the time, the workflows that it serves, the most tasks to claim, and an
# `epoch_step`.
CLAIM = _claim(f"crashes < {SUSPECT_AFTER}")
CLAIM_SUSPECTS = _claim(
    f"{_HAS_CRASHED} AND crashes >= {SUSPECT_AFTER} AND crashes < {ALONE_AFTER}"
)
# This task first waits for the worker's other tasks to leave. A crash meanwhile is not its fault.
CLAIM_ALONE = _claim(f"{_HAS_CRASHED} AND crashes >= {ALONE_AFTER}", crashes=f"{ALONE_AFTER - 1}")
CLAIM_FAMILY = _claim("(id = $6 OR root_id = $6)")

BEGIN_ALONE = f"""
    UPDATE resilience_task SET crashes = {ALONE_AFTER} WHERE id = $1 AND epoch = $2 RETURNING id"""

# Takes the task, its epoch, the wake-ups seen at the claim, how the pass ended, the step of the
# epoch, and the reservation.
# A pause leaves the epoch alone, so the status is checked too.
_END_PASS = f"""
    UPDATE resilience_task
    SET status = CASE WHEN ($4 = 'waiting' OR $13) AND wakeups <> $3 THEN 'queued' ELSE $4 END,
        wake_at = CASE WHEN wakeups = $3 THEN $5::timestamptz END,
        ended_at = $6::timestamptz, holds_key = holds_key AND $6 IS NULL,
        must_notify = $6 IS NOT NULL AND {_HAS_DEPENDENTS},
        reason = $7, step = $8, output = $9, degraded = $10, escaped = $11, unreached = $12,
        asks = $13, closing = $14, closing_reason = $15, signature = COALESCE($16, signature),
        worker_id = NULL, epoch = (epoch + $17) % {_EPOCHS}, crashes = 0,
        parked_by = $18, reserved_until = $19::timestamptz
    WHERE id = $1 AND epoch = $2 AND status = 'running' RETURNING {_CHANGED}"""

_RELEASE = f"""
    UPDATE resilience_task
    SET status = CASE WHEN status = 'running' THEN 'queued' ELSE status END,
        signature = COALESCE($3, signature), worker_id = NULL, epoch = epoch + 1
    WHERE id = $1 AND epoch = $2 AND worker_id IS NOT NULL RETURNING {_CHANGED}"""

_PROGRESS = """(
    (SELECT count(*) FROM resilience_checkpoint WHERE task_id = resilience_task.id)
    + (SELECT count(*) FROM resilience_effect
       WHERE task_id = resilience_task.id AND state = 'done'))"""
_CRASHES = f"CASE WHEN {_PROGRESS} = progress THEN crashes + 1 ELSE 1 END"
_GIVES_UP = f"status = 'running' AND {_CRASHES} >= {HOLD_AFTER}"

# Takes the reason to give a task that is held.
_RECLAIM_ORPHANS = f"""
    WITH orphan AS MATERIALIZED (
        SELECT id FROM resilience_task t
        WHERE worker_id IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM resilience_worker w WHERE w.id = t.worker_id)
        FOR UPDATE SKIP LOCKED)
    UPDATE resilience_task
    SET status = CASE WHEN {_GIVES_UP} THEN 'held' WHEN status = 'running' THEN 'queued'
            ELSE status END,
        reason = CASE WHEN {_GIVES_UP} THEN $1 ELSE reason END,
        crashes = {_CRASHES}, progress = {_PROGRESS}, worker_id = NULL, epoch = epoch + 1
    WHERE id IN (SELECT id FROM orphan) AND worker_id IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM resilience_worker w WHERE w.id = resilience_task.worker_id)
    RETURNING id, workflow, trace_id, status"""

_WAKE_DUE = """
    WITH due AS MATERIALIZED (
        SELECT id FROM resilience_task WHERE wake_at <= $1
        ORDER BY wake_at LIMIT 1000 FOR UPDATE SKIP LOCKED)
    UPDATE resilience_task
    SET status = 'queued', wake_at = NULL, reason = '', step = '', reserved_until = $2,
        must_notify = concurrency_key IS NOT NULL AND NOT holds_key
    WHERE id IN (SELECT id FROM due) RETURNING id, must_notify"""

# Takes the task and the end of its reservation. The count of wake-ups rises even while it runs.
_WAKE = """
    UPDATE resilience_task
    SET wakeups = wakeups + 1, wake_at = NULL, reserved_until = $2,
        status = CASE WHEN status = 'waiting' OR (status = 'held' AND asks) THEN 'queued'
            ELSE status END
    WHERE id = $1 AND ended_at IS NULL RETURNING id, workflow, status, wakeups"""

# Takes a concurrency key. Two callers may choose two tasks; the unique index refuses the second.
_ADMIT_NEXT = """
    UPDATE resilience_task SET holds_key = TRUE
    WHERE id = (SELECT id FROM resilience_task
                WHERE concurrency_key = $1 AND status = 'queued'
                ORDER BY priority DESC, id LIMIT 1)
        AND status = 'queued'
        AND NOT EXISTS (SELECT 1 FROM resilience_task WHERE concurrency_key = $1 AND holds_key)
    RETURNING id, workflow, status"""

_READ_CHANGED = f"SELECT {_CHANGED} FROM resilience_task WHERE id = $1"

# Takes both parts of each `_Seen`. Waiting for several locks could deadlock, so a task that is
# locked keeps its flag, and notifies once more.
_MARK_NOTIFIED = """
    UPDATE resilience_task SET must_notify = FALSE WHERE id IN (
        SELECT id FROM resilience_task
        WHERE id = ANY($1::bigint[]) AND id || ' ' || status || ' ' || epoch = ANY($2::text[])
        FOR UPDATE SKIP LOCKED)
    RETURNING id"""


class PassResult(NamedTuple):
    """How a pass ended, as the columns that `_END_PASS` takes."""

    status: str
    wake_at: datetime | None
    ended_at: datetime | None
    reason: str
    step: str
    output: str | None
    degraded: str
    escaped: str
    unreached: str
    asks: bool
    closing: str
    closing_reason: str
    signature: str | None


class Changed(NamedTuple):
    """A task's state after a change, such as the end of its pass."""

    status: str
    must_notify: bool
    parent_id: int | None = None
    concurrency_key: str | None = None
    epoch: int = 0


class Parked(NamedTuple):
    """How a pass that stays in memory leaves its task."""

    # Random, so that the next claim's epoch proves that no failover has lost the pass's writes.
    epoch_step: int
    # Whether its worker gets the first chance to claim the task.
    is_reserved: bool


def end_pass(claim: Claim, result: PassResult, parked: Parked | None = None) -> Changed | None:
    """Store how a pass ended. Returns None if the task was paused or taken away meanwhile."""
    step, is_reserved = parked or (1, False)
    reservation = (claim.worker_id, now() + _RESERVED_FOR) if is_reserved else (None, None)
    values = (claim.id, claim.epoch, claim.wakeups, *result, step, *reservation)
    rows = database().execute(_END_PASS, values)
    return Changed(*rows[0]) if rows else None


def end_run(claim: Claim, result: PassResult) -> Task | None:
    """End a run that continues as new, inside the transaction that creates the next run.

    Returns the run, or None if it was paused or taken away meanwhile. Its dependents are not
    notified, since the next run takes over its parent and its concurrency key.
    """
    first = Coalesce("first_run_id", "id", output_field=BigIntegerField())
    running = Task.objects.filter(id=claim.id, epoch=claim.epoch, status=Status.RUNNING)
    ended = result._asdict() | _FENCED | {"crashes": 0, "holds_key": False, "must_notify": False}
    if running.update(**ended, continued=True, first_run_id=first):
        return Task.objects.defer("input", "output").get(id=claim.id)
    return None


def release(claim: Claim, signature: str | None = None) -> Changed | None:
    """Give a claimed task back to the queue. A paused one stays held."""
    rows = database().execute(_RELEASE, (claim.id, claim.epoch, signature))
    return Changed(*rows[0]) if rows else None


def reclaim_orphans(reason_to_hold: str) -> list[Row]:
    """Queue the tasks of dead workers, or hold those that keep killing workers.

    Returns the id, workflow, trace id and new status of each.
    """
    return database().execute(_RECLAIM_ORPHANS, (reason_to_hold,))


def wake_due(notify: Notify) -> None:
    """Queue the waiting tasks whose timers have run out."""
    for task_id, must_notify in database().execute(_WAKE_DUE, (now(), now() + _RESERVED_FOR)):
        announce(task_id)
        if must_notify:
            notify_dependents(task_id, notify)


def wake(task_id: int, notify: Notify) -> bool:
    """Queue a task that waits, or is held for an answer. Returns whether the task will go on."""
    rows = _wake(task_id)
    _publish(rows, notify)
    return any(status in MOVING for _, _, status in rows)


def notify_dependents(task_id: int, notify: Notify, changed: Changed | None = None) -> None:
    """Wake a changed task's parent, and admit the next task with its concurrency key.

    The change itself sets `must_notify`, and a maintenance job looks for that flag. So a crash
    between the change and this call loses nothing. `changed` saves reading the task again.
    """
    rows: Sequence[Row] = [changed] if changed else database().execute(_READ_CHANGED, (task_id,))
    for status, _, parent_id, key, epoch in rows:
        if key is not None:
            _publish(_admit_next(key), notify)
        seen = task_id, f"{task_id} {status} {epoch}"
        if parent_id is not None and status in ENDED:
            _wake_parent(parent_id, seen, notify)
        else:
            _mark_notified([seen])


@per_process
def _wakes_in_progress() -> tuple[threading.Lock, dict[int, list[_Seen]]]:
    """Return the ended children of each parent that a thread is waking, with their lock."""
    return threading.Lock(), {}


def _wake_parent(parent_id: int, child: _Seen, notify: Notify) -> None:
    """Wake a parent, or leave that to the thread that is at it. Children share the statements."""
    lock, ended = _wakes_in_progress()
    with lock:
        children = ended.setdefault(parent_id, [])
        children.append(child)
        if len(children) > 1:
            return
    try:
        while True:
            some = children.copy()
            _publish(_wake(parent_id), notify)
            _mark_notified(some)
            with lock:
                del children[: len(some)]
                if not children:
                    del ended[parent_id]
                    return
    except BaseException:
        # They keep `must_notify`, so the maintenance job finds them.
        ended.pop(parent_id, None)
        raise


def _mark_notified(tasks: list[_Seen]) -> None:
    database().execute(_MARK_NOTIFIED, [list(column) for column in zip(*tasks, strict=True)])


def _wake(task_id: int) -> list[Row]:
    rows = database().execute(_WAKE, (task_id, now() + _RESERVED_FOR))
    # Otherwise its waits would learn of this only at the next heartbeat.
    if rows and rows[0][2] == Status.RUNNING and (tell := waiting_here.get(task_id)):
        tell(rows[0][3])
    return [row[:3] for row in rows]


def _admit_next(key: str) -> list[Row]:
    try:
        return database().execute(_ADMIT_NEXT, (key,))
    except Duplicate:
        return []


def _publish(moved: list[Row], notify: Notify) -> None:
    for task_id, workflow, status in moved:
        announce(task_id)
        if status == Status.QUEUED:
            notify(workflow)


# Endings from outside a pass.


def close_tasks(
    tasks: QuerySet[Task], status: Status, reason: str, *, undo_all: bool = False
) -> list[int]:
    """Fence tasks and end them. A task with effects to reconcile or undo is queued for that first.

    Returns their ids. The caller must announce them, and notify their dependents.
    """
    ids = list(tasks.values_list("id", flat=True))
    keep_first_outcomes(ids)
    fenced = {**_FENCED, "must_notify": True}
    order = {"closing": status, "closing_reason": reason, "undo_all": undo_all or F("undo_all")}
    # The fence comes first, so that the look at the ledger below misses no intent.
    if not ids or not tasks.filter(id__in=ids).update(
        status=Status.QUEUED, reason="", **fenced, **_NO_LAST_PASS, **order
    ):
        return []
    closing = Task.objects.filter(id__in=ids, closing=status)
    still_open = Question.objects.filter(task__in=closing, state=QuestionState.OPEN)
    still_open.update(state=QuestionState.VOID)
    effects = Effect.objects.filter(task_id=OuterRef("id"))
    happened = effects.filter(Effect.IN_EFFECT)
    closing.exclude(
        Q(Exists(effects.filter(Effect.UNFINISHED)))
        | Q(Exists(happened.exclude(sagas="[]")))
        | Q(Exists(happened), undo_all=True)
    ).update(status=status, reason=reason, ended_at=now(), holds_key=False, closing="", **fenced)
    return ids


def cancel_family(task_id: int, reason: str) -> list[int]:
    """Cancel a task and all its descendants, and return the ids of those that had not ended."""
    cancelled, level, seen = [], {task_id}, set[int]()
    # A level at a time: once a parent is fenced, it can start no child that this would miss.
    while level:
        open_tasks = Task.objects.filter(CANCELLABLE, id__in=level)
        cancelled += close_tasks(open_tasks, Status.CANCELLED, reason)
        seen |= level
        level = runs.next_generation(level) - seen
    return cancelled


# Changes that operators make. Each takes tasks that the caller has locked.


def waits_for_resume(task: Task) -> bool:
    """Whether a task is held until an operator resumes it, and not for an answer in the inbox."""
    return task.status == Status.HELD and not task.asks


def pause(task: Task, reason: str, notify: Notify) -> bool:
    """Hold a task for an operator. Returns False if it is held already."""
    if task.status in ENDED:
        raise Conflict(f"Task {task.pk} cannot be paused: its status is {task.status}.")
    if waits_for_resume(task):
        return False
    # The epoch stays as it is, so the steps in flight can still save their work.
    held = {**_NO_REASON_TO_HOLD, "is_paused": True}
    _change([task], notify, status=Status.HELD, reason=reason, wake_at=None, **held)
    return True


def unpause(task: Task, notify: Notify) -> bool:
    """Let a paused task go on in its worker. Returns False if the worker has already let go."""
    if task.worker_id:
        _change([task], notify, status=Status.RUNNING, reason="", **_NO_REASON_TO_HOLD)
    return bool(task.worker_id)


def check_may_cancel(task: Task) -> None:
    """Refuse to cancel a task that has succeeded."""
    if task.status == Status.SUCCEEDED:
        raise Conflict(f"Task {task.pk} cannot be cancelled: it has succeeded.")


def cancel(task: Task, reason: str, notify: Notify) -> bool:
    """Cancel a task and its descendants. Returns False if it is cancelled already."""
    check_may_cancel(task)
    if Status.CANCELLED in (task.status, task.closing):
        return False
    _follow_up(task, cancel_family(task.pk, reason), notify)
    return True


def check_may_roll_back(task: Task) -> None:
    """Refuse to roll back a task that is neither failed nor cancelled."""
    if task.status not in (Status.FAILED, Status.CANCELLED):
        raise Conflict(
            f"Task {task.pk} cannot be rolled back: its status is {task.status}. "
            "Only a failed or cancelled task can."
        )


def roll_back(task: Task, reason: str, notify: Notify) -> None:
    """Queue a failed or cancelled task to undo its effects. It then ends as it did before."""
    check_may_roll_back(task)
    why = f"{(task.closing_reason or task.reason).rstrip('.')}. {reason}"
    only = Task.objects.filter(id=task.pk)
    _follow_up(task, close_tasks(only, Status(task.status), why, undo_all=True), notify)


def needs_resuming(task: Task) -> bool:
    """Whether a task has stopped, so that a resume changes something."""
    if task.status == Status.SUCCEEDED:
        raise Conflict(f"Task {task.pk} has succeeded, so there is nothing to resume.")
    return task.status not in MOVING


def check_not_continued(task: Task) -> None:
    """Refuse to run again any part of a run that has continued, which would continue twice."""
    if task.continued:
        raise Conflict(
            f"Task {task.pk} has continued as new, so it cannot run again. "
            f"Use its latest run, task {runs.latest_id(task.pk)}."
        )


def check_may_change(task: Task) -> None:
    """Refuse to change the checkpoints of a task that is final, or is being finalized."""
    check_not_continued(task)
    if task.closing:
        raise Conflict(
            f"Task {task.pk} is reconciling or undoing its side effects. Let it finish first."
        )
    if task.status == Status.CANCELLED:
        raise Conflict(f"Task {task.pk} was cancelled, which is final. Start a new task.")


def requeue(tasks: Sequence[Task], notify: Notify) -> None:
    """Queue tasks for a new pass."""
    moment = now()
    alike: dict[tuple[tuple[str, object], ...], list[Task]] = defaultdict(list)
    for task in tasks:
        alike[tuple(_on_requeue(task, moment).items())].append(task)
    for changes, some in alike.items():
        _reopen(some, notify, **dict(changes))
    for workflow in {task.workflow for task in tasks}:
        on_commit(partial(notify, workflow))


def renew_attempts(task: Task) -> None:
    """Give the steps that a changed task has still to run a fresh budget of attempts."""
    Task.objects.filter(id=task.pk).update(repairs=F("repairs") + 1)


def hold_changed(task: Task, reason: str, notify: Notify) -> None:
    """Hold a task whose checkpoints an operator has changed, until someone resumes it."""
    _reopen([task], notify, status=Status.HELD, reason=reason)
    # They show values from before the change. The next pass asks again if it still needs to.
    kinds = (QuestionKind.ASK, QuestionKind.APPROVAL, QuestionKind.REVIEW)
    still_open = Question.objects.filter(task=task, state=QuestionState.OPEN, kind__in=kinds)
    still_open.update(state=QuestionState.VOID)


def wake_for_answer(task: Task, notify: Notify, *, fresh_budget: bool) -> None:
    """Queue a task that was waiting or held for the answer that it now has."""
    changes: dict[str, object] = {
        "wakeups": F("wakeups") + 1,
        "repairs": F("repairs") + int(fresh_budget),
        "reserved_until": now() + _RESERVED_FOR,
    }
    if task.status == Status.WAITING or (task.status == Status.HELD and task.asks):
        changes.update(status=Status.QUEUED, wake_at=None, reason="", **_NO_REASON_TO_HOLD)
    Task.objects.filter(id=task.pk).update(**changes)
    on_commit(partial(announce, task.pk))
    on_commit(partial(notify, task.workflow))


def hold_unfinished(reason: str) -> int:
    """Hold every task that has not ended, as after a restore. Returns how many there were."""
    unfinished = Task.objects.filter(ended_at=None)
    return unfinished.update(status=Status.HELD, reason=reason, **_FENCED, **_NO_REASON_TO_HOLD)


def replay_from_start(tasks: QuerySet[Task]) -> None:
    """Fence the unfinished ones of these tasks, so that a new pass reads their records again."""
    is_going = When(status__in=(Status.RUNNING, Status.WAITING), then=Value(Status.QUEUED.value))
    status = Case(is_going, default="status", output_field=TextField())
    tasks.filter(ended_at=None).update(status=status, must_notify=True, **_FENCED)


def _on_requeue(task: Task, moment: datetime) -> dict[str, object]:
    changes: dict[str, object] = {"status": Status.QUEUED, "reason": ""}
    if task.closing or task.asks:
        changes["repairs"] = F("repairs") + 1
    if task.closing:
        return changes
    changes["escaped"] = "[]"
    if task.status == Status.FAILED:
        changes["refilled_at"] = moment
    if task.due_at > moment:
        changes.update(status=Status.WAITING, reason=DELAYED, wake_at=task.due_at)
    if task.deadline_seconds and task.status not in MOVING:
        allowed = timedelta(seconds=task.deadline_seconds)
        changes["deadline_at"] = max(moment, task.due_at) + allowed
    return changes


def _reopen(tasks: Sequence[Task], notify: Notify, **changes: object) -> None:
    """Fence any pass in progress, and forget how the last one ended."""
    fresh = {"degraded": "", "unreached": "[]", "undo_all": Q(undo_all=True) & ~Q(closing="")}
    ids = [task.pk for task in tasks]
    mark_for_recount(ids)
    keep_first_outcomes(ids)
    failed = (task for task in tasks if task.status == Status.FAILED)
    Restart.objects.bulk_create(Restart(task=task, created_at=now()) for task in failed)
    _change(tasks, notify, **{**_NO_LAST_PASS, **_FENCED, **fresh, **changes})


def _change(tasks: Sequence[Task], notify: Notify, **changes: object) -> None:
    rows = Task.objects.filter(id__in=[task.pk for task in tasks])
    rows.update(**changes, must_notify=Q(concurrency_key__isnull=False))
    for task in tasks:
        on_commit(partial(announce, task.pk))
        if task.concurrency_key is not None:
            on_commit(partial(notify_dependents, task.pk, notify), robust=True)


def _follow_up(task: Task, closed: list[int], notify: Notify) -> None:
    for task_id in closed:
        on_commit(partial(announce, task_id))
    on_commit(partial(notify_dependents, task.pk, notify), robust=True)
    on_commit(partial(notify, task.workflow))
