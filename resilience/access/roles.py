"""Work out a user's current role, and the highest role that their tokens and links may use."""

from collections.abc import Collection
from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef

from resilience.access.actors import Role
from resilience.db.database import now
from resilience.db.models import Identity

# The single sign-on provider does not report that it has removed a user, so a sign-in is trusted
# only for a limited time.
SSO_SESSION = timedelta(hours=12)
SSO_TOKENS = timedelta(days=30)


def role_of(user: User) -> Role | None:
    """Return the role that the user was given, even if they are disabled."""
    groups = {group.name for group in user.groups.all()}
    return next((role for role in reversed(Role) if user.is_superuser or role in groups), None)


def uses_sso(user: User) -> bool:
    """Whether the user signs in through single sign-on."""
    return Identity.objects.filter(user=user).exists()


def signed_in_within(user: User, span: timedelta) -> bool:
    """Whether the user last signed in less than `span` ago."""
    return user.last_login is not None and now() - user.last_login < span


def limited_role(role: Role, usernames: Collection[str]) -> Role | None:
    """Return the lowest of `role` and these users' roles, or None if one of them has no access."""
    if not usernames:
        return role
    users = User.objects.filter(username__in=usernames, is_active=True).prefetch_related("groups")
    roles = [role]
    for user in users.annotate(is_sso=Exists(Identity.objects.filter(user=OuterRef("pk")))):
        own = role_of(user)
        if own is None or (user.is_sso and not signed_in_within(user, SSO_TOKENS)):
            return None
        # An admin's token could make a local user, which would outlast the account at the provider.
        is_unconfirmed = user.is_sso and not signed_in_within(user, SSO_SESSION)
        roles.append(Role.OPERATOR if is_unconfirmed and own is Role.ADMIN else own)
    return min(roles, key=list(Role).index) if len(roles) > len(usernames) else None
