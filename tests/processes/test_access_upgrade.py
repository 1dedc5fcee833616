"""The upgrade closes the ways back in that 0.3.0 left open."""

import json
import sys

from tests.support import cli, embedded_in, run

STORE = """
from resilience.db.config import config
from resilience.db.setup import configure_django
configure_django()
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils.timezone import now
config().make_home()
call_command("migrate", "auth", verbosity=0)
old = MigrationExecutor(connection).migrate([("resilience", "0010_token_owners")]).apps
def add(model, app="resilience", **fields):
    return old.get_model(app, model).objects.create(**fields)
admins = add("Group", "auth", name="admin")
for name in ("gone", "sam", "noor"):
    user = add("User", "auth", username=name, is_active=name != "gone", password="md5$a$b")
    user.groups.add(admins)
add("Identity", digest="noor", user=user)
for name, owner, maker in (
    ("own", "gone", "gone"),
    ("lent", "sam", "gone"),
    ("shell", "", "root"),
    ("minted", "shell (token 3)", "shell (token 3)"),
    ("sams", "sam", "sam"),
):
    made = add("ApiToken", digest=name, name=name, role="admin", owner=owner)
    add("AuditEntry", actor=maker, action="create token", target=f"{name} (token {made.pk})")
for author in ("gone", "own (token 1)", "sam"):
    times = {"next_at": now(), "created_at": now()}
    add("BulkJob", author=author, state="running", filters="{}", pace=1, total=1, **times)

call_command("migrate", verbosity=0)
from django.contrib.auth.models import User
from resilience.db.models import BulkJob
print([one.username for one in User.objects.order_by("id") if one.has_usable_password()])
print([one.author for one in BulkJob.objects.filter(state="running")])
"""


def test_what_a_disabled_user_left_behind_ends(request, tmp_path):
    env = embedded_in(tmp_path / "home")
    if request.config.getoption("store") == "postgres":
        env["RESILIENCE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    assert run(sys.executable, "-c", STORE, env=env).splitlines() == ["['gone', 'sam']", "['sam']"]
    listed = json.loads(cli("token", "--list", "--json", env=env))["results"]
    assert [(one["name"], one["owner"], one["acts_as"]) for one in listed] == [
        ("lent", "sam", None),
        ("shell", "", "admin"),
        ("minted", "", "admin"),
        ("sams", "sam", "admin"),
    ]
