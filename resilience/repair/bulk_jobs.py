"""Start, stop and list bulk jobs, and run each one at its pace.

A job and its progress are database rows, so the job survives a restart.
"""

import json
import logging
import time
from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile

from django.db import InterfaceError, OperationalError
from django.db.models import Min, QuerySet

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.masking import masked
from resilience.archive.restoring import queue_restore
from resilience.archive.tier_ages import DEEP_CLASSES
from resilience.db import connections
from resilience.db.connections import connection
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce_other
from resilience.db.models import BulkItem, BulkJob, Bundle, Task
from resilience.db.queries import among, by_id, newest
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
from resilience.repair.bulk_actions import (
    ACTIONS,
    Filters,
    Selection,
    chosen_tasks,
    confirmed_tasks,
    select,
    why_not_as_planned,
)
from resilience.repair.task_actions import locked, locked_task
from resilience.validation import check_choice, parse_id

DEFAULT_PACE = 20.0
_SKIPS_SHOWN = 50
logger = logging.getLogger(__name__)
_LARGEST_BATCH = 100
_RESTORING_PAUSE = timedelta(minutes=1)
_RUN_SECONDS = 0.5
# On SQLite a writer that never pauses would keep the workers from the one write lock.
_SHORTEST_PAUSE = 0.001
# After a stall, a job catches up by no more than this, so its pace also holds over short spans.
_CATCH_UP = timedelta(seconds=0.1)
# A task may stop matching these filters over time, or when the job acts on its parent or child.
_FILTERS_NOT_RECHECKED = ("since", "ended_since", "impact", "job", "agent", "version")


@dataclass(frozen=True)
class Job:
    """A bulk job: one action that is applied to many tasks, at a pace in tasks a second."""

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
    """A task that a bulk job skipped, and the reason."""

    task: str
    reason: str


@dataclass(frozen=True)
class JobDetail(Job):
    """A bulk job with the tasks that it skipped."""

    # The first 50 tasks that were skipped.
    skips: list[Skip]


@dataclass(frozen=True)
class JobPage:
    """One page of bulk jobs, the newest first."""

    results: list[Job]
    # The value of `before` that gives the next page.
    next: str | None


def start_job(
    actor: Actor,
    action: str,
    filters: Filters,
    reason: str,
    *,
    pace: float = DEFAULT_PACE,
    up_to: str = "",
    plan_version: str | None = None,
    include_rolled_back: bool = False,
) -> str:
    """Create a bulk job, and return its id.

    With a dry run's `plan_version`, the job takes the tasks that the dry run listed, and skips
    any that has changed since. Otherwise it takes those that match now. `pace` is in tasks a
    second. `up_to` leaves out newer tasks.
    """
    action = check_choice("action", action, ACTIONS)
    filters = {name: text for name, text in filters.items() if text.strip()}
    tasks = chosen_tasks(actor, action, filters)
    reason = check_reason(reason, required=True)
    if not limits.SLOWEST_PACE <= pace <= limits.FASTEST_PACE:
        raise InvalidValue(
            f"The pace must be from {limits.SLOWEST_PACE} to {limits.FASTEST_PACE:,} "
            "tasks a second."
        ).at("pace")
    if plan_version is None:
        listed = list(select(action, tasks, include_rolled_back=include_rolled_back).tasks)
    else:
        listed = confirmed_tasks(
            plan_version, action, filters, include_rolled_back=include_rolled_back
        )
    if up_to:
        listed = listed[: bisect_right(listed, parse_id("task", up_to))]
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
            plan=plan_version or "",
            includes_rolled_back=include_rolled_back,
        )
        job.total = _insert_items(job, listed)
        if not job.total:
            leaves_out = ACTIONS[action].restarts and not include_rolled_back
            but = ", except any that were rolled back" if leaves_out else ""
            raise Conflict(f"No task that matches the filters is {ACTIONS[action].which}{but}.")
        job.save(update_fields=["total"])
        after = {"filters": filters, "tasks": job.total, "pace": pace}
        audit(actor, f"bulk {action}", target=f"job {job.pk}", reason=reason, after=after)
        connections.on_commit(announce_other)
    return str(job.pk)


def count_left_out(actor: Actor, job_id: str | int) -> int:
    """Return how many tasks that are not in a job match its filters now, and could be acted on."""
    job = _find(job_id)
    others = chosen_tasks(actor, job.action, json.loads(job.filters)).exclude(
        id__in=BulkItem.objects.filter(job=job).values("task_id")
    )
    return len(select(job.action, others, include_rolled_back=job.includes_rolled_back).tasks)


