"""What release 0.3.0 stored, as it stored it, opens and goes on."""

import base64
import json
import sys
from pathlib import Path

from tests.apps.diary import Diary
from tests.support import ROOT, cli, embedded_in, run

# The keyring in the stored file signed those rows and nothing else.
LOAD = """
import json, sys
from resilience.db.config import config
from resilience.db.setup import configure_django
configure_django()
from django.core.management.color import no_style
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
stored = json.load(open(sys.argv[1]))
(config().make_home() / "keyring.json").write_text(json.dumps(stored["keyring"]))
old = MigrationExecutor(connection).migrate([("resilience", "0010_token_owners")]).apps
for name, rows in stored["tables"].items():
    model = old.get_model("resilience", name)
    model.objects.all().delete()
    model.objects.bulk_create(model(**row) for row in rows)
    for statement in connection.ops.sequence_reset_sql(no_style(), [model]):
        connection.cursor().execute(statement)
"""
GO_ON = """
import json
from tests.apps.released import bill, bill_by_child
from resilience import TaskFailed
from resilience.db.setup import open_store
open_store()
from resilience.archive.task_export import export_task
from resilience.archive.export_format import check_export
from resilience.db.keyring import keyring
from tests.support import OPERATOR, answer

tasks = {n: (bill_by_child if n == 6 else bill).task(n) for n in range(1, 11)}
for number in (3, 8):
    tasks[number].resume()
for number in (2, 7, 8):
    answer(tasks[number], "answer", True)
answer(tasks[4], "approve")
answer(tasks[5], "happened", "found")
print(json.dumps([task.result(45) for task in tasks.values()]))
print(bill.run("asks", 2))
try:
    bill.run("asks", 3)
except TaskFailed as failure:
    print("`cents`" in failure.reason)
key = keyring().public[keyring().key_id].hex()
for export in (open("export.json", "rb").read(), *(export_task(OPERATOR, n) for n in (1, 6))):
    print(check_export(export, key).faults)
"""


def test_all_that_0_3_stored_verifies_and_goes_on_with_nothing_run_twice(request, spawn, tmp_path):
    path = Path(__file__).with_name("stored_by_0.3.json")
    stored, archive = json.loads(path.read_text()), tmp_path / "archive"
    env = embedded_in(tmp_path / "home") | {"RESILIENCE_ARCHIVE": archive, "PYTHONPATH": ROOT}
    if request.config.getoption("store") == "postgres":
        env["RESILIENCE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    for name, content in stored["archive"].items():
        (archive / name).parent.mkdir(parents=True, exist_ok=True)
        (archive / name).write_bytes(base64.b64decode(content))
    (tmp_path / "export.json").write_text(json.dumps(stored["export"]))
    run(sys.executable, "-c", LOAD, path, env=env)
    if env["RESILIENCE_DATABASE_URL"]:
        assert "resilience migrate" in cli("list", env=env, ok=False)
        cli("migrate", env=env)
    assert "10 checkpoints and 7 effects checked, 0 faults" in cli("verify", env=env)

    (diary := Diary(tmp_path)).open("upgraded")
    spawn.serve("worker", "--app", "tests.apps.released", env=env)
    results, *others = run(sys.executable, "-c", GO_ON, env=env, cwd=tmp_path).splitlines()
    assert json.loads(results) == [
        *("paid 1", "paid 2, True", "paid 500", "paid 600", "found"),
        *("paid 7, True", "paid 7, True", "paid 2, True", "paid 10", "paid 11"),
    ]
    assert others == ["paid 2", "True", "[]", "[]", "[]"]
    # The approval that task 3 had still counts: nobody was asked again.
    assert sorted(diary.entries()) == [
        *("pay declined 500", "pay edited 10", "pay queued 11", "pay waits 600"),
        *("price 10", "price 11", "price 2", "price 3"),
    ]
    assert " 0 faults" in cli("verify", env=env)
