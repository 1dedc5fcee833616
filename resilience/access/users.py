"""Operations that list, create, change and disable the console's users."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.contrib.auth import password_validation
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError

from resilience.access import revocation
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.roles import role_of, uses_sso
from resilience.db import connections
from resilience.db.live_updates import announce_access
from resilience.db.models import Identity
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.hashing import short_digest
from resilience.validation import check_choice, check_label, check_version, storable

# The version of a user who does not exist. A save that is based on it can only create a user.
NO_USER = "none"


@dataclass(frozen=True)
class UserView:
    """A user, as the list of users shows them."""

    name: str
    role: str | None
    active: bool
    # `password`, `link` or `single sign-on`.
    signs_in_by: str
    last_signed_in_at: datetime | None
    uses_sso: bool
    # Pass it as `based_on` when you change the user, so that you replace nobody's change.
    version: str

    @property
    def in_words(self) -> str:
        """A sentence that gives the user's role, and says if the user is disabled."""
        role = f"the {self.role} role" if self.role else "no role"
        return f"{self.name} has {role}{'' if self.active else ', and is disabled'}."


def list_users(actor: Actor) -> list[UserView]:
    """Return every user, with the active ones first."""
    actor.require(Role.ADMIN)
    sso_user_ids = set(Identity.objects.values_list("user_id", flat=True))
    users = User.objects.prefetch_related("groups").order_by("-is_active", "username")
    return [_view(user, user.pk in sso_user_ids) for user in users]


def save_user(
    actor: Actor,
    username: str,
    role: str | None,
    password: str | None = None,
    reason: str = "",
    *,
    enable: bool | None = None,
    based_on: str | None = None,
) -> UserView:
    """Create a user, or change only what is given. A new user with no `role` is an operator.

    A disabled user is enabled by `enable`, or by a request that asks for nothing else.
    """
    actor.require(Role.ADMIN)
    reason = check_reason(reason)
    if enable is None:
        enable = not role and password is None
    with connections.atomic():
        user = _locked(check_label("user name", username))
        _check_unchanged(user, based_on)
        before = _settings(user) if user else {}
        default_role = before["role"] if user else Role.OPERATOR
        chosen = Role(check_choice("role", role, Role)) if role else default_role
        if chosen is not Role.ADMIN:
            _check_not_locking_self_out(actor, before, username)
        if user is None:
            user = User(username=username)
            user.set_unusable_password()
        elif enable and not user.is_active:
            # Revoke again, in case a request made something while the user was being disabled.
            revocation.end_all_access(actor, username, f"{username} had been disabled.")
            user.is_active = True
        _save(user, chosen, password)
        if before and chosen is not before["role"]:
            _revoke_beyond_role(actor, username, chosen)
        after = _settings(user) | ({"password": "changed"} if password is not None else {})
        if after != before:
            audit(actor, "save user", target=username, reason=reason, before=before, after=after)
    return _view(user, uses_sso(user))


def disable_user(actor: Actor, username: str, reason: str = "") -> None:
    """Disable a user, end their sessions, links and tokens for good, and stop their unfinished
    work.
    """
    actor.require(Role.ADMIN)
    with connections.atomic():
        if (user := _locked(storable(username))) is None:
            raise NotFound(f"There is no user {storable(username)[:200]!r}.")
        before = _settings(user)
        _check_not_locking_self_out(actor, before, username)
        user.is_active = False
        user.save(update_fields=["is_active"])
        revocation.end_all_access(actor, username, f"{username} was disabled.")
        audit(
            actor,
            "disable user",
            target=username,
            reason=check_reason(reason),
            before=before,
            after=_settings(user),
        )


def remove_role(actor: Actor, user: User) -> None:
    """Remove all access of a user to whom the single sign-on provider no longer gives a role."""
    with connections.atomic():
        before = _settings(user)
        if before["role"]:
            user.groups.clear()
            revocation.end_all_access(actor, user.username, f"{user.username} has no role.")
            audit(actor, "save user", target=user.username, before=before, after=_settings(user))


def _locked(username: str) -> User | None:
    """Return the user, locked so that a concurrent change cannot enable them again."""
    return User.objects.select_for_update().filter(username=username).first()


def _check_unchanged(user: User | None, based_on: str | None) -> None:
    if user is None:
        check_version(based_on, NO_USER, "There is no such user.")
    elif based_on == NO_USER:
        raise InvalidValue(f"There is already a user named {user.username}.").at("user_name")
    else:
        current = _view(user, uses_sso(user))
        check_version(based_on, current.version, current.in_words)


@contextmanager
def _refusing_at(field: str) -> Iterator[None]:
    """Turn the error of one of Django's validators into an `InvalidValue` about the field."""
    try:
        yield
    except ValidationError as error:
        raise InvalidValue(" ".join(error.messages)).at(field) from None


def _save(user: User, role: Role | None, password: str | None) -> None:
    if password is not None and user.pk and uses_sso(user):
        raise InvalidValue(
            f"{user.username} uses single sign-on. A password would still work after the "
            "provider had removed the account."
        ).at("password")
    if password is not None:
        with _refusing_at("password"):
            password_validation.validate_password(check_label("password", password), user)
        user.set_password(password)
        connections.on_commit(announce_access)
    user.is_superuser = False
    with _refusing_at("user_name"):
        user.full_clean()
    user.save()
    if role:
        user.groups.set([Group.objects.get_or_create(name=role.value)[0]])


def _revoke_beyond_role(actor: Actor, username: str, role: Role | None) -> None:
    """End what the new role does not allow. Tokens need nothing, as each request reads the role."""
    if role is not Role.ADMIN:
        revocation.end_links_made_by(username)
    if role is Role.VIEWER:
        revocation.stop_work_of(actor, username, f"{username} is now a viewer.")


def _check_not_locking_self_out(actor: Actor, settings: dict[str, Any], username: str) -> None:
    if actor.person == username and settings.get("role") is Role.ADMIN and not actor.is_local:
        raise Conflict("You would lock yourself out. Ask another admin, or use the command line.")


def _settings(user: User) -> dict[str, Any]:
    return {"role": role_of(user), "active": user.is_active}


def _view(user: User, is_sso: bool) -> UserView:
    way = "single sign-on" if is_sso else "password" if user.has_usable_password() else "link"
    role, is_active = role_of(user), user.is_active
    version = short_digest(role, is_active)
    return UserView(user.username, role, is_active, way, user.last_login, is_sso, version)
