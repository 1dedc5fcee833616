"""The console's users and their roles."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.contrib.auth import password_validation
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError

from resilience.operations.actors import Actor, Role
from resilience.operations.recording import audit, check_reason
from resilience.policy.checks import check_choice, check_label, storable
from resilience.policy.errors import Conflict, InvalidValue, NotFound
from resilience.store import transaction
from resilience.store.models import Identity


@dataclass(frozen=True)
class UserView:
    name: str
    role: str | None
    active: bool
    # `password`, `link` or `single sign-on`.
    signs_in_by: str
    last_signed_in_at: datetime | None


def actor_for_user(user: object) -> Actor | None:
    if not isinstance(user, User) or not user.is_active:
        return None
    role = _role_of(user)
    return Actor(user.username, role) if role else None


def list_users(actor: Actor) -> list[UserView]:
    actor.require(Role.ADMIN)
    outside = set(Identity.objects.values_list("user_id", flat=True))
    return [
        UserView(
            *(user.username, _role_of(user), user.is_active),
            "single sign-on"
            if user.pk in outside
            else "password"
            if user.has_usable_password()
            else "link",
            user.last_login,
        )
        for user in User.objects.prefetch_related("groups").order_by("-is_active", "username")
    ]


def save_user(
    actor: Actor, username: str, role: str | None, password: str | None = None, reason: str = ""
) -> Role:
    """Create, change or enable a user. One with no password signs in by link."""
    actor.require(Role.ADMIN)
    with transaction.atomic():
        user = User.objects.filter(username=check_label("user name", username)).first()
        before = _settings(user) if user else {}
        chosen = (
            Role(check_choice("role", role, Role)) if role else before.get("role") or Role.OPERATOR
        )
        if chosen is not Role.ADMIN:
            _check_not_own(actor, before, username)
        if user is None:
            user = User(username=username)
            user.set_unusable_password()
        try:
            if password is not None:
                password_validation.validate_password(check_label("password", password), user)
                user.set_password(password)
            user.is_active, user.is_superuser = True, False
            user.full_clean()
        except ValidationError as error:
            raise InvalidValue(" ".join(error.messages)) from None
        user.save()
        user.groups.set([Group.objects.get_or_create(name=chosen.value)[0]])
        after = _settings(user) | ({"password": "changed"} if password is not None else {})
        if after != before:
            audit(
                actor,
                "save user",
                target=username,
                reason=check_reason(reason),
                before=before,
                after=after,
            )
    return chosen


def disable_user(actor: Actor, username: str, reason: str = "") -> None:
    actor.require(Role.ADMIN)
    with transaction.atomic():
        if (user := User.objects.filter(username=storable(username)).first()) is None:
            raise NotFound(f"There is no user {storable(username)[:200]!r}.")
        before = _settings(user)
        _check_not_own(actor, before, username)
        user.is_active = False
        user.save(update_fields=["is_active"])
        audit(
            actor,
            "disable user",
            target=username,
            reason=check_reason(reason),
            before=before,
            after=_settings(user),
        )


def _check_not_own(actor: Actor, settings: dict[str, Any], username: str) -> None:
    if actor.name == username and settings.get("role") is Role.ADMIN and not actor.is_local:
        raise Conflict("You would lock yourself out. Ask another admin, or use the command line.")


def _role_of(user: User) -> Role | None:
    groups = {group.name for group in user.groups.all()}
    return next((role for role in reversed(Role) if user.is_superuser or role in groups), None)


def _settings(user: User) -> dict[str, Any]:
    return {"role": _role_of(user), "active": user.is_active}
