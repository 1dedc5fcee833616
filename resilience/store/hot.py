"""The hot tier: a copy of the checkpoints of a task that has failed or waits, for its next pass.

A copy is used only if the database's stamp over the same rows is unchanged, and newer rows are
always read beside it. So nothing has to remember to tell it of an edit.
"""

import hmac
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic_core import from_json, to_json

from resilience.policy.errors import StoreUnavailable
from resilience.policy.fingerprints import digest
from resilience.store import statements
from resilience.store.batcher import Batcher
from resilience.store.caches import cache
from resilience.store.checkpoints import Record
from resilience.store.config import config
from resilience.store.database import database
from resilience.store.keyring import keyring
from resilience.store.lifecycle import lifecycle
from resilience.store.process import per_process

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
