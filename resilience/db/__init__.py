"""The database: connections, hand-written SQL, signed records, models and migrations."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NoReturn

# Set in code that may read the store but not write to it, as a dry replay. It raises the error.
write_refusal: ContextVar[Callable[[], NoReturn] | None] = ContextVar(
    "resilience_write_refusal", default=None
)


def is_database_module(name: str) -> bool:
    """Whether the named module is in this package, through which all database calls go."""
    return name.startswith(f"{__name__}.")
