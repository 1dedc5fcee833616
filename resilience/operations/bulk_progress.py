"""Carry bulk jobs on, at their own paces. Any web or worker process does."""

import json
import logging
import time
from datetime import datetime, timedelta
from itertools import takewhile

from django.db import InterfaceError, OperationalError
from django.db.models import Min, QuerySet

from resilience.engine.cleaning import clean
from resilience.operations.actors import Actor, Role
from resilience.operations.bulk_actions import ACTIONS
from resilience.operations.control import locked, locked_task
from resilience.operations.task_filters import matching_tasks
from resilience.policy.errors import (
    Missing,
    ResilienceError,
    Restoring,
    StoreUnavailable,
)
from resilience.policy.storage import DEEP_CLASSES
from resilience.store import transaction
from resilience.store.archive.reading import recall
from resilience.store.changes import announce_other
from resilience.store.database import now
from resilience.store.keyring import keyring
from resilience.store.models import BulkItem, BulkJob, Bundle, Task

logger = logging.getLogger(__name__)

_MOST_TOGETHER = 100
_RESTORING_PAUSE = timedelta(minutes=1)
_WHILE_SECONDS = 0.5
# On SQLite a writer that never pauses would keep the workers from the one write lock.
_SHORTEST_PAUSE = 0.001
# After a stall it makes up no more than this, so that the pace also holds over short spans.
_CATCH_UP = timedelta(seconds=0.1)
# These say how a task was found. Time, or the job's own work on a relative, may change them.
_NOT_CHECKED_AGAIN = ("since", "impact", "job", "agent", "version")


def advance_for_a_while() -> None:
    """For half a second, at the jobs' own paces."""
    stop_at = time.monotonic() + _WHILE_SECONDS
    while (left := stop_at - time.monotonic()) > 0:
        due_at = advance_jobs()
        wait = (due_at - now()).total_seconds() if due_at else left
        time.sleep(max(min(wait, left), _SHORTEST_PAUSE))


def advance_jobs() -> datetime | None:
    """Act on the next task or few that are due. Returns when more are, or None if no job runs."""
    running = BulkJob.objects.filter(state="running")
    due_at: datetime | None = running.aggregate(first=Min("next_at"))["first"]
    if due_at is None or due_at > now():
        return due_at
    # Before the transaction, because its first use writes from another connection.
    keyring()
    # The action and the job's note of it commit together, so no task is acted on twice.
    with transaction.atomic():
        due = running.select_for_update(skip_locked=True).filter(next_at__lte=now())
        if (job := due.order_by("next_at").first()) is None:
            return now() + _CATCH_UP
        _take_next(job)
    return due_at


def _take_next(job: BulkJob) -> None:
    remaining = BulkItem.objects.filter(job=job, task_id__gt=job.reached)
    most = min(int(job.pace * _CATCH_UP.total_seconds()), _MOST_TOGETHER)
    upcoming = list(remaining.order_by("task_id").values_list("task_id", flat=True)[: max(most, 1)])
    taken, why = _act_together(job, upcoming) if most > 1 else [], ""
    if upcoming and not taken:
        try:
            taken, why = upcoming[:1], _act(job, upcoming[0])
        except Restoring:
            _await_restoring(job, remaining)
            return
        if why:
            remaining.filter(task_id=upcoming[0]).update(skipped_for=why)
    job.reached = max(taken, default=job.reached)
    job.done, job.skipped = job.done + len(taken) - bool(why), job.skipped + bool(why)
    job.next_at = max(job.next_at, now() - _CATCH_UP) + timedelta(seconds=len(taken) / job.pace)
    if not upcoming or job.done + job.skipped == job.total:
        job.state, job.ended_at = "finished", now()
    job.save()
    transaction.on_commit(announce_other)


def _act_together(job: BulkJob, upcoming: list[int]) -> list[int]:
    """On the first of them, as far as nothing is in the way. It waits for no task's lock."""
    if (apply := ACTIONS[job.action].apply_together) is None:
        return []
    at_rest = Task.objects.filter(id__in=upcoming, worker_id=None, bundle_id=None)
    try:
        with transaction.atomic(uses_archive=True):
            free = {one.pk: one for one in locked(at_rest).select_for_update(skip_locked=True)}
            fit = set(_still_matching(job).filter(id__in=list(free)).values_list("id", flat=True))
            taken = list(takewhile(fit.__contains__, upcoming))
            apply(_author(job), [free[task_id] for task_id in taken], _reason(job))
    except (StoreUnavailable, OperationalError, InterfaceError):
        raise
    except Exception:
        # One at a time, the task at fault is found and its reason kept.
        return []
    return taken


def _author(job: BulkJob) -> Actor:
    return Actor(job.author, Role.OPERATOR)


def _reason(job: BulkJob) -> str:
    return f"{job.reason[:1900]} (Bulk job {job.pk}.)"


def _still_matching(job: BulkJob) -> QuerySet[Task]:
    filters = json.loads(job.filters).items()
    lasting = {name: text for name, text in filters if name not in _NOT_CHECKED_AGAIN}
    return matching_tasks(_author(job), **lasting).filter(ACTIONS[job.action].applies_to)


def _await_restoring(job: BulkJob, remaining: QuerySet[BulkItem]) -> None:
    """All of its tasks are asked for at once, so that it waits those hours only once."""
    deep = Bundle.objects.filter(storage_class__in=DEEP_CLASSES).values("id")
    frozen = Task.objects.filter(id__in=remaining.values("task_id"), bundle_id__in=deep)
    recall(frozen.values_list("id", flat=True))
    job.next_at = now() + _RESTORING_PAUSE
    job.save()


def _act(job: BulkJob, task_id: int) -> str:
    """Returns why it was skipped, if it was."""
    try:
        with locked_task(_author(job), task_id) as task:
            if not _still_matching(job).filter(id=task_id).exists():
                return f"It had moved on, and was {task.status}."
            ACTIONS[job.action].apply(_author(job), task_id, _reason(job), json.loads(job.filters))
    except Missing as loss:
        return str(loss)
    except (StoreUnavailable, Restoring, OperationalError, InterfaceError):
        raise
    except ResilienceError as refusal:
        return clean(str(refusal))
    except Exception as error:
        # One damaged task must not stop the job for ever.
        logger.exception("Bulk job %s could not act on task %s.", job.pk, task_id)
        return f"The action failed with {type(error).__name__}. The log says why."
    return ""
