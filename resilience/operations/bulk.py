"""Start, stop and read bulk jobs. A job is rows, so it outlasts a restart."""

import json
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet

from resilience.operations.actors import Actor, Role
from resilience.operations.bulk_actions import ACTIONS, Filters, chosen_tasks
from resilience.operations.masking import masked
from resilience.operations.paging import by_id, newest
from resilience.operations.recording import audit, check_reason
from resilience.policy import limits
from resilience.policy.checks import check_choice, parse_id
from resilience.policy.errors import (
    Conflict,
    InvalidValue,
)
from resilience.store import transaction
from resilience.store.changes import announce_other
from resilience.store.database import now
from resilience.store.models import BulkItem, BulkJob, Task
from resilience.store.transaction import connection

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
    with transaction.atomic():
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
        transaction.on_commit(announce_other)
    return str(job.pk)


def stop_job(actor: Actor, job_id: str | int, reason: str = "") -> None:
    """What it has done stays done."""
    actor.require(Role.OPERATOR)
    job, reason = _find(job_id), check_reason(reason)
    with transaction.atomic():
        running = BulkJob.objects.filter(id=job.pk, state="running")
        if running.update(state="stopped", stopped_by=actor.name, ended_at=now()):
            before, after = {"state": "running"}, {"state": "stopped"}
            audit(actor, "stop", target=f"job {job.pk}", reason=reason, before=before, after=after)
            transaction.on_commit(announce_other)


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
