"""Breakers, limits and repairs, within one process. tests/processes has them across workers."""

import itertools
import time

import pytest

from resilience import TaskFailed, agent, current, tool, workflow
from resilience.db.models import Failure, Waiter
from resilience.dependencies.operator_controls import force_breaker, set_limits
from resilience.testing.shop import Fault
from tests.effects.target import happened, make_tool
from tests.support import (
    AT_ONCE,
    OPERATOR,
    Local,
    Refusal,
    actions,
    breaker_of,
    counting_company,
    eventually,
    fresh_dependency,
    reaches,
    shown,
    task_of,
)


class Service:
    def __init__(self, attempts=3, **limits):
        self.dependency = fresh_dependency(**{"probe_every": 0.1, **limits})
        self.error, self.calls = None, []

        @tool(
            read_only=True,
            name="fetch",
            dependency=self.dependency,
            backoff=AT_ONCE,
            attempts=attempts,
        )
        def fetch(name: str) -> str:
            self.calls.append(name)
            if error := self.error:
                raise error
            return name

        self.fetch = fetch
        self.flow = workflow(name="flow")(lambda name: fetch(name))

    @property
    def breaker(self):
        return breaker_of(self.dependency)

    def force(self, mode):
        force_breaker(OPERATOR, self.dependency.name, mode)


def test_tasks_wait_out_an_outage_without_spending_their_budget():
    service = Service(opens_after=2, attempts=2)
    service.error = Refusal(503)
    tasks = [Local(service.flow, "first").run_in_background()]
    eventually(lambda: len(service.calls) >= 5)
    tasks += [Local(service.flow, "later").run_in_background() for _ in range(4)]
    eventually(lambda: "later" in service.calls)
    assert service.breaker.breaker != "closed"
    eventually(lambda: "its breaker is open" in shown(tasks[0]).reason)
    assert Failure.objects.filter(waived=False).count() == 1
    service.error = None
    for task in tasks:
        reaches(task, "succeeded")
    assert (service.breaker.breaker, Waiter.objects.count()) == ("closed", 0)


def test_callers_own_errors_do_not_open_the_breaker():
    service = Service(opens_after=2)
    for service.error in (Refusal(400), Refusal(404), Refusal(402), KeyError("x"), Refusal(422)):
        with pytest.raises(TaskFailed):
            service.flow.run("a")
    assert (service.breaker.breaker, service.breaker.failures_in_a_row) == ("closed", 0)


def test_a_success_ends_a_run_of_failures():
    service = Service(opens_after=3, attempts=2)
    for _ in range(3):
        service.error = Refusal(503)
        with pytest.raises(TaskFailed):
            service.flow.run("a")
        assert service.breaker.failures_in_a_row == 2
        service.error = None
        service.flow.run("b")


def test_a_breaker_forced_open_gets_no_call_until_it_is_handed_back():
    service = Service()
    service.flow.run("before")
    service.force("open")
    task = Local(service.flow, "during").run_in_background()
    eventually(lambda: service.breaker.waiting == 1)
    time.sleep(1)
    assert service.calls == ["before"]
    service.force("auto")
    reaches(task, "succeeded")
    assert service.breaker.breaker == "closed"


def test_a_breaker_forced_closed_never_opens():
    service = Service(opens_after=1)
    service.flow.run("before")
    service.force("closed")
    service.error = Refusal(503)
    with pytest.raises(TaskFailed, match="after 3 attempts"):
        service.flow.run("a")


def test_an_open_breaker_sends_a_step_to_the_fallback_around_it_at_once():
    service = Service()

    @agent
    def brief(name: str) -> str:
        return service.fetch(name)

    @brief.fallback("path")
    def from_memory(name: str) -> str:
        return "remembered"

    service.flow.run("before")
    service.force("open")
    task = task_of(lambda: brief("a"))
    assert task.run() == "remembered"
    assert service.calls == ["before"]
    assert (
        "path fallback `from_memory`, after overloaded (DependencyDown"
        in shown(task).degraded_reason
    )
    assert actions(task) == [("brief/fetch", "fallback")]


def test_an_agent_that_has_done_an_effect_waits_and_does_not_abandon_it(shop):
    service, pay = Service(), make_tool(shop)

    @agent
    def settle() -> str:
        return pay("a") and service.fetch("after")

    settle.fallback("path", name="give_in")(lambda: "gave in")
    service.flow.run("before")
    service.force("open")
    task = task_of(lambda: settle()).run_in_background()
    eventually(lambda: service.breaker.waiting == 1)
    service.force("auto")
    assert (task.handle.result(45), happened(shop)) == ("after", ["a"])


