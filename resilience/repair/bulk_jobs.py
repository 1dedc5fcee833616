"""Start, stop and read bulk jobs. A job is rows, so it outlasts a restart."""

import json
import logging
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile

from django.db import InterfaceError, OperationalError
from django.db.models import Min, QuerySet

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import masked
from resilience.archive.restoring import recall
from resilience.archive.tiers import DEEP_CLASSES
from resilience.db import connections
from resilience.db.connections import connection
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce_other
from resilience.db.models import BulkItem, BulkJob, Bundle, Task
from resilience.db.queries import by_id, newest
from resilience.errors import (
    Conflict,
    InvalidValue,
    Missing,
    ResilienceError,
    Restoring,
    StoreUnavailable,
)
from resilience.monitoring.task_list import matching_tasks
from resilience.redaction import clean
from resilience.repair.bulk_actions import ACTIONS, Filters, chosen_tasks
from resilience.repair.task_actions import locked, locked_task
from resilience.validation import check_choice, parse_id

USUAL_PACE = 20.0
_SKIPS_SHOWN = 50


@dataclass(frozen=True)
class Job:
    id: str
    action: str
    filters: dict[str, str]
    pace: float
    author: str
    reason: str
    # `running`, `finished` or `stopped`.
    state: str
    total: int
    done: int
    skipped: int
    stopped_by: str
    created_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class Skip:
    task: str
    reason: str


@dataclass(frozen=True)
class JobDetail(Job):
    # The first 50.
    skips: list[Skip]


@dataclass(frozen=True)
class JobPage:
    results: list[Job]
    # Pass it as `before` for the next page.
    next: str | None


def start_job(
    actor: Actor,
    action: str,
    filters: Filters,
    reason: str,
    *,
    pace: float = USUAL_PACE,
    up_to: str = "",
) -> str:
    """`pace` is in tasks a second. `up_to` is that of a dry run."""
    action = check_choice("action", action, ACTIONS)
    filters = {name: text for name, text in filters.items() if text.strip()}
    tasks = chosen_tasks(actor, action, filters).filter(ACTIONS[action].applies_to)
    reason = check_reason(reason, required=True)
    if not limits.SLOWEST_PACE <= pace <= limits.FASTEST_PACE:
        raise InvalidValue(
            f"The pace must be from {limits.SLOWEST_PACE} to {limits.FASTEST_PACE:,} a second."
        )
    if up_to:
        tasks = tasks.filter(id__lte=parse_id("task", up_to))
    with connections.atomic():
        job = BulkJob.objects.create(
            action=action,
            filters=json.dumps(filters),
            pace=pace,
            author=actor.name,
            reason=reason,
            state="running",
            total=0,
            next_at=now(),
            created_at=now(),
        )
        job.total = _list_items(job, tasks)
        if not job.total:
            raise Conflict(f"No task that matches is {ACTIONS[action].which}.")
        job.save(update_fields=["total"])
        after = {"filters": filters, "tasks": job.total, "pace": pace}
        audit(actor, f"bulk {action}", target=f"job {job.pk}", reason=reason, after=after)
        connections.on_commit(announce_other)
    return str(job.pk)


def stop_job(actor: Actor, job_id: str | int, reason: str = "") -> None:
    """What it has done stays done."""
    actor.require(Role.OPERATOR)
    job, reason = _find(job_id), check_reason(reason)
    with connections.atomic():
        running = BulkJob.objects.filter(id=job.pk, state="running")
        if running.update(state="stopped", stopped_by=actor.name, ended_at=now()):
            before, after = {"state": "running"}, {"state": "stopped"}
            audit(actor, "stop", target=f"job {job.pk}", reason=reason, before=before, after=after)
            connections.on_commit(announce_other)


def list_jobs(actor: Actor, *, state: str = "", before: str = "", limit: int = 50) -> JobPage:
    actor.require(Role.VIEWER)
    jobs = BulkJob.objects.all()
    if state:
        jobs = jobs.filter(state=check_choice("state", state, ("running", "finished", "stopped")))
    found, following = newest(jobs, before, limit)
    return masked(actor, JobPage([_view(job) for job in found], following), [])


def show_job(actor: Actor, job_id: str | int) -> JobDetail:
    actor.require(Role.VIEWER)
    job = _find(job_id)
    skipped = BulkItem.objects.filter(job=job).exclude(skipped_for="").order_by("task_id")
    rows = list(skipped.values_list("task_id", "skipped_for")[: min(job.skipped, _SKIPS_SHOWN)])
    detail = JobDetail(**vars(_view(job)), skips=[Skip(str(task), why) for task, why in rows])
    return masked(actor, detail, [task for task, _ in rows])


def _list_items(job: BulkJob, tasks: QuerySet[Task]) -> int:
    """In one statement, since there may be a million."""
    select, values = tasks.values("id").query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO resilience_bulkitem (job_id, task_id) SELECT %s, id FROM ({select}) t",
            (job.pk, *values),
        )
        return int(cursor.rowcount)


def _find(job_id: str | int) -> BulkJob:
    return by_id(BulkJob.objects.all(), "bulk job", job_id)


def _view(job: BulkJob) -> Job:
    fields = {name: value for name, value in vars(job).items() if name in Job.__annotations__}
    fields.update(id=str(job.pk), filters=json.loads(job.filters))
    return Job(**fields)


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
    with connections.atomic():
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
    connections.on_commit(announce_other)


def _act_together(job: BulkJob, upcoming: list[int]) -> list[int]:
    """On the first of them, as far as nothing is in the way. It waits for no task's lock."""
    if (apply := ACTIONS[job.action].apply_together) is None:
        return []
    at_rest = Task.objects.filter(id__in=upcoming, worker_id=None, bundle_id=None)
    try:
        with connections.atomic(uses_archive=True):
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
