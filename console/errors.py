"""Error responses: JSON for the API, the health check and metrics, and an HTML page elsewhere."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from resilience import errors

_KINDS: tuple[tuple[type[errors.ResilienceError], int, str], ...] = (
    (errors.InvalidValue, 400, "invalid"),
    (errors.Forbidden, 403, "forbidden"),
    (errors.NotFound, 404, "not_found"),
    (errors.KeyConflict, 409, "key_conflict"),
    (errors.Restoring, 409, "restoring"),
    (errors.Conflict, 409, "conflict"),
    (errors.ResilienceError, 503, "unavailable"),
)


def error_response(
    request: HttpRequest, error: errors.ResilienceError, *, detailed: bool = True
) -> HttpResponse:
    """Return the response for one of the product's errors, with the status for its class.

    With `detailed=False` the message only says that the database is down, and reveals no details.
    """
    status, code = next((status, code) for kind, status, code in _KINDS if isinstance(error, kind))
    message = str(error) if detailed else "The database is not answering."
    return problem_response(request, status, code, message)


def problem(code: str, message: str) -> dict[str, dict[str, str]]:
    """Return the JSON body of an error response."""
    return {"error": {"code": code, "message": message}}


def problem_response(request: HttpRequest, status: int, code: str, message: str) -> HttpResponse:
    """Return an error as JSON or as a page, depending on the request's path."""
    if request.path_info.startswith(("/api/", "/healthz", "/metrics")):
        return JsonResponse(problem(code, message), status=status)
    # Show no flash messages: they are kept in the database, which may be what failed.
    context = {"status": status, "message": message, "messages": ()}
    return render(request, "error.html", context, status=status)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django's handler for status 404."""
    return problem_response(request, 404, "not_found", "There is nothing at this address.")


def server_error(request: HttpRequest) -> HttpResponse:
    """Django's handler for status 500."""
    return problem_response(request, 500, "internal", "The console failed. Its log says why.")
