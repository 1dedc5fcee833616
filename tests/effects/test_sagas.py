import contextlib
import itertools
import threading

import pytest

from resilience import (
    Conflict,
    StepFailed,
    TaskCancelled,
    TaskFailed,
    TaskHeld,
    agent,
    parallel,
    saga,
    sleep,
    tool,
    workflow,
)
from resilience.testing.shop import Fault
from tests.effects.target import LANDS_THEN_HANGS_UP, happened, make_tool, script
from tests.support import answer, reaches, shown, stopped, task_of


@pytest.fixture
def pay(shop):
    return make_tool(shop, undo=True)


@pytest.mark.parametrize("whole_workflow", [False, True])
def test_a_failed_saga_is_undone_in_reverse_and_a_resume_does_it_again(shop, pay, whole_workflow):
    broken = [True]
    clerk, child = agent(name="clerk")(lambda: pay("b")), workflow(name="child")(lambda: pay("c"))

    @agent
    def ship() -> None:
        assert not broken

    def steps():
        return [pay("a"), clerk(), child(), ship()]

    def in_a_block():
        with saga():
            return steps()

    task = task_of(steps, saga=True) if whole_workflow else task_of(in_a_block)
    with pytest.raises(TaskFailed, match="`ship` failed"):
        task.run()
    assert happened(shop) == ["a", "b", "c", "-c", "-b", "-a"]
    broken.clear()
    assert task.resume() == ["message_7", "message_8", "message_9", None]
    assert happened(shop)[6:] == ["a", "b", "c"]
    assert len({request.key for request in shop.log}) == 9


def test_a_caught_saga_is_not_done_again_by_a_replay(shop, pay):
    def flow():
        pay("before")
        try:
            with saga():
                pay("a")
                with saga():
                    pay("b")
                raise KeyError("no stock")
        except KeyError:
            pay("instead")
        sleep(1.1)

    task_of(flow).run()
    assert happened(shop) == ["before", "a", "b", "-b", "-a", "instead"]


@pytest.mark.parametrize("deploy", ["adds a saga", "removes a saga"])
def test_a_caught_saga_is_not_done_again_when_a_deploy_moves_it(shop, pay, deploy):
    clerk, passes = agent(name="clerk")(lambda: pay("b")), []

    def flow():
        passes.append(None)
        if (len(passes) > 1) == (deploy == "adds a saga"):
            with saga():
                pass
        with contextlib.suppress(KeyError), saga():
            pay("a")
            with saga():
                clerk()
            raise KeyError("no stock")
        with contextlib.suppress(KeyError), saga():
            pay("c")
            raise KeyError("no stock")
        pay("instead")
        assert len(passes) > 1

    stopped(task := task_of(flow))
    task.resume()
    assert happened(shop) == ["a", "b", "-b", "-a", "c", "-c", "instead"]


def test_a_moved_saga_that_now_succeeds_sends_its_effects_again(shop, pay):
    is_fixed = []

    def flow():
        if is_fixed:
            with saga():
                pay("new")
        with saga():
            receipt = pay("a")
            assert is_fixed
        return receipt

    stopped(task := task_of(flow))
    is_fixed.append(True)
    assert task.resume() == "message_4"
    assert happened(shop) == ["a", "-a", "new", "a"]


def test_a_saga_undoes_the_effects_of_an_agent_that_failed_after_them(shop, pay):
    clerk = agent(name="clerk")(lambda: [pay("a"), 1 / 0])

    def flow():
        try:
            with saga():
                clerk()
        except StepFailed:
            sleep(1.1)

    task_of(flow).run()
    assert happened(shop) == ["a", "-a"]


def test_a_branch_that_fails_after_its_effect_stops_no_neighbour_and_nothing_is_redone(shop, pay):
    inner = agent(name="inner")(lambda order: [pay(order), 1 / (order != "b")])
    clerk = agent(name="clerk")(lambda order: inner(order))

    def flow():
        try:
            with saga():
                clerk.map("abc", limit=1)
        except StepFailed:
            sleep(1.5)

    task_of(flow).run()
    assert happened(shop) == ["a", "b", "c", "-c", "-b", "-a"]


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_an_ending_from_outside_undoes_open_sagas_only(shop, pay, ending):
    def flow():
        pay("outside")
        with saga():
            pay("finished")
        with saga():
            pay("open")
            sleep(3_600)

    task = task_of(flow, deadline=4 if ending == "deadline" else None).run_in_background()
    if ending == "cancel":
        reaches(task, "waiting")
        task.handle.cancel()
    with pytest.raises((TaskCancelled, TaskFailed), match="Effects undone: 1; still in effect: 2"):
        task.run()
    assert happened(shop) == ["outside", "finished", "open", "-open"]


