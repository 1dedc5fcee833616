"""A fallback never gets round a guard, an approval or a refusal, and never doubles an effect."""

import pytest

from resilience import StepFailed, TaskFailed, agent, parallel, sleep, tool, workflow
from resilience.dependencies.operator_controls import force_breaker
from resilience.engine.recovery.dependency_limiter import limiter_of
from tests.support import (
    AT_ONCE,
    OPERATOR,
    Refusal,
    add_pattern,
    answer,
    eventually,
    fresh_dependency,
    reaches,
    task_of,
)


class Till:
    """Two ways to pay, and a list of the payments that went through."""

    def __init__(self, **options):
        self.paid, self.error, self.other_error = [], None, None

        @tool(name="pay", backoff=AT_ONCE, **options)
        def pay(cents: int) -> str:
            if self.error:
                raise self.error
            self.paid.append("primary")
            return "ok"

        @tool(name="pay_other")
        def pay_other(cents: int) -> str:
            self.paid.append("fallback")
            if self.other_error:
                raise self.other_error
            return "ok"

        self.pay, self.pay_other = pay, pay_other

    def fails_unpaid(self, flow, reason):
        task = task_of(flow)
        with pytest.raises(TaskFailed, match=reason):
            task.run()
        assert (task.status(), self.paid) == ("failed", [])


def test_an_open_breaker_does_not_send_a_fallback_round_a_guard():
    service = fresh_dependency()
    till = Till(dependency=service)
    till.pay.fallback("path")(till.pay_other)
    till.pay.guard(lambda cents: False)
    limiter_of(service).publish()
    force_breaker(OPERATOR, service.name, "open")
    till.fails_unpaid(lambda: till.pay(5), "its breaker is open")


def test_a_guard_that_raises_lets_no_fallback_through():
    till = Till()
    till.pay.fallback("path")(till.pay_other)

    @till.pay.guard
    def allowed(cents: int):
        raise ConnectionError("the fraud service is down")

    till.fails_unpaid(lambda: till.pay(5), "the fraud service is down")


def test_an_input_check_that_raises_does_not_send_a_fallback_round_an_approval():
    till = Till(approval=True)
    till.pay.fallback("path")(till.pay_other)

    @till.pay.requires
    def known(cents: int):
        raise ConnectionError("the customer database is down")

    till.fails_unpaid(lambda: till.pay(5), "the customer database is down")


def test_a_refusal_beside_another_failure_stops_the_fallback_around_both():
    till = Till()
    till.pay.guard(lambda cents: False)

    @tool(read_only=True)
    def look() -> str:
        raise Refusal(400, "no such order")

    work = agent(name="work")(lambda: parallel(lambda: look(), lambda: till.pay(5)))
    work.fallback("path", name="other")(lambda: till.pay_other(5))
    till.fails_unpaid(lambda: work(), "no such order")


def test_a_refusal_in_a_child_task_stops_the_fallback_in_its_parent():
    till = Till()
    till.pay.guard(lambda cents: False)
    child = workflow(name="child")(lambda: till.pay(5))
    work = agent(name="work")(lambda: child())
    work.fallback("path", name="other")(lambda: till.pay_other(5))
    till.fails_unpaid(lambda: work(), "its guard refused it")


def test_a_second_call_of_an_effect_that_failed_is_sent():
    sent = []

    @tool(attempts=1)
    def pay(cents: int) -> str:
        sent.append(cents)
        if len(sent) == 1:
            raise Refusal(429)
        return "ok"

    def flow():
        try:
            return pay(5)
        except StepFailed:
            sleep(0.1)
            return pay(5)

    task = task_of(flow)
    assert (task.run(), task.status(), sent) == ("ok", "succeeded", [5, 5])


def paying_by_fallback(till, afterwards=lambda: None):
    """Start a task whose primary is turned away, so that its fallback pays."""
    till.error = Refusal(429)

    @till.pay.fallback("path")
    @agent
    def other(cents: int) -> str:
        receipt = till.pay_other(cents)
        afterwards()
        return receipt

    return task_of(lambda: till.pay(5)).run_in_background()


def test_the_primary_is_not_sent_once_a_person_says_that_its_fallback_paid():
    till = Till(attempts=1)
    till.other_error = Refusal(502)
    task = paying_by_fallback(till)
    reaches(task, "held")
    till.error = None
    answer(task, "happened", "ok")
    assert (task.run(), task.status(), till.paid) == ("ok", "succeeded", ["fallback"])


def test_the_primary_is_not_sent_after_a_pause_in_a_fallback_that_paid():
    till = Till(attempts=1)
    task = paying_by_fallback(till, lambda: sleep(2))
    eventually(lambda: till.paid and task.status() == "waiting")
    till.error = None
    task.handle.pause()
    assert (task.resume(), task.status(), till.paid) == ("ok", "succeeded", ["fallback"])


def test_the_primary_is_not_sent_after_a_hold_in_a_fallback_that_paid():
    till = Till(attempts=1)

    def record():
        if till.error:
            raise RuntimeError("ledger is closed")

    add_pattern(keywords=["ledger is closed"], cause="conflict", action="hold")
    task = paying_by_fallback(till, record)
    reaches(task, "held")
    till.error = None
    assert (task.resume(), task.status(), till.paid) == ("ok", "succeeded", ["fallback"])
