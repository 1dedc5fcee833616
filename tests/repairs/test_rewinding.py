import itertools

import pytest

from resilience import Conflict, NotDone, agent, saga, tool, workflow
from resilience.archive.verification import verify_checkpoints
from resilience.db.models import Checkpoint
from resilience.monitoring.task_detail import show_step
from resilience.monitoring.task_graph import show_graph
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from resilience.repair.inbox import list_inbox
from resilience.repair.rewind import preview_rewind, rewind_task
from resilience.repair.task_actions import resume_task, roll_back_task
from tests.support import (
    OPERATOR,
    Local,
    answer,
    eventually,
    items_of,
    reaches,
    run_here,
    shown,
    stopped,
    task_of,
)


class Shop:
    def __init__(self):
        self.log, self.broken, self.cents = [], set(), 10

        def note(name):
            assert name not in self.broken
            self.log.append(name)

        @agent
        def read(order: str) -> str:
            note("read")
            return f"order {order} " + "x" * 300

        @agent
        def price(text: str) -> int:
            note("price")
            return self.cents

        @tool
        def charge(cents: int) -> str:
            self.log.append(f"CHARGE {cents}")
            return "receipt"

        @charge.undo
        def refund(receipt: str) -> None:
            self.log.append("REFUND")

        @agent
        def word(receipt: str) -> str:
            note("word")
            return f"Thanks, {receipt}"

        @tool
        def mail(text: str) -> None:
            self.log.append("MAIL")

        @workflow
        def sell(order: str) -> str:
            text = word(charge(price(read(order))))
            mail(text)
            return text

        self.flow = sell
        self.task = Local(sell, "17")

    def since(self):
        log, self.log[:] = list(self.log), []
        return log


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def fork(shop):
    with run_here() as run:

        def make(step, task=None, flow=None, **options):
            number = fork_task(OPERATOR, (task or shop.task).id, step, **options)
            return run(flow or shop.flow, number)

        yield make


def test_a_rewind_runs_all_from_its_step_and_sends_nothing_twice(shop):
    shop.task.run()
    shop.since()
    reach = preview_rewind(OPERATOR, shop.task.id, "price")
    assert [step.path for step in reach.steps] == ["price", "word"]
    assert [effect.name for effect in reach.effects] == ["charge", "mail"]
    for step, expected in (
        ("price", ["price", "word"]),
        ("charge", ["word"]),
        ("@input", ["read", "price", "word"]),
    ):
        rewind_task(OPERATOR, shop.task.id, step)
        shop.task.run()
        assert shop.since() == expected


def test_a_rewind_that_changes_a_call_holds_the_task(shop):
    shop.task.run()
    shop.since()
    shop.cents = 20
    rewind_task(OPERATOR, shop.task.id, "price")
    assert "`charge` was already sent" in stopped(shop.task)
    assert shop.since() == ["price"]


def test_a_step_that_ran_again_keeps_its_place_for_a_rewind(shop):
    shop.task.run()
    resume_task(OPERATOR, shop.task.id, rerun=["read"])
    shop.task.run()
    assert [step.path for step in preview_rewind(OPERATOR, shop.task.id, "word").steps] == ["word"]


def test_a_fork_reuses_checkpoints_and_effects_and_leaves_its_original_alone(shop, fork):
    shop.task.run()
    before, _ = shown(shop.task).steps, shop.since()
    forked = fork("price")
    assert forked.result(30) == "Thanks, receipt"
    assert shop.since() == ["price", "word"]
    assert shown(shop.task).steps == before
    assert (shown(shop.task).forks, shown(forked).forked_from) == ([forked.id], shop.task.id)
    assert verify_checkpoints(OPERATOR).faults == []


def test_a_fork_asks_before_any_effect_of_its_own(shop, fork):
    shop.task.run()
    shop.since()
    forked = fork("word", hold=True)
    edit_checkpoint(OPERATOR, forked.id, "price", {".": 99}, "what if")
    [item] = eventually(lambda: items_of(forked))
    assert (item.kind, item.facts) == ("approval", {"cents": 99})
    assert f"task {shop.task.id} may do the same" in item.prompt
    assert shop.since() == []
    answer(forked, "approve")
    forked.result(30)
    assert shop.since() == ["CHARGE 99", "word"]


def test_once_its_fork_has_acted_the_original_asks_too(shop, fork):
    shop.broken = {"word"}
    stopped(shop.task)
    shop.broken = set()
    forked = fork("word")
    answer(forked, "approve")
    forked.result(30)
    shop.task.handle.resume()
    shop.task.run_in_background()
    assert f"task {forked.id}" in eventually(lambda: items_of(shop.task))[0].prompt
    assert (shop.log.count("CHARGE 10"), shop.log.count("MAIL")) == (1, 1)


