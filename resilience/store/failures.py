"""Write a task's failures, and read back what a later pass needs of them."""

from datetime import datetime
from typing import NamedTuple

from resilience.store.database import database
from resilience.store.statements import columns, fence, slots


class FailureRecord(NamedTuple):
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


class Setback(NamedTuple):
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


_INSERT_FAILURE = f"""
    INSERT INTO resilience_failure ({columns(FailureRecord)})
    SELECT {slots(FailureRecord)} WHERE {fence(1, len(FailureRecord._fields) + 1)}
    RETURNING id"""

_READ_SETBACKS = f"""
    SELECT {columns(Setback)} FROM resilience_failure
    WHERE task_id = $1 AND (attempt > 0 OR retry_at IS NOT NULL) ORDER BY id"""


def insert_failure(failure: FailureRecord, epoch: int) -> bool:
    return bool(database().execute(_INSERT_FAILURE, (*failure, epoch)))


def setbacks_of(task_id: int) -> list[Setback]:
    return [Setback(*row) for row in database().execute(_READ_SETBACKS, (task_id,))]
