import json
import secrets
from hashlib import sha256
from typing import Any

from django.db import migrations, models
from django.db.models.functions import Cast

from resilience.db.keyring import keyring_named, message_of
from resilience.hashing import value_named_by

BATCH = 200


def digest_of(stored: str | None) -> str:
    return "" if stored is None else value_named_by(stored) or sha256(stored.encode()).hexdigest()


def sign_tasks(apps: Any, editor: Any) -> None:
    """Sign every task as it stands, so that from now on an unsigned one is a forged one."""
    tasks = apps.get_model("resilience", "Task").objects.order_by("id")
    if not tasks.exists():
        return
    settings = apps.get_model("resilience", "Setting").objects
    active = settings.filter(name="signing_key").values_list("value", flat=True).first()
    keys, after = keyring_named(active), 0
    settings.get_or_create(name="signing_key", defaults={"value": keys.key_id})
    values = (Cast(name, models.TextField()) for name in ("input", "output"))
    rows = tasks.values_list("id", "identity", "workflow", "subject", *values)
    while some := list(rows.filter(id__gt=after)[:BATCH]):
        signatures = []
        for *task, given, output in some:
            start = sha256(f"task {task[1]}".encode()).hexdigest()[:24]
            signed = [digest_of(given), digest_of(output), start, "", keys.key_id]
            signature = keys.sign(message_of("resilience.task.1", [*task, *signed]))
            signatures.append((json.dumps([*signed, signature]), after := task[0]))
        with editor.connection.cursor() as cursor:
            cursor.executemany(
                "UPDATE resilience_task SET signature = %s WHERE id = %s", signatures
            )


def add_salt(apps: Any, _: Any) -> None:
    settings = apps.get_model("resilience", "Setting").objects
    settings.get_or_create(name="idempotency_salt", defaults={"value": secrets.token_hex(16)})


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0013_failovers"),
    ]

    operations = [
        migrations.AddField(
            model_name="checkpoint",
            name="follows",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="effect",
            name="approval",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="effect",
            name="business_hash",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="effect",
            name="follows",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="effect",
            name="revision",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="task",
            name="key_generation",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="task",
            name="signature",
            field=models.TextField(db_default=""),
        ),
        migrations.AlterField(
            model_name="failure",
            name="judged_at_epoch",
            field=models.BigIntegerField(db_default=-1, null=True),
        ),
        migrations.AlterField(
            model_name="task",
            name="epoch",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AlterField(
            model_name="task",
            name="measured_epoch",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.UniqueConstraint(
                condition=models.Q(("business_hash__gt", "")),
                fields=("business_hash", "key"),
                name="effect_derived_key",
            ),
        ),
        migrations.RunPython(add_salt, migrations.RunPython.noop),
        migrations.RunPython(sign_tasks, migrations.RunPython.noop),
    ]
