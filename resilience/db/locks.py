"""Locks that hold across the whole installation, and that are released when their process dies."""

import fcntl
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Protocol

from resilience.child_processes import not_inherited, postgres_connection
from resilience.db.config import config
from resilience.db.database import behind_pooler, unavailable

_NUMBERS = {"schema": 0x7265_7369_6C69_656E, "archive": 0x7265_7369_6C69_656F}
# Managed servers often set these, and each would end the wait for the lock, or the lock itself.
# Older servers lack the last. They are lifted for one transaction, as PgBouncer requires.
_NO_TIMEOUTS = """
    SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN (
        'idle_in_transaction_session_timeout', 'statement_timeout', 'lock_timeout',
        'transaction_timeout'
    )
"""
_PING_SECONDS = 0.2


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Hold the named lock, `schema` or `archive`, for the block. Wait for it if it is taken."""
    if config().embedded:
        with (config().make_home() / f"{name}.lock").open("w") as file:
            fcntl.flock(not_inherited(file), fcntl.LOCK_EX)
            yield
        return
    import psycopg

    # This connects directly, so a wrong URL is reported with its cause, not as a pool timeout.
    is_pooled = behind_pooler()
    try:
        with postgres_connection().connect(**config().postgres) as holder:
            holder.execute(_NO_TIMEOUTS)
            holder.execute("SELECT pg_advisory_xact_lock(%s)", [_NUMBERS[name]])
            with _kept_busy(holder) if is_pooled else nullcontext():
                yield
            # If the connection was lost meanwhile, so was the lock, and the caller must know.
            holder.commit()
    except psycopg.OperationalError as error:
        raise unavailable(error) from None


@contextmanager
def _kept_busy(holder: Any) -> Iterator[None]:
    """Keep a transaction busy, since nothing lifts PgBouncer's `idle_transaction_timeout`."""
    import psycopg

    done = threading.Event()

    def ping() -> None:
        with suppress(psycopg.Error):
            while not done.wait(_PING_SECONDS):
                holder.execute("SELECT 1", prepare=False)

    pinger = threading.Thread(target=ping, name="lock keeper", daemon=True)
    pinger.start()
    try:
        yield
    finally:
        done.set()
        pinger.join()


class Presence(Protocol):
    """A lock that a worker holds while it lives, so that others see its death at once.

    `visible` is False if no such lock is possible, as behind PgBouncer. Only the lease then shows a
    death.
    """

    visible: bool

    def absent(self, worker_ids: Collection[str]) -> set[str]:
        """Return those of the workers that hold no lock.

        This also keeps this process's own lock.
        """

    def forget(self, worker_id: str) -> None:
        """Clean up after a worker that is gone."""


def take_presence(worker_id: str) -> Presence:
    """Take the lock that shows that this worker is alive."""
    if config().embedded:
        return _FileLock(worker_id)
    return _LeaseOnly() if behind_pooler() else _AdvisoryLock(worker_id)


class _LeaseOnly:
    visible = False

    def absent(self, worker_ids: Collection[str]) -> set[str]:
        return set()

    def forget(self, worker_id: str) -> None:
        pass


class _FileLock:
    visible = True

    def __init__(self, worker_id: str) -> None:
        self._folder = config().make_home() / "workers"
        self._folder.mkdir(exist_ok=True)
        self._file = not_inherited((self._folder / worker_id).open("w"))
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def absent(self, worker_ids: Collection[str]) -> set[str]:
        return {other for other in worker_ids if not _is_locked(self._folder / other)}

    def forget(self, worker_id: str) -> None:
        path = self._folder / worker_id
        # A frozen worker keeps its file, so that it is seen again when it resumes.
        if str(path) == self._file.name or not _is_locked(path):
            path.unlink(missing_ok=True)


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


class _AdvisoryLock(_LeaseOnly):
    visible = True

    def __init__(self, worker_id: str) -> None:
        import psycopg

        self._psycopg = psycopg
        self._key = _lock_key(worker_id)
        self._connection: Any = None
        self.absent(())

    def absent(self, worker_ids: Collection[str]) -> set[str]:
        try:
            if self._connection is None or self._connection.closed:
                self._connection = postgres_connection().connect(
                    **config().postgres, autocommit=True
                )
                # The lock is shared, so that a dead session of ours cannot block it.
                self._connection.execute("SELECT pg_advisory_lock_shared(%s)", [self._key])
            held = self._connection.execute(
                "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks"
                " WHERE locktype = 'advisory' AND granted"
            ).fetchall()
        except self._psycopg.OperationalError as error:
            if self._connection is not None:
                self._connection.close()
            raise unavailable(error) from None
        keys = {key for (key,) in held}
        return {other for other in worker_ids if _lock_key(other) not in keys}


def _lock_key(worker_id: str) -> int:
    return int(worker_id, 16)
