import secrets
from datetime import timedelta
from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.utils import timezone


def begin(apps: Any, schema_editor: Any) -> None:
    """Name this installation's folder in the archive, and leave an hour to choose the ages."""
    apps.get_model("resilience", "Setting").objects.create(
        name="installation", value=secrets.token_hex(6)
    )
    due_at = timezone.now() + timedelta(hours=1)
    apps.get_model("resilience", "Turn").objects.create(name="lifecycle", next_at=due_at)


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0007_objectives"),
    ]

    operations = [
        migrations.CreateModel(
            name="Blob",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("size", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="BlobUse",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.TextField()),
                ("task_id", models.BigIntegerField(db_index=True)),
                ("identity", models.TextField()),
                ("created_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Bundle",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("state", models.TextField()),
                ("tier", models.TextField()),
                ("storage_class", models.TextField()),
                ("period", models.DateTimeField()),
                ("touched_at", models.DateTimeField()),
                ("raw_bytes", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="BundleFile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField()),
                ("agent", models.TextField()),
                ("names", models.JSONField()),
                ("rows", models.BigIntegerField()),
                ("size", models.BigIntegerField()),
                ("first_id", models.BigIntegerField()),
                ("last_id", models.BigIntegerField()),
                ("fields", models.TextField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Erasure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("target", models.TextField()),
                ("author", models.TextField()),
                ("reason", models.TextField()),
                ("counts", models.TextField(default="{}")),
                ("tasks", models.TextField(default="[]")),
                ("kept_parents", models.TextField(default="[]")),
                ("waiting_for", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("key_id", models.TextField()),
                ("signature", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="ErasureItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task_id", models.BigIntegerField()),
                ("child_id", models.BigIntegerField(default=0)),
                ("child_path", models.TextField()),
                ("is_done", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Recall",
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
                ("resume", models.TextField(db_default="")),
            ],
        ),
        migrations.CreateModel(
            name="Remnant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task_id", models.BigIntegerField(db_index=True)),
                ("is_erased", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Tombstone",
            fields=[
                ("identity", models.TextField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.AddField(
            model_name="task",
            name="bundle_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="task",
            name="outline",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="task",
            name="touched_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="key_ids",
            field=models.TextField(db_default=""),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(
                    ("bundle_id", None),
                    ("ended_at__isnull", False),
                    ("measured_epoch", models.F("epoch")),
                ),
                fields=["ended_at"],
                name="task_unarchived",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("bundle_id__isnull", False)),
                fields=["bundle_id"],
                name="task_bundle_id",
            ),
        ),
        migrations.AddConstraint(
            model_name="blobuse",
            constraint=models.UniqueConstraint(
                fields=("digest", "task_id", "identity"), name="blob_use_once"
            ),
        ),
        migrations.AddIndex(
            model_name="bundle",
            index=models.Index(fields=["state", "tier", "period"], name="bundle_period"),
        ),
        migrations.AddField(
            model_name="bundlefile",
            name="bundle",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="files",
                to="resilience.bundle",
            ),
        ),
        migrations.AddField(
            model_name="erasureitem",
            name="erasure",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, to="resilience.erasure"
            ),
        ),
        migrations.AddField(
            model_name="remnant",
            name="bundle",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, to="resilience.bundle"
            ),
        ),
        migrations.AddConstraint(
            model_name="erasureitem",
            constraint=models.UniqueConstraint(
                fields=("erasure", "task_id", "child_id"), name="erasure_item_once"
            ),
        ),
        migrations.AddIndex(
            model_name="remnant",
            index=models.Index(
                condition=models.Q(("is_erased", True)), fields=["bundle"], name="remnant_erased"
            ),
        ),
        migrations.RunPython(begin),
    ]
