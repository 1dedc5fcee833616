"""The WebSocket at `/live/`, which tells a page when to read the database again."""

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
    """Sends `{"tasks": [ids]}`, or `{"tasks": null}` when any task may have changed."""

    # It hears through the process's one subscription, and needs no channel of its own.
    channel_layer_alias = None

    def __init__(self) -> None:
        super().__init__()
        self._news: asyncio.Queue[str] = asyncio.Queue(_LONGEST_BACKLOG)
        self._duties: list[asyncio.Task[None]] = []
        self._must_check = False

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        except StoreUnavailable:
            # The page keeps itself fresh by polling until it can connect again.
            await self.close()
        finally:
            _listeners.discard(self)
            for duty in self._duties:
                duty.cancel()

    async def connect(self) -> None:
        if self.scope["path"] != "/live/" or not await self._is_allowed():
            await self.close()
            return
        _listeners.add(self)
        await self.accept()
        self._duties = [asyncio.create_task(duty()) for duty in (self._pass_on, self._catch_up)]

    def tell(self, message: str, *, access_changed: bool = False) -> None:
        """A page that is too slow to keep up misses some, and is caught up later."""
        self._must_check |= access_changed
        with contextlib.suppress(asyncio.QueueFull):
            self._news.put_nowait(message)

    async def _pass_on(self) -> None:
        # The connection may close under it, a moment before it is cancelled.
        with contextlib.suppress(OSError, RuntimeError):
            while True:
                message = await self._news.get()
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
        """Hints get lost, and credentials expire."""
        # Pages that connected together must not all read the database together.
        await asyncio.sleep(_CATCH_UP_SECONDS * random.uniform(0.2, 1))
        while True:
            self.tell(_ANYTHING, access_changed=True)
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
    """One subscription for all of this process's pages: one each would cost more than the pages."""
    layer = get_channel_layer()
    channel = await layer.new_channel()

    async def stay_in_the_group() -> None:
        while True:
            # Again and again, since a flushed Redis forgets its groups.
            with contextlib.suppress(RedisError, OSError):
                await layer.group_add(live_updates.GROUP, channel)
            await asyncio.sleep(_CATCH_UP_SECONDS)

    async def hear() -> None:
        marker = _Marker()
        while True:
            try:
                hint = await layer.receive(channel)
            except (RedisError, OSError):
                # Meanwhile each page is read at its own catch-up.
                await asyncio.sleep(1)
                continue
            live_updates.wake_listeners(hint["tasks"])
            message = json.dumps({"tasks": hint["tasks"]})
            # A command that ended someone's access may have finished since the marker was polled.
            access_changed = marker.was_touched() or hint.get("access", False)
            for listener in _listeners:
                listener.tell(message, access_changed=access_changed)

    await asyncio.gather(stay_in_the_group(), hear())


async def relay_local_changes() -> None:
    """With no Redis, carry hints from this process and its neighbours to the in-memory layer."""
    live_updates.deliver_on(asyncio.get_running_loop())
    marker = _Marker()
    while True:
        await asyncio.sleep(_MARKER_SECONDS)
        if marker.was_touched():
            await live_updates.broadcast(None)


class _Marker:
    """The file by which other processes announce changes when there is no Redis."""

    def __init__(self) -> None:
        self._seen = 0

    def was_touched(self) -> bool:
        """Since the last call."""
        before = self._seen
        with contextlib.suppress(FileNotFoundError):
            self._seen = live_updates.marker_path().stat().st_mtime_ns
        return self._seen != before
