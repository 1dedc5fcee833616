"""Where the hot tier is kept: Redis, or with none this process's memory."""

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
_OWN_BYTES = 64 * 1024 * 1024
# The same server carries the rings, which a storm of failures must not crowd out.
_REDIS_BYTES = 256 * 1024 * 1024
_PATIENCE_SECONDS = 0.25
_REST_SECONDS = 5.0


class Cache(Protocol):
    def get(self, task_id: int) -> bytes | None: ...
    def put(self, task_id: int, content: bytes, seconds: float) -> None: ...
    def forget(self, task_ids: Sequence[int]) -> int: ...
    def has_room(self) -> bool: ...
    def sizes(self) -> list[int]:
        """Of each copy, up to `MOST_COUNTED`."""


class _Copy(NamedTuple):
    content: bytes
    seconds: float


class InMemory:
    def __init__(self) -> None:
        from cachetools import TLRUCache

        self._lock = threading.Lock()
        self._copies: TLRUCache[int, _Copy] = TLRUCache(
            _OWN_BYTES,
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
    def __init__(self, url: str) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._errors = redis.RedisError
        self._prefix = f"{config().namespace}.hot."
        self._resting_until = 0.0
        self._client: Any = redis.Redis.from_url(
            url,
            socket_timeout=_PATIENCE_SECONDS,
            socket_connect_timeout=_PATIENCE_SECONDS,
            # Once, for a connection that a restart has closed.
            retry=Retry(NoBackoff(), 1),
        )

    def get(self, task_id: int) -> bytes | None:
        if time.monotonic() < self._resting_until:
            return None
        with self._explained():
            found: bytes | None = self._client.get(f"{self._prefix}{task_id}")
        return found

    def put(self, task_id: int, content: bytes, seconds: float) -> None:
        with self._explained():
            self._client.set(f"{self._prefix}{task_id}", content, px=max(int(seconds * 1_000), 1))

    def forget(self, task_ids: Sequence[int]) -> int:
        keys = [f"{self._prefix}{task_id}" for task_id in task_ids]
        with self._explained():
            return int(self._client.delete(*keys)) if keys else 0

    def has_room(self) -> bool:
        with self._explained():
            memory = self._client.info("memory")
        return bool(memory["used_memory"] < (memory.get("maxmemory", 0) / 2 or _REDIS_BYTES))

    def sizes(self) -> list[int]:
        with self._explained(), self._client.pipeline(transaction=False) as lengths:
            for key in islice(self._client.scan_iter(f"{self._prefix}*", 1_000), MOST_COUNTED):
                lengths.strlen(key)
            return list(lengths.execute())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            self._resting_until = time.monotonic() + _REST_SECONDS
            raise StoreUnavailable(f"Redis is not answering ({type(error).__name__}).") from None
        self._resting_until = 0.0


@per_process
def cache() -> Cache:
    address = config().redis
    return InRedis(address.url()) if address else InMemory()


_LARGEST_COPY = 4 * 1024 * 1024
_MOST_ROWS = 5_000
_SEAL_BYTES = 32
_TIMES = [Record._fields.index(name) for name in ("started_at", "created_at")]
_OLDER = "FROM resilience_checkpoint WHERE task_id = $1 AND id <= $2"
_EXTENT = "SELECT count(*), max(id) FROM resilience_checkpoint WHERE task_id = $1"
# Any write gives a row a new `xmin`.
_STAMP = f"SELECT count(*), sum(xmin::text::bigint), max(signature) {_OLDER}"
_SQLITE_STAMP = f"SELECT group_concat(json_array({statements.PRELOADED})) AS stamp {_OLDER}"


def history(task_id: int) -> list[Record]:
    """Oldest revision first. A large output is None, and every input is left out."""
    last, rows = _copy_of(task_id)
    rows += database().execute(statements.READ_HISTORY, (task_id, last))
    return list(map(Record._make, rows))


def keep(task_id: int) -> None:
    copier().add(task_id)


@per_process
def copier() -> Batcher[int]:
    return Batcher("hot checkpoints", _copy, 0.5)


def _copy_of(task_id: int) -> tuple[int, list[Any]]:
    with suppress(StoreUnavailable):
        if stored := cache().get(task_id):
            seal, content = stored[:_SEAL_BYTES], stored[_SEAL_BYTES:]
            if hmac.compare_digest(seal, _seal(task_id, content)):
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
        # The stamp first, so that a change in between spoils the copy and does not hide in it.
        stamp, rows = _stamp(task_id, last), execute(statements.READ_HISTORY, (task_id, 0))
        content = to_json([last, stamp, rows])
        if len(rows) == count and len(content) <= _LARGEST_COPY:
            cache().put(task_id, _seal(task_id, content) + content, seconds)
            # An erasure may have cleared the cache a moment before.
            if stamp != _stamp(task_id, last):
                cache().forget([task_id])


def _stamp(task_id: int, last: int) -> str:
    statement = _SQLITE_STAMP if config().embedded else _STAMP
    return digest("\n".join(map(str, database().execute(statement, (task_id, last))[0])))


def _seal(task_id: int, content: bytes) -> bytes:
    """Signatures would not show a row that was left out, nor a change to what they omit."""
    return keyring().keyed_hash(f"resilience.hot.2 {task_id}", content)


def _with_times(rows: list[list[Any]]) -> list[list[Any]]:
    for row in rows:
        for column in _TIMES:
            row[column] = datetime.fromisoformat(row[column])
    return rows
