"""End a task from outside its pass."""

from django.db.models import F, QuerySet

from resilience.engine.failures import Finding
from resilience.policy.statuses import Status
from resilience.store.database import now
from resilience.store.models import Failure, Task


def end_tasks(tasks: QuerySet[Task], status: Status, reason: str) -> int:
    """Raising the epoch fences whichever worker has them. They must be settled afterwards."""
    return tasks.update(
        status=status,
        reason=reason,
        step="",
        ended_at=now(),
        epoch=F("epoch") + 1,
        worker_id=None,
        wake_at=None,
        holds_key=False,
        unsettled=True,
    )


def task_failure(
    task_id: int, workflow: str, trace_id: str, finding: Finding, action: str
) -> Failure:
    """The unsaved record of something that befell a task as a whole."""
    moment = now()
    return Failure(
        task_id=task_id,
        revision=0,
        edits=0,
        attempt=0,
        name=workflow,
        error_type=finding.error_type,
        message=finding.message,
        cause=finding.cause,
        action=action,
        trace_id=trace_id,
        started_at=moment,
        created_at=moment,
    )
