"""Writes and reads what a task's attempts leave behind: failures and model calls."""

from datetime import UTC, datetime
from typing import NamedTuple

from resilience.db.database import database
from resilience.db.statements import columns, fence, placeholders

_START_OF_TIME = datetime(1970, 1, 1, tzinfo=UTC)


class FailureRecord(NamedTuple):
    """The columns of a failure that is about to be inserted."""

    task_id: int
    trace_id: str
    name: str
    error_type: str
    message: str
    cause: str
    action: str
    started_at: datetime
    created_at: datetime
    path: str = ""
    revision: int = 0
    effect: str = ""
    repairs: int = 0
    attempt: int = 0
    waived: bool = False
    retry_at: datetime | None = None
    version: str = ""
    agent: str = ""
    agent_version: str = ""
    tool: str = ""
    model: str = ""
    dependency: str = ""
    tokens: int = 0
    http_status: int | None = None
    traceback: str = ""
    input: str = ""
    response: str = ""
    clues: str = ""
    pattern: str = ""
    wanted: str = ""
    layer: str = ""
    advice: str = ""
    drill_id: int | None = None


class EarlierFailure(NamedTuple):
    """The part of a failure that a later pass needs."""

    path: str
    revision: int
    effect: str
    repairs: int
    attempt: int
    waived: bool
    retry_at: datetime | None
    started_at: datetime
    created_at: datetime
    error_type: str
    message: str
    cause: str
    action: str
    wanted: str
    layer: str
    pattern: str
    drill_id: int | None


_INSERT_FAILURE = f"""
    INSERT INTO resilience_failure ({columns(FailureRecord)})
    SELECT {placeholders(FailureRecord)} WHERE {fence(1, len(FailureRecord._fields) + 1)}
    RETURNING id"""

_READ_EARLIER_FAILURES = f"""
    SELECT {columns(EarlierFailure)} FROM resilience_failure
    WHERE task_id = $1 AND (attempt > 0 OR retry_at IS NOT NULL) ORDER BY id"""


def insert_failure(failure: FailureRecord, epoch: int) -> bool:
    """Store a failure, and return False if the task no longer has this epoch."""
    return bool(database().execute(_INSERT_FAILURE, (*failure, epoch)))


def earlier_failures(task_id: int) -> list[EarlierFailure]:
    """Return a task's failures that used an attempt or set a retry time, oldest first."""
    return [EarlierFailure(*row) for row in database().execute(_READ_EARLIER_FAILURES, (task_id,))]


class CallRecord(NamedTuple):
    """The columns of one request to a model, with its tokens and cost."""

    task_id: int
    path: str
    name: str
    provider: str
    model: str
    prompt_hash: str
    input_tokens: int
    output_tokens: int
    cost: float | None
    started_at: datetime
    created_at: datetime


_INSERT_CALL = f"""
    INSERT INTO resilience_modelcall ({columns(CallRecord)}) SELECT {placeholders(CallRecord)}
    WHERE EXISTS (SELECT 1 FROM resilience_task WHERE id = $1 FOR SHARE) AND NOT EXISTS (
        SELECT 1 FROM resilience_modelcall WHERE task_id = $1 AND path = $2 AND created_at = $11)
    RETURNING id"""
_READ_SPENDING = """
    SELECT COALESCE(sum(input_tokens + output_tokens), 0), COALESCE(sum(cost), 0)
    FROM resilience_modelcall
    WHERE task_id = $1 AND created_at >= $2 AND substr(path || '/', 1, length($3::text)) = $3"""


def insert_call(call: CallRecord) -> None:
    """Store a model call. Storing the same call again adds nothing.

    The write is not fenced, because the money is spent whoever now owns the task.
    """
    database().execute(_INSERT_CALL, call)


def spending(task_id: int, path: str, since: datetime | None) -> tuple[int, float]:
    """Return the tokens and cost of the model calls at `path` and inside it, since a time."""
    values = (task_id, since or _START_OF_TIME, f"{path}/" if path else "")
    [(tokens, cost)] = database().execute(_READ_SPENDING, values)
    return int(tokens), float(cost)
