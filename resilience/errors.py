"""Every error that the product raises on purpose."""

from collections.abc import Sequence
from typing import Any


class Signal(BaseException):
    """The engine is unwinding a function, to wait or to stop. It is not an error."""


class ResilienceError(Exception):
    """Its message says what happened and what to do about it."""


class SetupError(ResilienceError):
    """The settings, the keyring, the schema or the app's code is not usable."""


class StoreUnavailable(ResilienceError):
    """The database did not answer. A write that raised this may or may not have landed."""


class ArchiveUnavailable(StoreUnavailable):
    """The folder or bucket of archived checkpoints and large values cannot be used."""


class Missing(ArchiveUnavailable):
    """It answers, but one of its files is gone or damaged."""


class UsageError(ResilienceError):
    """The API was called in a way that cannot work."""


class InvalidValue(ResilienceError, ValueError):
    """A value does not fit its declared type, or cannot be stored faithfully."""


class ValidationFailure(InvalidValue):
    """What a step returned does not meet its contract. `response` is what came back, and
    `partial` the part of that which a lower fidelity might keep."""

    def __init__(self, message: str, response: str = "", code: str = "", partial: str = "") -> None:
        super().__init__(message)
        self.response = response
        self.code = code
        self.partial = partial


class BadAnswer(ValidationFailure):
    """Raise it in an agent to reject a model's answer. The model is told why, and asked again."""


class LowConfidence(ValidationFailure):
    """An answer is less sure of itself than its agent's ladder asks."""


class NoAnswer(ResilienceError):
    """Raise it in a fallback that has no answer for this input. The next one is tried."""


class ContractBreach(ValidationFailure):
    """A tool's answer is not in its declared shape. The same call would get the same again."""


class BadInput(InvalidValue):
    """Raise it in a step that cannot work with its input. `replay` is the agent to run again."""

    def __init__(self, message: str, replay: object = None) -> None:
        super().__init__(message)
        self.replay: str | None = getattr(replay, "name", None if replay is None else str(replay))


class LimitReached(ResilienceError):
    """A model's loop ran out of turns."""


class ModelNotConfigured(SetupError):
    """No model has that name, or the file of models cannot be read."""


class MissingCredential(SetupError):
    """A model's key is not where its settings say."""


class NotFound(ResilienceError, LookupError):
    """No such task, step, workflow or user."""


class Forbidden(ResilienceError):
    """The caller's role does not allow the operation."""


class Conflict(ResilienceError):
    """The operation does not apply to the current state."""


class StaleRevision(Conflict):
    """Someone else has changed it since it was read."""


class Untrusted(Conflict):
    """A task's stored input or output does not match its signature."""


class KeyConflict(Conflict):
    """An idempotency key was used again with another input."""


class Erased(KeyConflict):
    """The task that had this key or place was erased, so it is not started again."""


class Restoring(Conflict):
    """It is in deep storage, and has been asked for."""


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
        final: bool = False,
        dependency: str = "",
    ) -> None:
        super().__init__(
            path, error_type, message, cause, attempts, behind, child_id, final, dependency
        )
        self.path = path
        self.error_type = error_type
        self.message = message
        self.cause = cause
        self.attempts = attempts
        # Other failed steps that a resume must retry along with this one.
        self.behind = list(behind)
        self.child_id = child_id
        # Its diagnosis rules out a fallback, for the steps around it too.
        self.final = final
        # The one whose outage it comes down to, if it does.
        self.dependency = dependency

    def __str__(self) -> str:
        tries = f" after {self.attempts} attempts" if self.attempts > 1 else ""
        return f"`{self.path}` failed{tries}: {self.error_type}: {self.message}"

    def as_record(self) -> dict[str, Any]:
        names = ("path", "error_type", "message", "cause", "attempts", "behind", "child_id")
        return {name: getattr(self, name) for name in (*names, "final", "dependency")}


class TaskError(ResilienceError):
    """A task has no output to give."""

    summary = "has no result"

    def __init__(self, task_id: str, reason: str, url: str) -> None:
        super().__init__(task_id, reason, url)
        self.task_id = task_id
        self.reason = reason
        self.url = url

    def __str__(self) -> str:
        reason = self.reason if self.reason.endswith("?") else f"{self.reason.rstrip('.')}."
        return f"Task {self.task_id} {self.summary}: {reason} See {self.url}"


class TaskFailed(TaskError):
    summary = "failed"


class TaskHeld(TaskError):
    summary = "is held"


class TaskCancelled(TaskError):
    summary = "was cancelled"


# By the status of a task that has stopped.
TASK_ERRORS: dict[str, type[TaskError]] = {
    "failed": TaskFailed,
    "held": TaskHeld,
    "cancelled": TaskCancelled,
}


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
