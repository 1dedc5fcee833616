"""Keep the first outcome of each task in an experiment, since only that counts for its arm.

Otherwise an operator who resumes or cancels a candidate's failed tasks would hide its harm.
"""

from collections.abc import Collection

from django.db.models import Case, F, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.functions import Coalesce

from resilience.db.database import now
from resilience.db.models import Assignment, Experiment, Feedback, Task
from resilience.statuses import Status


def keep_first_outcomes(task_ids: Collection[int]) -> None:
    """Store how these tasks have ended. Call it before they are run again or cancelled."""
    running = Experiment.objects.filter(state="running")
    unset = Assignment.objects.filter(
        task_id__in=task_ids, experiment__in=running, first_ended_at=None
    )
    if not unset.exists():
        return
    task = Task.objects.filter(id=OuterRef("task_id"))
    feedback = Feedback.objects.filter(task_id=OuterRef("task_id"))
    for status in (Status.SUCCEEDED, Status.FAILED):
        # A task that still undoes its side effects has already failed.
        unset.filter(Q(task__status=status) | Q(task__closing=status)).update(
            first_status=status,
            first_ended_at=Coalesce(Subquery(task.values("ended_at")), Value(now())),
            first_accepted=Subquery(feedback.values("accepted")),
        )


def with_first_outcomes(assigned: QuerySet[Assignment]) -> QuerySet[Assignment]:
    """Give each row the `status`, `ended_at` and `accepted` of its task's first outcome."""

    def first(kept: str, current: str) -> Case:
        return Case(When(first_ended_at=None, then=F(current)), default=F(kept))

    return assigned.alias(
        status=first("first_status", "task__status"),
        ended_at=first("first_ended_at", "task__ended_at"),
        accepted=first("first_accepted", "task__feedback__accepted"),
    )
