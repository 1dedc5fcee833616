"""Begin a browser's session, and find out whose it still is."""

from django.contrib import auth
from django.contrib.auth.models import User
from django.http import HttpRequest

from resilience.access import roles, sign_in
from resilience.access.actors import Actor
from resilience.db.database import now

_SIGN_OUTS = "sign_outs"


def begin(request: HttpRequest, user: User) -> None:
    sign_outs = sign_in.begin_session(user)
    if request.session.get(_SIGN_OUTS, 0) != sign_outs:
        # Signing in again would keep the key, and so revive any copy of the old cookie.
        request.session.flush()
    auth.login(request, user)
    request.session[_SIGN_OUTS] = sign_outs
    if roles.uses_sso(user):
        # A moment, since a number of seconds would start again with each change of the session.
        request.session.set_expiry(now() + roles.SSO_SESSION)


def actor_of(request: HttpRequest) -> Actor | None:
    user = auth.get_user(request)
    if not isinstance(user, User):
        return None
    return sign_in.actor_for_session(user, request.session.get(_SIGN_OUTS, 0))
