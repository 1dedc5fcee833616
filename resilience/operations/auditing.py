"""Read the audit log."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q

from resilience.operations.actors import Actor, Role
from resilience.operations.masking import masked, sees_everything
from resilience.operations.paging import newest
from resilience.operations.schemas import stored_json
from resilience.policy.checks import check_label, parse_id
from resilience.store.models import AuditEntry

_FOR_ADMINS = ["create token", "revoke token", "save user", "disable user", "create sign-in link"]
_FOR_ADMINS += ["add destination", "remove destination", "test destination", "erase"]


@dataclass(frozen=True)
class AuditView:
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
    results: list[AuditView]
    # Pass it as `before` for the next page.
    next: str | None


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
    """Newest first. Only admins see the changes to users, tokens and destinations."""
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
