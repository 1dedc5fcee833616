"""`current()`, which tells running code about its task and step, and a log filter that uses it."""

import logging
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from resilience.authoring.degradations import Degradation
from resilience.authoring.runtime import Scope, active_scope
from resilience.authoring.values import Codec
from resilience.errors import UsageError

T = TypeVar("T")

_TIME = Codec(datetime, "The recorded time")
_UUID = Codec(uuid.UUID, "The recorded UUID")


class Context:
    """Information about the running task and step. Get it from `current()`.

    - `task_id`, `trace_id`, `subject`: the task's id, its trace's id and its subject.
    - `path`: the path of the current step, such as `assess/fetch_policy`.
    - `attempt`: the number of the current attempt, from 1.
    - `feedback`: why this agent's previous output was rejected, or "". `llm.ask` passes it to the
      model automatically.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.task_id = scope.task_id
        self.trace_id = scope.trace_id
        self.subject = scope.subject
        self.path = scope.path
        self.attempt = scope.attempt
        self.feedback = scope.feedback

    @property
    def abandoned(self) -> bool:
        """Whether the engine no longer wants this attempt's result, as after a timeout.

        A long loop should check this and stop.
        """
        return self._scope.revoked

    @property
    def model(self) -> str | None:
        """The model that this agent's ladder has chosen, if any. `llm.ask` uses it by default."""
        return self._scope.model or None

    @property
    def wanted_fields(self) -> frozenset[str] | None:
        """The output fields to keep if an operator has lowered this agent's fidelity, or None."""
        return self._scope.wanted_fields

    @property
    def degradations(self) -> list[Degradation]:
        """A record of each fallback's answer in this task so far, with its notice."""
        return self._scope.degradations()

    @property
    def idempotency_key(self) -> str:
        """A key that is the same each time this side effect is sent.

        Pass it to the outside service, so that the service can ignore a repeated request.
        """
        if self._scope.idempotency_key is None:
            raise UsageError(
                "Only a side effect, its guard and its lookup have an idempotency key."
            )
        return self._scope.idempotency_key

    @property
    def traceparent(self) -> str:
        """The W3C `traceparent` header that continues this task's trace in another service."""
        return self._scope.traceparent

    def now(self) -> datetime:
        """Return the current time, and record it so that a replay gets the same time."""
        return self._recorded("now", self._scope.now, _TIME)

    def uuid(self) -> uuid.UUID:
        """Return a random UUID, and record it so that a replay gets the same UUID."""
        return self._recorded("uuid", uuid.uuid4, _UUID)

    def _recorded(self, name: str, make: Callable[[], T], codec: Codec) -> T:
        # A side effect is never replayed, so its values need no record.
        return make() if self._scope.idempotency_key else self._scope.record(name, make, codec)


def current() -> Context:
    """Return information about the running task and step.

        began = current().now()  # The same time in every pass.

    Raises `UsageError` outside a task.
    """
    scope = active_scope.get()
    if scope is None:
        raise UsageError(
            "No task is running here. Call this in a workflow that `run` or `start` has begun. "
            "To call it from another thread, use a `ThreadPoolExecutor`, whose jobs are part of "
            "the task."
        )
    return Context(scope)


class TaskLogFilter(logging.Filter):
    """A logging filter that adds `trace_id`, `task_id` and `step` to each record.

    Add it to a handler. Outside a task, the three values are empty.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        scope = active_scope.get()
        ids = (scope.trace_id, scope.task_id, scope.path) if scope else ("", "", "")
        for name, value in zip(("trace_id", "task_id", "step"), ids, strict=True):
            vars(record).setdefault(name, value)
        return True
