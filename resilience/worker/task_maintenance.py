"""Maintenance jobs for tasks: dead workers' tasks, deadlines, dependents and waiting tasks.

Every worker does all of these jobs, and many workers may do one at the same time.
"""

import logging
from collections.abc import Callable
from datetime import datetime
from functools import partial

from django.db.models import Q, QuerySet

from resilience.db import connections
from resilience.db.database import now, timestamp
from resilience.db.live_updates import announce
from resilience.db.models import Failure, Task, Worker
from resilience.db.models.diagnosis import DrillWait
from resilience.dependencies import breakers, shared_state
from resilience.diagnosis.causes import WORKER_LOST, Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.recovery.dependency_limiter import wake_next
from resilience.engine.state.claimed_task import DEADLINE_PASSED
from resilience.liveness import HOLD_AFTER
from resilience.statuses import MOVING, Status
from resilience.tasks import transitions
from resilience.tasks.transitions import close_tasks, notify_dependents

logger = logging.getLogger(__name__)

_BATCH = 200
_KILLS_WORKERS = (
    f"It lost its worker {HOLD_AFTER} times in a row with no progress, the last time while "
    "running alone. Look for a crash or a lack of memory in its next step, then resume it."
)
_WORKER_LOST = DiagnosedFailure.known(
    WORKER_LOST, "Its worker died, froze or was cut off.", Cause.CONNECTION
)


def reclaim_orphans(died_at: datetime | None = None) -> bool:
    """Take back the tasks whose worker is gone, and return whether there were any."""
    orphans = transitions.reclaim_orphans(_KILLS_WORKERS)
    if orphans:
        logger.warning("Took back %d task(s) from a worker that is gone.", len(orphans))
        Failure.objects.bulk_create(
            task_failure(
                n,
                name,
                trace,
                _WORKER_LOST,
                Action.HOLD if status == Status.HELD else Action.RETRY,
                died_at,
            )
            for n, name, trace, status in orphans
        )
    for task_id, *_ in orphans:
        announce(task_id)
    return bool(orphans)


def fail_overdue() -> None:
    """Fail the tasks whose deadline has passed."""
    overdue = Task.objects.filter(
        deadline_at__lte=now(), ended_at=None, status__in=MOVING, closing=""
    )
    fail(overdue, DiagnosedFailure.known("LimitReached", DEADLINE_PASSED, Cause.TIMEOUT))


def fail(tasks: QuerySet[Task], failure: DiagnosedFailure) -> None:
    """Fail one batch of the tasks, and record the failure for each."""
    for task in tasks.only("workflow", "trace_id", "status", "step")[:_BATCH]:
        own = failure.following(_drill_that_delays(task))
        # In one transaction, so that nobody sees the failed task without its failure.
        with connections.atomic():
            if close_tasks(tasks.filter(id=task.pk), Status.FAILED, own.message):
                task_failure(task.pk, task.workflow, task.trace_id, own, Action.FAIL).save()
                connections.on_commit(partial(announce, task.pk))


def _drill_that_delays(task: Task) -> int | None:
    """Return the drill because of which a task waits for a retry or for a breaker, if any."""
    if task.status != Status.WAITING:
        return None
    at_its_step, columns = Q(task=task, path=task.step), ("created_at", "drill_id")
    events: list[tuple[datetime, int | None]] = [
        *Failure.objects.filter(at_its_step).values_list(*columns),
        *DrillWait.objects.filter(at_its_step).values_list(*columns),
    ]
    return max(events, key=lambda one: one[0])[1] if events else None


def notify_pending(notify: Callable[[str], None]) -> None:
    """Notify the dependents of tasks whose change has not been passed on yet."""
    for task_id in Task.objects.filter(must_notify=True).values_list("id", flat=True)[:_BATCH]:
        notify_dependents(task_id, notify)


def release_waiters(notify: Callable[[str], None]) -> None:
    """Wake the tasks that wait for a dependency, if its breaker and limits now allow calls."""
    for name in shared_state.awaited():
        shared = shared_state.condition_of(name)

        def rule(old: breakers.Condition) -> tuple[breakers.Condition, int]:
            # Read after the condition, so that a worker that has just joined is not missed.
            alive = set(Worker.objects.values_list("id", flat=True))
            return breakers.release(breakers.without_dead(old, alive), timestamp())

        wake_next(name, shared.change(rule), notify, oldest_first=shared.view().is_open)


def task_failure(
    task_id: int,
    workflow: str,
    trace_id: str,
    failure: DiagnosedFailure,
    action: Action,
    began_at: datetime | None = None,
) -> Failure:
    """Return the unsaved record of a failure of a whole task, and not of one step."""
    record = failure.as_record(
        action, started_at=began_at, task_id=task_id, name=workflow, trace_id=trace_id
    )
    return Failure(**record._asdict())
