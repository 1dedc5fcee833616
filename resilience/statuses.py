"""The states of tasks, checkpoints, side effects and questions, as they are stored."""

from enum import StrEnum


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
    DONE = "done"
    FAILED = "failed"
    # The step must run again: it was resumed, or a step inside it was edited.
    VOID = "void"
    # An edit that met a new input, and waits for a person to keep or drop it.
    STALE_EDIT = "in_doubt"


class EffectState(StrEnum):
    # The intent is committed, and no outcome is: the call is in flight, or its worker died.
    SENT = "sent"
    UNKNOWN = "unknown"
    DONE = "done"
    NOT_DONE = "not_done"


OUTCOME_OPEN = (EffectState.SENT, EffectState.UNKNOWN)


class UndoState(StrEnum):
    """What became of an effect that happened."""

    IN_EFFECT = "standing"
    # Accounted for, although no step claims it.
    KEPT = "kept"
    UNDOING = "undoing"
    UNDONE = "undone"


class QuestionKind(StrEnum):
    ASK = "ask"
    APPROVAL = "approval"
    REVIEW = "review"
    UNKNOWN = "unknown"
    UNREADABLE = "unreadable"
    BYPASSED = "bypassed"
    UNDO_FAILED = "undo_failed"
    INTEGRITY = "integrity"


class QuestionState(StrEnum):
    OPEN = "open"
    ANSWERED = "answered"
    EXPIRED = "expired"
    VOID = "void"
