"""The ASGI application, which serves HTTP and the WebSocket, and limits the size of requests."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

from channels.routing import ProtocolTypeRouter
from channels.sessions import SessionMiddlewareStack
from django.core.asgi import get_asgi_application

from resilience import limits
from resilience.db.connections import off_thread
from resilience.db.setup import configure_django
from resilience.errors import StoreUnavailable

configure_django("console.settings")
_django = get_asgi_application()
# Load the views before the server reports that it is ready, or the first request waits for them.
import_module("console.urls")

from console.live import LiveTasks  # noqa: E402 - needs the models
from console.middleware import bearer_actor  # noqa: E402 - needs the models
from console.page_refresh import queue_refresh  # noqa: E402 - needs the models
from console.responses import problem  # noqa: E402 - needs the settings
from resilience.access.actors import Role  # noqa: E402 - needs the models

_UPLOADS = "/api/v1/files/"


def _may_upload(headers: dict[bytes, bytes]) -> bool:
    """Whether the request's token may upload files.

    It is false while the database is down, and the middleware then reports the outage.
    """
    with contextlib.suppress(StoreUnavailable):
        given = headers.get(b"authorization", b"").decode("latin-1")
        actor = off_thread(lambda: bearer_actor(given))
        return actor is not None and actor.may(Role.OPERATOR)
    return False


async def _http(
    scope: Any, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
) -> None:
    """Pass an HTTP request to Django, and refuse it as soon as its body is over the limit.

    Django would write the whole body to disk before it checks the size or the credentials.
    """
    headers = dict(scope["headers"])
    declared, limit = int(headers.get(b"content-length", 0)), limits.REQUEST_BYTES
    if scope["path"] == _UPLOADS and await asyncio.to_thread(_may_upload, headers):
        limit = limits.FILE_BYTES
    received = 0

    async def receive_within_limit() -> Any:
        nonlocal received
        if declared <= limit:
            message = await receive()
            received += len(message.get("body", b""))
            if received <= limit:
                return message
        refusal = problem("too_large", f"The request is over the limit of {limit // 2**20} MiB.")
        as_json = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 413, "headers": as_json})
        await send({"type": "http.response.body", "body": json.dumps(refusal).encode()})
        return {"type": "http.disconnect"}

    if declared or b"transfer-encoding" in headers:
        # A slow body must not hold up the page refreshes that are queued.
        await _django(scope, receive_within_limit, send)
        return
    async with queue_refresh(scope):
        await _django(scope, receive_within_limit, send)


application = ProtocolTypeRouter(
    {"http": _http, "websocket": SessionMiddlewareStack(LiveTasks.as_asgi())}
)
