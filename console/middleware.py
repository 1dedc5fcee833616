"""The middleware for authentication, security headers, TLS exemptions and error responses."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse
from django.http.request import split_domain_port
from django.utils.cache import add_never_cache_headers

from console import sessions
from console.responses import error_response, problem_response
from resilience.access import tokens
from resilience.access.actors import Actor
from resilience.db.connections import connection, drop_dead_connections
from resilience.db.database import unavailable
from resilience.errors import ResilienceError

_OPEN_PATHS = ("/healthz", "/sign-in/", "/sign-in/link/", "/sign-in/sso/", "/sign-in/sso/back/")
_API_PATHS = ("/api/", "/metrics")
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_POLICY = (
    "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'"
)


class SignedRequest(HttpRequest):
    """A request whose sender has been authenticated, and is in `actor`."""

    actor: Actor


class Middleware:
    """The base class of the console's Django middleware."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response


class PlainLoopback(Middleware):
    """Middleware that allows plain HTTP for a direct request to localhost, even in production."""

    def __call__(self, request: HttpRequest) -> HttpResponse:
        host, _ = split_domain_port(request.headers.get("Host", ""))
        proxied = "X-Forwarded-Proto" in request.headers or "X-Forwarded-For" in request.headers
        if proxied or host not in _LOOPBACK:
            return self.get_response(request)
        # This only stops SecurityMiddleware's redirect to HTTPS. `process_view` removes it.
        vars(request)["is_secure"] = lambda: True
        response = self.get_response(request)
        response.headers.pop("Strict-Transport-Security")
        for cookie in response.cookies.values():
            cookie["secure"] = ""
        return response

    def process_view(self, request: HttpRequest, *_: Any) -> None:
        vars(request).pop("is_secure", None)


class ContentPolicy(Middleware):
    """Middleware that adds the Content-Security-Policy header, and forbids caching."""

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self.get_response(request)
        response["Content-Security-Policy"] = _POLICY
        add_never_cache_headers(response)
        return response


class RequireActor(Middleware):
    """Middleware that authenticates each request, and turns the product's errors into responses.

    It refuses a request before the URL is resolved, so a new route needs authentication unless it
    is in `_OPEN_PATHS`.
    """

    def __call__(self, request: SignedRequest) -> HttpResponse:
        if request.path_info in _OPEN_PATHS:
            return self.get_response(request)
        try:
            return self._authenticate_and_respond(request)
        except (OperationalError, InterfaceError) as error:
            return error_response(request, unavailable(error), detailed=False)

    def _authenticate_and_respond(self, request: SignedRequest) -> HttpResponse:
        if (actor := self._identify_despite_restart(request)) is None:
            return _refuse(request)
        request.actor = actor
        response = self.get_response(request)
        # A program may wait for a task's result, and lose its access meanwhile.
        if request.method != "GET" or "wait" not in request.GET:
            return response
        if (current := self._identify_despite_restart(request)) is None:
            return _refuse(request)
        if not current.may(actor.role):
            message = "Your role changed while this request waited. Send it again."
            return problem_response(request, 403, "forbidden", message)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, OperationalError | InterfaceError):
            drop_dead_connections()
            return error_response(request, unavailable(error), detailed=hasattr(request, "actor"))
        return error_response(request, error) if isinstance(error, ResilienceError) else None

    def _identify_despite_restart(self, request: HttpRequest) -> Actor | None:
        try:
            return _identify(request)
        except (OperationalError, InterfaceError):
            # This is the request's first query, so it is the one to meet a stale connection.
            connection.close()
            drop_dead_connections()
            return _identify(request)


def bearer_actor(authorization: str) -> Actor | None:
    """Return the actor for an `Authorization: Bearer` header, or None if it has no valid token."""
    scheme, _, token = authorization.partition(" ")
    return tokens.actor_for_token(token.strip()) if scheme.lower() == "bearer" else None


def _identify(request: HttpRequest) -> Actor | None:
    is_api = request.path_info.startswith(_API_PATHS)
    if is_api and "Authorization" in request.headers:
        return bearer_actor(request.headers["Authorization"])
    # The API has no CSRF check, so a browser's cookie may only read from it.
    if is_api and request.method not in ("GET", "HEAD"):
        return None
    return sessions.actor_of(request)


def _refuse(request: HttpRequest) -> HttpResponse:
    if not request.path_info.startswith(_API_PATHS):
        return redirect_to_login(request.get_full_path())
    message = "Send `Authorization: Bearer TOKEN`, with a token from `resilience token`."
    response = problem_response(request, 401, "unauthenticated", message)
    response["WWW-Authenticate"] = "Bearer"
    return response
