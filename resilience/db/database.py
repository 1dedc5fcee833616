"""Runs hand-written SQL on PostgreSQL or SQLite, and tells the time by the database's clock."""

import contextlib
import functools
import json
import re
import select
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from queue import SimpleQueue
from typing import Any, Protocol

from resilience.child_processes import postgres_connection
from resilience.db.config import config
from resilience.db.per_process import per_process
from resilience.errors import StoreUnavailable

Row = tuple[Any, ...]

SQLITE_PRAGMAS = (
    "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON"
)
SQLITE_WAIT_SECONDS = 30
# A plan that was made for a small table would keep scanning it after a burst made it large.
_PLANNING = "SET enable_seqscan = off; SET jit = off"
READ_CLOCK = "SELECT extract(epoch FROM clock_timestamp())::float8"
_CONNECTIONS = 6
_MOST_PREPARED = 200

# A host's clock may run 0.05% off, which is 30 ms in this time.
_FRESH_SECONDS = 60.0
# A suspend stops the monotonic clock, and shows as a step of the host's clock.
_STEP_SECONDS = 0.25
_SLOW_ANSWER_SECONDS = 0.05
_TRIES = 3


class Host(Protocol):
    """The host's wall clock and monotonic clock, as the `time` module provides them."""

    def time(self) -> float: ...
    def monotonic(self) -> float: ...


class Clock:
    """The database's clock, as a process reads it between queries, so that hosts need not agree.

    It keeps an offset from the monotonic clock, so a jump of the host's clock does not move it.
    `ask` queries the database's time, in seconds since 1970.
    """

    def __init__(self, ask: Callable[[], float], host: Host = time) -> None:
        self._ask = ask
        self._host = host
        self._lock = threading.Lock()
        self._offset = self._hosts_offset = host.time() - host.monotonic()
        self._fresh_until = float("-inf")

    def read(self) -> float:
        """Return the database's time, in seconds since 1970.

        This costs a query only if the clock has not been set lately, or the host's clock has
        jumped.
        """
        if not self._is_stale(steady := self._host.monotonic()):
            return steady + self._offset
        with self._lock:
            if self._is_stale(self._host.monotonic()):
                try:
                    # In an outage the last offset is the best that is known.
                    with contextlib.suppress(StoreUnavailable):
                        self.set(self._ask)
                finally:
                    self._mark_fresh()
        return self._host.monotonic() + self._offset

    def skew(self) -> float:
        """Return how many seconds the host's clock is ahead of the database's."""
        moment = self.read()
        return self._host.time() - moment

    def set(self, ask: Callable[[], float]) -> None:
        """Correct the offset by the least that the answer requires, so a slow one is harmless."""
        for _ in range(_TRIES):
            asked_at, answer, answered_at = self._host.monotonic(), ask(), self._host.monotonic()
            before = self._offset
            self._offset = min(max(before, answer - answered_at), answer - asked_at)
            if self._offset == before or answered_at - asked_at < _SLOW_ANSWER_SECONDS:
                break
        self._mark_fresh()

    def _is_stale(self, steady: float) -> bool:
        has_stepped = abs(self._host.time() - steady - self._hosts_offset) > _STEP_SECONDS
        return has_stepped or steady > self._fresh_until

    def _mark_fresh(self) -> None:
        self._hosts_offset = self._host.time() - self._host.monotonic()
        self._fresh_until = self._host.monotonic() + _FRESH_SECONDS


class Duplicate(Exception):
    """The error for a statement that a unique constraint refused."""


class Database(Protocol):
    """Runs SQL that is written for PostgreSQL, with `$1` placeholders, on either store."""

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run and commit one statement, and return its rows."""


def unavailable(error: BaseException) -> StoreUnavailable:
    """Return the `StoreUnavailable` error that explains a driver's connection error."""
    reason = " ".join(str(error).split())
    return StoreUnavailable(f"{config().describe()} is not answering: {reason}")


class Postgres:
    """The `Database` for PostgreSQL, with its own small pool of connections.

    A library's pool, with a new cursor for each statement, took a fifth of a whole step's time.
    """

    def __init__(self) -> None:
        import psycopg

        self._psycopg = psycopg
        self._prepare = not behind_pooler()
        # A stack, so that few connections open and their statements stay prepared.
        self._sessions: list[_Session | None] = [None] * _CONNECTIONS
        # One item for each free session. A LifoQueue or a Semaphore would cost a step 2% more.
        self._free: SimpleQueue[None] = SimpleQueue()
        for _ in self._sessions:
            self._free.put(None)
        self._failures = 0

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        self._free.get()
        session = self._sessions.pop()
        try:
            # After a restart, every connection that was idle at the time is dead as well.
            if session and (session.is_busy or session.failures_before != self._failures):
                session.connection.close()
                session = None
            session = session or _Session(self._failures, prepares=self._prepare)
            return session.execute(statement, parameters)
        except self._psycopg.errors.UniqueViolation:
            raise Duplicate from None
        except (self._psycopg.OperationalError, self._psycopg.InternalError) as error:
            self._failures += 1
            raise unavailable(error) from None
        finally:
            self._sessions.append(session)
            self._free.put(None)


