"""Browser sessions: starting one, and finding out whether it is still valid."""

from django.contrib import auth
from django.contrib.auth.models import User
from django.http import HttpRequest

from resilience.access import roles, sign_in
from resilience.access.actors import Actor
from resilience.db.database import now

_SIGN_OUTS = "sign_outs"


def begin(request: HttpRequest, user: User) -> None:
    """Sign a user in on this request's session."""
    sign_outs = sign_in.begin_session(user)
    if request.session.get(_SIGN_OUTS, 0) != sign_outs:
        # Signing in again would keep the key, and so revive any copy of the old cookie.
        request.session.flush()
    auth.login(request, user)
    request.session[_SIGN_OUTS] = sign_outs
    if roles.uses_sso(user):
        # Use a fixed time, because a duration would restart whenever the session changes.
        request.session.set_expiry(now() + roles.SSO_SESSION)


def keep_signed_in(request: HttpRequest, username: str) -> None:
    """Keep this one session valid after its user has changed their own password."""
    user = User.objects.get(username=username)
    # Django would otherwise load the user through the session, and end it for its old password.
    request.user = user
    auth.update_session_auth_hash(request, user)


def actor_of(request: HttpRequest) -> Actor | None:
    """Return the actor of the request's session, or None if nobody is signed in any more."""
    user = auth.get_user(request)
    if not isinstance(user, User):
        return None
    return sign_in.actor_for_session(user, request.session.get(_SIGN_OUTS, 0))
