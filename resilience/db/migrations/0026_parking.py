"""Add what workers need to park waiting passes, and order a dependency's queue by task."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0025_runs"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="waiter",
            name="waiter_line",
        ),
        migrations.AddField(
            model_name="task",
            name="parked_by",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="task",
            name="reserved_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="parked",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="worker",
            name="parked_bytes",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AddIndex(
            model_name="waiter",
            index=models.Index(fields=["dependency", "-priority", "task"], name="waiter_order"),
        ),
    ]
