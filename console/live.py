"""The WebSocket at `/live/`, which tells a page when to read the database again."""

import asyncio
import contextlib
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.contrib import auth
from redis import RedisError

from console.middleware import bearer_actor
from resilience.operations import users
from resilience.operations.actors import may_watch
from resilience.policy.errors import StoreUnavailable
from resilience.store import changes
from resilience.store.config import config
from resilience.store.setup import off_thread

_CATCH_UP_SECONDS = 5.0
_MARKER_SECONDS = 0.2


class LiveTasks(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    """Sends `{"tasks": [ids]}`, or `{"tasks": null}` when any task may have changed."""

    _catching_up: asyncio.Task[None] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        except (RedisError, StoreUnavailable):
            # The page keeps itself fresh by polling until it can connect again.
            await self.close()
        finally:
            if self._catching_up:
                self._catching_up.cancel()

    async def connect(self) -> None:
        if self.scope["path"] != "/live/" or not await self._is_allowed():
            await self.close()
            return
        await self.channel_layer.group_add(changes.GROUP, self.channel_name)
        await self.accept()
        self._catching_up = asyncio.create_task(self._catch_up())

    async def disconnect(self, code: int) -> None:
        with contextlib.suppress(RedisError):
            await self.channel_layer.group_discard(changes.GROUP, self.channel_name)

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Pages have nothing to say."""

    async def tasks_changed(self, event: dict[str, Any]) -> None:
        await self.send_json({"tasks": event["tasks"]})

    async def _catch_up(self) -> None:
        """Hints get lost, a flushed Redis forgets its groups, and credentials get revoked."""
        with contextlib.suppress(RedisError, StoreUnavailable):
            await asyncio.sleep(_CATCH_UP_SECONDS)
            while await self._is_allowed():
                await self.channel_layer.group_add(changes.GROUP, self.channel_name)
                await self.send_json({"tasks": None})
                await asyncio.sleep(_CATCH_UP_SECONDS)
        await self.close()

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
        return may_watch(users.actor_for_user(auth.get_user(request)))


async def relay_local_changes() -> None:
    """With no Redis, carry hints from this process and its neighbours to the in-memory layer."""
    changes.deliver_on(asyncio.get_running_loop())
    seen = 0
    while True:
        await asyncio.sleep(_MARKER_SECONDS)
        with contextlib.suppress(FileNotFoundError):
            if (touched := changes.marker_path().stat().st_mtime_ns) != seen:
                seen = touched
                await changes.broadcast(None)
