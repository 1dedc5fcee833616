"""Opens the store: configures Django if nobody has, and makes sure that the schema is current."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import django
from django.apps import apps
from django.conf import settings
from django.db.models import Max

from resilience.db import host_project
from resilience.db.config import config
from resilience.db.connections import connection, off_thread, set_clock
from resilience.db.locks import exclusive
from resilience.db.per_process import per_process
from resilience.errors import SetupError


def configure_django(module: str | None = None) -> None:
    """Set up Django with the named settings module, unless it is already configured.

    The default is the store's own settings, which load faster than the console's.
    """
    if not settings.configured:
        # Not through DJANGO_SETTINGS_MODULE, which would also change the process's time zone.
        chosen = import_module(module or "resilience.db.settings")
        settings.configure(
            **{name: getattr(chosen, name) for name in dir(chosen) if name.isupper()}
        )
    if not apps.ready:
        django.setup()
    if not apps.is_installed("resilience.db"):
        raise SetupError(
            "This process belongs to another Django project. Start tasks from it with "
            "`resilience.Client`, and run its agents with `resilience worker --django-settings`."
        )


def configure_as_guest(module: str) -> None:
    """Load another project's settings and apps, for agents that use its ORM."""
    # Among the project's apps and routers, the store's migrations would mean something else.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        apart.submit(_open_apart).result()
    settings.configure(**host_project.with_the_store(module))
    django.setup()


def _open_apart() -> None:
    open_store()


@per_process
def open_store() -> None:
    """Prepare this process to use the store, and create the schema if the database is new.

    An older schema is migrated in embedded mode. On PostgreSQL it raises `SetupError`.
    """
    configure_django()
    if not host_project.is_guest():
        off_thread(lambda: _update_schema(upgrade=config().embedded))


def migrate() -> list[str]:
    """Apply every pending migration, and return their names."""
    configure_django()
    return off_thread(lambda: _update_schema(upgrade=True))


def _update_schema(*, upgrade: bool) -> list[str]:
    from django.db.migrations.executor import MigrationExecutor

    from resilience.db import failovers
    from resilience.db.models import new_store

    with exclusive("schema"):
        set_clock()
        executor = MigrationExecutor(connection)
        plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
        is_new = all(app != "resilience" for app, _ in executor.loader.applied_migrations)
        if plan and not (upgrade or is_new):
            raise SetupError(
                f"The schema of {config().describe()} is older than this release. "
                "Back it up, then run `resilience migrate`."
            )
        if new_store.can_create(executor):
            new_store.create(executor)
        elif plan:
            from django.core.management import call_command
            from django.core.management.commands.migrate import Command

            last_ids = failovers.sqlite_sequences()
            call_command(Command(), verbosity=0, skip_checks=True)
            if config().embedded:
                _keep_used_ids(last_ids)
        failovers.guard_ids()
        from resilience.diagnosis.pattern_store import install_shipped

        install_shipped()
        return [str(migration) for migration, _ in plan]


def _keep_used_ids(last_ids: dict[str, int]) -> None:
    """Restore SQLite's sequences. A migration rebuilds a table, which forgets its deleted ids."""
    from resilience.db.failovers import raise_sqlite_sequences
    from resilience.db.models import BundleFile

    raise_sqlite_sequences(last_ids)
    # In case an earlier migration was cut off before it got here.
    archived = BundleFile.objects.aggregate(last=Max("last_id"))["last"]
    raise_sqlite_sequences({"resilience_checkpoint": archived or 0})
