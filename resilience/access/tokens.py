"""Create, list, revoke and authenticate API tokens. Only a hash of each token is stored."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db.models import Q

from resilience import limits
from resilience.access.actors import Actor, Role, token_name
from resilience.access.audit import audit, check_reason
from resilience.access.revocation import revoke_tokens
from resilience.access.roles import limited_role
from resilience.db import connections
from resilience.db.database import now
from resilience.db.models import ApiToken
from resilience.errors import Conflict, Forbidden, InvalidValue, NotFound
from resilience.hashing import digest
from resilience.validation import (
    check_choice,
    check_label,
    check_name,
    check_seconds,
    parse_id,
    storable,
)

_MAX_WORKFLOWS = 200
# A busy token must not cost a write for each request.
_USE_RECORDED_EVERY = timedelta(minutes=5)


@dataclass(frozen=True)
class TokenSummary:
    """An API token, as the list of tokens shows it, without its secret."""

    id: str
    name: str
    role: str
    owner: str
    # The token's scope. If it is not empty, the token can access only these workflows' tasks.
    workflows: list[str]
    created_at: datetime
    expires_at: datetime | None
    # The last use, to within five minutes.
    used_at: datetime | None
    # The users who made it, or the token that made it.
    makers: list[str]
    # Its role, limited by those of its owner and makers. It is null while one of them has none.
    acts_as: str | None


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
    """Create an API token, and return its secret.

    With no `owner`, the user who makes it owns it. A shell's account is often shared, so it owns no
    tokens. A token that another token makes expires no later than that one.
    """
    actor.require(Role.ADMIN)
    if owner and not User.objects.filter(username=storable(owner)).exists():
        raise NotFound(f"There is no user {owner!r} to own the token.")
    if owner and User.objects.filter(username=owner, is_active=False).exists():
        raise Conflict(f"{owner} is disabled, and cannot own a token.")
    if len(workflows) > _MAX_WORKFLOWS:
        problem = f"A token's scope may have up to {_MAX_WORKFLOWS} workflows."
        raise InvalidValue(problem).at("workflows")
    scope, token = sorted(set(map(check_name, workflows))), f"rsl_{secrets.token_urlsafe(32)}"
    lifetime = None if seconds is None else timedelta(seconds=check_seconds("lifetime", seconds))
    ends = [] if lifetime is None else [now() + lifetime]
    with connections.atomic():
        makers, parent = users_behind(actor), lock_own_token(actor)
        if parent and parent.expires_at:
            ends.append(parent.expires_at)
        row = ApiToken.objects.create(
            digest=digest(token),
            name=check_label("token name", name, limits.NAME_LENGTH),
            role=check_choice("role", role, Role),
            owner=owner or (actor.person if actor.person in makers else ""),
            makers=json.dumps(makers),
            parent_id=actor.token_id,
            workflows=json.dumps(scope),
            expires_at=min(ends, default=None),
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
    """Return the tokens that have neither expired nor been revoked."""
    actor.require(Role.ADMIN)
    active = list(ApiToken.objects.filter(_is_active()).order_by("id"))
    # Working out a role takes a query, and many tokens have the same owner and makers.
    alike = {(one.role, one.owner, one.makers): one for one in active}
    roles = {kind: _effective_role(one) for kind, one in alike.items()}
    return [
        TokenSummary(
            *(str(one.pk), one.name, one.role, one.owner, json.loads(one.workflows)),
            *(one.created_at, one.expires_at, one.used_at),
            *(json.loads(one.makers), roles[one.role, one.owner, one.makers]),
        )
        for one in active
    ]


def revoke_token(actor: Actor, token_id: str | int, reason: str = "") -> None:
    """Revoke a token and all the tokens that it has made, except for the one that asks."""
    actor.require(Role.ADMIN)
    number, reason = parse_id("token", token_id), check_reason(reason)
    tokens = ApiToken.objects.select_for_update().order_by("id")
    with connections.atomic():
        if not (level := list(tokens.filter(id=number, revoked_at=None))):
            raise NotFound(f"There is no active token {number}.")
        while level:
            revoke_tokens(actor, level, reason)
            made = tokens.filter(parent_id__in=[one.pk for one in level])
            level = [one for one in made if one.pk != actor.token_id]


def actor_for_token(token: str) -> Actor | None:
    """Return the actor that a token's secret authenticates, or None if the token does not work.

    A token may do no more than its owner and its makers may do now.
    """
    found = ApiToken.objects.filter(_is_active(), digest=digest(storable(token))).first()
    if found is None or (role := _effective_role(found)) is None:
        return None
    if found.used_at is None or now() - found.used_at > _USE_RECORDED_EVERY:
        ApiToken.objects.filter(id=found.pk).update(used_at=now())
    scope, makers = frozenset(json.loads(found.workflows)), frozenset(json.loads(found.makers))
    return Actor(_name_of(found), role, scope, owner=found.owner, makers=makers)


def users_behind(actor: Actor) -> list[str]:
    """Return the names of the users who may see a secret that the actor makes."""
    users = User.objects.filter(username__in=() if actor.is_local else actor.people)
    return sorted(users.values_list("username", flat=True))


def lock_own_token(actor: Actor) -> ApiToken | None:
    """Lock and return the actor's token, or return None if the actor is not a token.

    Call this before a token makes a secret, so that a revocation cannot miss that secret.
    """
    if actor.token_id is None:
        return None
    own = ApiToken.objects.select_for_update().filter(_is_active(), id=actor.token_id).first()
    if own is None:
        raise Forbidden(f"{actor.name} no longer works.")
    return own


def _effective_role(token: ApiToken) -> Role | None:
    return limited_role(Role(token.role), {token.owner, *json.loads(token.makers)} - {""})


def _is_active() -> Q:
    return Q(revoked_at=None) & (Q(expires_at=None) | Q(expires_at__gt=now()))


def _name_of(token: ApiToken) -> str:
    return token_name(token.name, token.pk)
