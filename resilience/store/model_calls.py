"""Write a task's calls to models, and read back what they have used."""

from datetime import UTC, datetime
from typing import NamedTuple

from resilience.store.database import database
from resilience.store.statements import columns, slots

_EVER = datetime(1970, 1, 1, tzinfo=UTC)


class CallRecord(NamedTuple):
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
    INSERT INTO resilience_modelcall ({columns(CallRecord)}) SELECT {slots(CallRecord)}
    WHERE EXISTS (SELECT 1 FROM resilience_task WHERE id = $1 FOR SHARE) AND NOT EXISTS (
        SELECT 1 FROM resilience_modelcall WHERE task_id = $1 AND path = $2 AND created_at = $11)
    RETURNING id"""
_READ_SPENDING = """
    SELECT COALESCE(sum(input_tokens + output_tokens), 0), COALESCE(sum(cost), 0)
    FROM resilience_modelcall
    WHERE task_id = $1 AND created_at >= $2 AND substr(path || '/', 1, length($3::text)) = $3"""


def insert_call(call: CallRecord) -> None:
    """Not fenced: the money is spent whoever now owns the task. Repeating it adds nothing."""
    database().execute(_INSERT_CALL, call)


def spending(task_id: int, path: str, since: datetime | None) -> tuple[int, float]:
    """Tokens and cost, at `path` and inside it."""
    values = (task_id, since or _EVER, f"{path}/" if path else "")
    [(tokens, cost)] = database().execute(_READ_SPENDING, values)
    return int(tokens), float(cost)
