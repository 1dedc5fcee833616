"""Use the ORM outside a request, through restarts of the database and forks of the process."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from django.conf import settings
from django.db import InterfaceError, InternalError, OperationalError

from resilience.store.config import config
from resilience.store.database import READ_CLOCK, clock, unavailable
from resilience.store.transaction import connection

T = TypeVar("T")


def off_thread(work: Callable[[], T]) -> T:
    """Use the ORM for a caller that may be inside an event loop, and keep no connection."""
    result: Future[T] = Future()

    def run() -> None:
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
    """Use the ORM outside a request."""
    try:
        yield
    except (OperationalError, InterfaceError, InternalError) as error:
        connection.close()
        drop_dead_connections()
        raise unavailable(error) from None
    finally:
        connection.close()


def _replace_if_stale() -> None:
    """A caller that was idle through a restart of PostgreSQL must not be the one to find out."""
    if not config().embedded:
        connection.ensure_connection()
        if not connection.is_usable():
            connection.close()
            drop_dead_connections()


def set_clock() -> float:
    """Set this process's clock by the database's. Returns how many seconds the host's is ahead."""
    if config().embedded:
        return 0.0
    with connection.cursor() as cursor:

        def ask() -> float:
            cursor.execute(READ_CLOCK)
            return float(cursor.fetchone()[0])

        clock().set(ask)
    return clock().skew()


def drop_dead_connections() -> None:
    if pool := getattr(connection, "pool", None):
        pool.check()


def _forget_parents_pool() -> None:
    if settings.configured and (pools := getattr(connection, "_connection_pools", None)):
        _inherited.extend(pools.values())
        pools.clear()


_inherited: list[object] = []
os.register_at_fork(after_in_child=_forget_parents_pool)