class _Session:
    """A connection that runs statements through `psycopg.pq`, with psycopg's own adapters.

    A cursor lets go of the GIL six times for one statement, and has to wait for it each time that
    other threads are busy. One call to libpq lets go once.
    """

    def __init__(self, failures_before: int, *, prepares: bool) -> None:
        import psycopg

        self._psycopg = psycopg
        self.failures_before = failures_before
        # It stays true if a statement was interrupted, whose answer may still come.
        self.is_busy = False
        # The name of each prepared statement, by its text and the types of its parameters.
        self._names: dict[tuple[str, object], bytes] | None = {} if prepares else None
        self.connection = postgres_connection().connect(**config().postgres, autocommit=True)
        try:
            if prepares:
                self.connection.execute(_PLANNING)
            self._server = self.connection.pgconn
            self._server.nonblocking = 0
            self._adapters = psycopg.adapt.Transformer(self.connection)
            self._any_format = [psycopg.adapt.PyFormat.AUTO]
            # The new connection may be to another server, with another clock.
            clock().set(lambda: self.execute(READ_CLOCK, ())[0][0])
        except BaseException:
            self.connection.close()
            raise

    def execute(self, statement: str, parameters: Sequence[Any]) -> list[Row]:
        adapters, server = self._adapters, self._server
        values = adapters.dump_sequence(parameters, self._any_format * len(parameters))
        self.is_busy = True
        if self._names is None:
            server.send_query_params(statement.encode(), values, adapters.types, adapters.formats)
            result = self._await_result()
        else:
            name = self._names.get((statement, adapters.types)) or self._prepare(statement)
            if threading.get_ident() != threading.main_thread().ident:
                result = server.exec_prepared(name, values, adapters.formats)
            else:
                server.send_query_prepared(name, values, adapters.formats)
                result = self._await_result()
        self.is_busy = False
        adapters.set_pgresult(self._checked(result))
        rows: list[Row] = adapters.load_rows(0, result.ntuples, tuple)
        result.clear()
        return rows

    def _prepare(self, statement: str) -> bytes:
        assert self._names is not None
        if len(self._names) >= _MOST_PREPARED:
            self._checked(self._server.exec_(b"DEALLOCATE ALL"))
            self._names.clear()
        name, types = b"resilience_%d" % len(self._names), self._adapters.types
        self._server.send_prepare(name, statement.encode(), types)
        self._checked(self._await_result())
        self._names[statement, types] = name
        return name

    def _await_result(self) -> Any:
        """Wait in Python and not in libpq, so that Ctrl-C can end the wait."""
        server, result = self._server, None
        socket = select.poll()
        socket.register(server.socket, select.POLLIN)
        while True:
            while server.is_busy():
                socket.poll()
                server.consume_input()
            if (latest := server.get_result()) is None:
                return result
            # A commit can fail after the statement has returned its rows.
            result = latest

    def _checked(self, result: Any) -> Any:
        """Return the result, or raise its error."""
        psycopg = self._psycopg
        if result.status != psycopg.pq.ExecStatus.FATAL_ERROR:
            return result
        code = result.error_field(psycopg.pq.DiagnosticField.SQLSTATE) or b""
        try:
            kind = psycopg.errors.lookup(code.decode())
        except KeyError:
            kind = psycopg.OperationalError
        raise kind(result.error_message.decode(errors="replace"))


@functools.cache
def behind_pooler() -> bool:
    """Whether the connection goes through PgBouncer, which breaks all per-session state.

    PgBouncer shows itself by reporting a process id that is not the server's.
    """
    import psycopg

    try:
        with psycopg.connect(**config().postgres) as connection:
            return connection.execute("SELECT pg_backend_pid()").fetchone() != (
                connection.info.backend_pid,
            )
    except psycopg.OperationalError as error:
        raise unavailable(error) from None


class Sqlite:
    """The `Database` for embedded mode. It translates each statement from PostgreSQL's dialect."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection = sqlite3.connect(
            config().sqlite_path,
            timeout=SQLITE_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        self._connection.executescript(SQLITE_PRAGMAS)

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        values = [_TO_SQLITE[type(v)](v) if type(v) in _TO_SQLITE else v for v in parameters]
        try:
            with self._lock:
                cursor = self._connection.execute(_for_sqlite(statement), values)
                rows = cursor.fetchall()
        except sqlite3.IntegrityError as error:
            if error.sqlite_errorname == "SQLITE_CONSTRAINT_UNIQUE":
                raise Duplicate from None
            raise
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname == "SQLITE_ERROR":
                raise
            raise unavailable(error) from None
        times = [n for n, column in enumerate(cursor.description) if column[0].endswith("_at")]
        return [_with_times(row, times) for row in rows] if times else rows


_TO_SQLITE: dict[type, Any] = {
    # Django's own format, so that its values and ours compare as text.
    datetime: lambda moment: str(moment.astimezone(UTC).replace(tzinfo=None)),
    list: json.dumps,
}


@functools.cache
def _for_sqlite(statement: str) -> str:
    statement = re.sub(r"::\w+(\[\])?|FOR SHARE|FOR UPDATE( SKIP LOCKED)?", "", statement)
    statement = re.sub(r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))", statement)
    return statement.replace("$", "?")


def _with_times(row: Row, columns: list[int]) -> Row:
    values = list(row)
    for column in columns:
        if values[column] is not None:
            values[column] = datetime.fromisoformat(f"{values[column]}Z")
    return tuple(values)


@per_process
def database() -> Database:
    """Return this process's `Database`."""
    return Sqlite() if config().embedded else Postgres()


@per_process
def clock() -> Clock:
    """Return this process's copy of the database's clock."""
    return Clock(lambda: database().execute(READ_CLOCK)[0][0])


def timestamp() -> float:
    """Return the database's time, in seconds since 1970. SQLite's clock is the host's."""
    return time.time() if config().embedded else clock().read()


def now() -> datetime:
    """Return the database's time.

    Any time that hosts compare must come from this or `timestamp`.
    """
    return datetime.fromtimestamp(timestamp(), UTC)
