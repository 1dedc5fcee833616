"""A deploy adds, moves or removes a recorded value. The others keep theirs, or the task holds."""

import asyncio
import textwrap

import pytest

import resilience
from resilience.engine.replay import call_sites
from tests.engine.deploying import Deployed
from tests.support import answer

OLD = """
reference = current().uuid().hex
seen(reference)
sleep(3600)
"""
AUDIT = "audit = current().uuid().hex\n"
HELPER = "def new_id():\n    return current().uuid().hex\n"


def version(body, log, kind="def"):
    """Compile a workflow's function. Each value that it gives to `seen` is logged once."""
    names = {**vars(resilience), "__name__": "app", "log": log, "asyncio": asyncio}
    names["seen"] = resilience.agent(name="seen")(lambda value: log.append(value))
    exec(f"{kind} flow():\n{textwrap.indent(body, '    ')}", names)
    return names["flow"]


@pytest.fixture
def as_in_0_3(monkeypatch):
    """Gives a task whose checkpoints name no statement, as those of release 0.3.0 do not."""

    def start(flow):
        with monkeypatch.context() as patched:
            patched.setattr(call_sites, "_DEEPEST", 0)
            return Deployed(flow)

    return start


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD, AUDIT + OLD),
        (AUDIT + OLD, OLD),
        (AUDIT + OLD, OLD.replace("seen(", AUDIT + "seen(")),
        (
            OLD,
            f"{AUDIT}\n\n# Moved.\n{OLD}".replace(
                "current().uuid().hex", "(\ncurrent()\n.uuid()\n).hex"
            ),
        ),
        (OLD, OLD.replace("reference", "renamed")),
        (OLD, HELPER + OLD.replace("current().uuid().hex", "new_id()")),
        (
            HELPER + "reference = new_id()\nseen(reference)\nsleep(3600)",
            HELPER + "audit = new_id()\nreference = new_id()\nseen(reference)\nsleep(3600)",
        ),
        (
            "for n in range(3):\n    seen(current().now())\nsleep(3600)",
            "for n in range(3):\n    at = current().now()\n    seen(current().now())\nsleep(3600)",
        ),
    ],
    ids=["above", "removed", "swapped", "reformatted", "renamed", "extracted", "helper", "loop"],
)
def test_an_old_value_stays_with_its_statement(old, new):
    log = []
    task = Deployed(version(old, log))
    before = list(log)
    task.deploy(version(new, log))
    assert task.findings() == []
    assert (task.run().status, task.run().status, log) == ("waiting", "waiting", before)


def test_a_new_value_differs_from_the_old_and_then_keeps_its_own():
    log = []
    task = Deployed(version(OLD, log))
    task.deploy(version(f"{AUDIT}log.append(audit){OLD}", log))
    task.run(), task.run()
    assert log[0] != log[1] == log[2]


@pytest.mark.parametrize("why", ["stored by 0.3.0", "edited too", "one more of the same"])
def test_the_task_holds_where_it_cannot_be_known_and_a_resume_accepts_that(why, as_in_0_3):
    log, same = [], "reference = current().uuid().hex\n"
    task = (as_in_0_3 if "0.3.0" in why else Deployed)(version(OLD, log))
    new = {
        "edited too": AUDIT + OLD.replace("reference", "code"),
        "one more of the same": same + OLD,
    }
    task.deploy(version(new.get(why, AUDIT + OLD), log))
    assert task.findings() == [("holds", "uuid#2", "")]
    assert ("calls `uuid` once more" in task.run().reason, len(log)) == (True, 1)
    task.handle.resume()
    assert (task.run().status, len(log)) == ("waiting", 2)


def test_a_task_from_0_3_goes_on_to_take_more_values(as_in_0_3):
    log, body = [], f"{AUDIT}seen(audit)\nask('Go on?'){OLD}"
    task = as_in_0_3(version(body, log))
    answer(task, "answer", True)
    assert (task.run().step, len(set(log))) == ("sleep", 2)


def test_a_new_sleep_does_not_take_the_time_of_an_old_one():
    log = []
    task = Deployed(version("sleep(3600)", log))
    before = task.run()
    after = task.deploy(version("sleep(0)\nlog.append('past')\nsleep(3600)", log)).run()
    assert (log, after.step, after.wake_at) == (["past"], "sleep", before.wake_at)


def test_a_new_question_does_not_cost_an_old_one_its_answer():
    log, old = [], "seen(ask('How many?', int))\nsleep(3600)"
    task = Deployed(version(old, log))
    answer(task, "answer", 7)
    task.run()
    task.deploy(version(f"ask('Sure?')\n{old}", log)).run()
    answer(task, "answer", True)
    assert (task.run().step, log) == ("sleep", [7])


@pytest.mark.parametrize("how", ["await part()", "await asyncio.gather(part(), part())"])
def test_a_coroutine_keeps_its_values_and_its_sleep(how):
    def flow(new):
        part = f"{new}reference = current().uuid().hex\nawait seen.aio(reference)\n"
        body = f"async def part():\n{textwrap.indent(part, '    ')}{how}\n"
        body += "await sleep.aio(0)\nlog.append('past')\n" * bool(new)
        return version(f"{body}await sleep.aio(3600)", log, "async def")

    log = []
    task = Deployed(flow(""))
    before, logged = task.run(), list(log)
    after = task.deploy(flow(AUDIT)).run()
    assert (log, after.wake_at) == ([*logged, "past"], before.wake_at)
