"""How much a step and a task may spend on their failures."""

import contextlib
import time

import pytest

from resilience import Budget, StepFailed, TaskFailed, UsageError, agent, tool
from resilience.db.database import now
from resilience.db.models import Failure
from tests.effects.target import LANDS_THEN_HANGS_UP, happened, make_tool, script
from tests.support import (
    AT_ONCE,
    Refusal,
    actions,
    add_pattern,
    eventually,
    make_due,
    reaches,
    shown,
    task_of,
)


def always(error, calls, name="flaky", **options):
    @agent(name=name, **{"backoff": AT_ONCE, **options})
    def flaky() -> None:
        calls.append(name)
        raise error

    return flaky


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (Refusal(429, "Rate limit reached"), 3),
        (Refusal(429, "You exceeded your current quota, please check your plan and billing"), 1),
        (Refusal(429, "Request too large on tokens per min: Limit 30000, Requested 31538"), 1),
        (Refusal(500, "model requires more system memory than is available"), 1),
        (Refusal(403, "You have exceeded a secondary rate limit"), 3),
        (Refusal(500, x_should_retry="false"), 1),
        (KeyError("timeout"), 1),
    ],
)
def test_the_diagnosis_and_not_the_status_decides_on_a_retry(error, attempts):
    calls = []
    with pytest.raises(TaskFailed):
        task_of(lambda: always(error, calls)()).run()
    assert len(calls) == attempts


@pytest.mark.parametrize(
    ("error", "least", "most"),
    [
        (Refusal(429, retry_after="40"), 40, 44),
        (Refusal(429, retry_after="40", retry_after_ms="9000"), 9, 9.9),
        (Refusal(429, '{"retryDelay": "20s"}'), 20, 22),
        (Refusal(429, "Please try again in 1m30.5s"), 90.5, 100),
        (Refusal(429, retry_after="86400"), 300, 300),
    ],
)
def test_a_service_s_own_wait_is_obeyed_up_to_a_cap(error, least, most):
    task = task_of(lambda: always(error, [])()).run_in_background()
    reaches(task, "waiting")
    [failure] = shown(task).failures
    # The clock is read a moment before the record's own time is.
    assert least - 2 <= (failure.retry_at - failure.created_at).total_seconds() <= most


def test_no_retry_is_planned_that_the_step_has_no_time_for():
    calls = []
    flaky = always(Refusal(429, retry_after="60"), calls, budget=Budget(seconds=30))
    with pytest.raises(TaskFailed):
        task_of(lambda: flaky()).run()
    assert len(calls) == 1


def test_a_budget_of_time_also_ends_the_attempt():
    @agent(budget=Budget(seconds=0.2), backoff=AT_ONCE)
    def slow() -> None:
        time.sleep(2)

    task = task_of(lambda: slow())
    with pytest.raises(TaskFailed, match=r"timeout of 0\.2 s"):
        task.run()
    assert actions(task) == [("slow", "fail")]


def test_a_task_s_budget_is_shared_by_its_steps_and_refilled_by_a_person():
    calls = []
    first, second = always(Refusal(503), calls, "first"), always(Refusal(503), calls, "second")

    def flow():
        with contextlib.suppress(StepFailed):
            first()
        second()

    task = task_of(flow, budget=Budget(attempts=4))
    with pytest.raises(TaskFailed):
        task.run()
    assert calls == ["first"] * 3 + ["second"] * 2
    with pytest.raises(TaskFailed):
        task.resume()
    assert calls.count("second") == 5


def test_nested_agents_do_not_multiply_attempts_even_when_they_wrap_the_failure():
    calls = []
    inner = always(Refusal(503, "overloaded"), calls)

    @agent(backoff=AT_ONCE)
    def middle() -> None:
        calls.append("middle")
        try:
            inner()
        except StepFailed as failure:
            raise ConnectionError("the service is overloaded") from failure

    @agent(backoff=AT_ONCE)
    def outer() -> None:
        calls.append("outer")
        middle()

    with pytest.raises(TaskFailed):
        task_of(lambda: outer()).run()
    assert calls == ["outer", "middle", "flaky", "flaky", "flaky"]


def test_a_task_that_asks_for_it_resumes_by_itself_so_many_times():
    calls = []
    flaky = always(Refusal(402), calls)

    @agent
    def before() -> None:
        calls.append("before")

    task = task_of(lambda: (before(), flaky()), resume_after=[600, 600]).run_in_background()
    for turn in (1, 2):
        eventually(lambda turn=turn: f"by itself ({turn} of 2)" in shown(task).reason)
        Failure.objects.exclude(retry_at=None).update(retry_at=now())
        make_due(task)
    reaches(task, "failed")
    assert calls == ["before", "flaky", "flaky", "flaky"]


def test_a_bug_is_never_resumed_by_itself():
    with pytest.raises(TaskFailed):
        task_of(lambda: always(KeyError("x"), [])(), resume_after=600).run()


def test_no_pattern_makes_the_engine_repeat_an_effect_that_may_have_happened(shop):
    add_pattern(tools="pay", cause="connection", action="retry")
    pay = make_tool(shop)

    @pay.fallback("path")
    @tool
    def pay_otherwise(order: str, cents: int = 100) -> str:
        raise AssertionError("must not be called")

    script(shop, LANDS_THEN_HANGS_UP)
    task = task_of(lambda: pay("a")).run_in_background()
    reaches(task, "held")
    assert (happened(shop), actions(task)) == (["a"], [("pay", "hold")])


def test_attempts_are_given_once():
    with pytest.raises(UsageError, match="once"):
        agent(name="twice", attempts=2, budget=Budget(attempts=3))(lambda: None)
