"""A call's input is not the stored one: say what changed, and stop if it changes in every pass."""

import json
from typing import Annotated

import pytest
from click.testing import CliRunner

from console.cli import main
from resilience import Sensitive, agent, ask, sleep, tool, workflow
from resilience.db.models import Task
from resilience.monitoring.preflight import _open_tasks
from resilience.monitoring.task_detail import show_task
from resilience.repair.editing import edit_checkpoint
from resilience.repair.inbox import list_inbox
from tests.engine.deploying import Deployed
from tests.support import OPERATOR, VIEWER, items_of, publish, shown

HOUR = 3_600


@pytest.fixture
def child():
    @workflow(name="ship")
    def ship(parcel: dict) -> None: ...

    return ship


def children_of(task):
    return [json.loads(one.input) for one in Task.objects.filter(parent_id=task.id).order_by("id")]


def test_edits_and_deploys_change_a_childs_input_as_often_as_they_like(child):
    town = agent(name="town")(lambda: "Bonn")

    def version(number):
        return lambda: child({"to": town(), "version": number})

    task = Deployed(version(1))
    for name in ("Kiel", "Ulm"):
        edit_checkpoint(OPERATOR, task.id, "town", {".": name}, "Moved")
        task.run()
    for number in (2, 3):
        assert task.deploy(version(number)).findings() == [("runs again", "ship", "parcel.version")]
        task.run()
    assert [tuple(one["parcel"].values()) for one in children_of(task)] == [
        *[("Bonn", 1), ("Kiel", 1), ("Ulm", 1), ("Ulm", 2), ("Ulm", 3)]
    ]
    assert task.status == "waiting"


def test_a_question_that_a_deploy_changes_is_reported_and_then_asked_again():
    task = Deployed(lambda: ask("Sure?", facts={"cents": 1}))
    task.deploy(lambda: ask("Sure?", facts={"cents": 2}))
    assert task.findings() == [("runs again", "ask", "facts.cents")]
    assert (task.run().status, [one.facts for one in items_of(task)]) == ("waiting", [{"cents": 2}])


def test_check_fails_for_a_step_that_would_run_again_before_a_side_effect():
    write, send = agent(name="write")(lambda tone: tone), tool(name="send")(lambda text: None)
    tasks = [Deployed(lambda: [send(write({"style": "brief"})), sleep(HOUR)]) for _ in range(2)]
    for task in tasks:
        task.deploy(lambda: [send(write({"style": "kind"})), sleep(HOUR)])
    [check] = _open_tasks()
    assert (check.ok, check.detail) == (
        False,
        f"task {tasks[0].id}, {tasks[1].id} would run again at `write`. In task {tasks[0].id}: "
        '`tone.style` was "brief", and is now "kind". `send` was already sent, so the task may '
        "then be held.",
    )
    assert tasks[0].run().status == "held"


@pytest.mark.parametrize(
    ("new", "said"),
    [
        ({"cents": 80}, " with `cents=100`. The task now asks for `cents=80`."),
        ({"note": "long " * 500}, ". The task now makes that call with another `note`."),
        ({"api_key": "plain-looking"}, ". The task now makes that call with another `api_key`."),
        ({"iban": "DE02"}, ". The task now makes that call with another `iban`."),
    ],
)
def test_a_hold_for_a_changed_call_shows_the_old_and_the_new_arguments(new, said):
    @tool
    def refund(cents: int, note: str, api_key: str, iban: Annotated[str, Sensitive]) -> None: ...

    publish(refund)
    old = {"cents": 100, "note": "", "api_key": "", "iban": "DE01"}
    task = Deployed(lambda: [refund(**old), sleep(HOUR)])
    task.deploy(lambda: [refund(**old | new), sleep(HOUR)])
    reason = f"`refund` was already sent{said} Answer in the inbox."
    [found] = task.replay_dry().findings
    assert (found.outcome, found.field, found.detail) == ("holds", *new, reason)
    assert task.run().reason == show_task(VIEWER, task.id).reason == reason
    [item], [masked] = items_of(task), list_inbox(VIEWER, task=task.id).results
    assert (item.effect.arguments, item.facts) == (old, old | new)
    assert (masked.effect.arguments["iban"], masked.facts["iban"]) == ("[masked]",) * 2
    for command in (["show", task.id], ["inbox"]):
        printed = CliRunner().invoke(main, command).output
        assert all(json.dumps(one, separators=(",", ":")) in printed for one in (old, old | new))


def test_a_hold_for_an_edit_whose_input_has_changed_says_how():
    price = agent(name="price")(lambda items: items)
    task = Deployed(lambda: [price(2), sleep(HOUR)])
    edit_checkpoint(OPERATOR, task.id, "price", {".": 5}, "Discount")
    task.deploy(lambda: [price(3), sleep(HOUR)]).run()
    assert "`items` was 2, and is now 3." in shown(task).reason


def test_check_masks_a_sensitive_value_wherever_it_was_copied_to():
    write = agent(name="write")(lambda text: None)

    def version(greeting):
        def flow(passport: Annotated[str, Sensitive]) -> None:
            write(f"{greeting} {passport}")
            sleep(HOUR)

        return flow

    Deployed(version("Hi"), "C01X00T47").deploy(version("Dear"))
    [check] = _open_tasks()
    assert check.ok
    assert check.detail.endswith('`text` was "Hi [masked]", and is now "Dear [masked]".')


def test_an_input_that_only_seems_to_repeat_still_cannot_start_children_for_ever(child):
    hour = 0
    task = Deployed(lambda: child({"hour": hour}))
    while task.status == "waiting":
        hour += 1
        task.run()
    assert (task.status, len(children_of(task))) == ("failed", 20)
