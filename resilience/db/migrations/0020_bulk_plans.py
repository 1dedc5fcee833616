"""Keep the tasks of a bulk job's dry run, and the options of plans."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("resilience", "0019_candidate_differences")]

    operations = [
        migrations.CreateModel(
            name="BulkPlan",
            fields=[
                ("version", models.TextField(primary_key=True, serialize=False)),
                ("listing", models.TextField()),
                ("shown_at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="bulkjob",
            name="includes_rolled_back",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="bulkjob", name="plan", field=models.TextField(db_default="")
        ),
        migrations.AddField(
            model_name="proposal", name="keeps_parent", field=models.BooleanField(db_default=False)
        ),
    ]
