"""Sign a person in, by a one-time link, a rate-limited password or single sign-on."""

import json
import re
import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import F

from resilience.access import roles
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.access.revocation import end_sessions
from resilience.access.tokens import lock_own_token, users_behind
from resilience.access.users import remove_role, save_user
from resilience.db import connections
from resilience.db.database import now
from resilience.db.models import Identity, SignInCount, SignInLink
from resilience.db.models.access import SignOut
from resilience.errors import Conflict, Forbidden, NotFound
from resilience.hashing import digest, short_digest
from resilience.tasks.results import console_url
from resilience.validation import storable

FIRST_USER = "admin"
LINK_LIFETIME = timedelta(hours=1)
_THROTTLE_SPAN = timedelta(minutes=5)
_TRIES_FOR_A_NAME, _TRIES_FOR_AN_ADDRESS = 10, 100
_PROVIDER = Actor("single sign-on", Role.ADMIN, is_local=True)


def create_sign_in_link(actor: Actor, username: str = FIRST_USER, reason: str = "") -> str:
    """Return a URL that signs a user in once. If there are no users yet, create the first admin."""
    actor.require(Role.ADMIN)
    reason = check_reason(reason)
    if username == FIRST_USER and not User.objects.exists():
        save_user(actor, username, Role.ADMIN, reason=reason)
    if (user := User.objects.filter(username=storable(username)).first()) is None:
        raise NotFound(
            f"There is no user {storable(username)[:200]!r}. Add one with `resilience user NAME`."
        )
    if not user.is_active:
        raise NotFound(f"{username} is disabled, and gets no link. Enable the user first.")
    if roles.uses_sso(user) and not actor.is_local:
        raise Conflict(f"{username} uses single sign-on, and a link would bypass the provider.")
    secret = secrets.token_urlsafe(32)
    with connections.atomic():
        lock_own_token(actor)
        SignInLink.objects.filter(expires_at__lte=now()).delete()
        SignInLink.objects.create(
            digest=digest(secret),
            username=username,
            makers=json.dumps(users_behind(actor)),
            token_id=actor.token_id,
            expires_at=now() + LINK_LIFETIME,
        )
        audit(actor, "create sign-in link", target=username, reason=reason)
    # The secret is in the query string, which the server's logs leave out.
    return f"{console_url()}/sign-in/link/?code={secret}"


def redeem_sign_in_link(secret: str) -> User | None:
    """Use up a sign-in link and return its user, or return None if the link is not valid."""
    links = SignInLink.objects.filter(digest=digest(storable(secret)), expires_at__gt=now())
    link = links.first()
    # The count of deleted rows decides between two browsers that race.
    if link is None or not links.delete()[0]:
        return None
    if roles.limited_role(Role.ADMIN, json.loads(link.makers)) is not Role.ADMIN:
        return None
    return User.objects.filter(username=link.username, is_active=True).first()


def begin_session(user: User) -> int:
    """Return the user's count of sign-outs, which the new session must store.

    Call this before the sign-in is recorded.
    """
    if _provider_must_confirm(user):
        # Their earlier sessions have lapsed, and this sign-in must not renew them.
        with connections.atomic():
            end_sessions(user.username)
    return _sign_out_count(user)


def actor_for_session(user: User, sign_outs: int) -> Actor | None:
    """Return the actor for a session, or None if the session is no longer valid.

    `sign_outs` is what `begin_session` returned.
    """
    role = roles.role_of(user) if user.is_active else None
    if role is None or sign_outs != _sign_out_count(user) or _provider_must_confirm(user):
        return None
    return Actor(user.username, role)


def may_try_password(username: str, address: str) -> bool:
    """Count a password attempt, and return whether it is within the rate limits.

    The attempt is counted before the password is checked, so that concurrent guesses count too.
    """
    SignInCount.objects.filter(ends_at__lte=now()).delete()
    # No count is by name alone, or anyone could lock an operator out during an outage.
    return (
        _count_attempt(address) <= _TRIES_FOR_AN_ADDRESS
        and _count_attempt(address, username) <= _TRIES_FOR_A_NAME
    )


def note_good_password(username: str, address: str) -> None:
    """Reset the user's count of attempts from this address, after a correct password."""
    SignInCount.objects.filter(digest=short_digest(address, username)).delete()
    SignInCount.objects.filter(digest=short_digest(address)).update(attempts=F("attempts") - 1)


def user_for_identity(issuer: str, subject: str, name: str, role: Role | None) -> User:
    """Return the user for a single sign-on identity, who is created at the first sign-in.

    The provider sets the role at each sign-in. It never takes over an existing local user.
    """
    key = short_digest(issuer, subject)
    known = User.objects.filter(identity__digest=key).first()
    if known and not known.is_active:
        raise Forbidden("An admin has disabled your user.")
    if role is None:
        if known:
            remove_role(_PROVIDER, known)
        raise Forbidden("Your account is in no group that has a role in this console.")
    username = known.username if known else re.sub(r"[^\w.@+-]", "_", name)[:100] or "user"
    with connections.atomic():
        if not known and User.objects.filter(username__iexact=username).exists():
            username = f"{username}-{key[:8]}"
        save_user(_PROVIDER, username, role)
        user = User.objects.get(username=username)
        Identity.objects.get_or_create(digest=key, user=user)
    return user


def _sign_out_count(user: User) -> int:
    counts = SignOut.objects.filter(username=user.username).values_list("count", flat=True)
    return counts.first() or 0


def _provider_must_confirm(user: User) -> bool:
    """Whether the user's last single sign-on is too old for a session to stay valid."""
    return not roles.signed_in_within(user, roles.SSO_SESSION) and roles.uses_sso(user)


def _count_attempt(*who: str) -> int:
    fresh = {"attempts": 0, "ends_at": now() + _THROTTLE_SPAN}
    with connections.atomic():
        counts = SignInCount.objects.select_for_update()
        row, _ = counts.get_or_create(digest=short_digest(*who), defaults=fresh)
        row.attempts += 1
        row.save(update_fields=["attempts"])
    return row.attempts
