from typing import Any

from django.db import migrations, models

# `store/failovers.py` explains these.
FUNCTIONS = """
-- PostgreSQL empties an unlogged table after a crash, and in a replica or a copy of its disk.
CREATE UNLOGGED TABLE resilience_crash_marker (is_set boolean PRIMARY KEY);

-- Some managed services refuse the functions that these two call. The marker still works there.
CREATE FUNCTION resilience_timeline() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;

-- It differs in a database that was loaded from a dump.
CREATE FUNCTION resilience_origin() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    place text := (SELECT oid FROM pg_database WHERE datname = current_database())
        || '/' || 'resilience_setting'::regclass::oid;
BEGIN
    RETURN place || '/' || (SELECT system_identifier FROM pg_control_system());
EXCEPTION WHEN OTHERS THEN
    RETURN place;
END $$;

CREATE FUNCTION resilience_remember_timeline() RETURNS void LANGUAGE sql AS $$
    INSERT INTO resilience_crash_marker VALUES (true) ON CONFLICT DO NOTHING;
    INSERT INTO resilience_setting (name, value)
    VALUES ('timeline', concat(resilience_origin(), ' ', resilience_timeline()))
    ON CONFLICT (name) DO UPDATE SET value = excluded.value;
$$;

-- The kind of failover that the ids have yet to skip for, if any.
CREATE FUNCTION resilience_unnoticed_failover() RETURNS text LANGUAGE sql AS $$
    SELECT CASE
        WHEN split_part(known, ' ', 1) IS DISTINCT FROM resilience_origin() THEN 'restore'
        WHEN split_part(known, ' ', 2) <> concat(resilience_timeline()) THEN 'promotion'
        WHEN NOT EXISTS (SELECT 1 FROM resilience_crash_marker) THEN 'crash'
    END
    FROM (SELECT (SELECT value FROM resilience_setting WHERE name = 'timeline') AS known) setting
$$;

CREATE FUNCTION resilience_skip_ids(kind text, last_write_at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    first_id bigint := 100000 * extract(epoch FROM clock_timestamp() - '2026-01-01 00:00Z');
    sequences regclass[] := ARRAY(
        SELECT oid FROM pg_class
        WHERE relkind = 'S' AND starts_with(relname, 'resilience_') AND pg_table_is_visible(oid));
    highest bigint := (SELECT max(pg_sequence_last_value(one)) FROM unnest(sequences) one);
BEGIN
    -- This server's clock is behind an earlier one's, so chance has to keep the ids apart.
    IF first_id <= highest THEN
        first_id := highest + 1000000000 + (random() * 1000000000000)::bigint;
    END IF;
    PERFORM setval(one, first_id - 1) FROM unnest(sequences) one;
    PERFORM set_config('resilience.timeline_checked', 'yes', false);
    PERFORM resilience_remember_timeline();
    INSERT INTO resilience_failover
        (kind, timeline, noticed_at, last_write_at, last_task_id, first_id)
    SELECT kind, resilience_timeline(), clock_timestamp(), last_write_at, coalesce(max(id), 0),
        first_id
    FROM resilience_task;
END $$;

-- As the owner, so that a role that may only read and write rows can still skip the ids.
CREATE FUNCTION resilience_check_timeline() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    kind text;
BEGIN
    IF current_setting('resilience.timeline_checked', true) = 'yes' OR pg_is_in_recovery() THEN
        RETURN;
    END IF;
    IF resilience_unnoticed_failover() IS NOT NULL THEN
        -- Whoever comes second waits here, and then finds that it has been done.
        PERFORM pg_advisory_xact_lock(x'726573696C696670'::bigint);
        kind := resilience_unnoticed_failover();
        IF kind IS NOT NULL THEN
            PERFORM resilience_skip_ids(
                kind, CASE WHEN kind = 'promotion' THEN pg_last_xact_replay_timestamp() END);
        END IF;
    END IF;
    -- A rollback takes this back, together with the rows that were written above.
    PERFORM set_config('resilience.timeline_checked', 'yes', false);
END $$;

CREATE FUNCTION resilience_before_insert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM resilience_check_timeline();
    RETURN NULL;
END $$;

SELECT resilience_remember_timeline();
"""

REMOVAL = """
DROP FUNCTION resilience_before_insert, resilience_check_timeline, resilience_skip_ids,
    resilience_unnoticed_failover, resilience_remember_timeline, resilience_origin,
    resilience_timeline CASCADE;
DROP TABLE resilience_crash_marker;
"""


def on_postgres(script: str) -> Any:
    def run(apps: Any, schema_editor: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            schema_editor.execute(script, None)

    return run


def mark_pages(apps: Any, schema_editor: Any) -> None:
    """Or the pages that are open now would be sent again, and their silences would end."""
    alias = schema_editor.connection.alias
    pages = (
        apps.get_model("resilience", "Sign")
        .objects.using(alias)
        .filter(
            models.Q(kind__in=("no_worker", "breaker", "signature", "logic_error"))
            | models.Q(kind="burn") & ~models.Q(key__endswith=" slow")
        )
    )
    pages.update(severity="page")
    silences = apps.get_model("resilience", "Silence").objects.using(alias)
    silences.filter(key__in=pages.values("key")).update(severity="page")


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0012_files_and_receipts"),
    ]

    operations = [
        migrations.CreateModel(
            name="Failover",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("timeline", models.BigIntegerField(null=True)),
                ("noticed_at", models.DateTimeField()),
                ("last_write_at", models.DateTimeField(null=True)),
                ("last_task_id", models.BigIntegerField()),
                ("first_id", models.BigIntegerField()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="delivery",
            name="delivery_once",
        ),
        migrations.AddField(
            model_name="alert",
            name="escalations",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="delivery",
            name="escalations",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="sign",
            name="severity",
            field=models.TextField(db_default="ticket"),
        ),
        migrations.AddField(
            model_name="silence",
            name="severity",
            field=models.TextField(db_default="ticket"),
        ),
        migrations.AddField(
            model_name="worker",
            name="clock_skew",
            field=models.FloatField(db_default=0),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(
                fields=("alert", "destination", "event", "escalations"), name="delivery_once"
            ),
        ),
        migrations.RunPython(mark_pages, migrations.RunPython.noop),
        migrations.RunPython(on_postgres(FUNCTIONS), on_postgres(REMOVAL)),
    ]
