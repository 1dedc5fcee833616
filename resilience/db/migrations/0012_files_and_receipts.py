import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0011_access"),
    ]

    operations = [
        migrations.AddField(
            model_name="blob",
            name="is_in_archive",
            field=models.BooleanField(db_default=True),
        ),
        migrations.AddField(
            model_name="erasure",
            name="kept_others",
            field=models.TextField(db_default="[]"),
        ),
        migrations.CreateModel(
            name="BlobPart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.IntegerField()),
                ("content", models.BinaryField()),
                (
                    "blob",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="resilience.blob",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("blob", "number"), name="blob_part_once")
                ],
            },
        ),
    ]
