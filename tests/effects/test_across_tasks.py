"""Business keys, guards and state machines."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from resilience import StateMachine, StepFailed, TaskFailed, TaskHeld, saga, tool, workflow
from resilience.testing.shop import Fault
from tests.effects.target import LANDS_THEN_HANGS_UP, happened, make_tool, script
from tests.support import Local, Refusal, answer, eventually, reaches, shown, task_of


def test_of_concurrent_callers_with_one_business_key_one_runs_and_all_get_its_result(shop):
    pay = make_tool(shop, key=lambda order: order)
    shop.fault = lambda _: Fault(acts=True, delay=0.2)
    flow = workflow(name="flow")(lambda order: pay(order))
    with ThreadPoolExecutor(12) as pool:
        receipts = list(pool.map(flow.run, "ab" * 6))
    assert sorted(happened(shop)) == ["a", "b"]
    assert receipts == receipts[:2] * 6


@pytest.mark.parametrize("choice", [("happened", "message_1"), ("did-not-happen",)])
def test_a_business_key_stays_taken_while_its_outcome_is_unknown(shop, choice):
    pay = make_tool(shop, key=lambda order: order)
    script(shop, LANDS_THEN_HANGS_UP if len(choice) == 2 else Fault(500))
    flow = workflow(name="flow")(lambda: pay("a"))
    first, second = Local(flow), Local(flow)
    with pytest.raises(TaskHeld):
        first.run()
    reaches(second.run_in_background(), "waiting")
    assert len(shop.requests) == 1
    answer(first, *choice)
    assert first.run() == second.run() == "message_1"
    assert happened(shop) == ["a"]


def test_an_undo_frees_a_business_key_unless_another_task_relies_on_it(shop):
    pay = make_tool(shop, undo=True, key=lambda order: order)
    failing = workflow(name="failing")(lambda order: [pay(order), 1 / 0])
    for order, borrowed in (("a", False), ("b", True)):
        task = Local(failing, order)
        with pytest.raises(TaskFailed):
            task.run()
        if borrowed:
            task_of(lambda: pay("b")).run()
        task.handle.roll_back()
        with pytest.raises(TaskFailed):
            task.run()
    task_of(lambda: [pay("a"), pay("b")]).run()
    assert happened(shop) == ["a", "-a", "b", "a"]


@pytest.mark.parametrize(("fault", "outcome"), [(Fault(429), TaskFailed), (Fault(503), TaskHeld)])
def test_a_guard_is_checked_afresh_before_a_resend(shop, fault, outcome):
    pay = make_tool(shop, "idempotent")

    @tool(read_only=True)
    def is_pending(order: str) -> bool:
        return not shop.requests

    @pay.guard
    def only_while_pending(order: str, cents: int) -> bool:
        return is_pending(order)

    script(shop, fault)
    task = task_of(lambda: pay("a"))
    with pytest.raises(outcome):
        task.run()
    assert len(shop.requests) == 1
    assert shown(task).failures[-1].message == "its guard refused it"


def test_a_state_machine_refuses_illegal_moves_across_tasks(shop):
    orders = StateMachine(f"o{uuid.uuid4().hex}", "pending -> paid -> refunded", "pending -> void")
    pay, refund, void = (
        make_tool(
            shop, name=f"to_{state}", undo=True, moves=orders.to(state, entity=lambda order: order)
        )
        for state in ("paid", "refunded", "void")
    )

    @workflow
    def attempt(move: str, order: str) -> str:
        try:
            {"pay": pay, "refund": refund, "void": void}[move](order)
        except StepFailed as failure:
            return failure.message
        return "moved"

    assert attempt.run("refund", "a").endswith("a is pending, and cannot become refunded")
    shop.fault = lambda _: Fault(acts=True, delay=0.1)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(attempt.run, ["pay", "void"] * 4, "b" * 8)).count("moved") == 1
    script(shop, Fault(400))
    assert [attempt.run("pay", "a") == "moved" for _ in range(3)] == [False, True, False]
    assert (orders.state_of("a"), orders.state_of("new")) == ("paid", "pending")

    def refund_then_fail():
        with saga():
            refund("a")
            raise ValueError

    with pytest.raises(TaskFailed):
        task_of(refund_then_fail).run()
    assert eventually(lambda: orders.state_of("a")) == "paid"
    assert happened(shop) == ["b", "a", "a", "-a"]


def test_a_guard_that_is_down_spends_no_attempt_of_an_effect_in_doubt(shop):
    pay, answers = make_tool(shop, "idempotent", attempts=2), [True, *[Refusal(503)] * 3, True]

    @pay.guard
    def is_open() -> bool:
        if isinstance(found := answers.pop(0), Exception):
            raise found
        return found

    script(shop, LANDS_THEN_HANGS_UP)
    assert task_of(lambda: pay("a")).run()
    assert (happened(shop), answers) == (["a"], [])
