"""The queue and the shared query results for pages that refresh themselves.

Open pages refresh whenever tasks change. A hundred of them must delay neither a person's click nor
the live updates, so refreshes run one at a time and share the results of their queries.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from console.middleware import SignedRequest

T = TypeVar("T")

_HEADER = (b"x-reread", b"1")
_ARRIVED = "reread_arrived"
# A download could hold the lock for as long as its client liked.
_NOT_PAGES = ("/api/", "/static/")

_lock = asyncio.Lock()
_queued = 0
# By URL and role: when the query began, and its result.
_results: dict[tuple[str, str], tuple[float, Any]] = {}


@asynccontextmanager
async def queue_refresh(scope: dict[str, Any]) -> AsyncIterator[None]:
    """Run automatic page refreshes one at a time. Other requests do not wait.

    A page whose refresh had to wait also waits longer before its next refresh.
    """
    global _queued
    if (
        scope["method"] != "GET"
        or _HEADER not in scope["headers"]
        or scope["path"].startswith(_NOT_PAGES)
    ):
        yield
        return
    scope[_ARRIVED] = time.monotonic()
    _queued += 1
    try:
        async with _lock:
            yield
    finally:
        _queued -= 1
        if not _queued:
            _results.clear()


def shared_read(request: SignedRequest, read: Callable[[], T]) -> T:
    """Return the result of `read`, or reuse that of another refresh of the same page.

    `read` must depend only on the URL and the role. The result is never older than the request.
    """
    arrived = getattr(request, "scope", {}).get(_ARRIVED)
    if arrived is None:
        return read()
    key = (request.get_full_path(), request.actor.role)
    if key not in _results or _results[key][0] < arrived:
        for old in [one for one, (began, _) in _results.items() if began < arrived]:
            del _results[old]
        _results[key] = time.monotonic(), read()
    found: T = _results[key][1]
    return found
