"""Add incidents and their tasks. The first review assigns the tasks that have already stopped."""

from django.db import migrations, models


def _id() -> "models.BigAutoField[int, int]":
    return models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    dependencies = [("resilience", "0017_drill_marks")]

    operations = [
        migrations.CreateModel(
            name="Incident",
            fields=[
                ("id", _id()),
                ("dependency", models.TextField()),
                ("step", models.TextField()),
                ("cause", models.TextField()),
                ("drill_id", models.BigIntegerField(null=True)),
                ("began_at", models.DateTimeField()),
                ("onset_at", models.DateTimeField()),
                ("last_blocked_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("breaker_opened_at", models.DateTimeField(null=True)),
                ("breaker_closed_at", models.DateTimeField(null=True)),
                ("worker_started_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        fields=["id"], condition=models.Q(ended_at=None), name="incident_open"
                    ),
                    models.Index(fields=["dependency", "step", "cause"], name="incident_subject"),
                ],
            },
        ),
        migrations.CreateModel(
            name="IncidentTask",
            fields=[
                ("id", _id()),
                ("epoch", models.BigIntegerField(null=True)),
                ("group_id", models.BigIntegerField(null=True)),
                ("failure_id", models.BigIntegerField(null=True)),
                (
                    "incident",
                    models.ForeignKey(
                        "resilience.incident", models.CASCADE, db_constraint=False, db_index=False
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        "resilience.task", models.CASCADE, db_constraint=False, db_index=False
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["task", "epoch"], name="incident_task_epoch")],
                "constraints": [
                    models.UniqueConstraint(fields=["incident", "task"], name="incident_task_once")
                ],
            },
        ),
    ]
