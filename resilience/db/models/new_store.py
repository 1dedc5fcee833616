"""Creates the schema of a new store from the models, which is much faster than migrating it.

A migration that adds anything but models to an empty store needs a line in `_add_the_rest`. A test
compares a new store with one that has been through every migration.
"""

import secrets
from datetime import timedelta
from importlib import import_module

from django.apps import apps
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.executor import MigrationExecutor

from resilience.db.connections import connection
from resilience.db.database import now
from resilience.db.models import JobLease, Setting
from resilience.db.object_store import INSTALLATION

_OUR_APPS = {"auth", "contenttypes", "resilience", "sessions"}


def can_create(executor: MigrationExecutor) -> bool:
    """Whether the database is empty, and no other project's migrations have to run in it."""
    return not executor.loader.applied_migrations and executor.loader.migrated_apps == _OUR_APPS


def create(executor: MigrationExecutor) -> None:
    """Create what the migrations would, and record them as applied, in one transaction."""
    recorder = executor.recorder
    recorder.ensure_schema()
    with connection.schema_editor() as editor:
        for label in sorted(_OUR_APPS):
            for model in apps.get_app_config(label).get_models():
                editor.create_model(model)
        _add_the_rest(editor)
        recorder.migration_qs.bulk_create(
            recorder.Migration(app=app, name=name) for app, name in executor.loader.graph.nodes
        )


def _add_the_rest(editor: BaseDatabaseSchemaEditor) -> None:
    inline, failovers, signed_tasks = (
        import_module(f"resilience.db.migrations.{name}")
        for name in ("0002_rows_stay_inline", "0013_failovers", "0014_signed_tasks")
    )
    # The indexes and constraints come first, since the code below needs some of them.
    while editor.deferred_sql:
        editor.execute(str(editor.deferred_sql.pop(0)), None)
    inline.keep_rows_inline(apps, editor)
    failovers.on_postgres(failovers.FUNCTIONS)(apps, editor)
    signed_tasks.add_salt(apps, editor)
    Setting.write(INSTALLATION, secrets.token_hex(6))
    # This leaves an hour to choose the ages of the storage tiers.
    JobLease.objects.create(name="lifecycle", next_at=now() + timedelta(hours=1))
