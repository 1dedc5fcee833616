"""Responses that a browser saves as a file."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from resilience.access.actors import Actor
from resilience.db.connections import off_thread
from resilience.monitoring.csv_export import export_csv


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