def test_waiting_ends_when_an_outage_outlasts_the_dependency_s_patience():
    service = Service(opens_after=1, patience=0.3, probe_every=30)
    service.error = Refusal(503, "down for good", retry_after="200")
    with pytest.raises(
        TaskFailed, match=r"breaker is open\. The cause of its last failure was overloaded"
    ):
        service.flow.run("a")
    assert service.calls == ["a"]


@pytest.mark.parametrize("kind", ["idempotent", "lookup"])
def test_an_effect_outlasts_an_outage_with_no_person(shop, kind):
    service = fresh_dependency(opens_after=1, probe_every=0.1)
    pay = make_tool(shop, kind, dependency=service, attempts=1, timeout=1, lands_within=1)
    faults = itertools.chain([Fault(status=503)] * 3, itertools.repeat(None))
    shop.fault = lambda _: next(faults)
    task_of(lambda: pay("a")).run()
    assert (happened(shop), len(shop.requests)) == (["a"], 4)


def test_a_limit_on_concurrency_holds_across_tasks_and_an_operator_can_change_it():
    work, most = counting_company(service := fresh_dependency(concurrency=2))
    flow = workflow(name="flow")(lambda first: work.map(range(first, first + 4)))
    for limit in (2, 1):
        most.clear()
        tasks = [Local(flow, first).run_in_background() for first in (0, 4, 8)]
        assert [task.handle.result(45) for task in tasks][1] == [4, 5, 6, 7]
        assert (max(most) <= limit, breaker_of(service).running) == (True, 0)
        set_limits(OPERATOR, service.name, None, 1)


def test_a_step_inside_another_of_the_same_dependency_does_not_wait_for_it():
    service = Service(concurrency=1)
    outer = agent(name="outer", dependency=service.dependency)(lambda: service.fetch("inner"))
    assert task_of(lambda: outer()).run() == "inner"


def test_calls_are_spread_out_to_the_rate():
    service, times = fresh_dependency(rate=10), []
    tick = tool(name="tick", read_only=True, dependency=service)(
        lambda item: times.append(time.time())
    )
    began = time.time()
    task_of(lambda: tick.map(range(16))).run()
    assert all(moment >= began + place / 10 for place, moment in enumerate(sorted(times)))


def test_retries_over_the_dependency_s_budget_are_put_off():
    # The budget covers two retries at once. One task may get both, and must have an attempt left.
    service = Service(attempts=4, opens_after=1_000, retry_rate=0.1)
    service.error = Refusal(503)
    tasks = [Local(service.flow, "a").run_in_background() for _ in range(6)]
    for task in tasks:
        reaches(task, "waiting")
    waits = sorted((f.retry_at - f.created_at).total_seconds() for f in Failure.objects.all())
    assert len(service.calls) <= 8
    assert waits[-1] > 30


class Vault:
    def __init__(self):
        self.service, self.valid, self.stored, self.repairs = (
            fresh_dependency(),
            "new-secret",
            "old-secret",
            0,
        )
        key = self.service.credentials(lambda: self.stored)

        @tool(read_only=True, name="call", dependency=self.service)
        def call(item: int) -> int:
            if (used := key()) != self.valid:
                raise Refusal(401, f"{used} is not known")
            return current().attempt

        self.call = call


def test_a_repair_runs_once_and_only_the_failed_steps_run_again():
    vault, before = Vault(), []

    @vault.service.repair
    def rotate() -> None:
        time.sleep(0.2)
        vault.repairs += 1
        vault.stored = vault.valid

    first = agent(name="first")(lambda: before.append(1))
    task = task_of(lambda: (first(), vault.call.map(range(8)))[1])
    assert max(task.run()) == 2
    assert (vault.repairs, before) == (1, [1])
    assert {(f.action, f.message) for f in shown(task).failures} == {
        ("repair", "[redacted] is not known")
    }


def test_a_key_that_was_rotated_elsewhere_is_read_again_with_no_hook():
    vault = Vault()
    with pytest.raises(TaskFailed):
        task_of(lambda: vault.call(0)).run()
    vault.stored = vault.valid
    assert task_of(lambda: vault.call(0)).run() == 2


@pytest.mark.parametrize("error", [None, ConnectionError("the vault is away")])
def test_a_repair_that_does_not_help_is_not_run_over_and_over(error):
    vault = Vault()

    @vault.service.repair
    async def rotate() -> None:
        vault.repairs += 1
        if error:
            raise error

    tasks = [task_of(lambda: vault.call(0)) for _ in range(3)]
    for task in tasks:
        with pytest.raises(TaskFailed, match="is not known"):
            task.run()
    assert vault.repairs == 1
    assert ("the vault is away" in [f.message for f in shown(tasks[0]).failures]) == bool(error)
