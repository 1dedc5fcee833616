"""The hot tier: cached copies of the checkpoints of failed and held tasks.

The copies are in Redis, or in this process's memory if there is no Redis. A copy is used only if it
still matches the database.
"""

import hmac
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, Protocol

from pydantic_core import from_json, to_json

from resilience.archive.retention import lifecycle
from resilience.db import statements
from resilience.db.config import config
from resilience.db.database import database
from resilience.db.keyring import keyring
from resilience.db.per_process import Batcher, per_process
from resilience.db.records.checkpoints import Record
from resilience.errors import StoreUnavailable
from resilience.hashing import digest

MOST_COUNTED = 5_000
_IN_MEMORY_BYTES = 64 * 1024 * 1024
# The same server carries the wake-up messages, which a storm of failures must not crowd out.
_REDIS_BYTES = 256 * 1024 * 1024
_TIMEOUT_SECONDS = 0.25
_SKIP_AFTER_ERROR_SECONDS = 5.0
_LARGEST_COPY = 4 * 1024 * 1024
_MOST_ROWS = 5_000
_MAC_BYTES = 32
_TIMES = [Record._fields.index(name) for name in ("started_at", "created_at")]
_OLDER = "FROM resilience_checkpoint WHERE task_id = $1 AND id <= $2"
_EXTENT = "SELECT count(*), max(id) FROM resilience_checkpoint WHERE task_id = $1"
# Any write gives a row a new `xmin`.
_STAMP = f"SELECT count(*), sum(xmin::text::bigint), max(signature) {_OLDER}"
_SQLITE_STAMP = f"SELECT group_concat(json_array({statements.PRELOADED})) AS stamp {_OLDER}"


class Cache(Protocol):
    """Stores one expiring copy of checkpoints for each task."""

    def get(self, task_id: int) -> bytes | None: ...
    def put(self, task_id: int, content: bytes, seconds: float) -> None: ...
    def forget(self, task_ids: Sequence[int]) -> int:
        """Delete the copies of these tasks, and return how many there were."""

    def has_room(self) -> bool: ...
    def sizes(self) -> list[int]:
        """Return the size in bytes of each copy, for up to `MOST_COUNTED` copies."""


class _Copy(NamedTuple):
    content: bytes
    seconds: float


class InMemory:
    """A `Cache` in this process's memory."""

    def __init__(self) -> None:
        from cachetools import TLRUCache

        self._lock = threading.Lock()
        self._copies: TLRUCache[int, _Copy] = TLRUCache(
            _IN_MEMORY_BYTES,
            ttu=lambda _, copy, moment: moment + copy.seconds,
            getsizeof=lambda copy: len(copy.content),
        )

    def get(self, task_id: int) -> bytes | None:
        with self._lock:
            found = self._copies.get(task_id)
        return found.content if found else None

    def put(self, task_id: int, content: bytes, seconds: float) -> None:
        with self._lock:
            self._copies[task_id] = _Copy(content, seconds)

    def forget(self, task_ids: Sequence[int]) -> int:
        with self._lock:
            return sum(self._copies.pop(task_id, None) is not None for task_id in task_ids)

    def has_room(self) -> bool:
        return True

    def sizes(self) -> list[int]:
        with self._lock:
            copies = map(self._copies.get, list(islice(self._copies, MOST_COUNTED)))
            return [len(copy.content) for copy in copies if copy]


