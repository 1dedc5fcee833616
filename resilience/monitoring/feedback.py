"""Record and read users' feedback on the result of a task."""

import math
from dataclasses import dataclass
from datetime import datetime

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db import connections
from resilience.db.database import now
from resilience.db.live_updates import announce
from resilience.db.models import Feedback, Task
from resilience.errors import Conflict, InvalidValue
from resilience.monitoring.task_list import find_task
from resilience.slos.measuring import measure_again
from resilience.statuses import ENDED, Status


@dataclass(frozen=True)
class FeedbackView:
    """Whether a user accepted a task's result, with an optional score and comment."""

    accepted: bool
    score: float | None
    comment: str
    author: str
    created_at: datetime


def give_feedback(
    actor: Actor, task_id: str | int, accepted: bool, score: float | None = None, comment: str = ""
) -> None:
    """Record feedback on a task that has ended. It replaces any earlier feedback on that task."""
    actor.require_role(Role.OPERATOR)
    task, comment = find_task(actor, task_id, latest_run=True), check_reason(comment)
    if score is not None and not math.isfinite(score):
        raise InvalidValue("The score must be a number.")
    if task.status not in ENDED:
        raise Conflict(f"Task {task.pk} has no result to judge: its status is {task.status}.")
    given = {
        "accepted": accepted,
        "score": score,
        "comment": comment,
        "author": actor.name,
        "created_at": now(),
    }
    if task.status == Status.SUCCEEDED and task.degraded:
        given |= {"degraded_accepted": accepted, "degraded_at": task.ended_at}
    before = Feedback.objects.filter(task_id=task.pk).values("accepted", "score").first()
    with connections.atomic():
        Feedback.objects.update_or_create(task_id=task.pk, defaults=given)
        measure_again(task.pk)
        audit(
            actor,
            "accept" if accepted else "reject",
            task_id=task.pk,
            reason=comment,
            before=before or {},
            after={"accepted": accepted, "score": score},
        )
    announce(task.pk)


def feedback_on(task: Task) -> FeedbackView | None:
    """Return the feedback on a task, or None if it has none."""
    rows = Feedback.objects.filter(task_id=task.pk).values_list(*FeedbackView.__annotations__)
    return next((FeedbackView(*row) for row in rows), None)
