"""Tells open pages which tasks changed. It is only a hint: pages read the database."""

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
# Set when the web server stops, so that no request waits on.
stopping = threading.Event()


def announce(task_id: int) -> None:
    _batcher().add(task_id)


def announce_other() -> None:
    """Something that is no task has changed."""
    announce(_NO_TASK)


def announce_access() -> None:
    """Someone has lost access, so open WebSockets must check their credentials."""
    announce(_ACCESS)


def flush_announcements() -> None:
    _batcher().flush()


@contextmanager
def listening(task_id: int) -> Iterator[threading.Event]:
    """In a web process, it is set when the task may have changed."""
    changed = threading.Event()
    _listeners[changed] = str(task_id)
    try:
        yield changed
    finally:
        del _listeners[changed]


def wake_listeners(task_ids: list[str] | None) -> None:
    named = set(task_ids or ())
    for changed, task_id in list(_listeners.items()):
        if task_ids is None or task_id in named:
            changed.set()


def deliver_on(loop: asyncio.AbstractEventLoop) -> None:
    """The in-memory channel layer works only on the web server's own loop."""
    global _server_loop
    _server_loop = loop


def marker_path() -> Path:
    """With no Redis, other processes touch this file and the web server watches it."""
    return config().home / "changed"


async def broadcast(task_ids: set[int] | None) -> None:
    """`None` means that any task may have changed."""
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
