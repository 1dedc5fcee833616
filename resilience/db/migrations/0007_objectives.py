from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def keep_verdicts(apps: Any, _: Any) -> None:
    """Feedback on a result that is still degraded was a verdict on that result."""
    tasks = apps.get_model("resilience", "Task").objects.filter(id=models.OuterRef("task_id"))
    apps.get_model("resilience", "Feedback").objects.filter(
        task__status="succeeded", task__ended_at__lte=models.F("created_at")
    ).exclude(task__degraded="").update(
        degraded_accepted=models.F("accepted"), degraded_at=tasks.values("ended_at")
    )


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0006_concerns"),
    ]

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("title", models.TextField()),
                ("link", models.TextField()),
                ("severity", models.TextField()),
                ("about", models.TextField()),
                ("opened_at", models.DateTimeField()),
                ("resolved_at", models.DateTimeField(null=True)),
                ("acknowledged_by", models.TextField(db_default="")),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event", models.TextField()),
                ("payload", models.TextField()),
                ("state", models.TextField()),
                ("attempts", models.IntegerField(default=0)),
                ("problem", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("next_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Destination",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(unique=True)),
                ("shown", models.TextField()),
                ("sealed", models.TextField()),
                ("pages_only", models.BooleanField()),
            ],
        ),
        migrations.CreateModel(
            name="Measurement",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="resilience.task",
                    ),
                ),
                ("revision", models.IntegerField()),
                ("counts", models.TextField()),
                ("is_untraced", models.BooleanField(db_default=False)),
                ("traced_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="ObjectiveEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("objective", models.TextField()),
                ("scope", models.TextField()),
                ("minute", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Restart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scope", models.TextField()),
                ("seconds", models.IntegerField()),
                ("start", models.BigIntegerField()),
                ("counts", models.TextField()),
                ("latency", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Sign",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField()),
                ("kind", models.TextField()),
                ("message", models.TextField()),
                ("link", models.TextField()),
                ("began_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Silence",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("ends_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Target",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scope", models.TextField()),
                ("objective", models.TextField()),
                ("target", models.FloatField(null=True)),
                ("days", models.IntegerField()),
                ("seconds", models.FloatField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("next_at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="definition",
            name="first_published_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="definition",
            name="team",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="feedback",
            name="degraded_accepted",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="feedback",
            name="degraded_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="task",
            name="measured_epoch",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="task",
            name="traceparent",
            field=models.TextField(db_default=""),
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(
                condition=models.Q(("task_id", None)),
                fields=["created_at"],
                name="audit_setting_time",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("measured_epoch", models.F("epoch")), _negated=True),
                fields=["id"],
                name="task_unmeasured",
            ),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(
                condition=models.Q(("resolved_at", None)), fields=["id"], name="alert_unresolved"
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="alert",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, to="resilience.alert"
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="destination",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, to="resilience.destination"
            ),
        ),
        migrations.AddIndex(
            model_name="measurement",
            index=models.Index(
                condition=models.Q(("is_untraced", True)),
                fields=["task"],
                name="measurement_untraced",
            ),
        ),
        migrations.AddField(
            model_name="objectiveevent",
            name="task",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                to="resilience.task",
            ),
        ),
        migrations.AddField(
            model_name="restart",
            name="task",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                to="resilience.task",
            ),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(fields=["seconds", "start"], name="rollup_time"),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(
                fields=("seconds", "scope", "start"), name="rollup_place"
            ),
        ),
        migrations.AddField(
            model_name="sign",
            name="alert",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, to="resilience.alert"
            ),
        ),
        migrations.AddConstraint(
            model_name="target",
            constraint=models.UniqueConstraint(fields=("scope", "objective"), name="target_place"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("state", "pending")), fields=["next_at"], name="delivery_due"
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(
                fields=("alert", "destination", "event"), name="delivery_once"
            ),
        ),
        migrations.AddIndex(
            model_name="objectiveevent",
            index=models.Index(
                fields=["objective", "scope", "minute"], name="objective_event_point"
            ),
        ),
        migrations.AddIndex(
            model_name="objectiveevent",
            index=models.Index(fields=["task"], name="objective_event_task"),
        ),
        migrations.AddIndex(
            model_name="restart",
            index=models.Index(fields=["task"], name="restart_task"),
        ),
        migrations.AddConstraint(
            model_name="sign",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)), fields=("key",), name="sign_holding"
            ),
        ),
        migrations.RunPython(keep_verdicts, migrations.RunPython.noop),
    ]
