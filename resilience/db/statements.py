"""The hand-written SQL statements: those on a task's hot path, and those that must be atomic.

Every statement that a worker runs for a task names the epoch of its claim.
"""

import functools
import itertools
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from resilience.db.records.checkpoints import Record


class NewTask(NamedTuple):
    """The columns of a task that is about to be inserted."""

    workflow: str
    identity: str
    key: str | None
    subject: str | None
    trace_id: str
    input: str
    input_hash: str
    status: str
    reason: str
    priority: int
    concurrency_key: str | None
    must_notify: bool
    due_at: datetime
    wake_at: datetime | None
    deadline_at: datetime | None
    deadline_seconds: float | None
    created_at: datetime
    parent_id: int | None = None
    parent_path: str = ""
    root_id: int | None = None
    depth: int = 0
    traceparent: str = ""
    counterpart_id: int | None = None
    worker_id: str | None = None
    epoch: int = 0
    started_at: datetime | None = None
    signature: str = ""


class Claim(NamedTuple):
    """The columns of a task that a worker has just claimed, including the claim's epoch."""

    id: int
    epoch: int
    workflow: str
    identity: str
    signature: str
    input: str
    trace_id: str
    subject: str | None
    priority: int
    concurrency_key: str | None
    deadline_at: datetime | None
    root_id: int | None
    depth: int
    worker_id: str
    closing: str = ""
    closing_reason: str = ""
    undo_all: bool = False
    escaped: str = "[]"
    wakeups: int = 0
    repairs: int = 0
    crashes: int = 0
    refilled_at: datetime | None = None
    counterpart_id: int | None = None
    traceparent: str = ""
    bundle_id: int | None = None
    key_generation: int = 0
    # Whether no earlier pass has run, so that there is no history to read.
    is_first: bool = True

    @property
    def for_logs(self) -> dict[str, str]:
        """The ids to attach to log records about this task."""
        return {"trace_id": self.trace_id, "task_id": str(self.id)}


class Outcome(NamedTuple):
    """The columns that a caller needs to return a task's result or raise its error."""

    id: int
    continued: bool
    workflow: str
    status: str
    reason: str
    degraded: str
    output: str | None
    parent_id: int | None
    created_at: datetime
    identity: str
    subject: str | None
    signature: str


def columns(shape: Any) -> str:
    """Return the SQL list of columns for the fields of a named tuple."""
    return ", ".join(f'"{name}"' for name in shape._fields)


def placeholders(shape: Any, after: int = 0) -> str:
    """Return one SQL placeholder for each field of a named tuple, numbered from `after` + 1."""
    return ", ".join(f"${after + n}" for n in range(1, len(shape._fields) + 1))


def fence(task: int, epoch: int, *conditions: str) -> str:
    """Return an SQL condition that the task still has the writer's epoch.

    `task` and `epoch` are the numbers of the placeholders that hold those values.
    """
    # The row lock makes a takeover wait for this write, or this write see the takeover.
    where = " AND ".join((f"id = ${task}", f"epoch = ${epoch}", *conditions))
    return f"EXISTS (SELECT 1 FROM resilience_task WHERE {where} FOR SHARE)"


def running_fence(task: int, epoch: int, *, unforked: bool = False) -> str:
    """Return the fence for a write to the ledger, which also fails if the task is paused.

    With `unforked`, it fails too if a fork has made the task ask for approvals.
    """
    return fence(task, epoch, "status = 'running'", *["counterpart_id IS NULL"] * unforked)


_TASK_WIDTH = len(NewTask._fields)

INSERT_TASK = f"""
    INSERT INTO resilience_task ({columns(NewTask)}) VALUES ({placeholders(NewTask)})
    ON CONFLICT (identity) DO NOTHING RETURNING id"""

_KEY_GENERATION = """
    COALESCE((SELECT CAST(value AS integer) FROM resilience_setting
              WHERE name = 'key_generation' AND $3::text IS NOT NULL), 0)"""

_NOT_ERASED = "NOT EXISTS (SELECT 1 FROM resilience_tombstone WHERE identity = $2)"

INSERT_KEYED = f"""
    INSERT INTO resilience_task ({columns(NewTask)}, key_generation)
    SELECT {placeholders(NewTask)}, {_KEY_GENERATION}
    WHERE {_NOT_ERASED}
    ON CONFLICT (identity) DO NOTHING RETURNING id"""

# A fork may have made the parent ask before its effects, and then the child must ask too.
_COUNTERPART = NewTask._fields.index("counterpart_id") + 1
_KNOWS_OF_FORKS = f"(counterpart_id IS NULL OR ${_COUNTERPART}::bigint IS NOT NULL)"

INSERT_CHILD = f"""
    INSERT INTO resilience_task ({columns(NewTask)}, key_generation)
    SELECT {placeholders(NewTask)}, {_KEY_GENERATION}
    WHERE {_NOT_ERASED} AND {fence(_TASK_WIDTH + 1, _TASK_WIDTH + 2, _KNOWS_OF_FORKS)}
    ON CONFLICT (identity) DO NOTHING RETURNING id"""

# An erased task is returned with the id 0.
FIND_TASK = """
    SELECT id, input_hash FROM resilience_task WHERE identity = $1
    UNION ALL SELECT 0, '' FROM resilience_tombstone WHERE identity = $1"""

