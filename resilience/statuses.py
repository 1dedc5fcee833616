"""The states of tasks, checkpoints, side effects and questions, as they are stored."""

from enum import StrEnum


# A task's status. It has no docstring, which would appear in the JSON Schema of users' types.
class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


MOVING = (Status.QUEUED, Status.RUNNING, Status.WAITING)
ENDED = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)


class CheckpointState(StrEnum):
    """The state of a step's checkpoint."""

    DONE = "done"
    FAILED = "failed"
    # The step must run again: it was resumed, or a step inside it was edited.
    VOID = "void"
    # The step's input has changed since the edit, so a person must keep or drop the edit.
    STALE_EDIT = "in_doubt"


class EffectState(StrEnum):
    """What the ledger knows about whether a side effect happened."""

    # The intent is committed, and no outcome is: the call is in flight, or its worker died.
    SENT = "sent"
    UNKNOWN = "unknown"
    DONE = "done"
    NOT_DONE = "not_done"


OUTCOME_OPEN = (EffectState.SENT, EffectState.UNKNOWN)


class UndoState(StrEnum):
    """Whether a side effect that happened has been undone."""

    IN_EFFECT = "standing"
    # The effect stays on purpose, although no step claims it.
    KEPT = "kept"
    UNDOING = "undoing"
    UNDONE = "undone"


class QuestionKind(StrEnum):
    """The reason why an inbox item needs a person."""

    ASK = "ask"
    APPROVAL = "approval"
    REVIEW = "review"
    UNKNOWN = "unknown"
    UNREADABLE = "unreadable"
    BYPASSED = "bypassed"
    UNDO_FAILED = "undo_failed"
    INTEGRITY = "integrity"


class QuestionState(StrEnum):
    """Whether an inbox item is still open, and how it was closed."""

    OPEN = "open"
    ANSWERED = "answered"
    EXPIRED = "expired"
    VOID = "void"
