"""A task and its forks never both send a side effect unless a person knows that they do."""

import threading
from types import SimpleNamespace

import pytest
from django.db.models import Q

from resilience import agent, current, workflow
from resilience.db.models import Task
from resilience.engine.state import ledger
from resilience.repair.fork import fork_task
from resilience.repair.inbox import answer_item, list_inbox
from resilience.testing.shop import Fault
from tests.effects.target import happened, make_tool, script
from tests.support import OPERATOR, Local, eventually, run_here, stopped

BUSY = ("queued", "running")


@pytest.fixture(params=["in the task", "in a child"])
def sale(request, shop):
    """A task that runs, and stops just before its payment until `go` is set."""
    pay, began, go = make_tool(shop), threading.Event(), threading.Event()
    errand = workflow(name="errand")(lambda: pay("a"))

    @agent
    def quote() -> int:
        return 100

    @agent
    def think(cents: int) -> None:
        if current().task_id == task.id:
            began.set()
            go.wait(30)

    @workflow
    def sell() -> str:
        think(quote())
        return errand() if request.param == "in a child" else pay("a")

    with run_here() as run:

        def fork(of=None, **options):
            return run(sell, fork_task(OPERATOR, (of or task).id, "@input", **options))

        task = Local(sell)
        task.run_in_background()
        assert began.wait(30)
        yield SimpleNamespace(task=task, fork=fork, go=go.set)
        go.set()


def inbox():
    return list_inbox(OPERATOR).results


def asked(task):
    """The approval that the task or its child waits for."""
    own = Task.objects.filter(Q(id=task.id) | Q(parent_id=task.id))
    return eventually(lambda: [one for one in inbox() if own.filter(id=one.task).exists()])[0]


def decide(task, choice="approve"):
    answer_item(OPERATOR, (item := asked(task)).id, choice)
    return item.prompt


@pytest.mark.parametrize("whose", ["its fork", "its fork's fork", "a fork that repeats effects"])
def test_a_running_task_asks_once_a_fork_has_acted(shop, sale, whose):
    if whose == "a fork that repeats effects":
        fork = sale.fork(repeat_effects=True)
    else:
        fork = sale.fork(sale.fork(hold=True) if whose == "its fork's fork" else None)
        decide(fork)
    fork.result(30)
    sale.go()
    assert "has already sent it with the same arguments" in decide(sale.task, "reject")
    assert ("rejected it" in stopped(sale.task), happened(shop)) == (True, ["a"])


def test_an_approval_is_asked_again_if_the_original_pays_while_it_waits(shop, sale):
    fork = sale.fork()
    assert "may do the same" in asked(fork).prompt
    sale.go()
    sale.task.run()
    decide(fork)
    assert "has already sent it" in asked(fork).prompt
    assert happened(shop) == ["a"]
    decide(fork)
    assert (fork.result(30), happened(shop)) == ("message_2", ["a", "a"])


def test_of_two_approved_forks_that_send_at_once_only_one_gets_through(shop, sale, monkeypatch):
    forks, begin = [sale.fork(), sale.fork()], ledger.Ledger.begin
    both_have_decided, waits = threading.Barrier(2), iter([True, True])

    def begin_together(self, scope, seen, **changes):
        if seen.kind == "tool" and next(waits, False):
            both_have_decided.wait(30)
        return begin(self, scope, seen, **changes)

    monkeypatch.setattr(ledger.Ledger, "begin", begin_together)
    for fork in forks:
        decide(fork)
    # Each may be told of the other's intent, even if both then took theirs back.
    eventually(lambda: any("has already sent it" in one.prompt for one in inbox()))
    eventually(lambda: not Task.objects.filter(id__gt=sale.task.id, status__in=BUSY).exists())
    assert happened(shop) in ([], ["a"])


@pytest.mark.parametrize("falls_back", ["the original", "the fork"])
def test_a_call_and_its_fallback_count_as_the_same_call(shop, falls_back):
    pay, second = make_tool(shop, attempts=1), make_tool(shop, name="second")
    pay.fallback("path")(second)
    task = Local(flow := workflow(name="flow")(lambda: pay("a")))
    with run_here() as run:
        fork = run(flow, fork_task(OPERATOR, task.id, "@input"))
        asked(fork)
        script(shop, Fault(402))
        if falls_back == "the fork":
            decide(fork)
            eventually(lambda: asked(fork).path == "pay/second")
            decide(task.run_in_background())
        task.run()
        # Its question is from before the original paid, so the answer does not count.
        decide(fork)
        assert "has already sent it" in asked(fork).prompt
    assert happened(shop) == ["a"]
