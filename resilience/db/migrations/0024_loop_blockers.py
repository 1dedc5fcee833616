"""Let a worker report the lines of async code that block its event loop."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("resilience", "0023_page_indexes")]

    operations = [migrations.AddField("worker", "loop_blockers", models.JSONField(db_default=[]))]
