"""The WebSocket at `/live/`, which tells open pages when to refresh."""

import asyncio
import contextlib
import json
import random
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from channels.generic.websocket import AsyncWebsocketConsumer
from channels.layers import get_channel_layer
from redis import RedisError

from console import sessions
from console.middleware import bearer_actor
from resilience.access.actors import may_watch
from resilience.db import live_updates
from resilience.db.config import config
from resilience.db.connections import off_thread
from resilience.errors import StoreUnavailable

_CATCH_UP_SECONDS = 5.0
_MARKER_SECONDS = 0.2
_LONGEST_BACKLOG = 20
_ANYTHING = json.dumps({"tasks": None})

_listeners: set["LiveTasks"] = set()


class LiveTasks(AsyncWebsocketConsumer):  # type: ignore[misc]
    """The WebSocket of one open page, which says which tasks have changed.

    It sends `{"tasks": [ids]}`, or `{"tasks": null}` when any task may have changed.
    """

    # Updates come from the process's one subscription, so a socket needs no channel of its own.
    channel_layer_alias = None

    def __init__(self) -> None:
        super().__init__()
        self._outbox: asyncio.Queue[str] = asyncio.Queue(_LONGEST_BACKLOG)
        self._background: list[asyncio.Task[None]] = []
        self._must_check = False

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        except StoreUnavailable:
            # The page keeps itself fresh by polling until it can connect again.
            await self.close()
        finally:
            _listeners.discard(self)
            for job in self._background:
                job.cancel()

    async def connect(self) -> None:
        if self.scope["path"] != "/live/" or not await self._is_allowed():
            await self.close()
            return
        _listeners.add(self)
        await self.accept()
        self._background = [
            asyncio.create_task(job()) for job in (self._send_queued, self._catch_up)
        ]

    def notify(self, message: str, *, access_changed: bool = False) -> None:
        """Queue a message for the page, and note whether its access must be checked again.

        If the queue is full, the message is dropped, and the next catch-up refreshes the page.
        """
        self._must_check |= access_changed
        with contextlib.suppress(asyncio.QueueFull):
            self._outbox.put_nowait(message)

    async def _send_queued(self) -> None:
        # The connection may close a moment before this coroutine is cancelled.
        with contextlib.suppress(OSError, RuntimeError):
            while True:
                message = await self._outbox.get()
                if self._must_check and not await self._is_still_allowed():
                    await self.close()
                    return
                await self.send(message)

    async def _is_still_allowed(self) -> bool:
        self._must_check = False
        with contextlib.suppress(StoreUnavailable):
            return await self._is_allowed()
        return False

    async def _catch_up(self) -> None:
        """Refresh the page and recheck its access regularly: updates get lost, and credentials
        expire.
        """
        # Pages that connected together must not all read the database together.
        await asyncio.sleep(_CATCH_UP_SECONDS * random.uniform(0.2, 1))
        while True:
            self.notify(_ANYTHING, access_changed=True)
            await asyncio.sleep(_CATCH_UP_SECONDS)

    async def _is_allowed(self) -> bool:
        return await asyncio.to_thread(off_thread, self._has_credentials)

    def _has_credentials(self) -> bool:
        headers = {name.decode(): value.decode("latin-1") for name, value in self.scope["headers"]}
        if "authorization" in headers:
            return may_watch(bearer_actor(headers["authorization"]))
        # A browser sends its cookie whichever site opens the socket.
        origin = headers.get("origin", "")
        if origin != config().console_url and urlsplit(origin).netloc != headers.get("host"):
            return False
        stored = self.scope["session"]
        request: Any = SimpleNamespace(session=stored.__class__(stored.session_key))
        return may_watch(sessions.actor_of(request))


async def relay_to_pages() -> None:
    """Forward live updates from the channel layer to all of this process's WebSockets.

    They share one subscription, because one for each would cost more than serving the pages.
    """
    layer = get_channel_layer()
    channel = await layer.new_channel()

    async def stay_in_the_group() -> None:
        while True:
            # Join repeatedly, because a flushed Redis forgets its groups.
            with contextlib.suppress(RedisError, OSError):
                await layer.group_add(live_updates.GROUP, channel)
            await asyncio.sleep(_CATCH_UP_SECONDS)

    async def forward_updates() -> None:
        marker = _Marker()
        while True:
            try:
                update = await layer.receive(channel)
            except (RedisError, OSError):
                # Meanwhile each page refreshes at its own catch-up.
                await asyncio.sleep(1)
                continue
            live_updates.wake_listeners(update["tasks"])
            message = json.dumps({"tasks": update["tasks"]})
            # A command that ended someone's access may have finished since the marker was polled.
            access_changed = marker.was_touched() or update.get("access", False)
            for listener in _listeners:
                listener.notify(message, access_changed=access_changed)

    await asyncio.gather(stay_in_the_group(), forward_updates())


async def relay_local_changes() -> None:
    """Forward updates from this and other local processes to the in-memory channel layer.

    This is used only when there is no Redis.
    """
    live_updates.deliver_on(asyncio.get_running_loop())
    marker = _Marker()
    while True:
        await asyncio.sleep(_MARKER_SECONDS)
        if marker.was_touched():
            await live_updates.broadcast(None)


class _Marker:
    """The file that other processes touch to announce a change when there is no Redis."""

    def __init__(self) -> None:
        self._seen = 0

    def was_touched(self) -> bool:
        """Whether the file was touched since the last call."""
        before = self._seen
        with contextlib.suppress(FileNotFoundError):
            self._seen = live_updates.marker_path().stat().st_mtime_ns
        return self._seen != before