def stop_job(actor: Actor, job_id: str | int, reason: str = "") -> bool:
    """Stop a bulk job, and keep the changes that it has made. Returns False if it had ended."""
    actor.require(Role.OPERATOR)
    job, reason = _find(job_id), check_reason(reason)
    with connections.atomic():
        running = BulkJob.objects.filter(id=job.pk, state="running")
        if not running.update(state="stopped", stopped_by=actor.name, ended_at=now()):
            return False
        before, after = {"state": "running"}, {"state": "stopped"}
        audit(actor, "stop", target=f"job {job.pk}", reason=reason, before=before, after=after)
        connections.on_commit(announce_other)
    return True


def list_jobs(actor: Actor, *, state: str = "", before: str = "", limit: int = 50) -> JobPage:
    actor.require(Role.VIEWER)
    jobs = BulkJob.objects.all()
    if state:
        jobs = jobs.filter(state=check_choice("state", state, ("running", "finished", "stopped")))
    found, next_page = newest(jobs, before, limit)
    return masked(actor, JobPage([_view(job) for job in found], next_page), [])


def show_job(actor: Actor, job_id: str | int) -> JobDetail:
    actor.require(Role.VIEWER)
    job = _find(job_id)
    skipped = BulkItem.objects.filter(job=job).exclude(skipped_for="").order_by("task_id")
    rows = list(skipped.values_list("task_id", "skipped_for")[: min(job.skipped, _SKIPS_SHOWN)])
    detail = JobDetail(
        **vars(_view(job)), skips=[Skip(str(task), skip_reason) for task, skip_reason in rows]
    )
    return masked(actor, detail, [task for task, _ in rows])


def _insert_items(job: BulkJob, task_ids: list[int]) -> int:
    """Store the job's task ids and return their count. One statement copes with a million tasks."""
    if not task_ids:
        return 0
    tasks = Task.objects.filter(id__in=among(task_ids))
    query, values = tasks.values("id").query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO resilience_bulkitem (job_id, task_id) SELECT %s, id FROM ({query}) t",
            (job.pk, *values),
        )
        return int(cursor.rowcount)


def _find(job_id: str | int) -> BulkJob:
    return by_id(BulkJob.objects.all(), "bulk job", job_id)


def _view(job: BulkJob) -> Job:
    fields = {name: value for name, value in vars(job).items() if name in Job.__annotations__}
    fields.update(id=str(job.pk), filters=json.loads(job.filters))
    return Job(**fields)


def advance_for_a_while() -> None:
    """Run the bulk jobs for half a second, each at its own pace."""
    stop_at = time.monotonic() + _RUN_SECONDS
    while (left := stop_at - time.monotonic()) > 0:
        due_at = advance_jobs()
        wait = (due_at - now()).total_seconds() if due_at else left
        time.sleep(max(min(wait, left), _SHORTEST_PAUSE))


def advance_jobs() -> datetime | None:
    """Process the next task, or batch of tasks, of the bulk job that is due first.

    Returns when to call it again, or None if no job is running.
    """
    running = BulkJob.objects.filter(state="running")
    due_at: datetime | None = running.aggregate(first=Min("next_at"))["first"]
    if due_at is None or due_at > now():
        return due_at
    # Load the keyring before the transaction: its first use writes from another connection.
    keyring()
    # The action and the job's progress commit together, so no task is acted on twice.
    with connections.atomic():
        due = running.select_for_update(skip_locked=True).filter(next_at__lte=now())
        if (job := due.order_by("next_at").first()) is None:
            return now() + _CATCH_UP
        _process_next(job)
    return due_at


