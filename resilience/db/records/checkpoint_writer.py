"""Commits checkpoints. Steps that finish together share one statement and one flush.

Nothing is deferred: `append` returns only once its own row is committed. A step that finds the
writer idle writes at once; those that arrive during a write go together in the next.
"""

import threading
from collections import deque
from itertools import islice
from operator import attrgetter

from resilience.db.database import Duplicate, database
from resilience.db.per_process import per_process
from resilience.db.records.checkpoints import Record
from resilience.db.statements import RARELY_SET, insert_checkpoints

_LARGEST_BATCH = 32
# A large row goes alone, so that small ones never wait behind it.
_SHARED_BYTES = 64 * 1024
_rarely_set = attrgetter(*(f"record.{name}" for name in RARELY_SET))
_NONE_SET = {("",) * len(RARELY_SET)}
_always_set = attrgetter(*(name for name in Record._fields if name not in RARELY_SET))


class _Entry:
    """A checkpoint in the queue. Its thread waits on `wake` until it is written or is first."""

    __slots__ = ("epoch", "record", "status", "wake", "written")

    def __init__(self, record: Record, epoch: int) -> None:
        self.record = record
        self.epoch = epoch
        self.status: str | None = None
        # None until a batch has included it. False if it must then be tried alone.
        self.written: bool | None = None
        self.wake = threading.Lock()
        self.wake.acquire()


class CheckpointWriter:
    """Commits the checkpoints of all this process's threads, in batches."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: deque[_Entry] = deque()

    def append(self, record: Record, epoch: int) -> str | None:
        """Commit a checkpoint, and return its task's status.

        Return None if the task no longer has this epoch, or if the revision already exists.
        """
        entry = _Entry(record, epoch)
        if record.size + len(record.input) <= _SHARED_BYTES:
            with self._lock:
                self._queue.append(entry)
                is_first = len(self._queue) == 1
            if not is_first:
                entry.wake.acquire()
            if entry.written is None:
                self._write_next_batch()
        if not entry.written:
            _write([entry], is_usual=False)
        return entry.status

    def _write_next_batch(self) -> None:
        with self._lock:
            # Powers of two, so that a few prepared statements serve every batch.
            count = 1 << min(len(self._queue), _LARGEST_BATCH).bit_length() - 1
            batch = list(islice(self._queue, count))
        try:
            _write(batch, is_usual=set(map(_rarely_set, batch)) == _NONE_SET)
        except Duplicate:
            pass
        finally:
            with self._lock:
                for entry in batch:
                    self._queue.popleft()
                    entry.written = bool(entry.written)
                if self._queue:
                    self._queue[0].wake.release()
            for entry in batch[1:]:
                entry.wake.release()


def _write(batch: list[_Entry], *, is_usual: bool) -> None:
    given = _always_set if is_usual else tuple
    values: list[object] = []
    for entry in batch:
        values += (*given(entry.record), entry.epoch)
    rows = database().execute(insert_checkpoints(len(batch), is_usual=is_usual), values)
    stored: dict[str, str] = dict(rows)
    for entry in batch:
        entry.status = stored.get(entry.record.signature)
        # The usual form does not say why it left a record out, so that one is tried alone.
        entry.written = entry.status is not None or not is_usual


@per_process
def journal() -> CheckpointWriter:
    """Return this process's checkpoint writer."""
    return CheckpointWriter()
