"""Writes the progress events that a task emits: in batches, in order, and each only once."""

import functools
import threading
from datetime import datetime, timedelta
from typing import NamedTuple

from resilience.db.database import database, now
from resilience.db.live_updates import announce
from resilience.db.models import Event
from resilience.db.per_process import Batcher, per_process
from resilience.db.statements import fence, typed_rows

KEPT_AFTER_THE_END = timedelta(hours=24)
_INTERVAL = 0.05
_LARGEST_BATCH = 64


class NewEvent(NamedTuple):
    """The columns of an event that is about to be inserted."""

    path: str
    attempt: int
    number: int
    # Identifies the event, so that a replay that emits it again adds no row.
    mark: str
    data: str
    created_at: datetime


class EventLog:
    """The events of one pass. They are written in the background, or by `flush`."""

    def __init__(self, task_id: int, epoch: int) -> None:
        self._place = (task_id, epoch)
        self._writing = threading.Lock()
        self.pending: list[NewEvent] = []
        self.count = 0

    def add(self, event: NewEvent) -> None:
        self.count += 1
        self.pending.append(event)
        _batcher().add(self)

    def flush(self) -> None:
        with self._writing:
            while self.pending:
                # Powers of two, so that a few prepared statements serve every batch.
                batch = self.pending[: 1 << min(len(self.pending), _LARGEST_BATCH).bit_length() - 1]
                values = [value for event in batch for value in event]
                if database().execute(_insert(len(batch)), (*self._place, *values)):
                    announce(self._place[0])
                del self.pending[: len(batch)]


def prune_events() -> None:
    """Delete the events of tasks that ended more than a day ago."""
    old = Event.objects.filter(task__ended_at__lt=now() - KEPT_AFTER_THE_END)
    while ids := list(old.values_list("id", flat=True)[:5_000]):
        Event.objects.filter(id__in=ids).delete()


@functools.cache
def _insert(count: int) -> str:
    types = ("text", "integer", "integer", "text", "text", "timestamptz")
    names = ", ".join(NewEvent._fields)
    return f"""
    WITH given({names}) AS (VALUES {typed_rows(types, count, after=2)})
    INSERT INTO resilience_event (task_id, {names})
    SELECT $1::bigint, {names} FROM given WHERE {fence(1, 2)}
    ON CONFLICT DO NOTHING RETURNING id"""


def _flush_all(logs: set[EventLog]) -> None:
    for log in logs:
        log.flush()


@per_process
def _batcher() -> Batcher[EventLog]:
    return Batcher("events", _flush_all, _INTERVAL)
