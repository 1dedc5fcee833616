"""Signals that unwind a workflow function. `except Exception` does not stop them."""

from datetime import datetime

from resilience.diagnosis.causes import Cause
from resilience.errors import Signal


class Unwind(Signal):
    # When branches raise different signals, the highest rank decides for the task.
    rank = 0

    def __init__(self, reason: str = "", path: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path


class Blocked(Unwind):
    """A new effect must not start yet: an earlier one is unaccounted for, unless another branch
    is about to claim it."""

    rank = -1

    def __init__(self, path: str, arguments: str, input_hash: str) -> None:
        super().__init__("", path)
        self.arguments = arguments
        self.input_hash = input_hash


class Suspend(Unwind):
    """Free the slot until a time, or with `until=None` until something wakes the task."""

    def __init__(self, until: datetime | None, reason: str, path: str) -> None:
        super().__init__(reason, path)
        self.until = until


class HandOver(Unwind):
    """Stop between steps: the worker is leaving, or the task was paused."""

    rank = 1


class StartOver(HandOver):
    """A checkpoint was set aside. Other branches go on, so that one new pass serves them all."""


class Hold(Unwind):
    """A person has to decide. With `asks`, an answer in the inbox resumes the task."""

    rank = 2

    def __init__(self, reason: str, path: str, *, asks: bool = False) -> None:
        super().__init__(reason, path)
        self.asks = asks


class Abort(Unwind):
    """The task broke a limit, and fails whatever its code would like to catch."""

    rank = 3

    def __init__(self, cause: Cause, reason: str, path: str = "") -> None:
        super().__init__(reason, path)
        self.cause = cause


class Revoked(Unwind):
    """This code has lost the right to write: it timed out, or its task was taken away."""

    rank = 4


def strongest(first: Unwind | None, second: Unwind) -> Unwind:
    if first is None or second.rank > first.rank:
        return second
    if isinstance(first, Suspend) and isinstance(second, Suspend) and second.until:
        return second if first.until is None or second.until < first.until else first
    return first
