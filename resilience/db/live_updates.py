"""Tells open pages which tasks changed. An update is only a hint: pages then read the database."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from resilience.db.config import config
from resilience.db.per_process import Batcher, per_process

GROUP = "tasks"

_INTERVAL = 0.1
_MOST_IDS = 500
_NO_TASK = 0
_ACCESS = -1

_server_loop: asyncio.AbstractEventLoop | None = None
_listeners: dict[threading.Event, str] = {}
# Set when the web server stops, so that no request keeps waiting.
stopping = threading.Event()


def announce(task_id: int) -> None:
    """Tell open pages that a task has changed. The update is sent in the background."""
    _batcher().add(task_id)


def announce_other() -> None:
    """Tell open pages that something other than a task has changed."""
    announce(_NO_TASK)


def announce_access() -> None:
    """Tell open WebSockets to check their credentials, because someone has lost access."""
    announce(_ACCESS)


def flush_announcements() -> None:
    """Wait briefly until the pending updates have been sent."""
    _batcher().flush()


@contextmanager
def listening(task_id: int) -> Iterator[threading.Event]:
    """Yield an event that a web process sets whenever the task may have changed."""
    changed = threading.Event()
    _listeners[changed] = str(task_id)
    try:
        yield changed
    finally:
        del _listeners[changed]


def wake_listeners(task_ids: list[str] | None) -> None:
    """Set the `listening` events of these tasks, or of all tasks if `task_ids` is None."""
    named = set(task_ids or ())
    for changed, task_id in list(_listeners.items()):
        if task_ids is None or task_id in named:
            changed.set()


def deliver_on(loop: asyncio.AbstractEventLoop) -> None:
    """Send updates on the web server's event loop, the only one where the in-memory layer works."""
    global _server_loop
    _server_loop = loop


def marker_path() -> Path:
    """Return the file that processes touch to signal a change when there is no Redis."""
    return config().home / "changed"


async def broadcast(task_ids: set[int] | None) -> None:
    """Send the ids of changed tasks to every web process.

    None means that any task may have changed.
    """
    from channels.layers import get_channel_layer

    from resilience.db.connections import alias

    message: dict[str, Any] = {"type": "tasks.changed", "tasks": None}
    message["access"] = task_ids is None or _ACCESS in task_ids
    if task_ids is not None and len(task_ids) <= _MOST_IDS:
        message["tasks"] = [str(task_id) for task_id in task_ids - {_NO_TASK, _ACCESS}]
    await get_channel_layer(alias()).group_send(GROUP, message)


def _send(task_ids: set[int]) -> None:
    if config().redis_url:
        _own_loop().run_until_complete(broadcast(task_ids))
    elif _server_loop is not None and _server_loop.is_running():
        asyncio.run_coroutine_threadsafe(broadcast(task_ids), _server_loop).result(timeout=5)
    elif config().home.is_dir():
        marker_path().touch()


@per_process
def _own_loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


@per_process
def _batcher() -> Batcher[int]:
    return Batcher("live updates", _send, _INTERVAL)
