"""List checkpoints across tasks."""

from dataclasses import dataclass
from datetime import datetime

from resilience.engine.launch import parse_task_id
from resilience.operations.actors import Actor, Role
from resilience.operations.masking import masked
from resilience.operations.paging import newest
from resilience.policy.checks import check_label
from resilience.policy.errors import InvalidValue
from resilience.store.models import Checkpoint


@dataclass(frozen=True)
class CheckpointSummary:
    id: str
    task: str
    path: str
    revision: int
    kind: str
    name: str
    version: str
    state: str
    author: str
    size: int
    created_at: datetime


@dataclass(frozen=True)
class CheckpointPage:
    results: list[CheckpointSummary]
    # Pass it as `before` for the next page.
    next: str | None


def list_checkpoints(
    actor: Actor,
    *,
    task: str = "",
    agent: str = "",
    version: str = "",
    before: str = "",
    limit: int = 50,
) -> CheckpointPage:
    """Every revision, newest first, without its content."""
    actor.require_role(Role.VIEWER)
    if version and not agent:
        raise InvalidValue("A version needs the agent that it is of.")
    named = {k: check_label(k, text) for k, text in (("name", agent), ("version", version)) if text}
    rows = Checkpoint.objects.filter(actor.in_scope("task__workflow"), **named)
    if task:
        rows = rows.filter(task_id=parse_task_id(task))
    _, _, *columns = CheckpointSummary.__annotations__
    found, following = newest(rows.only("task", *columns), before, limit)
    results = [
        CheckpointSummary(str(one.pk), str(one.task_id), *(getattr(one, name) for name in columns))
        for one in found
    ]
    return masked(actor, CheckpointPage(results, following), {one.task_id for one in found})
