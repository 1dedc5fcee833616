"""Open pages read themselves again whenever tasks change. A hundred of them must crowd out
neither a person's own click nor the live updates, so they take turns, and share what they read."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from console.middleware import SignedRequest

T = TypeVar("T")

_HEADER = (b"x-reread", b"1")
_ARRIVED = "reread_arrived"
# A download could keep its turn for as long as its client liked.
_NO_PAGES = ("/api/", "/static/")

_turn = asyncio.Lock()
_in_line = 0
# By address and role: when the reading began, and what it found.
_found: dict[tuple[str, str], tuple[float, Any]] = {}


@asynccontextmanager
async def in_turn(scope: dict[str, Any]) -> AsyncIterator[None]:
    """A page that has to wait then also waits longer before its next reading."""
    global _in_line
    if (
        scope["method"] != "GET"
        or _HEADER not in scope["headers"]
        or scope["path"].startswith(_NO_PAGES)
    ):
        yield
        return
    scope[_ARRIVED] = time.monotonic()
    _in_line += 1
    try:
        async with _turn:
            yield
    finally:
        _in_line -= 1
        if not _in_line:
            _found.clear()


def shared(request: SignedRequest, read: Callable[[], T]) -> T:
    """`read` depends only on the address and the role. It is never older than the request."""
    arrived = getattr(request, "scope", {}).get(_ARRIVED)
    if arrived is None:
        return read()
    key = (request.get_full_path(), request.actor.role)
    if key not in _found or _found[key][0] < arrived:
        for old in [one for one, (began, _) in _found.items() if began < arrived]:
            del _found[old]
        _found[key] = time.monotonic(), read()
    found: T = _found[key][1]
    return found
