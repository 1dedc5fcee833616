"""Write and read the audit log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q
from pydantic_core import to_json

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.masking import masked, sees_everything
from resilience.authoring.json_schemas import stored_json
from resilience.db.models import AuditEntry, Task
from resilience.db.queries import newest
from resilience.redaction import clean
from resilience.validation import check_label, parse_id

# Only admins see the entries of these actions.
_FOR_ADMINS = ["create token", "revoke token", "save user", "disable user", "create sign-in link"]
_FOR_ADMINS += ["add destination", "remove destination", "test destination", "erase"]


@dataclass(frozen=True)
class AuditView:
    """One entry of the audit log: who did what, why, and what changed."""

    id: str
    actor: str
    action: str
    task: str | None
    target: str
    reason: str
    before: Any
    after: Any
    created_at: datetime


@dataclass(frozen=True)
class AuditPage:
    """One page of the audit log."""

    results: list[AuditView]
    # Pass it as `before` for the next page.
    next: str | None


def check_reason(reason: str, *, required: bool = False) -> str:
    """Return the reason that a person gave for an action, validated and with secrets redacted."""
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
    """Add an entry to the audit log.

    `before` and `after` are what changed, as fields or as JSON.
    """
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
    """Add an audit entry for each task, with its status before and after an action.

    Call this after the change, with the locked tasks as they were read before it.
    """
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


def list_audit(
    actor: Actor,
    *,
    who: str = "",
    action: str = "",
    task: str = "",
    search: str = "",
    before: str = "",
    limit: int = 50,
) -> AuditPage:
    """Return a page of the audit log, newest first.

    Only admins see the changes to users, tokens and destinations, and erasures.
    """
    actor.require(Role.VIEWER)
    exact = {
        k: check_label(k, text).strip()
        for k, text in (("actor", who), ("action", action))
        if text.strip()
    }
    entries = AuditEntry.objects.filter(**exact)
    if not actor.may(Role.ADMIN):
        entries = entries.exclude(action__in=_FOR_ADMINS)
    if task:
        entries = entries.filter(task_id=parse_id("task", task))
    if search.strip():
        text = check_label("search", search).strip()
        fields = ["actor", "action", *["target", "reason"] * sees_everything(actor)]
        entries = entries.filter(
            Q(*(Q(**{f"{n}__icontains": text}) for n in fields), _connector=Q.OR)
        )
    found, following = newest(entries, before, limit)
    page = AuditPage([_view(one) for one in found], following)
    return masked(actor, page, {one.task_id for one in found if one.task_id})


def _view(one: AuditEntry) -> AuditView:
    return AuditView(
        str(one.pk),
        one.actor,
        one.action,
        str(one.task_id) if one.task_id else None,
        *(one.target, one.reason, stored_json(one.before), stored_json(one.after), one.created_at),
    )
