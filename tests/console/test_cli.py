import inspect
import json
import re

import pytest

from tests.apps.flows import exam, napper, payout
from tests.support import cli, reaches

pytestmark = [pytest.mark.usefixtures("address"), pytest.mark.only_on("postgres")]


def test_no_two_commands_share_a_name():
    import console.cli

    modules = {
        one
        for one in filter(inspect.ismodule, vars(console.cli).values())
        if hasattr(one, "COMMANDS")
    }
    assert sum(len(one.COMMANDS) for one in modules) == len(console.cli.main.commands)


def test_an_operator_starts_inspects_and_repairs_a_task(diary, tmp_path):
    given = json.dumps({"folder": diary.folder, "note": "\x1b[2Jtidy"}, indent=2)
    (tmp_path / "input.json").write_bytes(given.replace("\n", "\r\n").encode("utf-8-sig"))
    task = exam.task(cli("start", "exam", "--input-file", tmp_path / "input.json").strip())
    reaches(task, "failed")
    assert "the score is too low" in cli("list", "--status", "failed")
    assert "\x1b" not in cli("show", task.id)
    edit = ("edit", task.id, "grade", "--reason", "regraded", "--set")
    assert "Text needs quotes" in cli(*edit, "note=good", ok=False)
    assert "`points` must be a whole number" in cli(*edit, 'points="many"', ok=False)
    assert "Saved revision 2 of `grade`" in cli(*edit, "points=75", "--set", 'note="a=b"')
    assert task.result(45) == "75 points"
    shown = json.loads(cli("show", task.id, "--json"))
    assert (shown["status"], shown["degraded"], shown["output"]) == (
        "succeeded",
        False,
        "75 points",
    )
    assert shown["steps"][0]["output"] == {"points": 75, "note": "a=b"}
    assert json.loads(cli("show", task.id, "grade"))["revisions"][0]["reason"] == "regraded"


def test_pause_resume_and_cancel():
    task = napper.start(3_600)
    for command, status in (("pause", "held"), ("resume", "waiting"), ("cancel", "cancelled")):
        cli(command, task.id)
        reaches(task, status)
    assert "There is no task 999999" in cli("resume", "999999", ok=False)


def test_a_port_in_use_is_named(address):
    assert "Choose another with --port" in cli(
        "web", "--port", address.rpartition(":")[2], ok=False
    )


def test_the_inbox_is_read_and_answered_and_a_task_rolled_back(diary):
    diary.open("flaky bank")
    task = payout.start(diary.folder, 5)
    reaches(task, "held")
    listing = cli("inbox")
    assert '"cents":5' in listing
    item = re.search(r"resilience answer (\d+) happened \| did-not-happen", listing)[1]
    cli("answer", item, "happened", "--value", '"by phone"')
    assert "first: happened" in cli("answer", item, "did-not-happen", ok=False)
    reaches(task, "waiting")
    task.cancel()
    cli("rollback", task.id)
    reaches(task, "cancelled")
    assert diary.entries() == ["wire 5", "recall by phone"]
    assert json.loads(cli("inbox", "--json"))["results"] == []
