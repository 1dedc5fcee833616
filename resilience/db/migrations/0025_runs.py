"""Link the runs of a task that continues as new."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("resilience", "0024_loop_blockers")]

    operations = [
        migrations.AddField("task", "run", models.BigIntegerField(db_default=1)),
        migrations.AddField("task", "first_run_id", models.BigIntegerField(null=True)),
        migrations.AddField("task", "continued", models.BooleanField(db_default=False)),
        migrations.AddConstraint(
            "task",
            models.UniqueConstraint(
                fields=["first_run_id", "run"],
                condition=models.Q(first_run_id__isnull=False),
                name="task_run",
            ),
        ),
        migrations.RemoveIndex("task", "task_root_id"),
        migrations.AddIndex(
            "task",
            models.Index(
                fields=["root_id", "status"],
                condition=models.Q(root_id__isnull=False),
                name="task_root_id",
            ),
        ),
    ]
