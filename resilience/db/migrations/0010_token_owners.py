from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0009_events"),
    ]

    operations = [
        migrations.AddField(
            model_name="apitoken",
            name="owner",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="proposal",
            name="owner",
            field=models.TextField(db_default=""),
        ),
    ]
