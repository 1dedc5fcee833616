"""The states of a task and of a checkpoint."""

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
    IN_DOUBT = "in_doubt"
