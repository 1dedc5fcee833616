"""Where the hot tier is kept: Redis, or with none this process's memory."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, Protocol

from resilience.policy.errors import StoreUnavailable
from resilience.store.config import config
from resilience.store.process import per_process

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
