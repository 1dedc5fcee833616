"""What users made of a task's result; and the results that they took, for fine-tuning."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import OuterRef, Subquery, Value
from django.db.models.functions import Coalesce

from resilience.operations import revisions
from resilience.operations.actors import Actor, Role, audit, check_reason
from resilience.operations.agents import find_definition
from resilience.operations.masking import masked
from resilience.operations.revisions import inputs_of
from resilience.operations.schemas import stored_json
from resilience.operations.tasks import find_task
from resilience.policy import paths
from resilience.policy.checks import check_count, parse_id
from resilience.policy.errors import Conflict, InvalidValue
from resilience.policy.statuses import ENDED, CheckpointState, Status
from resilience.store.changes import announce
from resilience.store.checkpoints import Verdict, verify
from resilience.store.database import now
from resilience.store.keyring import keyring
from resilience.store.measurements import measure_again
from resilience.store.models import Checkpoint, Feedback, Task

LARGEST_EXPORT = 1_000
_PAGE_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class FeedbackView:
    accepted: bool
    score: float | None
    comment: str
    author: str
    created_at: datetime


@dataclass(frozen=True)
class Example:
    input: Any
    output: Any


@dataclass(frozen=True)
class ExamplePage:
    results: list[Example]
    # Pass it as `after` for the next page.
    next: str | None


def give_feedback(
    actor: Actor, task_id: str | int, accepted: bool, score: float | None = None, comment: str = ""
) -> None:
    """It replaces any earlier feedback on the task."""
    actor.require_role(Role.OPERATOR)
    task, comment = find_task(actor, task_id), check_reason(comment)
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
    with transaction.atomic():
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
    rows = Feedback.objects.filter(task_id=task.pk).values_list(*FeedbackView.__annotations__)
    return next((FeedbackView(*row) for row in rows), None)


def export_examples(
    actor: Actor, agent: str, *, after: str = "", limit: int = LARGEST_EXPORT, unrated: bool = False
) -> ExamplePage:
    """An agent's outputs at full quality, from tasks that succeeded and were accepted, as operators
    left them. With `unrated`, also from those that nobody has judged."""
    actor.require(Role.VIEWER)
    definition = find_definition(agent)
    check_count("limit", limit, 1, LARGEST_EXPORT)
    # Looked up row by row: with statistics older than the agent, PostgreSQL plans joins badly.
    task = Task.objects.filter(id=OuterRef("task_id"))
    verdict = Feedback.objects.filter(task_id=OuterRef("task_id")).values("accepted")
    found = (
        revisions.only_latest(Checkpoint.objects.all())
        .alias(status=Subquery(task.values("status")), is_taken=Coalesce(verdict, Value(unrated)))
        .filter(
            kind=definition.kind,
            name=agent,
            state=CheckpointState.DONE,
            degraded="",
            status=Status.SUCCEEDED,
            is_taken=True,
            id__gt=parse_id("checkpoint", after or 0),
        )
    )
    places, size = [], 0
    for number, length, path, unreached in found.order_by("id").values_list(
        "id", "size", "path", Subquery(task.values("unreached"))
    )[:limit]:
        size += length
        # A run on another model of its ladder is inside the agent's own step.
        is_inner = paths.name_of(paths.parent_of(path)) == agent
        places.append((number, not is_inner and path not in stored_json(unreached)))
        if size > _PAGE_BYTES:
            break
    records = revisions.records(
        Checkpoint.objects.filter(id__in=[n for n, is_wanted in places if is_wanted]).order_by("id")
    )
    sound = [record for record in records if verify(keyring(), record) is Verdict.VALID]
    results = [
        Example(given, stored_json(one.output))
        for one, given in zip(sound, inputs_of(sound), strict=True)
    ]
    has_more = len(places) == limit or size > _PAGE_BYTES
    page = ExamplePage(results, str(places[-1][0]) if has_more else None)
    return masked(actor, page, {record.task_id for record in sound})
