import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0004_degradation"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="BulkItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task_id", models.BigIntegerField()),
                ("skipped_for", models.TextField(db_default="")),
            ],
        ),
        migrations.CreateModel(
            name="BulkJob",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("action", models.TextField()),
                ("filters", models.TextField()),
                ("pace", models.FloatField()),
                ("author", models.TextField()),
                ("reason", models.TextField()),
                ("state", models.TextField()),
                ("total", models.IntegerField()),
                ("done", models.IntegerField(default=0)),
                ("skipped", models.IntegerField(default=0)),
                ("reached", models.BigIntegerField(default=0)),
                ("next_at", models.DateTimeField()),
                ("created_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("stopped_by", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="FailureCount",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("seconds", models.IntegerField()),
                ("start", models.BigIntegerField()),
                ("agent", models.TextField()),
                ("tool", models.TextField()),
                ("model", models.TextField()),
                ("cause", models.TextField()),
                ("category", models.TextField()),
                ("impact", models.TextField()),
                ("count", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.CreateModel(
            name="Proposal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                ("revision", models.IntegerField()),
                ("output", models.TextField()),
                ("then", models.TextField()),
                ("author", models.TextField()),
                ("reason", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("state", models.TextField()),
                ("decided_by", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(unique=True)),
                ("workflow", models.TextField()),
                ("cron", models.TextField()),
                ("zone", models.TextField()),
                ("input", models.TextField()),
                ("subject", models.TextField(null=True)),
                ("overlaps", models.BooleanField()),
                ("next_at", models.DateTimeField(db_index=True, null=True)),
                ("last_task_id", models.BigIntegerField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="SignInCount",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("attempts", models.IntegerField()),
                ("ends_at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="WorkflowPause",
            fields=[
                ("workflow", models.TextField(primary_key=True, serialize=False)),
                ("author", models.TextField()),
                ("reason", models.TextField()),
                ("created_at", models.DateTimeField()),
            ],
        ),
        migrations.RemoveIndex(
            model_name="failure",
            name="failure_group_time",
        ),
        migrations.AddField(
            model_name="apitoken",
            name="expires_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="apitoken",
            name="used_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="apitoken",
            name="workflows",
            field=models.TextField(db_default="[]"),
        ),
        migrations.AddField(
            model_name="failure",
            name="impact",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="failure",
            name="judged_at_epoch",
            field=models.IntegerField(db_default=-1, null=True),
        ),
        migrations.AddField(
            model_name="task",
            name="forked_from",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="task",
            name="twin_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddIndex(
            model_name="checkpoint",
            index=models.Index(fields=["name", "version"], name="checkpoint_maker"),
        ),
        migrations.AddIndex(
            model_name="checkpoint",
            index=models.Index(
                condition=models.Q(("revision__gt", 1)),
                fields=["task", "path", "revision"],
                name="checkpoint_revised",
            ),
        ),
        migrations.AddIndex(
            model_name="failure",
            index=models.Index(
                condition=models.Q(("judged_at_epoch__isnull", False)),
                fields=["id"],
                name="failure_unsettled",
            ),
        ),
        migrations.AddIndex(
            model_name="failure",
            index=models.Index(
                condition=models.Q(("impact", "blocking")),
                fields=["group", "dependency", "task"],
                name="failure_blocking",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("forked_from__isnull", False)),
                fields=["forked_from"],
                name="task_forked_from",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)),
                fields=["ended_at"],
                name="task_ended_at",
            ),
        ),
        migrations.AddIndex(
            model_name="bulkjob",
            index=models.Index(
                condition=models.Q(("state", "running")),
                fields=["next_at"],
                name="bulk_job_running",
            ),
        ),
        migrations.AddField(
            model_name="bulkitem",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                to="resilience.bulkjob",
            ),
        ),
        migrations.AddField(
            model_name="failurecount",
            name="group",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                to="resilience.failuregroup",
            ),
        ),
        migrations.AddField(
            model_name="identity",
            name="user",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="proposal",
            name="task",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                to="resilience.task",
            ),
        ),
        migrations.AddConstraint(
            model_name="bulkitem",
            constraint=models.UniqueConstraint(fields=("job", "task_id"), name="bulk_item_once"),
        ),
        migrations.AddIndex(
            model_name="failurecount",
            index=models.Index(fields=["group", "seconds", "start"], name="failure_count_group"),
        ),
        migrations.AddConstraint(
            model_name="failurecount",
            constraint=models.UniqueConstraint(
                fields=("seconds", "start", "group", "agent", "tool", "model", "cause", "impact"),
                name="failure_count_place",
            ),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["task"], name="proposal_task"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("state", "open")), fields=["id"], name="proposal_open"
            ),
        ),
    ]
