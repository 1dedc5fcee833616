"""`current()`: what running code may know about its own task."""

import uuid
from datetime import UTC, datetime

from resilience.authoring.runtime import Scope, active_scope
from resilience.authoring.values import Codec
from resilience.policy.errors import UsageError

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

    @property
    def abandoned(self) -> bool:
        """True once nobody wants this attempt's result. Long loops should check it and stop."""
        return self._scope.revoked

    def now(self) -> datetime:
        """The time, recorded so that a replay sees the same one."""
        return self._scope.record("now", lambda: datetime.now(UTC), _TIME)

    def uuid(self) -> uuid.UUID:
        """A random UUID, recorded so that a replay sees the same one."""
        return self._scope.record("uuid", uuid.uuid4, _UUID)


def current() -> Context:
    scope = active_scope.get()
    if scope is None:
        raise UsageError(
            "No task is running here. Call this from a workflow's `run` or `start`; in a thread "
            "of your own, pass the context along with `contextvars.copy_context().run`."
        )
    return Context(scope)
