"""Keep the first outcome of a task in an experiment, and record changes of API keys."""

from typing import Any

from django.db import migrations, models


def _of_key() -> list[tuple[str, Any]]:
    key = models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )
    names = ("dependency", "model", "variable")
    return [("id", key), *((name, models.TextField()) for name in names)]


class Migration(migrations.Migration):
    dependencies = [("resilience", "0021_failure_count_facets")]

    operations = [
        migrations.AddField("assignment", "first_status", models.TextField(db_default="")),
        migrations.AddField("assignment", "first_ended_at", models.DateTimeField(null=True)),
        migrations.AddField("assignment", "first_accepted", models.BooleanField(null=True)),
        migrations.CreateModel(
            name="KeyFingerprint",
            fields=[*_of_key(), ("fingerprint", models.TextField())],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=["dependency", "model", "variable"], name="key_place"
                    )
                ]
            },
        ),
        migrations.CreateModel(
            name="KeyChange",
            fields=[
                *_of_key(),
                ("is_missing", models.BooleanField()),
                ("used_at", models.DateTimeField(db_index=True)),
            ],
        ),
    ]
