"""The exceptions that the product raises on purpose."""

from collections.abc import Sequence
from typing import Any, Self


class Signal(BaseException):
    """The base of the exceptions with which the engine unwinds a function, to wait or to stop.

    A signal is not an error, so `except Exception` does not catch it.
    """


class ResilienceError(Exception):
    """The base of the product's errors. The message says what happened and what to do."""

    # The option that was refused, if the error is about one. A form shows the error there.
    field = ""

    def at(self, field: str) -> Self:
        """Name the option that was refused, and return this error."""
        self.field = field
        return self


class SetupError(ResilienceError):
    """The settings, the keyring, the database schema or the app's code cannot be used."""


class StoreUnavailable(ResilienceError):
    """The database did not answer. A write that raised this may or may not have been committed."""


class ArchiveUnavailable(StoreUnavailable):
    """The folder or bucket of archived checkpoints and large values cannot be used."""


class Missing(ArchiveUnavailable):
    """The archive can be reached, but one of its files is missing or damaged."""


class UsageError(ResilienceError):
    """The API was called in a way that cannot work."""


class InvalidValue(ResilienceError, ValueError):
    """A value does not fit its declared type, or would change if it were stored."""


class ValidationFailure(InvalidValue):
    """A step's output does not fit its type, or fails one of the step's checks.

    `response` is what the step or the model returned. `partial` is the part of the response that a
    fidelity fallback may be able to keep.
    """

    def __init__(self, message: str, response: str = "", code: str = "", partial: str = "") -> None:
        super().__init__(message)
        self.response = response
        self.code = code
        self.partial = partial


class BadAnswer(ValidationFailure):
    """A model's answer is not acceptable.

    Raise it in an agent to reject the answer. The engine tells the model why, and asks again.
    """


class LowConfidence(ValidationFailure):
    """An answer's confidence is below the `step_up_below` of its agent's model ladder."""


class NoAnswer(ResilienceError):
    """A fallback has no answer for this input. Raise it to make the engine try the next one."""


class ContractBreach(ValidationFailure):
    """A tool's output does not fit its declared type or schema, or fails an output check.

    The same call would return the same output again.
    """


class BadInput(InvalidValue):
    """A step cannot work with its input.

    Raise it in the step. `replay` names the agent that produced the input and must run again.
    """

    def __init__(self, message: str, replay: object = None) -> None:
        super().__init__(message)
        self.replay: str | None = getattr(replay, "name", None if replay is None else str(replay))


class LimitReached(ResilienceError):
    """A model was still calling tools when `llm.ask` reached `max_turns`."""


class ModelNotConfigured(SetupError):
    """No model has the requested name, or the file of model settings cannot be read."""


class MissingCredential(SetupError):
    """An API key is not in the variable or file where the settings say that it is."""


class NotFound(ResilienceError, LookupError):
    """The requested task, step, workflow, user or other object does not exist."""


class Forbidden(ResilienceError):
    """The caller's role does not allow the operation."""


class Conflict(ResilienceError):
    """The operation is not possible in the object's current state."""


class StaleRevision(Conflict):
    """Someone else has changed the object since the caller read it."""

    # The object's version now. A save that is based on it replaces the other person's change.
    current = ""


class Untrusted(Conflict):
    """A task's stored input or output does not match its signature."""


class KeyConflict(Conflict):
    """A task's start key was used again with a different input."""


class Erased(KeyConflict):
    """The task that had this key, or this position in its parent, was erased.

    An erased task is not started again.
    """


class Restoring(Conflict):
    """The requested data is in deep storage, and a restore has been requested."""


class StepTimeout(ResilienceError, TimeoutError):
    """An attempt of a step ran for longer than the step's timeout."""


class StepFailed(ResilienceError):
    """A step has failed, and no retry or fallback is left.

    Catch it in a workflow to continue without the step. The exception is the same on the first pass
    and on every replay. `path` names the step, `error_type` and `message` describe the original
    error, and `cause` is the diagnosis, such as `rate_limit`.
    """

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
        drill_id: int | None = None,
    ) -> None:
        super().__init__(
            *(path, error_type, message, cause, attempts),
            *(behind, child_id, final, dependency, drill_id),
        )
        self.path = path
        self.error_type = error_type
        self.message = message
        self.cause = cause
        self.attempts = attempts
        # Other failed steps that a resume must retry along with this one.
        self.behind = list(behind)
        self.child_id = child_id
        # Whether the diagnosis forbids a fallback, both here and in the enclosing steps.
        self.final = final
        # The dependency whose outage caused the failure, or empty.
        self.dependency = dependency
        # The drill that caused the failure, or None if the failure is real.
        self.drill_id = drill_id

    def __str__(self) -> str:
        tries = f" after {self.attempts} attempts" if self.attempts > 1 else ""
        return f"`{self.path}` failed{tries}: {self.error_type}: {self.message}"

    def as_record(self) -> dict[str, Any]:
        """Return the constructor's arguments as a dict that can be stored as JSON."""
        names = ("path", "error_type", "message", "cause", "attempts", "behind", "child_id")
        record = {name: getattr(self, name) for name in (*names, "final", "dependency")}
        # Only if it is set, because a worker of 0.3.0 cannot read a record that has this key.
        return record | ({"drill_id": self.drill_id} if self.drill_id else {})


class TaskError(ResilienceError):
    """The base of the errors that `result()` raises when a task has no output.

    `reason` says why, and `url` is the task's page in the console.
    """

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
    """The task has failed. It can be resumed."""

    summary = "failed"


class TaskHeld(TaskError):
    """The task has stopped until a person acts."""

    summary = "is held"


class TaskCancelled(TaskError):
    """The task was cancelled. It cannot be resumed."""

    summary = "was cancelled"


# The error to raise for each status in which a task has stopped without an output.
TASK_ERRORS: dict[str, type[TaskError]] = {
    "failed": TaskFailed,
    "held": TaskHeld,
    "cancelled": TaskCancelled,
}


class ResultTimeout(TaskError, TimeoutError):
    """The timeout of `result()` ended before the task did. The task continues."""

    summary = "has not finished"


class NoWorker(ResultTimeout):
    """The task cannot start, because no worker serves its workflow."""

    summary = "cannot start"


class NotDone(ResilienceError):
    """A side effect certainly did not happen. Raise it in a tool to tell the engine so.

    If you raise it `from` a transient error, the engine retries the call. Otherwise the step fails.
    """


class OutcomeUnknown(ResilienceError):
    """A side effect may have happened.

    Raise it in a tool to tell the engine so, even if the original error looks like a refusal.
    """
