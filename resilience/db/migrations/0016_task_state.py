"""Hold in columns two facts that were read from a task's reason, and rename two columns."""

from typing import Any

from django.db import migrations, models
from django.db.models import Q, Value
from django.db.models.functions import Left, StrIndex

_COUNT_OF_UNDONE = " Effects undone:"


def fill_columns(apps: Any, _: Any) -> None:
    tasks = apps.get_model("resilience", "Task").objects
    tasks.filter(status="held", reason__startswith="Paused by ").update(is_paused=True)
    ended = tasks.filter(status__in=("failed", "cancelled"))
    counted = ended.alias(at=StrIndex("reason", Value(_COUNT_OF_UNDONE))).filter(at__gt=1)
    counted.update(closing_reason=Left("reason", StrIndex("reason", Value(_COUNT_OF_UNDONE)) - 1))


class Migration(migrations.Migration):
    dependencies = [("resilience", "0015_model_names")]

    operations = [
        migrations.RemoveIndex("task", "task_unsettled"),
        migrations.RenameField("task", "unsettled", "must_notify"),
        migrations.RenameField("task", "twin_id", "counterpart_id"),
        migrations.AddField("task", "is_paused", models.BooleanField(db_default=False)),
        migrations.AddIndex(
            "task",
            models.Index(fields=["id"], condition=Q(must_notify=True), name="task_must_notify"),
        ),
        migrations.RunPython(fill_columns, migrations.RunPython.noop),
    ]
