import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0003_diagnosis"),
    ]

    operations = [
        migrations.CreateModel(
            name="AgentSwitch",
            fields=[
                ("agent", models.TextField(primary_key=True, serialize=False)),
                ("definition", models.TextField()),
                ("revision", models.IntegerField()),
                ("changed_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Drill",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("target", models.TextField()),
                ("fault", models.TextField()),
                ("share", models.FloatField()),
                ("author", models.TextField()),
                ("started_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Feedback",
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
                ("accepted", models.BooleanField()),
                ("score", models.FloatField(null=True)),
                ("comment", models.TextField()),
                ("author", models.TextField()),
                ("created_at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="details",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="definition",
            name="abilities",
            field=models.TextField(db_default="{}"),
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.TextField()),
                ("rule", models.TextField()),
                ("message", models.TextField()),
                ("opened_at", models.DateTimeField()),
                ("resolved_at", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("resolved_at", None)),
                        fields=("agent", "rule"),
                        name="alert_open",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Experiment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.TextField()),
                ("name", models.TextField()),
                ("candidate", models.TextField()),
                ("share", models.FloatField()),
                ("goal", models.TextField()),
                ("state", models.TextField()),
                ("ended_for", models.TextField()),
                ("author", models.TextField()),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("state", "running")),
                        fields=("agent",),
                        name="one_experiment",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="FallbackRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.TextField()),
                ("name", models.TextField()),
                ("definition", models.TextField()),
                ("revision", models.IntegerField()),
                ("changed_at", models.DateTimeField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("agent", "name"), name="rule_name")
                ],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("minute", models.BigIntegerField()),
                ("agent", models.TextField()),
                ("rule", models.TextField()),
                ("event", models.TextField()),
                ("count", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("minute", "agent", "rule", "event"), name="tally_place"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Assignment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("unit", models.TextField()),
                ("is_candidate", models.BooleanField()),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="resilience.task",
                    ),
                ),
                (
                    "experiment",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="resilience.experiment",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["task"], name="assignment_task")],
                "constraints": [
                    models.UniqueConstraint(fields=("experiment", "unit"), name="assignment_unit")
                ],
            },
        ),
        migrations.CreateModel(
            name="LastGood",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("path", models.TextField()),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="resilience.task",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["task"], name="last_good_task")],
            },
        ),
    ]
