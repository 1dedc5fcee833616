"""The exceptions with which the engine unwinds a workflow. `except Exception` misses them."""

from datetime import datetime

from resilience.diagnosis.causes import Cause
from resilience.errors import Signal


class Unwind(Signal):
    """A signal that ends the present pass of a task. Each subclass says what happens next."""

    # When branches raise different signals, the highest rank decides for the task.
    rank = 0

    def __init__(self, reason: str = "", path: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path


class Blocked(Unwind):
    """A new side effect must not start, because an earlier one is not accounted for.

    Another branch may be about to claim the earlier one, so the signal has the lowest rank.
    """

    rank = -1

    def __init__(self, path: str, arguments: str, input_hash: str) -> None:
        super().__init__("", path)
        self.arguments = arguments
        self.input_hash = input_hash


class Suspend(Unwind):
    """The task waits, and frees its slot. With `until=None`, it waits until something wakes it.

    If the pass cannot park, it keeps its slot for `patience` seconds before its code is unwound.
    """

    def __init__(self, until: datetime | None, reason: str, path: str, patience: float = 0) -> None:
        super().__init__(reason, path)
        self.until = until
        self.patience = patience

    def copy(self) -> "Suspend":
        """Return the same wait with no patience left, for one more thread to raise."""
        return Suspend(self.until, self.reason, self.path)


class HandOver(Unwind):
    """The task goes back to the queue between steps, as when its worker leaves or it is paused."""

    rank = 1


class StartOver(HandOver):
    """A checkpoint was invalidated, so the task needs a new pass.

    The other branches go on first, so that one new pass serves them all.
    """


class Hold(Unwind):
    """The task stops until a person decides. With `asks`, an answer in the inbox resumes it."""

    rank = 2

    def __init__(self, reason: str, path: str, *, asks: bool = False, field: str = "") -> None:
        super().__init__(reason, path)
        self.asks = asks
        # The field of the step's input whose change is the cause, if there is one.
        self.field = field


class Abort(Unwind):
    """The task broke a limit, and fails even if its code catches the error."""

    rank = 3

    def __init__(self, cause: Cause, reason: str, path: str = "") -> None:
        super().__init__(reason, path)
        self.cause = cause


class Revoked(Unwind):
    """The code may write nothing more, because it timed out or its task was taken away."""

    rank = 4


def strongest(first: Unwind | None, second: Unwind) -> Unwind:
    """Return the signal that decides for the task: the higher rank, or else the shorter wait."""
    if first is None or second.rank > first.rank:
        return second
    if isinstance(first, Suspend) and isinstance(second, Suspend) and second.until:
        return second if first.until is None or second.until < first.until else first
    return first
