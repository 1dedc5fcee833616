"""A lock that a process holds for as long as it lives, so that its death shows at once."""

import contextlib
import fcntl
import os
from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from resilience.store.config import config
from resilience.store.database import behind_pooler, unavailable


class Presence(Protocol):
    visible: bool

    def absent(self, worker_ids: Collection[str]) -> set[str]:
        """Keep this process's lock, and say which of the others hold none."""

    def forget(self, worker_id: str) -> None:
        """Clean up after a worker that is gone."""


def take_presence(worker_id: str) -> Presence:
    if config().embedded:
        return _FileLock(worker_id)
    return _LeaseOnly() if behind_pooler() else _AdvisoryLock(worker_id)


def _drop_inherited(descriptor: int) -> None:
    """A forked child that kept the lock open would hide its parent's death."""
    blank = os.open(os.devnull, os.O_RDONLY)
    os.dup2(blank, descriptor, inheritable=False)
    os.close(blank)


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
        self._file = (self._folder / worker_id).open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        os.register_at_fork(after_in_child=lambda: _drop_inherited(self._file.fileno()))

    def absent(self, worker_ids: Collection[str]) -> set[str]:
        return {other for other in worker_ids if not _is_locked(self._folder / other)}

    def forget(self, worker_id: str) -> None:
        path = self._folder / worker_id
        # A frozen worker keeps its file, to be seen again when it thaws.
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
        self._connection: psycopg.Connection[tuple[object, ...]] | None = None
        self.absent(())
        os.register_at_fork(after_in_child=self._drop_in_child)

    def absent(self, worker_ids: Collection[str]) -> set[str]:
        try:
            if self._connection is None or self._connection.closed:
                self._connection = self._psycopg.connect(**config().postgres, autocommit=True)
                # Shared, so that a session of ours that the server has yet to notice is no bar.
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

    def _drop_in_child(self) -> None:
        if self._connection is not None:
            with contextlib.suppress(self._psycopg.OperationalError):
                _drop_inherited(self._connection.fileno())


def _lock_key(worker_id: str) -> int:
    return int(worker_id, 16)
