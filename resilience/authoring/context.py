"""`current()`: what running code may know about its own task."""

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
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.task_id = scope.task_id
        self.trace_id = scope.trace_id
        self.subject = scope.subject
        self.path = scope.path
        self.attempt = scope.attempt
        # Why this agent's last output was refused, if it was. `llm.ask` passes it on by itself.
        self.feedback = scope.feedback

    @property
    def abandoned(self) -> bool:
        """True once nobody wants this attempt's result. Long loops should check it and stop."""
        return self._scope.revoked

    @property
    def model(self) -> str | None:
        """The model that this agent's ladder has chosen. `llm.ask` uses it by itself."""
        return self._scope.model or None

    @property
    def wanted_fields(self) -> frozenset[str] | None:
        """The fields that will be kept, when an operator has lowered this agent's fidelity."""
        return self._scope.wanted_fields

    @property
    def degradations(self) -> list[Degradation]:
        """The results that fallbacks have given in this task so far, with their notices."""
        return self._scope.degradations()

    @property
    def idempotency_key(self) -> str:
        """The same for every send of one effect. Pass it to the target."""
        if self._scope.idempotency_key is None:
            raise UsageError(
                "Only a side effect, its guard and its lookup have an idempotency key."
            )
        return self._scope.idempotency_key

    @property
    def traceparent(self) -> str:
        """The W3C header that continues this task's trace in another service."""
        return self._scope.traceparent

    def now(self) -> datetime:
        """The time, recorded so that a replay sees the same one."""
        return self._recorded("now", self._scope.now, _TIME)

    def uuid(self) -> uuid.UUID:
        """A random UUID, recorded so that a replay sees the same one."""
        return self._recorded("uuid", uuid.uuid4, _UUID)

    def _recorded(self, name: str, make: Callable[[], T], codec: Codec) -> T:
        # A side effect is never replayed, so there is nothing to record it for.
        return make() if self._scope.idempotency_key else self._scope.record(name, make, codec)


def current() -> Context:
    scope = active_scope.get()
    if scope is None:
        raise UsageError(
            "No task is running here. Call this from a workflow's `run` or `start`. In place of a "
            "thread of your own, use a `ThreadPoolExecutor`, whose jobs are part of the task."
        )
    return Context(scope)


class TaskLogFilter(logging.Filter):
    """On a handler, it gives each record `trace_id`, `task_id` and `step`: empty outside a task."""

    def filter(self, record: logging.LogRecord) -> bool:
        scope = active_scope.get()
        ids = (scope.trace_id, scope.task_id, scope.path) if scope else ("", "", "")
        for name, value in zip(("trace_id", "task_id", "step"), ids, strict=True):
            vars(record).setdefault(name, value)
        return True
