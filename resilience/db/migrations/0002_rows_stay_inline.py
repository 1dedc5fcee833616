from typing import Any

from django.db import migrations


def keep_rows_inline(apps: Any, schema_editor: Any) -> None:
    # Past 2 kB PostgreSQL compresses a row and moves its text out, which slows a usual step.
    if schema_editor.connection.vendor == "postgresql":
        for table in ("resilience_checkpoint", "resilience_effect", "resilience_task"):
            schema_editor.execute(f"ALTER TABLE {table} SET (toast_tuple_target = 8160)")


class Migration(migrations.Migration):
    dependencies = [("resilience", "0001_initial")]
    operations = [migrations.RunPython(keep_rows_inline, migrations.RunPython.noop)]
