"""Questions for people as plain records, with a signature that binds an answer to its question."""

from datetime import datetime
from typing import NamedTuple

from resilience.db.database import database
from resilience.db.keyring import keyring, message_of
from resilience.db.records.hash_chain import Link, name_of
from resilience.db.statements import columns, fence, placeholders
from resilience.statuses import QuestionState


class QuestionRecord(NamedTuple):
    """The columns of a question for a person, with its answer if it has one."""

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
    def warning_hash(self) -> str:
        """A hash of what an approval's approver was told about the task's forks."""
        return self.content_hash.partition(" ")[2]

    @property
    def link(self) -> Link:
        """The answer's link in its task's hash chain."""
        return Link(name_of(f"answer {self.signature}"), path=self.path)

    @property
    def message(self) -> bytes:
        """The bytes that the signature covers."""
        # An answer that no longer applies is marked void, and keeps the signature that it had.
        is_void = self.state == QuestionState.VOID
        signed = self._replace(state=QuestionState.ANSWERED.value) if is_void else self
        return message_of("resilience.answer.1", signed[:-1])

    @property
    def has_valid_signature(self) -> bool:
        """Whether the answer's signature is valid."""
        return keyring().verifies(self.key_id, self.message, self.signature)


_INSERT = f"""
    INSERT INTO resilience_question ({columns(QuestionRecord)})
    SELECT {placeholders(QuestionRecord)}
    WHERE {fence(1, len(QuestionRecord._fields) + 1)} RETURNING id"""
_LATEST = f"""
    SELECT id, {columns(QuestionRecord)} FROM resilience_question
    WHERE task_id = $1 AND path = $2 AND kind = $3 AND state <> 'void'
        AND (effect_key = $4 OR $4 = '')
    ORDER BY id DESC LIMIT 1"""
_CLOSE = f"""
    UPDATE resilience_question SET state = $3
    WHERE task_id = $1 AND id = ANY($4::bigint[]) AND state = $5 AND {fence(1, 2)} RETURNING id"""
_OF_TASK = f"SELECT {columns(QuestionRecord)} FROM resilience_question WHERE task_id = $1"
_ANSWERS = f"{_OF_TASK} AND signature <> ''"
_APPROVAL = f"""{_OF_TASK}
    AND effect_key = $2 AND kind = 'approval' AND state = 'answered' AND choice = 'approve'"""
_OPEN = "SELECT id FROM resilience_question WHERE task_id = $1 AND state = 'open'"
_WITHDRAW = """
    UPDATE resilience_question SET state = 'void'
    WHERE task_id = $1 AND effect_key = $2 AND state = 'open' RETURNING id"""
_WITHDRAW_WITHIN = f"""
    UPDATE resilience_question SET state = 'void' WHERE task_id = $1 AND state = 'open'
    AND substr(path || '/', 1, length($3::text)) = $3::text AND {fence(1, 2)} RETURNING id"""


def insert(asked: QuestionRecord, epoch: int) -> int | None:
    """Store a question and return its id, or None if the task no longer has this epoch."""
    return next((row[0] for row in database().execute(_INSERT, (*asked, epoch))), None)


def latest(
    task_id: int, path: str, kind: str, effect_key: str
) -> tuple[int, QuestionRecord] | None:
    """Return the id and record of a step's newest question of this kind that is not void.

    An empty `effect_key` matches any effect.
    """
    rows = database().execute(_LATEST, (task_id, path, kind, effect_key))
    return next(((row[0], QuestionRecord(*row[1:])) for row in rows), None)


def answers_of(task_id: int) -> list[QuestionRecord]:
    """Return a task's questions that have a signed answer."""
    return list(map(QuestionRecord._make, database().execute(_ANSWERS, (task_id,))))


def approval(task_id: int, effect_key: str) -> QuestionRecord | None:
    """Return the approval that was given under this effect key, if there is one."""
    return next(
        map(QuestionRecord._make, database().execute(_APPROVAL, (task_id, effect_key))), None
    )


def close(task_id: int, epoch: int, ids: list[int], before: str, after: QuestionState) -> bool:
    """Move questions from the state `before` to `after`, and return whether any moved."""
    return bool(database().execute(_CLOSE, (task_id, epoch, after.value, ids, str(before))))


def open_ids(task_id: int) -> set[int]:
    """Return the ids of a task's open questions."""
    return {row[0] for row in database().execute(_OPEN, (task_id,))}


def withdraw_within(task_id: int, epoch: int, path: str) -> None:
    """Mark the open questions of a step, and of the steps inside it, as void."""
    database().execute(_WITHDRAW_WITHIN, (task_id, epoch, f"{path}/"))


def withdraw_about(task_id: int, effect_key: str) -> None:
    """Mark a task's open questions about one side effect as void."""
    database().execute(_WITHDRAW, (task_id, effect_key))