CHILDREN_AT = """
    SELECT count(*) FROM resilience_task WHERE parent_id = $1 AND parent_path = $2 AND run = 1"""

# Takes a task, and the identities that its ledger names, of which some may have been erased.
READ_CHILDREN = """
    SELECT identity FROM resilience_task WHERE parent_id = $1 AND run = 1
    UNION ALL SELECT identity FROM resilience_tombstone WHERE identity = ANY($2::text[])"""
OPEN_TASKS = "SELECT id FROM resilience_task WHERE id = ANY($1::bigint[]) AND ended_at IS NULL"
READ_KEY_GENERATION = "SELECT key_generation FROM resilience_task WHERE id = $1"

KEY_HOLDER = "SELECT id FROM resilience_task WHERE concurrency_key = $1 AND holds_key"

# Returns the ids of a task and its ancestors.
LINEAGE = """
    WITH RECURSIVE ancestor(id, parent_id) AS (
        SELECT id, parent_id FROM resilience_task WHERE id = $1
        UNION ALL
        SELECT t.id, t.parent_id FROM resilience_task t JOIN ancestor a ON t.id = a.parent_id)
    SELECT id FROM ancestor"""

# Takes any run of a task.
_LATEST_RUN = """COALESCE((
    SELECT id FROM resilience_task
    WHERE first_run_id = (SELECT first_run_id FROM resilience_task WHERE id = $1)
    ORDER BY run DESC LIMIT 1), $1)"""

READ_OUTCOME = f"SELECT {columns(Outcome)} FROM resilience_task WHERE id = $1"
READ_LATEST_OUTCOME = f"SELECT {columns(Outcome)} FROM resilience_task WHERE id = {_LATEST_RUN}"
IS_RUNNING = """
    SELECT counterpart_id FROM resilience_task
    WHERE id = $1 AND epoch = $2 AND status = 'running'"""
FIND_WORKER = "SELECT id FROM resilience_worker WHERE id = $1"
READ_SETTING = "SELECT value FROM resilience_setting WHERE name = $1"
READ_STATUS = f"SELECT status FROM resilience_task WHERE id = {_LATEST_RUN}"

# Replay reads outputs up to this size together with the history, and reads no inputs.
PRELOADED_BYTES = 16 * 1024
PRELOADED = columns(Record).replace(
    '"output", "input"', f"CASE WHEN size <= {PRELOADED_BYTES} THEN output END, ''"
)

# Takes a task, and the id after which to read. A larger output is read when replay reaches it.
READ_HISTORY = f"""
    SELECT {PRELOADED} FROM resilience_checkpoint
    WHERE task_id = $1 AND id > $2 ORDER BY revision, id"""

# Takes a failed task. If a step made it fail, returns the errors of its failed steps.
READ_ESCAPED = """
    SELECT c.output FROM resilience_checkpoint c JOIN resilience_task t ON t.id = c.task_id
    WHERE t.id = $1 AND t.step <> '' AND c.state = 'failed' AND NOT EXISTS (
        SELECT 1 FROM resilience_checkpoint later
        WHERE later.task_id = c.task_id AND later.path = c.path AND later.revision > c.revision)
    ORDER BY c.id"""

READ_OUTPUT = """
    SELECT output FROM resilience_checkpoint WHERE task_id = $1 AND path = $2 AND revision = $3"""

_STATUS_OF_ITS_TASK = "(SELECT status FROM resilience_task t WHERE t.id = task_id)"
_EMPTY = "''"
_SQL_TYPES = {int: "bigint", str: "text", datetime: "timestamptz"}


def typed_rows(types: Sequence[str], count: int, after: int = 0) -> str:
    """Return `count` rows of typed placeholders for a `VALUES` list."""
    numbers = itertools.count(after + 1)
    rows = (", ".join(f"${next(numbers)}::{kind}" for kind in types) for _ in range(count))
    return ", ".join(f"({row})" for row in rows)


# Most checkpoints have nothing in these columns.
RARELY_SET = ("degraded", "effects", "author", "reason", "details")


@functools.cache
def insert_checkpoints(count: int, *, is_usual: bool) -> str:
    """Return the statement that inserts `count` checkpoints, each followed by its epoch.

    The statement returns the signature and the task's status for each checkpoint that it stored.

    The usual form is about 6% faster. It takes no `RARELY_SET` columns, stores nothing for a paused
    task, and raises if the revision already exists.
    """
    blank = RARELY_SET * is_usual
    given = {name: kind for name, kind in Record.__annotations__.items() if name not in blank}
    types = [_SQL_TYPES[kind] for kind in (*given.values(), int)]
    names = [f'"{name}"' for name in given]
    status = "'running'" if is_usual else _STATUS_OF_ITS_TASK
    return f"""
    WITH given({", ".join(names)}, epoch) AS (VALUES {typed_rows(types, count)})
    INSERT INTO resilience_checkpoint ({", ".join([*names, *blank])})
    SELECT {", ".join([*names, *[_EMPTY] * len(blank)])} FROM given
    WHERE EXISTS (
        SELECT 1 FROM resilience_task t WHERE t.id = given.task_id AND t.epoch = given.epoch
        {"AND t.status = " + status if is_usual else ""} FOR SHARE)
    {"" if is_usual else "ON CONFLICT DO NOTHING"}
    RETURNING signature, {status}"""
