"""`emit`: progress and partial output, for whoever follows the task."""

from typing import Any

from resilience.authoring.runtime import active_scope
from resilience.authoring.values import Codec
from resilience.policy import limits
from resilience.policy.errors import InvalidValue

_EVENT = Codec(Any, "An event")


def emit(data: object) -> None:
    """It returns at once, and a replay does not send it again. Outside a task it does nothing."""
    text = _EVENT.for_display(data)
    if len(text.encode()) > limits.EVENT_BYTES:
        raise InvalidValue(f"An event may have up to {limits.EVENT_BYTES // 1024} KiB of JSON.")
    if scope := active_scope.get():
        scope.emit(text)
