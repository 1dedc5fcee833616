"""Django's SQLite backend, with a pool of connections like the one that it has for PostgreSQL.

Each request and each round of a maintenance job closes its connection. A new connection would
parse the whole schema again, which takes longer than most queries do.
"""

import atexit
import sqlite3
from collections import deque
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from django.db.backends.sqlite3 import base

from resilience.db.per_process import per_process

_MOST_IDLE = 8


@per_process
def _idle_connections() -> deque[sqlite3.Connection]:
    # Closing the last connection moves the write-ahead log into the database's file.
    atexit.register(_close_idle_connections)
    return deque()


def _close_idle_connections() -> None:
    with suppress(IndexError):
        while True:
            _idle_connections().pop().close()


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        # Noted now, so that a forked child never adds its parent's connection to its own pool.
        self._idle = _idle_connections()
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()
        with suppress(IndexError):
            return self._idle.pop()
        return super().get_new_connection(conn_params)

    def create_cursor(self, name: str | None = None) -> Any:
        cursor = super().create_cursor(name)
        self._cursors.add(cursor)
        return cursor

    def _close(self) -> None:
        if self.errors_occurred or self.connection.in_transaction or len(self._idle) >= _MOST_IDLE:
            self.connection.close()
            return
        # A cursor with unread rows would keep the connection on an old snapshot.
        for cursor in list(self._cursors):
            cursor.close()
        self._idle.append(self.connection)
