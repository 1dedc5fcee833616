"""Keeps our connections, locks and ports out of the processes that users' code forks.

A child's copy would keep them open after this process has let go of them, or has died.
"""

import functools
import os
import weakref
from typing import Any, Protocol, TypeVar


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


Resource = TypeVar("Resource", bound=_HasDescriptor)

_ours: weakref.WeakSet[_HasDescriptor] = weakref.WeakSet()


def not_inherited(resource: Resource) -> Resource:
    """Make a file, socket or connection useless in any forked child, and return it."""
    _ours.add(resource)
    return resource


@functools.cache
def postgres_connection() -> Any:
    """Return the class of our connections to PostgreSQL, which no forked child inherits."""
    import psycopg

    class Connection(psycopg.Connection[Any]):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            not_inherited(self)

    return Connection


def _drop_all() -> None:
    # Closing a connection would say goodbye to the server, and end the parent's session.
    blank = os.open(os.devnull, os.O_RDONLY)
    for resource in list(_ours):
        try:
            descriptor = resource.fileno()
        except Exception:
            # It is closed, and each kind of resource has its own error for that.
            continue
        if descriptor >= 0:
            os.dup2(blank, descriptor, inheritable=False)
    os.close(blank)


os.register_at_fork(after_in_child=_drop_all)
