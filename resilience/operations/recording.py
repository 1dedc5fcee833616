"""Write the audit log."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from resilience.engine.cleaning import clean
from resilience.operations.actors import Actor
from resilience.policy import limits
from resilience.policy.checks import check_label
from resilience.store.models import AuditEntry, Task


def check_reason(reason: str, *, required: bool = False) -> str:
    if not required and not reason.strip():
        return ""
    return clean(check_label("reason", reason, limits.REASON_LENGTH).strip())


def audit(
    actor: Actor,
    action: str,
    *,
    task_id: int | None = None,
    target: str = "",
    reason: str = "",
    before: str | Mapping[str, Any] = "",
    after: str | Mapping[str, Any] = "",
) -> None:
    """`before` and `after` are what changed, as fields or as JSON."""
    old, new = (one if isinstance(one, str) else to_json(one).decode() for one in (before, after))
    AuditEntry.objects.create(
        actor=actor.name,
        action=action,
        task_id=task_id,
        target=target,
        reason=reason,
        before=old,
        after=new,
    )


def audit_tasks(
    actor: Actor, action: str, tasks: Sequence[Task], reason: str, target: str = ""
) -> None:
    """After a change to locked tasks, which are as they were read before."""
    after = dict(
        Task.objects.filter(id__in=[task.pk for task in tasks]).values_list("id", "status")
    )
    AuditEntry.objects.bulk_create(
        AuditEntry(
            actor=actor.name,
            action=action,
            task_id=task.pk,
            target=target,
            reason=reason,
            before=to_json({"status": task.status}).decode(),
            after=to_json({"status": after[task.pk]}).decode(),
        )
        for task in tasks
    )
