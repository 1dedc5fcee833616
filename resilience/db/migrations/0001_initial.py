import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="ApiToken",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.TextField(unique=True)),
                ("name", models.TextField()),
                ("role", models.TextField()),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("revoked_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("actor", models.TextField()),
                ("action", models.TextField()),
                ("task_id", models.BigIntegerField(db_index=True, null=True)),
                ("target", models.TextField()),
                ("reason", models.TextField()),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Setting",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("value", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="SignInLink",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.TextField(unique=True)),
                ("username", models.TextField()),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                ("slots", models.IntegerField()),
                ("workflows", models.JSONField()),
                ("in_flight", models.JSONField(default=dict)),
                ("has_presence", models.BooleanField()),
                (
                    "started_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("lease_ends_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Definition",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("name", models.TextField()),
                ("version", models.TextField()),
                ("schema_version", models.IntegerField()),
                ("summary", models.TextField()),
                ("input_schema", models.TextField()),
                ("output_schema", models.TextField()),
                ("deadline_seconds", models.FloatField(null=True)),
                ("published_at", models.DateTimeField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("kind", "name", "version"), name="definition_version"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("workflow", models.TextField()),
                ("identity", models.TextField()),
                ("key", models.TextField(null=True)),
                ("subject", models.TextField(null=True)),
                ("trace_id", models.TextField()),
                ("input", models.TextField()),
                ("input_hash", models.TextField()),
                ("output", models.TextField(null=True)),
                ("status", models.TextField()),
                ("reason", models.TextField(db_default="")),
                ("step", models.TextField(db_default="")),
                ("degraded", models.TextField(db_default="")),
                ("escaped", models.TextField(db_default="[]")),
                ("unreached", models.TextField(db_default="[]")),
                ("asks", models.BooleanField(db_default=False)),
                ("closing", models.TextField(db_default="")),
                ("closing_reason", models.TextField(db_default="")),
                ("undo_all", models.BooleanField(db_default=False)),
                ("priority", models.IntegerField()),
                ("concurrency_key", models.TextField(null=True)),
                ("holds_key", models.BooleanField(db_default=False)),
                ("due_at", models.DateTimeField()),
                ("wake_at", models.DateTimeField(null=True)),
                ("deadline_at", models.DateTimeField(null=True)),
                ("deadline_seconds", models.FloatField(null=True)),
                ("parent_id", models.BigIntegerField(null=True)),
                ("parent_path", models.TextField(db_default="")),
                ("root_id", models.BigIntegerField(null=True)),
                ("depth", models.IntegerField(db_default=0)),
                ("worker_id", models.TextField(null=True)),
                ("epoch", models.IntegerField(db_default=0)),
                ("wakeups", models.IntegerField(db_default=0)),
                ("repairs", models.IntegerField(db_default=0)),
                ("crashes", models.IntegerField(db_default=0)),
                ("progress", models.IntegerField(db_default=0)),
                ("unsettled", models.BooleanField(db_default=False)),
                ("created_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(
                            ("status", "queued"),
                            models.Q(
                                ("concurrency_key", None), ("holds_key", True), _connector="OR"
                            ),
                        ),
                        fields=["-priority", "id"],
                        name="task_ready",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("concurrency_key__isnull", False), ("status", "queued")
                        ),
                        fields=["concurrency_key", "-priority", "id"],
                        name="task_key_line",
                    ),
                    models.Index(
                        condition=models.Q(("deadline_at__isnull", False), ("ended_at", None)),
                        fields=["deadline_at"],
                        name="task_deadline",
                    ),
                    models.Index(
                        condition=models.Q(("unsettled", True)),
                        fields=["id"],
                        name="task_unsettled",
                    ),
                    models.Index(
                        condition=models.Q(("crashes__gt", 0), ("ended_at", None)),
                        fields=["crashes"],
                        name="task_crashes",
                    ),
                    models.Index(fields=["status", "id"], name="task_status"),
                    models.Index(fields=["workflow", "id"], name="task_workflow"),
                    models.Index(fields=["trace_id"], name="task_trace"),
                    models.Index(
                        condition=models.Q(("wake_at__isnull", False)),
                        fields=["wake_at"],
                        name="task_wake_at",
                    ),
                    models.Index(
                        condition=models.Q(("worker_id__isnull", False)),
                        fields=["worker_id"],
                        name="task_worker_id",
                    ),
                    models.Index(
                        condition=models.Q(("parent_id__isnull", False)),
                        fields=["parent_id", "parent_path"],
                        name="task_parent_id",
                    ),
                    models.Index(
                        condition=models.Q(("root_id__isnull", False)),
                        fields=["root_id"],
                        name="task_root_id",
                    ),
                    models.Index(
                        condition=models.Q(("subject__isnull", False)),
                        fields=["subject"],
                        name="task_subject",
                    ),
                    models.Index(
                        condition=models.Q(("key__isnull", False)), fields=["key"], name="task_key"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("identity",), name="task_identity"),
                    models.UniqueConstraint(
                        condition=models.Q(("holds_key", True)),
                        fields=("concurrency_key",),
                        name="task_key_holder",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Question",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                ("kind", models.TextField()),
                ("content_hash", models.TextField()),
                ("effect_key", models.TextField()),
                ("prompt", models.TextField()),
                ("facts", models.TextField()),
                ("answer_schema", models.TextField()),
                ("role", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(null=True)),
                ("state", models.TextField(db_default="open")),
                ("choice", models.TextField(db_default="")),
                ("value", models.TextField(db_default="null")),
                ("answered_by", models.TextField(db_default="")),
                ("reason", models.TextField(db_default="")),
                ("answered_at", models.DateTimeField(null=True)),
                ("key_id", models.TextField(db_default="")),
                ("signature", models.TextField(db_default="")),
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
                "indexes": [
                    models.Index(fields=["task", "path"], name="question_place"),
                    models.Index(
                        condition=models.Q(("state", "open")), fields=["id"], name="question_open"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Failure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                ("revision", models.IntegerField()),
                ("effect", models.TextField()),
                ("repairs", models.IntegerField()),
                ("attempt", models.IntegerField()),
                ("name", models.TextField()),
                ("version", models.TextField()),
                ("error_type", models.TextField()),
                ("message", models.TextField()),
                ("traceback", models.TextField()),
                ("http_status", models.IntegerField(null=True)),
                ("cause", models.TextField()),
                ("action", models.TextField()),
                ("retry_at", models.DateTimeField(null=True)),
                ("trace_id", models.TextField()),
                ("started_at", models.DateTimeField()),
                ("created_at", models.DateTimeField()),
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
                "indexes": [models.Index(fields=["task", "id"], name="failure_task")],
            },
        ),
        migrations.CreateModel(
            name="Effect",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField()),
                ("sequence", models.IntegerField()),
                ("kind", models.TextField()),
                ("name", models.TextField()),
                ("path", models.TextField()),
                ("input_hash", models.TextField()),
                ("sagas", models.TextField()),
                ("undoes", models.TextField(db_default="")),
                ("state", models.TextField(db_default="not_done")),
                ("fate", models.TextField(db_default="standing")),
                ("undone_by", models.TextField(db_default="")),
                ("sends", models.IntegerField(db_default=0)),
                ("doubted", models.IntegerField(db_default=0)),
                ("worker_id", models.TextField(db_default="")),
                ("problem", models.TextField(db_default="")),
                ("author", models.TextField(db_default="")),
                ("reason", models.TextField(db_default="")),
                ("business_key", models.TextField(db_default="")),
                ("lock", models.TextField(null=True)),
                ("borrowed_by", models.TextField(db_default="")),
                ("entity", models.TextField(db_default="")),
                ("move", models.IntegerField(null=True)),
                ("move_from", models.TextField(db_default="")),
                ("move_to", models.TextField(db_default="")),
                ("trace_id", models.TextField()),
                ("key_id", models.TextField()),
                ("first_sent_at", models.DateTimeField()),
                ("sent_at", models.DateTimeField()),
                ("lands_by_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("arguments", models.TextField()),
                ("output", models.TextField(db_default="null")),
                ("signature", models.TextField()),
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
                "constraints": [
                    models.UniqueConstraint(fields=("task", "key"), name="effect_key"),
                    models.UniqueConstraint(
                        condition=models.Q(("lock__isnull", False)),
                        fields=("lock",),
                        name="effect_business_key",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("move__isnull", False)),
                        fields=("entity", "move"),
                        name="effect_move",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                ("revision", models.IntegerField()),
                ("kind", models.TextField()),
                ("name", models.TextField()),
                ("version", models.TextField()),
                ("schema_version", models.IntegerField()),
                ("state", models.TextField()),
                ("degraded", models.TextField()),
                ("effects", models.TextField()),
                ("author", models.TextField()),
                ("reason", models.TextField()),
                ("trace_id", models.TextField()),
                ("input_hash", models.TextField()),
                ("output_hash", models.TextField()),
                ("attempt", models.IntegerField()),
                ("key_id", models.TextField()),
                ("started_at", models.DateTimeField()),
                ("created_at", models.DateTimeField()),
                ("signature", models.TextField()),
                ("size", models.IntegerField()),
                ("output", models.TextField()),
                ("input", models.TextField()),
                ("input_refs", models.TextField()),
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
                "constraints": [
                    models.UniqueConstraint(
                        fields=("task", "path", "revision"), name="checkpoint_place"
                    )
                ],
            },
        ),
    ]
