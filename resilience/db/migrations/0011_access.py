import json
import re
from typing import Any

from django.contrib.auth.hashers import make_password
from django.db import migrations, models
from django.db.models.functions import Now


def find_makers(apps: Any, editor: Any) -> None:
    """The audit log says who made each token. One with no owner came from the command line."""
    database = editor.connection.alias
    tokens = apps.get_model("resilience", "ApiToken").objects.using(database)
    entries = apps.get_model("resilience", "AuditEntry").objects.using(database)
    users = set(
        apps.get_model("auth", "User").objects.using(database).values_list("username", flat=True)
    )
    made_by = dict(
        entries.filter(action="create token", task_id=None).values_list("target", "actor")
    )
    people: dict[int, set[str]] = {}
    for token in tokens.order_by("id"):
        maker = made_by.get(f"{token.name} (token {token.pk})", "")
        if parent := re.search(r" \(token (\d+)\)$", maker):
            token.parent_id = int(parent[1])
            makers = people.get(token.parent_id, set())
        else:
            makers = {maker} & users if token.owner else set()
        if token.owner not in users:
            # A token with no owner used to give its own name as the owner of those that it made.
            token.owner = ""
        people[token.pk] = (makers | {token.owner}) & users
        token.makers = json.dumps(sorted(makers))
        token.save()


def close_ways_back_in(apps: Any, editor: Any) -> None:
    """End what disabled users and revoked tokens left, and what goes round single sign-on."""

    def rows(name: str, app: str = "resilience") -> Any:
        return apps.get_model(app, name).objects.using(editor.connection.alias)

    users = rows("User", "auth")
    for user in users.filter(id__in=rows("Identity").values("user_id")):
        rows("SignInLink").filter(username=user.username).delete()
        if not user.password.startswith("!"):
            users.filter(id=user.pk).update(password=make_password(None))
    names = list(users.filter(is_active=False).values_list("username", flat=True))
    tokens = rows("ApiToken").filter(owner__in=names)
    tokens.filter(revoked_at=None).update(revoked_at=Now())
    revoked = rows("ApiToken").exclude(revoked_at=None)
    names += [f"{one.name} (token {one.pk})" for one in revoked]
    rows("Proposal").filter(state="open", author__in=names).update(
        state="withdrawn", decided_by="upgrade"
    )
    # Such an owner is the name of a token, and no person.
    rows("Proposal").filter(owner__contains=" (token ").update(owner="")
    rows("BulkJob").filter(state="running", author__in=names).update(
        state="stopped", stopped_by="upgrade", ended_at=Now()
    )


class Migration(migrations.Migration):
    dependencies = [
        ("resilience", "0010_token_owners"),
        ("auth", "0012_alter_user_first_name_max_length"),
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
        migrations.CreateModel(
            name="SentForm",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("sent_at", models.DateTimeField(db_default=Now())),
            ],
        ),
        migrations.CreateModel(
            name="SignOut",
            fields=[
                ("username", models.TextField(primary_key=True, serialize=False)),
                ("count", models.IntegerField(db_default=0)),
            ],
        ),
        migrations.RunPython(find_makers, migrations.RunPython.noop),
        migrations.RunPython(close_ways_back_in, migrations.RunPython.noop),
    ]