def _process_next(job: BulkJob) -> None:
    """Process the job's next task or batch, and set `next_at` so that the job keeps its pace."""
    remaining = BulkItem.objects.filter(job=job, task_id__gt=job.reached)
    batch_size = min(int(job.pace * _CATCH_UP.total_seconds()), _LARGEST_BATCH)
    upcoming = list(
        remaining.order_by("task_id").values_list("task_id", flat=True)[: max(batch_size, 1)]
    )
    taken, skip_reason = _apply_to_batch(job, upcoming) if batch_size > 1 else [], ""
    if upcoming and not taken:
        try:
            taken, skip_reason = upcoming[:1], _apply_to_task(job, upcoming[0])
        except Restoring:
            _wait_for_restore(job, remaining)
            return
        if skip_reason:
            remaining.filter(task_id=upcoming[0]).update(skipped_for=skip_reason)
    job.reached = max(taken, default=job.reached)
    job.done, job.skipped = (
        job.done + len(taken) - bool(skip_reason),
        job.skipped + bool(skip_reason),
    )
    job.next_at = max(job.next_at, now() - _CATCH_UP) + timedelta(seconds=len(taken) / job.pace)
    if not upcoming or job.done + job.skipped == job.total:
        job.state, job.ended_at = "finished", now()
    job.save()
    connections.on_commit(announce_other)


def _apply_to_batch(job: BulkJob, upcoming: list[int]) -> list[int]:
    """Apply the action to the first tasks of `upcoming` in one go, and return their ids.

    The batch ends before the first task that is locked, claimed, archived or no longer matching. It
    is empty if any of its tasks has changed since the dry run.
    """
    if (apply := ACTIONS[job.action].apply_together) is None:
        return []
    idle = Task.objects.filter(id__in=upcoming, worker_id=None, bundle_id=None)
    try:
        with connections.atomic(uses_archive=True):
            free = {one.pk: one for one in locked(idle).select_for_update(skip_locked=True)}
            eligible = _still_matching(job, list(free)).tasks
            taken = list(takewhile(eligible.__contains__, upcoming))
            if taken and _why_not_as_planned(job, taken):
                return []
            apply(_author(job), [free[task_id] for task_id in taken], _reason(job))
    except (StoreUnavailable, OperationalError, InterfaceError):
        raise
    except Exception:
        # The caller then takes one task at a time, which finds the faulty one and records why.
        return []
    return taken


def _author(job: BulkJob) -> Actor:
    return Actor(job.author, Role.OPERATOR)


def _reason(job: BulkJob) -> str:
    return f"{job.reason[:1900]} (Bulk job {job.pk}.)"


def _still_matching(job: BulkJob, task_ids: list[int]) -> Selection:
    filters = json.loads(job.filters).items()
    rechecked = {name: text for name, text in filters if name not in _FILTERS_NOT_RECHECKED}
    tasks = matching_tasks(_author(job), **rechecked).filter(id__in=task_ids)
    return select(job.action, tasks, include_rolled_back=job.includes_rolled_back)


def _why_skipped(job: BulkJob, task: Task) -> str:
    """Say why a locked task is no longer what the job's plan showed, or return ""."""
    still = _still_matching(job, [task.pk])
    if still.rolled_back:
        return "The task, or a parent or child, was rolled back after the job was planned."
    if not still.tasks:
        return f"The task no longer matched the job. Its status was {task.status}."
    return _why_not_as_planned(job, [task.pk])


def _why_not_as_planned(job: BulkJob, task_ids: list[int]) -> str:
    return why_not_as_planned(job.plan, job.action, task_ids) if job.plan else ""


def _wait_for_restore(job: BulkJob, remaining: QuerySet[BulkItem]) -> None:
    """Request a restore of the job's tasks that are in deep storage, and delay the job.

    A restore takes hours, so requesting them all at once means that the job waits only once.
    """
    deep = Bundle.objects.filter(storage_class__in=DEEP_CLASSES).values("id")
    in_deep_storage = Task.objects.filter(id__in=remaining.values("task_id"), bundle_id__in=deep)
    queue_restore(in_deep_storage.values_list("id", flat=True))
    job.next_at = now() + _RESTORING_PAUSE
    job.save()


def _apply_to_task(job: BulkJob, task_id: int) -> str:
    """Apply the job's action to one task. Returns why the task was skipped, or an empty string."""
    try:
        action = ACTIONS[job.action]
        with locked_task(_author(job), task_id, latest_run=action.follows_runs) as task:
            if why := _why_skipped(job, task):
                return why
            action.apply(_author(job), task.pk, _reason(job), json.loads(job.filters))
    except Missing as error:
        return str(error)
    except (StoreUnavailable, Restoring, OperationalError, InterfaceError):
        raise
    except ResilienceError as refusal:
        return clean(str(refusal))
    except Exception as error:
        # One damaged task must not stop the job forever.
        logger.exception("Bulk job %s could not act on task %s.", job.pk, task_id)
        return f"The action failed with {type(error).__name__}. The log has the details."
    return ""
