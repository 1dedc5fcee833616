from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0010_token_owners"),
    ]

    operations = [
        migrations.AddField(
            model_name="apitoken",
            name="makers",
            field=models.TextField(db_default="[]"),
        ),
        migrations.AddField(
            model_name="apitoken",
            name="parent_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="proposal",
            name="action",
            field=models.TextField(db_default="edit"),
        ),
        migrations.AddField(
            model_name="proposal",
            name="at_risk",
            field=models.TextField(db_default="[]"),
        ),
        migrations.AddField(
            model_name="signinlink",
            name="makers",
            field=models.TextField(db_default="[]"),
        ),
        migrations.AddField(
            model_name="signinlink",
            name="token_id",
            field=models.BigIntegerField(null=True),
        ),
    ]
