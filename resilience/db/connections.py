"""Django's connection and transactions for the store, whose database is not always the default."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from django.conf import settings
from django.db import (
    DEFAULT_DB_ALIAS,
    InterfaceError,
    InternalError,
    OperationalError,
    connections,
    transaction,
)
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from resilience.db import write_refusal
from resilience.db.config import config
from resilience.db.database import READ_CLOCK, clock, unavailable
from resilience.liveness import LEASE_SECONDS

T = TypeVar("T")

# The alias of our database and channel layer, in a worker that loads another Django project.
GUEST = "resilience"
# How long a transaction may wait for the archive: longer than a read from S3 with its retries.
_ARCHIVE_SECONDS = 300


def alias() -> str:
    """Return the name of the store's database in Django's settings."""
    return GUEST if GUEST in settings.DATABASES else DEFAULT_DB_ALIAS


@contextmanager
def atomic(*, uses_archive: bool = False) -> Iterator[None]:
    """Run the block in a transaction on the store's database.

    PostgreSQL ends a transaction that stays idle, so that a frozen process does not keep its locks.
    `uses_archive` allows the longer pauses that reading or writing the archive needs.
    """
    is_outermost = not connection.in_atomic_block
    with transaction.atomic(using=alias()):
        if connection.vendor == "postgresql" and (is_outermost or uses_archive):
            seconds = _ARCHIVE_SECONDS if uses_archive else LEASE_SECONDS
            # This is set for each transaction, since PgBouncer keeps no setting of a session.
            with connection.cursor() as cursor:
                cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{seconds:g}s'")
        yield


def on_commit(work: Callable[[], object], *, robust: bool = False) -> None:
    """Call `work` after the store's current transaction commits, or now if there is none."""
    transaction.on_commit(work, using=alias(), robust=robust)


class _StoreConnections:
    def __getitem__(self, _: str) -> BaseDatabaseWrapper:
        return connections[alias()]


connection = cast(BaseDatabaseWrapper, ConnectionProxy(cast(Any, _StoreConnections()), GUEST))


def off_thread(work: Callable[[], T]) -> T:
    """Run ORM code on a new thread, wait for it, and return its result.

    This suits a caller that may be inside an event loop, or that must keep no connection.
    """
    result: Future[T] = Future()
    refusal = write_refusal.get()

    def run() -> None:
        write_refusal.set(refusal)
        try:
            with orm():
                _replace_if_stale()
                value = work()
        except BaseException as error:
            result.set_exception(error)
        else:
            result.set_result(value)

    threading.Thread(target=run, daemon=True).start()
    return result.result()


@contextmanager
def orm() -> Iterator[None]:
    """Use the ORM outside a request: release the connection afterwards, and report outages.

    A connection error in the block is raised as `StoreUnavailable`.
    """
    try:
        yield
    except (OperationalError, InterfaceError, InternalError) as error:
        connection.close()
        drop_dead_connections()
        raise unavailable(error) from None
    finally:
        connection.close()


def _replace_if_stale() -> None:
    """Replace a connection that died while it was idle, as in a restart of PostgreSQL."""
    if not config().embedded:
        connection.ensure_connection()
        if not connection.is_usable():
            connection.close()
            drop_dead_connections()


def set_clock() -> float:
    """Set this process's clock by the database's, and return the host clock's lead in seconds."""
    if config().embedded:
        return 0.0
    with connection.cursor() as cursor:

        def ask() -> float:
            cursor.execute(READ_CLOCK)
            return float(cursor.fetchone()[0])

        clock().set(ask)
    return clock().skew()


def drop_dead_connections() -> None:
    """Remove the broken connections from Django's pool."""
    if pool := getattr(connection, "pool", None):
        pool.check()


def _forget_parents_pool() -> None:
    if settings.configured and (pools := getattr(connection, "_connection_pools", None)):
        _inherited.extend(pools.values())
        pools.clear()


_inherited: list[object] = []
os.register_at_fork(after_in_child=_forget_parents_pool)