def test_an_unknown_outcome_is_settled_before_anything_is_undone(shop, pay):
    script(shop, None, LANDS_THEN_HANGS_UP)
    task = task_of(lambda: [pay("a"), pay("b")], saga=True)
    with pytest.raises(TaskHeld):
        task.run()
    task.handle.cancel()
    with pytest.raises(TaskHeld):
        task.run()
    assert happened(shop) == ["a", "b"]
    answer(task, "happened", "m")
    with pytest.raises(TaskCancelled):
        task.run()
    assert happened(shop) == ["a", "b", "-b", "-a"]


@pytest.mark.parametrize(
    ("choice", "undone"), [("undo", ["-b", "-a"]), ("keep", ["-a"]), ("undone-by-hand", ["-a"])]
)
def test_an_undo_is_retried_and_then_holds_the_task(shop, pay, choice, undone):
    def flow():
        with saga():
            return [pay("a"), pay("b"), 1 / 0]

    script(shop, None, None, *[Fault(429)] * 3)
    task = task_of(flow)
    with pytest.raises(TaskHeld, match="`pay#2` could not be undone"):
        task.run()
    assert (happened(shop), len(shop.requests)) == (["a", "b"], 5)
    answer(task, choice)
    with pytest.raises(TaskFailed, match="ZeroDivisionError"):
        task.run()
    assert happened(shop)[2:] == undone


def test_an_undo_with_an_unknown_outcome_is_not_repeated(shop, pay):
    script(shop, None, LANDS_THEN_HANGS_UP)
    task = task_of(lambda: [pay("a"), 1 / 0], saga=True)
    with pytest.raises(TaskHeld, match="`pay/@undo` may have been sent"):
        task.run()
    answer(task, "happened")
    with pytest.raises(TaskFailed):
        task.run()
    assert happened(shop) == ["a", "-a"]


def test_a_failed_task_keeps_its_effects_until_an_operator_rolls_it_back(shop, pay):
    mail = make_tool(shop, name="mail")
    task = task_of(lambda: [pay("a"), mail("letter"), pay("b"), 1 / 0])
    with pytest.raises(Conflict, match="Only a failed or cancelled task"):
        task.handle.roll_back()
    with pytest.raises(TaskFailed):
        task.run()
    assert happened(shop) == ["a", "letter", "b"]
    task.handle.roll_back("a mistake")
    with pytest.raises(TaskFailed, match=r"a mistake\. Effects undone: 2; still in effect: 1"):
        task.run()
    assert happened(shop)[3:] == ["-b", "-a"]
    assert [(e.fate, e.reason) for e in shown(task).effects][1] == ("kept", "Its tool has no undo.")
    with pytest.raises(TaskFailed):
        task.resume()
    assert happened(shop)[5:] == ["a", "b"]


@pytest.mark.parametrize("goes_on_to_act", [False, True])
def test_a_branch_keeps_nothing_of_an_undone_effect_when_another_starts_the_saga_over(
    goes_on_to_act,
):
    log, seats, broken = [], itertools.count(1), [True]
    has_replayed, is_started_over = threading.Event(), threading.Event()

    @tool
    def reserve() -> int:
        log.append(f"reserve {(seat := next(seats))}")
        return seat

    @reserve.undo
    def release(seat: int) -> None:
        log.append(f"release {seat}")

    @tool
    def tell(what: str) -> None:
        log.append(what)

    @agent
    def book() -> int:
        seat = reserve()
        assert not broken
        has_replayed.set()
        is_started_over.wait(30)
        if goes_on_to_act:
            tell(f"ticket {seat}")
        return seat

    @agent
    def pay() -> None:
        assert not broken
        has_replayed.wait(30)
        try:
            tell("paid")
        finally:
            is_started_over.set()

    def trip():
        with saga():
            return parallel(book, pay)[0]

    stopped(task := task_of(trip))
    broken.clear()
    task.resume()
    assert task.run() == 2
    assert sorted(log) == ["paid", "release 1", "reserve 1", "reserve 2"] + (
        ["ticket 2"] * goes_on_to_act
    )
