"""Keeps ids unique when the database loses its latest writes, as in a failover or a restore.

On PostgreSQL a trigger on the tables checks, once in each server session and before the session
draws an id, whether the database has lost writes. If it has, every sequence skips to a number that
is made from the time, since a number made from stored rows could be lost and made again. The
functions are in the migration that adds `Failover`.
"""

from datetime import UTC, datetime

from django.apps import apps
from django.db.models import AutoField, Max

from resilience.db import connections
from resilience.db.config import config
from resilience.db.connections import connection
from resilience.db.database import database, now
from resilience.db.models import Failover, Task
from resilience.errors import NotFound

# As in `resilience_skip_ids`. No table draws ids this fast, and they stay exact in JavaScript.
_IDS_A_SECOND = 100_000
_COUNTED_FROM = datetime(2026, 1, 1, tzinfo=UTC)

# These tables have no trigger. Nobody refers to their rows by id, and it would cost a step 2%.
_FOUND_BY_TASK = {"resilience_checkpoint", "resilience_effect"}

_UNGUARDED = """
    SELECT name FROM unnest(%s::text[]) name
    WHERE to_regclass(name) IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM pg_trigger WHERE tgrelid = to_regclass(name) AND tgname = 'unique_ids')"""
_LAST_SURVIVED = """
    SELECT noticed_at FROM resilience_failover WHERE first_id > $1 AND kind <> 'crash'
    ORDER BY id DESC LIMIT 1"""
# The flag belongs to the server's session, which no failover outlives, even behind PgBouncer.
_GUARD = """
    CREATE TRIGGER unique_ids BEFORE INSERT ON {} FOR EACH STATEMENT
    WHEN (current_setting('resilience.timeline_checked', true) IS DISTINCT FROM 'yes')
    EXECUTE FUNCTION resilience_before_insert()"""


def guard_ids() -> None:
    """Add the trigger that keeps ids unique to each table that needs it and lacks it."""
    if not config().embedded:
        with connection.cursor() as cursor:
            cursor.execute(_UNGUARDED, [list(set(_tables_with_ids()) - _FOUND_BY_TASK)])
            for (table,) in cursor.fetchall():
                cursor.execute(_GUARD.format(table))


def latest_failover() -> Failover | None:
    """Return the most recent failover, even if nothing has been inserted since it happened."""
    if not config().embedded:
        with connection.cursor() as cursor:
            cursor.execute("SELECT resilience_check_timeline()")
    return Failover.objects.order_by("id").last()


def last_data_loss_at(task_id: int) -> datetime | None:
    """Return when the last failover or restore that may have lost a task's writes was noticed."""
    if not config().embedded:
        database().execute("SELECT resilience_check_timeline()")
    return next((moment for (moment,) in database().execute(_LAST_SURVIVED, (task_id,))), None)


def note_restore(taken_at: datetime, began_at: datetime) -> None:
    """Record a restore, and skip the ids that were used after its backup was taken.

    The backup was taken at `taken_at`, and the restore began at `began_at`.
    """
    latest_failover()
    with connections.atomic():
        # PostgreSQL may have noticed by itself, but does not know the backup's time.
        Failover.objects.filter(noticed_at__gte=began_at).delete()
        if config().embedded:
            _skip_sqlite_ids(taken_at)
        else:
            with connection.cursor() as cursor:
                cursor.execute("SELECT resilience_skip_ids(%s, %s)", [Failover.RESTORE, taken_at])


def missing_task(task_id: int, workflow: str = "") -> NotFound:
    """Return the error for an id that no task has.

    It says so if the database may have lost the task.
    """
    missing = f"There is no task {task_id}{f' of `{workflow}`' if workflow else ''}."
    if latest_failover() and not Task.objects.filter(id=task_id).exists():
        gaps = Failover.objects.filter(last_task_id__lt=task_id, first_id__gt=task_id)
        if found := gaps.order_by("id").last():
            return NotFound(
                f"{missing} {found.describe()} If this task was started before then, it was lost. "
                "Check whether its side effects happened, then start it again."
            )
    return NotFound(missing)


def _tables_with_ids() -> list[str]:
    models = apps.get_app_config("resilience").get_models()
    return [one._meta.db_table for one in models if isinstance(one._meta.pk, AutoField)]


def sqlite_sequences() -> dict[str, int]:
    """Return the last id that each SQLite table has used. On PostgreSQL, return nothing."""
    if not config().embedded or "django_migrations" not in connection.introspection.table_names():
        return {}
    with connection.cursor() as cursor:
        cursor.execute("SELECT name, seq FROM sqlite_sequence")
        return dict(cursor.fetchall())


def raise_sqlite_sequences(last_ids: dict[str, int]) -> None:
    """Move SQLite's sequences forward to these ids, by table. No sequence moves back."""
    with connections.atomic(), connection.cursor() as cursor:
        present = sqlite_sequences()
        for table, last_id in last_ids.items():
            if last_id > present.get(table, 0):
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, last_id])


def _skip_sqlite_ids(taken_at: datetime) -> None:
    by_time = int((now() - _COUNTED_FROM).total_seconds() * _IDS_A_SECOND)
    first_id = max(by_time, *(last_id + 1 for last_id in sqlite_sequences().values()))
    raise_sqlite_sequences(dict.fromkeys(_tables_with_ids(), first_id - 1))
    Failover.objects.create(
        kind=Failover.RESTORE,
        noticed_at=now(),
        last_write_at=taken_at,
        last_task_id=Task.objects.aggregate(last=Max("id"))["last"] or 0,
        first_id=first_id,
    )
