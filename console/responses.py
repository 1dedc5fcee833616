"""The responses that pages and the API share: errors, and file downloads."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from django.http import HttpRequest, HttpResponse, JsonResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils.http import content_disposition_header

from resilience import errors
from resilience.access.actors import Actor
from resilience.db.connections import off_thread
from resilience.monitoring.csv_export import export_csv
from resilience.repair.plans import PlanChanged

_KINDS: tuple[tuple[type[errors.ResilienceError], int, str], ...] = (
    (errors.InvalidValue, 400, "invalid"),
    (errors.Forbidden, 403, "forbidden"),
    (errors.NotFound, 404, "not_found"),
    (errors.KeyConflict, 409, "key_conflict"),
    (errors.Restoring, 409, "restoring"),
    (PlanChanged, 409, "plan_changed"),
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


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Django's handler for a form whose token is from an earlier sign-in, or from another site."""
    message = "That form is from an earlier sign-in, so nothing was changed. Go back and reload it."
    context = {"status": 403, "message": message, "messages": (), "interrupts": True}
    return render(request, "error.html", context, status=403)


def server_error(request: HttpRequest) -> HttpResponse:
    """Django's handler for status 500."""
    return problem_response(request, 500, "internal", "The console failed. Its log says why.")


def csv_response(actor: Actor, what: str, filters: dict[str, str]) -> StreamingHttpResponse:
    """Return a response that streams a CSV export, without holding it in memory."""
    return StreamingHttpResponse(
        _one_at_a_time(export_csv(actor, what, **filters)), headers=csv_headers(what)
    )


def attachment(content: bytes, name: str, media_type: str) -> HttpResponse:
    """Return a response that the browser saves and never displays.

    If a task's file were displayed, its scripts could act as the console.
    """
    plain = "".join(letter for letter in name[:255] if letter.isprintable())
    saved_as = content_disposition_header(True, plain) or "attachment"
    return HttpResponse(content, media_type, headers={"Content-Disposition": saved_as})


def csv_headers(name: str) -> dict[str, str]:
    """Return the headers of a CSV download called `name`."""
    return {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": f'attachment; filename="{name}.csv"',
    }


async def _one_at_a_time(pieces: Iterator[str]) -> AsyncIterator[str]:
    """Yield the pieces asynchronously.

    Django would read a plain iterator to its end before it sent anything.
    """
    while (piece := await asyncio.to_thread(off_thread, lambda: next(pieces, None))) is not None:
        yield piece