def test_a_call_that_had_been_refused_is_asked_about_too(fork):
    sent, refusals = [], iter([True])

    @tool(attempts=1)
    def ship() -> None:
        if next(refusals, False):
            raise NotDone("closed")
        sent.append("shipped")

    task = task_of(lambda: ship())
    stopped(task)
    forked = fork("ship", task, task.flow)
    answer(forked, "approve")
    forked.result(30)
    task.handle.resume()
    task.run_in_background()
    eventually(lambda: items_of(task))
    assert sent == ["shipped"]


def test_a_forks_children_ask_as_well(shop, fork):
    shop.broken = {"read"}

    @workflow
    def parent(order: str) -> str:
        return shop.flow(order)

    task = Local(parent, "1")
    stopped(task)
    shop.broken = set()
    forked = fork("@input", task, parent, hold=True)
    edit_checkpoint(OPERATOR, forked.id, "@input", {"order": "2"}, "another")
    assert eventually(lambda: list_inbox(OPERATOR).results)[0].path == "charge"
    assert "CHARGE 10" not in shop.log


def test_a_fork_repeats_effects_only_when_told_to(shop, fork):
    shop.task.run()
    shop.since()
    fork("word", repeat_effects=True).result(30)
    assert shop.since() == ["word", "MAIL"]


def test_a_request_for_a_fork_that_arrives_twice_sends_its_effects_once(shop, fork):
    shop.task.run()
    shop.since()
    first = fork("word", repeat_effects=True, key="a")
    first.result(30)
    assert str(fork_task(OPERATOR, shop.task.id, "word", repeat_effects=True, key="a")) == first.id
    assert (shown(shop.task).forks, shop.since()) == ([first.id], ["word", "MAIL"])
    assert fork("word", repeat_effects=True, key="b").result(30)
    assert shop.since() == ["word", "MAIL"]


def test_steps_whose_keys_differ_only_in_letter_case_are_kept_apart(fork):
    sent = []

    @tool
    def notify(name: str) -> None:
        sent.append(name)

    @agent
    def greet(name: str) -> None:
        notify(name)

    flow = workflow(name="greetings")(lambda: greet.map(["al", "AL"], key=str, limit=1))
    (task := Local(flow)).run()
    assert [one.path for one in show_step(OPERATOR, task.id, "greet[AL]").effects] == [
        "greet[AL]/notify"
    ]
    fork("greet[AL]", task, flow, repeat_effects=True).result(30)
    assert sent == ["al", "AL", "AL"]


def test_neither_task_undoes_an_effect_that_the_other_relies_on(shop, fork):
    shop.broken = {"word"}
    stopped(shop.task)
    forked = fork("word")
    reaches(forked, "failed")
    for task in (forked, shop.task):
        roll_back_task(OPERATOR, task.id)
    stopped(shop.task)
    reaches(forked, "failed")
    assert "REFUND" not in shop.log


def test_an_output_whose_effect_was_undone_is_not_copied(fork):
    log, turns = [], itertools.count()

    @tool
    def reserve() -> None:
        log.append("reserve")

    @reserve.undo
    def release(_: None) -> None:
        log.append("release")

    @agent
    def book() -> str:
        reserve()
        return "booked"

    @agent
    def confirm() -> None:
        assert next(turns)

    def flow():
        with saga():
            book()
            confirm()

    task = task_of(flow)
    stopped(task)
    forked = fork("confirm", task, task.flow)
    answer(forked, "approve")
    forked.result(30)
    assert log == ["reserve", "release", "reserve"]


def test_a_fork_refuses_a_damaged_checkpoint_and_an_unknown_outcome(shop):
    shop.task.run()
    Checkpoint.objects.filter(path="price").update(output="1")
    with pytest.raises(Conflict, match="`price` cannot be trusted"):
        fork_task(OPERATOR, shop.task.id, "word")

    @tool
    def wire() -> None:
        raise ConnectionResetError

    task = task_of(lambda: wire())
    stopped(task)
    with pytest.raises(Conflict, match="not known yet"):
        fork_task(OPERATOR, task.id, "@input")


def test_the_graph_shows_whose_output_reached_whom():
    @agent
    def split(text: str) -> list[str]:
        return text.split()

    @agent
    def measure(word: str) -> dict[str, int]:
        return {"length": len(word)}

    @agent
    def weather() -> str:
        return "sunny"

    @agent
    def report(sizes: list[dict[str, int]], sky: str) -> str:
        return "done"

    @workflow
    def survey(text: str) -> str:
        return report(measure.map(split(text)), weather())

    task = Local(survey, "three little words")
    task.run()
    graph = show_graph(OPERATOR, task.id)
    assert [(n.name, n.calls) for n in graph.nodes] == [
        ("split", 1),
        ("measure", 3),
        ("weather", 1),
        ("report", 1),
    ]
    assert {(e.source, e.target, e.is_observed) for e in graph.edges} == {
        ("@input", "split", True),
        ("split", "measure", True),
        ("measure", "weather", False),
        ("measure", "report", True),
        ("weather", "report", True),
    }
