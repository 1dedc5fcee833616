"""The ASGI application."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from channels.routing import ProtocolTypeRouter
from channels.sessions import SessionMiddlewareStack
from django.conf import settings
from django.core.asgi import get_asgi_application

from resilience.store.setup import configure_django

configure_django("console.settings")
_django = get_asgi_application()

from console.errors import problem  # noqa: E402 - needs the settings
from console.live import LiveTasks  # noqa: E402 - needs the models
from console.rereads import in_turn  # noqa: E402 - needs the models


async def _http(
    scope: Any, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
) -> None:
    """Django reads a whole body to disk before it checks the size or the credentials."""
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    declared = int(dict(scope["headers"]).get(b"content-length", 0))
    received = 0

    async def receive_within_limit() -> Any:
        nonlocal received
        if declared <= limit:
            message = await receive()
            received += len(message.get("body", b""))
            if received <= limit:
                return message
        refusal = problem("too_large", f"The request is over the limit of {limit // 2**20} MiB.")
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 413, "headers": headers})
        await send({"type": "http.response.body", "body": json.dumps(refusal).encode()})
        return {"type": "http.disconnect"}

    if declared or b"transfer-encoding" in dict(scope["headers"]):
        # A slow body must not hold up the pages that wait for their turn.
        await _django(scope, receive_within_limit, send)
        return
    async with in_turn(scope):
        await _django(scope, receive_within_limit, send)


application = ProtocolTypeRouter(
    {"http": _http, "websocket": SessionMiddlewareStack(LiveTasks.as_asgi())}
)
