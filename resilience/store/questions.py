"""Questions for people as plain records, with a signature that binds an answer to its question."""

from datetime import datetime
from typing import NamedTuple

from resilience.policy.effects import QuestionState
from resilience.store.database import database
from resilience.store.keyring import keyring, message_of
from resilience.store.statements import columns, fence, slots


class Asked(NamedTuple):
    task_id: int
    path: str
    kind: str
    content_hash: str
    effect_key: str
    prompt: str
    facts: str
    answer_schema: str
    role: str
    created_at: datetime
    expires_at: datetime | None = None
    state: str = QuestionState.OPEN.value
    choice: str = ""
    value: str = "null"
    answered_by: str = ""
    reason: str = ""
    key_id: str = ""
    signature: str = ""

    @property
    def message(self) -> bytes:
        return message_of("resilience.answer.1", self[:-1])

    @property
    def is_genuine(self) -> bool:
        return keyring().verifies(self.key_id, self.message, self.signature)


_INSERT = f"""
    INSERT INTO resilience_question ({columns(Asked)})
    SELECT {slots(Asked)} WHERE {fence(1, len(Asked._fields) + 1)} RETURNING id"""
_LATEST = f"""
    SELECT id, {columns(Asked)} FROM resilience_question
    WHERE task_id = $1 AND path = $2 AND kind = $3 AND state <> 'void'
        AND (effect_key = $4 OR $4 = '')
    ORDER BY id DESC LIMIT 1"""
_CLOSE = f"""
    UPDATE resilience_question SET state = $3
    WHERE task_id = $1 AND id = ANY($4::bigint[]) AND state = $5 AND {fence(1, 2)} RETURNING id"""
_OPEN = "SELECT id FROM resilience_question WHERE task_id = $1 AND state = 'open'"
_WITHDRAW = """
    UPDATE resilience_question SET state = 'void'
    WHERE task_id = $1 AND effect_key = $2 AND state = 'open' RETURNING id"""


def insert(asked: Asked, epoch: int) -> int | None:
    return next((row[0] for row in database().execute(_INSERT, (*asked, epoch))), None)


def latest(task_id: int, path: str, kind: str, effect_key: str) -> tuple[int, Asked] | None:
    rows = database().execute(_LATEST, (task_id, path, kind, effect_key))
    return next(((row[0], Asked(*row[1:])) for row in rows), None)


def close(task_id: int, epoch: int, ids: list[int], before: str, after: QuestionState) -> bool:
    return bool(database().execute(_CLOSE, (task_id, epoch, after.value, ids, str(before))))


def open_ids(task_id: int) -> set[int]:
    return {row[0] for row in database().execute(_OPEN, (task_id,))}


def withdraw_about(task_id: int, effect_key: str) -> None:
    database().execute(_WITHDRAW, (task_id, effect_key))
