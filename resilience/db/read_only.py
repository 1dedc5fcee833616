"""Marks code that may read the store but not write to it, as a dry replay does."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NoReturn

# Set in such code. It raises the error with which a write is refused.
write_refusal: ContextVar[Callable[[], NoReturn] | None] = ContextVar(
    "resilience_write_refusal", default=None
)
