"""A call's input is not the stored one: say what changed, and stop if it changes in every pass."""

import asyncio
import json
import uuid
from typing import Annotated

import pytest
from click.testing import CliRunner

from console.cli import main
from resilience import Sensitive, agent, ask, current, sleep, tool, workflow
from resilience.db.models import Question, Task
from resilience.monitoring.preflight import _open_tasks
from resilience.monitoring.task_detail import show_task
from resilience.repair.editing import edit_checkpoint
from resilience.repair.inbox import list_inbox
from tests.engine.deploying import Deployed
from tests.support import OPERATOR, VIEWER, answer, items_of, publish, shown

HOUR = 3_600


@pytest.fixture
def child():
    @workflow(name="ship")
    def ship(parcel: dict) -> None: ...

    return ship


def children_of(task):
    return [json.loads(one.input) for one in Task.objects.filter(parent_id=task.id).order_by("id")]


@pytest.mark.parametrize("waits", [True, False])
def test_a_child_with_a_random_input_is_started_once_and_the_field_is_named(child, waits):
    @agent
    def dispatch() -> None:
        (child if waits else child.start)({"to": "Bonn", "id": uuid.uuid4().hex})
        sleep(HOUR)

    task = Deployed(lambda: dispatch())
    held, [first] = task.run(), children_of(task)
    assert held.status == "held"
    assert f'started with `parcel.id="{first["parcel"]["id"]}"`' in held.reason
    assert "changes in every replay" in held.reason
    [item] = items_of(task)
    assert (item.effect.arguments, item.facts["parcel"]["to"]) == (first, "Bonn")
    assert Task.objects.get(parent_id=task.id).status == "queued"


@pytest.mark.parametrize("waits", [True, False])
def test_edits_and_deploys_change_a_childs_input_as_often_as_they_like(child, waits):
    town = agent(name="town")(lambda: "Bonn")

    def version(number):
        begin = child if waits else child.start
        return lambda: [begin({"to": town(), "version": number}), sleep(HOUR)]

    task = Deployed(version(1))
    for name in ("Kiel", "Ulm"):
        edit_checkpoint(OPERATOR, task.id, "town", {".": name}, "Moved")
        task.run()
    for number in (2, 3):
        found = [("runs again", "ship" if waits else "ship.start", "parcel.version")]
        assert task.deploy(version(number)).findings() == found
        task.run()
        assert task.findings() == []
    assert [tuple(one["parcel"].values()) for one in children_of(task)] == [
        *[("Bonn", 1), ("Kiel", 1), ("Ulm", 1), ("Ulm", 2), ("Ulm", 3)]
    ]
    assert task.status == "waiting"


@pytest.mark.parametrize("field", ["question", "facts.id", "reference"])
def test_a_person_is_not_asked_again_on_every_wake(field):
    @tool(approval=True)
    def close(reference: str) -> None: ...

    asks = {
        "question": lambda text: ask(text),
        "facts.id": lambda text: ask("Sure?", facts={"id": text}),
        "reference": close,
    }
    task = Deployed(lambda: asks[field](uuid.uuid4().hex))
    answer(task, *(["approve"] if field == "reference" else ["answer", True]))
    held = task.run()
    assert (held.status, Question.objects.filter(task_id=task.id).count()) == ("held", 1)
    assert f"`{field}` was " in held.reason


def test_a_question_that_a_deploy_changes_is_reported_and_then_asked_again():
    task = Deployed(lambda: ask("Sure?", facts={"cents": 1}))
    task.deploy(lambda: ask("Sure?", facts={"cents": 2}))
    assert task.findings() == [("runs again", "ask", "facts.cents")]
    assert (task.run().status, [one.facts for one in items_of(task)]) == ("waiting", [{"cents": 2}])


def test_an_agent_is_not_paid_for_on_every_wake_and_a_fix_lets_the_task_go_on():
    paid = []
    write = agent(name="write")(lambda reference: paid.append(reference))
    task = Deployed(lambda: [write(uuid.uuid4().hex), sleep(HOUR)])
    held = task.run()
    assert (held.status, len(paid)) == ("held", 1)
    assert f'`reference` was "{paid[0]}", and is now' in held.reason
    task.deploy(lambda: [write(current().uuid().hex), sleep(HOUR)]).handle.resume()
    assert (task.run().status, task.run().status, len(paid)) == ("waiting", "waiting", 2)


@pytest.mark.parametrize(("attempts", "runs"), [(1, 2), (4, 4)])
@pytest.mark.parametrize("is_gathered", [False, True])
def test_an_agent_whose_calls_vary_restarts_only_as_often_as_its_attempts_allow(
    attempts, runs, is_gathered
):
    async def gathered():
        await asyncio.gather(write.aio(uuid.uuid4().hex), sleep.aio(HOUR))

    paid = []
    write = agent(name="write")(lambda reference: paid.append(reference))
    function = gathered if is_gathered else lambda: [write(uuid.uuid4().hex), sleep(HOUR)]
    outer = agent(name="outer", attempts=attempts)(function)
    task = Deployed(lambda: outer())
    assert [task.run().status for _ in range(runs)] == [*["waiting"] * (runs - 1), "held"]
    assert len(paid) == runs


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


def test_check_does_not_report_an_agent_that_has_already_begun_to_run_again():
    confirm = agent(name="confirm")(lambda cents: ask(f"Pay {cents}?"))
    task = Deployed(lambda: [confirm(1), sleep(HOUR)])
    answer(task, "answer", True)
    task.run()
    task.deploy(lambda: [confirm(2), sleep(HOUR)])
    assert task.findings() == [("runs again", "confirm", "cents")]
    assert (task.run().step, task.findings()) == ("confirm/ask", [])


def test_an_async_workflow_does_not_pay_for_an_agent_on_every_wake_either():
    paid = []
    write = agent(name="write")(lambda reference: paid.append(reference))

    async def flow():
        await write.aio(uuid.uuid4().hex)
        await sleep.aio(HOUR)

    assert (Deployed(flow).run().status, len(paid)) == ("held", 1)


def test_a_map_of_children_with_random_inputs_starts_each_once(child):
    spread = agent(name="spread")(lambda: child.map([{"id": uuid.uuid4().hex} for _ in range(3)]))
    task = Deployed(lambda: spread())
    assert (task.run().status, len(children_of(task))) == ("held", 3)
