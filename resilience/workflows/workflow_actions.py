"""List the workflows that workers have published, pause or release one, and start its tasks."""

import difflib
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Count

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.authoring.json_schemas import to_text
from resilience.authoring.workflows import StartOptions
from resilience.db.database import now
from resilience.db.models import Definition, WorkflowPause
from resilience.errors import NotFound
from resilience.fallback_rules.rule_store import changing_controls
from resilience.hashing import short_digest
from resilience.monitoring.task_list import matching_tasks
from resilience.repair.edit_validation import checked_input
from resilience.statuses import MOVING, Status
from resilience.tasks import starting
from resilience.tasks.results import served_workflows
from resilience.validation import check_label, check_version
from resilience.worker import celery_adapter

UNFINISHED = (*MOVING, Status.HELD, Status.FAILED)


@dataclass(frozen=True)
class Pause:
    """Who paused a workflow, why and when."""

    author: str
    reason: str
    created_at: datetime


@dataclass(frozen=True)
class WorkflowSummary:
    """A published workflow, with its schemas and the counts of its tasks."""

    name: str
    version: str
    summary: str
    # Whether a live worker runs this workflow.
    served: bool
    input_schema: Any
    output_schema: Any
    paused: Pause | None
    # What a pause or a release gives as `based_on`. The field `version` is that of the code.
    pause_version: str
    # Counts, by status, of its tasks that are unfinished or that a person could resume.
    tasks: dict[str, int]


def workflow_names(actor: Actor) -> list[str]:
    """Return the names of the published workflows that the actor may see."""
    actor.require_role(Role.VIEWER)
    published = Definition.objects.filter(actor.in_scope("name"), kind="workflow")
    return sorted(set(published.values_list("name", flat=True)))


def list_workflows(actor: Actor) -> list[WorkflowSummary]:
    actor.require_role(Role.VIEWER)
    published = Definition.objects.filter(actor.in_scope("name"), kind="workflow")
    return _summaries(actor, {one.name: one for one in published.order_by("name", "published_at")})


def show_workflow(actor: Actor, name: str) -> WorkflowSummary:
    return _summaries(actor, {name: find_workflow(actor, name)})[0]


def find_workflow(actor: Actor, name: str) -> Definition:
    """Return a workflow's latest definition, or raise `NotFound` with a suggestion."""
    actor.require_role(Role.VIEWER)
    actor.require_workflow(name)
    if found := Definition.latest("workflow", check_label("workflow", name)):
        return found
    raise NotFound(_unknown_workflow_message(name, workflow_names(actor)))


def pause_workflow(actor: Actor, name: str, reason: str = "", based_on: str | None = None) -> None:
    """Pause all tasks of a workflow.

    Running tasks stop between steps. They wait in the queue, and so do new tasks.
    """
    actor.require(Role.OPERATOR)
    find_workflow(actor, name)
    pause = {"author": actor.name, "reason": check_reason(reason), "created_at": now()}
    with changing_controls():
        _check_pause_version(name, based_on)
        if WorkflowPause.objects.get_or_create(workflow=name, defaults=pause)[1]:
            _audit(actor, "pause", name, reason, paused=True)


def release_workflow(
    actor: Actor, name: str, reason: str = "", based_on: str | None = None
) -> None:
    """End a workflow's pause, so that its queued tasks run."""
    actor.require(Role.OPERATOR)
    find_workflow(actor, name)
    with changing_controls():
        _check_pause_version(name, based_on)
        if WorkflowPause.objects.filter(workflow=name).delete()[0]:
            _audit(actor, "release", name, reason, paused=False)


def paused_workflows(actor: Actor) -> list[str]:
    """Return the names of the workflows that are paused."""
    actor.require(Role.VIEWER)
    return sorted(WorkflowPause.objects.values_list("workflow", flat=True))


def _pauses() -> dict[str, Pause]:
    rows = WorkflowPause.objects.values_list("workflow", *Pause.__annotations__)
    return {name: Pause(*rest) for name, *rest in rows}


def _pause_version(pause: Pause | None) -> str:
    return short_digest(pause and pause.created_at.timestamp())


def _check_pause_version(name: str, based_on: str | None) -> None:
    """Call it inside `changing_controls`, which lets in one change at a time."""
    pause = _pauses().get(name)
    now_is = (
        f"{pause.author} paused `{name}`. {pause.reason}" if pause else f"`{name}` is released."
    )
    check_version(based_on, _pause_version(pause), now_is.strip())


def _audit(actor: Actor, action: str, name: str, reason: str, *, paused: bool) -> None:
    before, after = {"paused": not paused}, {"paused": paused}
    audit(
        actor,
        action,
        target=f"workflow {name}",
        reason=check_reason(reason),
        before=before,
        after=after,
    )


def _summaries(actor: Actor, latest: dict[str, Definition]) -> list[WorkflowSummary]:
    served, counts = served_workflows(), defaultdict[str, Counter[str]](Counter)
    unfinished = matching_tasks(actor).filter(status__in=UNFINISHED, workflow__in=list(latest))
    for name, status, count in unfinished.values_list("workflow", "status").annotate(
        count=Count("*")
    ):
        counts[name][status] = count
    paused = _pauses()
    return [
        WorkflowSummary(
            name,
            one.version,
            one.summary,
            name in served,
            json.loads(one.input_schema),
            json.loads(one.output_schema),
            paused.get(name),
            _pause_version(paused.get(name)),
            {status.value: counts[name][status] for status in UNFINISHED},
        )
        for name, one in latest.items()
    ]


def _unknown_workflow_message(workflow: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(workflow, known, n=1)
    if nearest:
        hint = f"Did you mean `{nearest[0]}`?"
    elif known:
        hint = f"Workers have published: {', '.join(known[:20])}."
    else:
        hint = "A workflow becomes known when a worker loads it: `resilience worker --app ...`."
    return f"Unknown workflow `{workflow}`. {hint}"


def start_task(actor: Actor, workflow: str, arguments: Any, **options: Any) -> tuple[int, bool]:
    """Start a task of a published workflow. Returns the task's id, and whether the task is new.

    `options` are the arguments of `Workflow.options`.
    """
    actor.require_role(Role.OPERATOR)
    definition = find_workflow(actor, workflow)
    checked_input(definition, arguments)
    texts = {name: to_text(value, "The input") for name, value in arguments.items()}
    chosen = StartOptions(deadline=definition.deadline_seconds).with_changes(**options)
    task_id, created = starting.create(
        starting.describe(workflow, texts, chosen), celery_adapter.notify_workers
    )
    if created:
        audit(actor, "start", task_id=task_id, after={"workflow": workflow})
    return task_id, created