class InRedis:
    """A `Cache` in Redis. After an error, reads skip Redis for a few seconds."""

    def __init__(self, url: str) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._errors = redis.RedisError
        self._prefix = f"{config().namespace}.hot."
        self._skip_until = 0.0
        self._client: Any = redis.Redis.from_url(
            url,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            # Retry once, for a connection that a restart has closed.
            retry=Retry(NoBackoff(), 1),
        )

    def get(self, task_id: int) -> bytes | None:
        if time.monotonic() < self._skip_until:
            return None
        with self._translating_errors():
            found: bytes | None = self._client.get(f"{self._prefix}{task_id}")
        return found

    def put(self, task_id: int, content: bytes, seconds: float) -> None:
        with self._translating_errors():
            self._client.set(f"{self._prefix}{task_id}", content, px=max(int(seconds * 1_000), 1))

    def forget(self, task_ids: Sequence[int]) -> int:
        keys = [f"{self._prefix}{task_id}" for task_id in task_ids]
        with self._translating_errors():
            return int(self._client.delete(*keys)) if keys else 0

    def has_room(self) -> bool:
        with self._translating_errors():
            memory = self._client.info("memory")
        return bool(memory["used_memory"] < (memory.get("maxmemory", 0) / 2 or _REDIS_BYTES))

    def sizes(self) -> list[int]:
        with self._translating_errors(), self._client.pipeline(transaction=False) as lengths:
            for key in islice(self._client.scan_iter(f"{self._prefix}*", 1_000), MOST_COUNTED):
                lengths.strlen(key)
            return list(lengths.execute())

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            self._skip_until = time.monotonic() + _SKIP_AFTER_ERROR_SECONDS
            raise StoreUnavailable(f"Redis is not answering ({type(error).__name__}).") from None
        self._skip_until = 0.0


@per_process
def cache() -> Cache:
    address = config().redis
    return InRedis(address.url()) if address else InMemory()


def history(task_id: int) -> list[Record]:
    """Return a task's checkpoints for replay, oldest revision first, using its copy if valid.

    A large output is None, and every input is left out.
    """
    last, rows = _copy_of(task_id)
    rows += database().execute(statements.READ_HISTORY, (task_id, last))
    return list(map(Record._make, rows))


def keep(task_id: int) -> None:
    """Copy a task's checkpoints to the hot tier, in the background."""
    copier().add(task_id)


@per_process
def copier() -> Batcher[int]:
    """Return this process's background writer of copies."""
    return Batcher("hot checkpoints", _copy, 0.5)


def _copy_of(task_id: int) -> tuple[int, list[Any]]:
    with suppress(StoreUnavailable):
        if stored := cache().get(task_id):
            mac, content = stored[:_MAC_BYTES], stored[_MAC_BYTES:]
            if hmac.compare_digest(mac, _mac_of(task_id, content)):
                last, stamp, rows = from_json(content, cache_strings=False)
                if stamp == _stamp(task_id, last):
                    return last, _with_times(rows)
    return 0, []


def _copy(task_ids: Iterable[int]) -> None:
    execute, seconds = database().execute, lifecycle().hot_seconds
    for task_id in task_ids if seconds and cache().has_room() else ():
        [(count, last)] = execute(_EXTENT, (task_id,))
        if not 0 < count <= _MOST_ROWS:
            continue
        # Read the stamp first, so that a change between the two reads makes the copy invalid.
        stamp, rows = _stamp(task_id, last), execute(statements.READ_HISTORY, (task_id, 0))
        content = to_json([last, stamp, rows])
        if len(rows) == count and len(content) <= _LARGEST_COPY:
            cache().put(task_id, _mac_of(task_id, content) + content, seconds)
            # An erasure may have cleared the cache a moment before.
            if stamp != _stamp(task_id, last):
                cache().forget([task_id])


def _stamp(task_id: int, last: int) -> str:
    """Return a hash that changes whenever any of a task's checkpoints up to id `last` does."""
    statement = _SQLITE_STAMP if config().embedded else _STAMP
    return digest("\n".join(map(str, database().execute(statement, (task_id, last))[0])))


def _mac_of(task_id: int, content: bytes) -> bytes:
    """Return the HMAC that protects a copy.

    The checkpoints' signatures would not reveal a missing row, or a change to an unsigned column.
    """
    return keyring().keyed_hash(f"resilience.hot.2 {task_id}", content)


def _with_times(rows: list[list[Any]]) -> list[list[Any]]:
    for row in rows:
        for column in _TIMES:
            row[column] = datetime.fromisoformat(row[column])
    return rows
