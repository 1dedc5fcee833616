"""Keep a dry replay inside its process: no connection, no other process, no write.

A workflow's or an agent's own code may call anything, and the engine never sees those calls. So
they are refused where they leave Python. This guards against ordinary code, and is no sandbox: a
library that opens its own sockets in C is not seen, unless it is patched here.
"""

import os
import re
import socket
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NoReturn, cast

from django.db.backends.utils import CursorWrapper

from resilience.authoring.runtime import active_scope, step_refusal
from resilience.db import write_refusal
from resilience.db.connections import alias
from resilience.db.database import Postgres, Sqlite
from resilience.engine.instrumentation.patching import (
    Function,
    callers,
    is_called_by_store,
    once,
    patch,
    when_imported,
)
from resilience.engine.signals import Suspend
from resilience.engine.state.dry_task import DryTask, Stop, StopKind
from resilience.engine.state.step_scope import StepScope

_NETWORK, _PROCESS = "uses the network", "starts or signals a process"
_FILE, _DATABASE = "changes a file", "uses a database"
_EVENTS = {
    f"{module}{name}": what
    for module, names, what in (
        ("socket.", "connect sendto sendmsg getaddrinfo gethostbyname gethostbyaddr", _NETWORK),
        ("os.", "system exec fork forkpty posix_spawn spawn kill killpg", _PROCESS),
        ("subprocess.", "Popen", _PROCESS),
        ("os.", "remove rename mkdir rmdir link symlink truncate chmod chown utime", _FILE),
        ("", "open", _FILE),
        ("sqlite3.", "connect", _DATABASE),
    )
    for name in names.split()
}
_OPENS_TO_WRITE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_WRITES = re.compile(r"\b(INSERT|UPDATE|DELETE)\b")
_SHORTEST_SLEEP = 0.001

# The dry replays in progress. A thread that belongs to no task is isolated during any of them.
_replaying: list[DryTask] = []


@contextmanager
def isolated(task: DryTask) -> Iterator[None]:
    """Isolate this process during a dry replay. The task's own code stays isolated afterwards."""
    _install()
    _replaying.append(task)
    try:
        yield
    finally:
        _replaying.remove(task)


def refuse(task: DryTask, what: str) -> NoReturn:
    """End a dry replay at the code that is running, even if that code catches the signal."""
    scope = cast(StepScope | None, active_scope.get())
    path = scope.path if scope else ""
    # What another thread does says nothing about this task, unless the task started the thread.
    if scope or step_refusal.get() or write_refusal.get():
        task.stops.append(Stop(StopKind.REFUSED, path, f"Its own code {what}."))
    else:
        raise PermissionError(f"During a dry replay, no code {what}.")
    signal = Suspend(None, "", path)
    if scope:
        scope.remember(signal)
    raise signal


def _dry_task() -> DryTask | None:
    if scope := cast(StepScope | None, active_scope.get()):
        return scope.task if isinstance(scope.task, DryTask) else None
    return next(iter(_replaying), None)


def _check(what: str) -> None:
    if (task := _dry_task()) and not is_called_by_store():
        refuse(task, what)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if (what := _EVENTS.get(event)) is None:
        return
    if event == "open" and (isinstance(args[0], int) or not args[2] & _OPENS_TO_WRITE):
        return
    # An import caches its bytecode.
    if what is not _FILE or not ("__pycache__" in str(args[0]) or args[0] == os.devnull):
        _check(what)


@once
def _install() -> None:
    sys.addaudithook(_audit)
    # A connection that is already open raises no event.
    patch(socket.socket, "send sendall", _sending)
    patch(ssl.SSLSocket, "send write", _sending)
    patch(time, "sleep", _sleeping)
    patch(Postgres, "execute", _only_reading)
    patch(Sqlite, "execute", _only_reading)
    patch(CursorWrapper, "_execute _executemany", _through_django)
    when_imported("psycopg", _watch_psycopg)
    when_imported("psycopg2", lambda module: patch(module, "connect", _using_a_database))


def _sending(original: Function) -> Function:
    def send(self: socket.socket, *args: Any, **kwargs: Any) -> Any:
        # An event loop wakes itself through a pair of sockets.
        if self.family != socket.AF_UNIX:
            _check(_NETWORK)
        return original(self, *args, **kwargs)

    return send


def _sleeping(original: Function) -> Function:
    def sleep(seconds: float) -> None:
        is_dry = write_refusal.get() and not next(callers()).startswith("resilience.")
        original(min(seconds, _SHORTEST_SLEEP) if is_dry else seconds)

    return sleep


def _only_reading(original: Function) -> Function:
    def execute(self: object, statement: str, *args: Any) -> Any:
        if (refusal := write_refusal.get()) and _WRITES.search(statement):
            refusal()
        return original(self, statement, *args)

    return execute


def _through_django(original: Function) -> Function:
    in_store = _only_reading(original)

    def execute(self: CursorWrapper, statement: str, *args: Any) -> Any:
        if self.db.alias == alias():
            return in_store(self, statement, *args)
        _check(_DATABASE)
        return original(self, statement, *args)

    return execute


def _using_a_database(original: Function) -> Function:
    def use(*args: Any, **kwargs: Any) -> Any:
        # Django's pool opens the store's connections on threads that belong to no task.
        if active_scope.get() or step_refusal.get():
            _check(_DATABASE)
        return original(*args, **kwargs)

    return use


def _watch_psycopg(module: ModuleType) -> None:
    for connection in (module.Connection, module.AsyncConnection):
        patch(connection, "wait", _using_a_database)
