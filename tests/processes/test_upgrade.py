"""What each earlier release stored, as it stored it, opens and goes on."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import APP, cli, embedded_in, eventually, run

# With the last migration of each. Their keyrings signed these rows and nothing else.
RELEASES = {"0.1": "0002_rows_stay_inline", "0.2": "0004_degradation"}
LOAD = """
import json, sys
from resilience.store.config import config
from resilience.store.setup import configure_django
configure_django()
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
stored = json.load(open(sys.argv[1]))
(config().make_home() / "keyring.json").write_text(json.dumps(stored.pop("keyring")))
old = MigrationExecutor(connection).migrate([("resilience", sys.argv[2])]).apps
for name, rows in stored.items():
    model = old.get_model("resilience", name)
    for row in rows:
        model.objects.create(**{k: v for k, v in row.items() if k != "id"})
"""


@pytest.mark.parametrize("release", RELEASES)
def test_tasks_from_an_earlier_release_verify_and_finish(release, request, spawn, diary, tmp_path):
    env = embedded_in(tmp_path / "home")
    if request.config.getoption("store") == "postgres":
        env["RESILIENCE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    stored = Path(__file__).with_name(f"stored_by_{release}.json")
    run(sys.executable, "-c", LOAD, stored, RELEASES[release], env=env)
    if env["RESILIENCE_DATABASE_URL"]:
        assert "resilience migrate" in cli("list", env=env, ok=False)
        cli("migrate", env=env)

    assert "2 checkpoints and 1 effects checked, 0 faults" in cli("verify", env=env)
    groups = json.loads(cli("failures", "--impact", "blocking", "--json", env=env))["results"]
    assert {group["error_type"] for group in groups} == {"ValueError", "ConnectionResetError"}
    tokens = json.loads(cli("token", "--list", "--json", env=env))["results"]
    assert [one["workflows"] for one in tokens] == [[]] * (release == "0.2")

    def task(number):
        return json.loads(cli("show", number, "--json", env=env))

    diary.open("lenient")
    spawn.serve("worker", "--app", APP, env=env)
    cli("resume", 1, env=env)
    cli("answer", 1, "happened", "--value", '"wired"', env=env)
    eventually(lambda: task(1)["output"] == "40 points" and task(2)["status"] == "waiting")
    assert diary.entries() == ["announce"]
