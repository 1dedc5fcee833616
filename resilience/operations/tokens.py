"""API tokens. Only a hash of each is kept."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db.models import Q

from resilience.operations.actors import Actor, Role, token_name
from resilience.operations.recording import audit, check_reason
from resilience.policy import limits
from resilience.policy.checks import (
    check_choice,
    check_label,
    check_name,
    check_seconds,
    parse_id,
    storable,
)
from resilience.policy.errors import InvalidValue, NotFound
from resilience.policy.fingerprints import digest
from resilience.store import transaction
from resilience.store.database import now
from resilience.store.models import ApiToken

_MOST_WORKFLOWS = 200
# A busy token must not cost a write for each request.
_USE_NOTED_EVERY = timedelta(minutes=5)


@dataclass(frozen=True)
class TokenSummary:
    id: str
    name: str
    role: str
    owner: str
    # If there are any, it reaches the tasks of these and nothing else.
    workflows: list[str]
    created_at: datetime
    expires_at: datetime | None
    # To within five minutes.
    used_at: datetime | None


def create_token(
    actor: Actor,
    role: str,
    name: str,
    *,
    workflows: Sequence[str] = (),
    seconds: float | None = None,
    owner: str = "",
    reason: str = "",
) -> str:
    """With no `owner` it is its maker's. A shell's account is often shared, so it owns none."""
    actor.require(Role.ADMIN)
    if owner and not User.objects.filter(username=storable(owner)).exists():
        raise NotFound(f"There is no user {owner!r} to own the token.")
    if len(workflows) > _MOST_WORKFLOWS:
        raise InvalidValue(f"A token's scope may have up to {_MOST_WORKFLOWS} workflows.")
    scope, token = sorted(set(map(check_name, workflows))), f"rsl_{secrets.token_urlsafe(32)}"
    lifetime = None if seconds is None else timedelta(seconds=check_seconds("lifetime", seconds))
    with transaction.atomic():
        row = ApiToken.objects.create(
            digest=digest(token),
            name=check_label("token's name", name, limits.NAME_LENGTH),
            role=check_choice("role", role, Role),
            owner=owner or ("" if actor.is_local else actor.person),
            workflows=json.dumps(scope),
            expires_at=now() + lifetime if lifetime is not None else None,
        )
        after = {
            "role": row.role,
            "owner": row.owner,
            "workflows": scope,
            "expires_at": row.expires_at,
        }
        audit(actor, "create token", target=_name_of(row), reason=check_reason(reason), after=after)
    return token


def list_tokens(actor: Actor) -> list[TokenSummary]:
    """Those that still work."""
    actor.require(Role.ADMIN)
    return [
        TokenSummary(
            *(str(one.pk), one.name, one.role, one.owner, json.loads(one.workflows)),
            *(one.created_at, one.expires_at, one.used_at),
        )
        for one in ApiToken.objects.filter(_works()).order_by("id")
    ]


def revoke_token(actor: Actor, token_id: str | int, reason: str = "") -> None:
    actor.require(Role.ADMIN)
    number, reason = parse_id("token", token_id), check_reason(reason)
    with transaction.atomic():
        if not ApiToken.objects.filter(id=number, revoked_at=None).update(revoked_at=now()):
            raise NotFound(f"There is no active token {number}.")
        target = _name_of(ApiToken.objects.get(id=number))
        audit(
            actor,
            "revoke token",
            target=target,
            reason=reason,
            before={"active": True},
            after={"active": False},
        )


def actor_for_token(token: str) -> Actor | None:
    found = ApiToken.objects.filter(_works(), digest=digest(storable(token))).first()
    if found is None:
        return None
    if found.used_at is None or now() - found.used_at > _USE_NOTED_EVERY:
        ApiToken.objects.filter(id=found.pk).update(used_at=now())
    scope = frozenset(json.loads(found.workflows))
    return Actor(_name_of(found), Role(found.role), scope, owner=found.owner)


def _works() -> Q:
    return Q(revoked_at=None) & (Q(expires_at=None) | Q(expires_at__gt=now()))


def _name_of(token: ApiToken) -> str:
    return token_name(token.name, token.pk)
