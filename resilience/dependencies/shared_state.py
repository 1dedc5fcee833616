"""Read and write a dependency's shared condition, and the queue of tasks that wait for it."""

import json
import secrets
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from resilience.db.database import database
from resilience.db.live_updates import announce_other
from resilience.db.per_process import per_process
from resilience.db.statements import fence
from resilience.dependencies.breakers import Condition, Limits

T = TypeVar("T")

# The longest that a worker goes on calling after another has opened the breaker.
_FRESH_SECONDS = 0.05

_READ = 'SELECT "condition", revision FROM resilience_dependency WHERE name = $1'
_WRITE = """
    INSERT INTO resilience_dependency (name, "condition", revision) VALUES ($1, $2, $4::bigint)
    ON CONFLICT (name) DO UPDATE SET "condition" = $2, revision = $4
    WHERE resilience_dependency.revision = $3::bigint RETURNING revision"""

_JOIN_QUEUE = f"""
    INSERT INTO resilience_waiter (task_id, dependency, priority)
    SELECT $1, $3, $4 WHERE {fence(1, 2)} ON CONFLICT DO NOTHING RETURNING id"""
_AWAITED = """
    SELECT name FROM resilience_dependency
    WHERE EXISTS (SELECT 1 FROM resilience_waiter WHERE dependency = name)"""
_LEAVE_QUEUE = """
    WITH chosen AS MATERIALIZED (
        SELECT id FROM resilience_waiter WHERE dependency = $1
        ORDER BY {} LIMIT $2 FOR UPDATE SKIP LOCKED)
    DELETE FROM resilience_waiter WHERE id IN (SELECT id FROM chosen) RETURNING task_id"""


def parse_condition(text: str) -> Condition:
    fields = json.loads(text)
    return Condition(**{**fields, "declared": Limits(**fields["declared"])})


class SharedCondition:
    """One process's copy of a dependency's condition, changed by compare-and-swap."""

    def __init__(self, name: str) -> None:
        self.name = name
        # Reentrant, so that a caller can keep a count of its own in step with a change.
        self.lock = threading.RLock()
        self._known = Condition()
        self._revision = 0
        self._read_at = float("-inf")

    def view(self, *, within: float = _FRESH_SECONDS) -> Condition:
        """Return the condition. It is read again if the copy is older than `within` seconds."""
        stale_before = time.monotonic() - within
        if self._read_at <= stale_before:
            with self.lock:
                if self._read_at <= stale_before:
                    self._read()
        return self._known

    def change(self, rule: Callable[[Condition], tuple[Condition, T]]) -> T:
        """Apply `rule` to the latest condition, and again if another process got there first."""
        with self.lock:
            self.view()
            while True:
                old = self._known
                new, result = rule(old)
                if (new == old and self._revision) or self._write(new):
                    if (new.is_open, new.forced) != (old.is_open, old.forced):
                        announce_other()
                    return result
                self._read()

    def update(self, rule: Callable[[Condition], Condition]) -> Condition:
        """Like `change`, for a rule that returns only the new condition."""
        return self.change(lambda old: (new := rule(old), new))

    def _read(self) -> None:
        read_at = time.monotonic()
        rows = database().execute(_READ, (self.name,))
        text, revision = rows[0] if rows else ("", 0)
        if revision != self._revision:
            self._known = parse_condition(text) if text else Condition()
        self._revision, self._read_at = revision, read_at

    def _write(self, new: Condition) -> bool:
        text = json.dumps({**new._asdict(), "declared": new.declared._asdict()})
        # At random: after a failover, a counter would give one number to two conditions.
        fresh = secrets.randbits(62) + 1
        for (revision,) in database().execute(_WRITE, (self.name, text, self._revision, fresh)):
            self._known, self._revision, self._read_at = new, revision, time.monotonic()
            return True
        return False


@per_process
def _conditions() -> dict[str, SharedCondition]:
    return {}


def condition_of(name: str) -> SharedCondition:
    return _conditions().get(name) or _conditions().setdefault(name, SharedCondition(name))


def join_queue(task_id: int, epoch: int, dependency: str, priority: int) -> None:
    """Put a task in a dependency's queue, unless its pass has been fenced."""
    database().execute(_JOIN_QUEUE, (task_id, epoch, dependency, priority))


def leave_queue(dependency: str, count: int, *, oldest_first: bool) -> list[int]:
    """Take up to `count` tasks from a dependency's queue, and return their ids.

    Within a priority the older task goes first, so that an agent that has begun soon finishes.
    `oldest_first` goes by arrival alone, so that one request that always fails is not every probe.
    """
    statement = _LEAVE_QUEUE.format("id" if oldest_first else "priority DESC, task_id")
    return [task_id for (task_id,) in database().execute(statement, (dependency, count))]


def awaited() -> list[str]:
    """Return the names of the dependencies that tasks are waiting for."""
    return [name for (name,) in database().execute(_AWAITED)]
