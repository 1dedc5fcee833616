"""Open the store: configure Django if nobody has, and make sure that the schema is current."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

import django
from django.apps import apps
from django.conf import settings
from django.db import InterfaceError, OperationalError, connection

from resilience.policy.errors import SetupError
from resilience.store.config import config
from resilience.store.database import behind_pooler, unavailable
from resilience.store.process import per_process

T = TypeVar("T")

_SCHEMA_LOCK = 0x7265_7369_6C69_656E


def configure_django() -> None:
    if apps.ready and apps.is_installed("resilience.store"):
        return
    # Django sets TZ for the whole process, which would change the local time in users' code.
    zone = os.environ.get("TZ")
    if not settings.configured and "DJANGO_SETTINGS_MODULE" not in os.environ:
        from resilience.store import settings as base

        settings.configure(**{name: getattr(base, name) for name in dir(base) if name.isupper()})
    django.setup()
    if not apps.is_installed("resilience.store"):
        raise SetupError(
            f"This process already uses the Django settings `{settings.SETTINGS_MODULE}`, which "
            "are not Resilience Console's. Start tasks from it through the REST API."
        )
    os.environ.pop("TZ", None)
    if zone is not None:
        os.environ["TZ"] = zone
    time.tzset()


@per_process
def open_store() -> None:
    configure_django()
    off_thread(lambda: _update_schema(upgrade=config().embedded))


def migrate() -> list[str]:
    """Apply every pending migration, and return their names."""
    configure_django()
    return off_thread(lambda: _update_schema(upgrade=True))


def off_thread(work: Callable[[], T]) -> T:
    """Use the ORM for a caller that may be inside an event loop, and keep no connection."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            with orm():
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
    except (OperationalError, InterfaceError) as error:
        connection.close()
        drop_dead_connections()
        raise unavailable(error) from None
    finally:
        connection.close()


def drop_dead_connections() -> None:
    if pool := getattr(connection, "pool", None):
        pool.check()


def _update_schema(*, upgrade: bool) -> list[str]:
    from django.core.management import call_command
    from django.db.migrations.executor import MigrationExecutor

    with _schema_lock():
        executor = MigrationExecutor(connection)
        plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
        is_new = all(app != "resilience" for app, _ in executor.loader.applied_migrations)
        if plan and not (upgrade or is_new):
            raise SetupError(
                f"The schema of {config().describe()} is older than this release. "
                "Back it up, then run `resilience migrate`."
            )
        if plan:
            from django.core.management.commands.migrate import Command

            call_command(Command(), verbosity=0, skip_checks=True)
        return [str(migration) for migration, _ in plan]


@contextmanager
def _schema_lock() -> Iterator[None]:
    if config().embedded:
        with (config().make_home() / "schema.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    import psycopg

    # This connects directly, so a wrong URL is reported with its cause, not as a pool timeout.
    behind_pooler()
    with psycopg.connect(**config().postgres) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(%s)", [_SCHEMA_LOCK])
        yield


def _forget_parents_pool() -> None:
    if settings.configured and (pools := getattr(connection, "_connection_pools", None)):
        _inherited.extend(pools.values())
        pools.clear()


_inherited: list[object] = []
os.register_at_fork(after_in_child=_forget_parents_pool)
