"""Users, API tokens and one-time sign-in links."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth import password_validation
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import transaction

from resilience.engine.outcomes import console_url
from resilience.operations.actors import Actor, Role, audit
from resilience.policy import limits
from resilience.policy.checks import check_label, storable
from resilience.policy.errors import InvalidValue, NotFound
from resilience.policy.fingerprints import digest
from resilience.store.database import now
from resilience.store.models import ApiToken, SignInLink

FIRST_USER = "admin"
LINK_LIFETIME = timedelta(hours=1)


@dataclass(frozen=True)
class TokenSummary:
    id: int
    name: str
    role: str
    created_at: datetime


def create_token(actor: Actor, role: Role, name: str) -> str:
    actor.require(Role.ADMIN)
    token = f"rsl_{secrets.token_urlsafe(32)}"
    name = check_label("token's name", name, limits.NAME_LENGTH)
    ApiToken.objects.create(digest=digest(token), name=name, role=role)
    audit(actor, "create token", target=f"{name} ({role})")
    return token


def list_tokens(actor: Actor) -> list[TokenSummary]:
    actor.require(Role.ADMIN)
    tokens = ApiToken.objects.filter(revoked_at=None).order_by("id")
    return [TokenSummary(*row) for row in tokens.values_list("id", "name", "role", "created_at")]


def revoke_token(actor: Actor, token_id: int) -> None:
    actor.require(Role.ADMIN)
    if not ApiToken.objects.filter(id=token_id, revoked_at=None).update(revoked_at=now()):
        raise NotFound(f"There is no active token {token_id}.")
    audit(actor, "revoke token", target=str(token_id))


def actor_for_token(token: str) -> Actor | None:
    found = ApiToken.objects.filter(digest=digest(storable(token)), revoked_at=None).first()
    return Actor(f"{found.name} (token {found.pk})", Role(found.role)) if found else None


def actor_for_user(user: object) -> Actor | None:
    if not isinstance(user, User) or not user.is_active:
        return None
    groups = set(user.groups.values_list("name", flat=True))
    roles = [role for role in Role if user.is_superuser or role in groups]
    return Actor(user.username, roles[-1]) if roles else None


def save_user(actor: Actor, username: str, role: Role | None, password: str | None = None) -> Role:
    """Create or change a user. One with no password signs in by link."""
    actor.require(Role.ADMIN)
    with transaction.atomic():
        user = User.objects.filter(username=check_label("user name", username)).first()
        before = actor_for_user(user)
        role = role or (before.role if before else Role.OPERATOR)
        if user is None:
            user = User(username=username)
            user.set_unusable_password()
        try:
            if password is not None:
                password_validation.validate_password(password, user)
                user.set_password(password)
            user.is_active, user.is_superuser = True, False
            user.full_clean()
        except ValidationError as error:
            raise InvalidValue(" ".join(error.messages)) from None
        user.save()
        user.groups.set([Group.objects.get_or_create(name=role.value)[0]])
        audit(actor, "save user", target=f"{username} ({role})")
    return role


def disable_user(actor: Actor, username: str) -> None:
    actor.require(Role.ADMIN)
    if not User.objects.filter(username=username).update(is_active=False):
        raise NotFound(f"There is no user {username!r}.")
    audit(actor, "disable user", target=username)


def create_sign_in_link(actor: Actor, username: str = FIRST_USER) -> str:
    actor.require(Role.ADMIN)
    if username == FIRST_USER and not User.objects.exists():
        save_user(actor, username, Role.ADMIN)
    if not User.objects.filter(username=username, is_active=True).exists():
        raise NotFound(f"There is no user {username!r}. Add one with `resilience user NAME`.")
    secret = secrets.token_urlsafe(32)
    SignInLink.objects.filter(expires_at__lte=now()).delete()
    SignInLink.objects.create(
        digest=digest(secret), username=username, expires_at=now() + LINK_LIFETIME
    )
    audit(actor, "create sign-in link", target=username)
    # In the query, which the server's logs leave out.
    return f"{console_url()}/sign-in/link/?code={secret}"


def redeem_sign_in_link(secret: str) -> User | None:
    links = SignInLink.objects.filter(digest=digest(storable(secret)), expires_at__gt=now())
    link = links.first()
    # The count of deleted rows decides between two browsers that race.
    if link is None or not links.delete()[0]:
        return None
    return User.objects.filter(username=link.username, is_active=True).first()
