"""Every error that the product raises on purpose."""

from collections.abc import Sequence
from typing import Any


class ResilienceError(Exception):
    """Its message says what happened and what to do about it."""


class SetupError(ResilienceError):
    """The settings, the keyring, the schema or the app's code is not usable."""


class StoreUnavailable(ResilienceError):
    """The database did not answer. A write that raised this may or may not have landed."""


class UsageError(ResilienceError):
    """The API was called in a way that cannot work."""


class InvalidValue(ResilienceError, ValueError):
    """A value does not fit its declared type, or cannot be stored faithfully."""


class NotFound(ResilienceError, LookupError):
    """No such task, step, workflow or user."""


class Forbidden(ResilienceError):
    """The caller's role does not allow the operation."""


class Conflict(ResilienceError):
    """The operation does not apply to the current state."""


class KeyConflict(Conflict):
    """An idempotency key was used again with another input."""


class StepTimeout(ResilienceError, TimeoutError):
    """An attempt outlived its step's timeout."""


class StepFailed(ResilienceError):
    """A step is out of options. It looks the same on the first pass and on every replay."""

    def __init__(
        self,
        path: str,
        error_type: str,
        message: str,
        cause: str,
        attempts: int = 1,
        behind: Sequence[str] = (),
        child_id: str | None = None,
    ) -> None:
        super().__init__(path, error_type, message, cause, attempts, behind, child_id)
        self.path = path
        self.error_type = error_type
        self.message = message
        self.cause = cause
        self.attempts = attempts
        # Other failed steps that a resume must retry along with this one.
        self.behind = list(behind)
        self.child_id = child_id

    def __str__(self) -> str:
        tries = f" after {self.attempts} attempts" if self.attempts > 1 else ""
        return f"`{self.path}` failed{tries}: {self.error_type}: {self.message}"

    def as_record(self) -> dict[str, Any]:
        names = ("path", "error_type", "message", "cause", "attempts", "behind", "child_id")
        return {name: getattr(self, name) for name in names}


class TaskError(ResilienceError):
    """A task has no output to give."""

    summary = "has no result"

    def __init__(self, task_id: str, reason: str, url: str) -> None:
        super().__init__(task_id, reason, url)
        self.task_id = task_id
        self.reason = reason
        self.url = url

    def __str__(self) -> str:
        return f"Task {self.task_id} {self.summary}: {self.reason.rstrip('.')}. See {self.url}"


class TaskFailed(TaskError):
    summary = "failed"


class TaskHeld(TaskError):
    summary = "is held"


class TaskCancelled(TaskError):
    summary = "was cancelled"


class ResultTimeout(TaskError, TimeoutError):
    """The wait ended; the task itself goes on."""

    summary = "has not finished"


class NoWorker(ResultTimeout):
    summary = "cannot start"


class NotDone(ResilienceError):
    """Raise it in a tool to say that its effect surely did not happen.

    Raised `from` a transient error, the call is retried; otherwise the step fails.
    """


class OutcomeUnknown(ResilienceError):
    """Raise it in a tool to say that its effect may have happened, whatever the cause suggests."""
