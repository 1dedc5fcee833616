import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0002_rows_stay_inline"),
    ]

    operations = [
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("condition", models.TextField()),
                ("revision", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="FailureGroup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("fingerprint", models.TextField(unique=True)),
                ("name", models.TextField()),
                ("error_type", models.TextField()),
                ("message", models.TextField()),
                ("cause", models.TextField()),
                ("pattern", models.TextField()),
                ("latest_id", models.BigIntegerField()),
                ("count", models.BigIntegerField()),
                ("state", models.TextField()),
                ("first_seen_at", models.DateTimeField()),
                ("last_seen_at", models.DateTimeField()),
                ("resolved_at", models.DateTimeField(null=True)),
                ("reopened_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="FailurePattern",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("definition", models.TextField()),
                ("shipped", models.TextField()),
                ("revision", models.IntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="ModelCall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                ("name", models.TextField()),
                ("provider", models.TextField()),
                ("model", models.TextField()),
                ("prompt_hash", models.TextField()),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cost", models.FloatField(null=True)),
                ("started_at", models.DateTimeField()),
                ("created_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Waiter",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("dependency", models.TextField()),
                ("priority", models.IntegerField()),
            ],
        ),
        migrations.AddField(
            model_name="auditentry",
            name="after",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="auditentry",
            name="before",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="advice",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="agent",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="agent_version",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="clues",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="dependency",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="input",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="layer",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="model",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="pattern",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="response",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="tokens",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="failure",
            name="tool",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="waived",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="failure",
            name="wanted",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="task",
            name="refilled_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(
                condition=models.Q(("task_id", None)), fields=["target"], name="audit_setting"
            ),
        ),
        migrations.AddIndex(
            model_name="failuregroup",
            index=models.Index(fields=["state", "-latest_id"], name="failure_group_state"),
        ),
        migrations.AddField(
            model_name="failure",
            name="group",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                to="resilience.failuregroup",
            ),
        ),
        migrations.AddIndex(
            model_name="failure",
            index=models.Index(fields=["group", "id"], name="failure_group"),
        ),
        migrations.AddIndex(
            model_name="failure",
            index=models.Index(fields=["group", "created_at"], name="failure_group_time"),
        ),
        migrations.AddField(
            model_name="modelcall",
            name="task",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                to="resilience.task",
            ),
        ),
        migrations.AddField(
            model_name="waiter",
            name="task",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                to="resilience.task",
            ),
        ),
        migrations.AddIndex(
            model_name="modelcall",
            index=models.Index(fields=["task", "id"], name="model_call_task"),
        ),
        migrations.AddIndex(
            model_name="waiter",
            index=models.Index(fields=["dependency", "-priority", "id"], name="waiter_line"),
        ),
        migrations.AddIndex(
            model_name="waiter",
            index=models.Index(fields=["dependency", "id"], name="waiter_turn"),
        ),
        migrations.AddConstraint(
            model_name="waiter",
            constraint=models.UniqueConstraint(fields=("task", "dependency"), name="waiter_once"),
        ),
    ]
