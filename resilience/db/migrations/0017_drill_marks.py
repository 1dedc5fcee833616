"""Mark the failures, open breakers, waits and alerts that a drill has caused."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("resilience", "0016_task_state")]

    operations = [
        migrations.AddField("failure", "drill_id", models.BigIntegerField(null=True)),
        migrations.AddField("dependency", "drill_id", models.BigIntegerField(null=True)),
        migrations.AddField("alert", "drill_id", models.BigIntegerField(null=True)),
        migrations.CreateModel(
            "DrillWait",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                ("drill_id", models.BigIntegerField()),
                ("created_at", models.DateTimeField()),
                (
                    "task",
                    models.ForeignKey(
                        "resilience.task", models.CASCADE, db_constraint=False, db_index=False
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=["task", "path", "drill_id"], name="drill_wait_once"
                    )
                ]
            },
        ),
    ]
