"""What is decided before every send and resend: approvals, business keys and lookups."""

from types import SimpleNamespace
from typing import Any

import httpx
import pytest
from pydantic import BaseModel

from resilience import TaskFailed, TaskHeld, agent, parallel, tool, workflow
from resilience.archive.erasure import requests
from resilience.testing.shop import Fault
from tests.effects.target import LANDS_THEN_HANGS_UP, NEVER_LANDS, happened, make_tool, script
from tests.support import (
    ADMIN,
    Local,
    answer,
    eventually,
    items_of,
    reaches,
    shown,
    stopped,
    task_of,
)


def deployable(shop, kind="plain", **options):
    """A task that pays, and a function that deploys its tool with other options."""
    code = SimpleNamespace()

    def deploy(**changed):
        code.pay = make_tool(shop, kind, **{"attempts": 1, **changed})

    deploy(**options)
    return task_of(lambda: code.pay("a")), deploy


def resume_until_it_asks(task):
    task.handle.resume()
    reaches(task.run_in_background(), "waiting")
    return eventually(lambda: items_of(task))[0]


@pytest.mark.parametrize("rule", [True, lambda order: order == "a"], ids=["flag", "predicate"])
def test_an_approval_rule_that_a_deploy_adds_applies_to_a_refused_call(shop, rule):
    task, deploy = deployable(shop)
    script(shop, Fault(402))
    stopped(task)
    deploy(approval=rule)
    assert (resume_until_it_asks(task).kind, happened(shop)) == ("approval", [])
    answer(task, "approve")
    assert (task.run(), happened(shop)) == ("message_1", ["a"])


def test_an_approval_lasts_through_a_resume_unless_a_higher_role_is_now_needed(shop):
    task, deploy = deployable(shop, approval=True)
    script(shop, Fault(402), Fault(402))
    answer(task.run_in_background(), "approve")
    stopped(task)
    task.handle.resume()
    stopped(task)
    deploy(approval=True, approver="admin")
    assert (resume_until_it_asks(task).role, len(shop.requests)) == ("admin", 2)
    answer(task, "approve", by=ADMIN)
    assert (task.run(), happened(shop)) == ("message_1", ["a"])


@pytest.mark.parametrize("choice", ["approve", "reject"])
def test_a_resend_needs_the_approval_too_and_a_rejection_leaves_the_outcome_unknown(shop, choice):
    task, deploy = deployable(shop, "idempotent")
    script(shop, NEVER_LANDS)
    stopped(task)
    deploy(approval=True, attempts=3)
    assert "may have been sent already" in resume_until_it_asks(task).prompt
    answer(task, choice)
    if choice == "approve":
        assert (task.run(), shop.requests[0].key) == ("refund_1", shop.requests[1].key)
        return
    assert "outcome is unknown" in stopped(task)
    answer(task, "did-not-happen")
    assert ("rejected it" in stopped(task), len(shop.requests)) == (True, 1)


def test_a_guard_that_returns_an_awaitable_allows_nothing(shop):
    pay = make_tool(shop)

    class Later:
        def __await__(self):
            yield False

    pay.guard(lambda: Later())
    assert "returned an awaitable" in stopped(task_of(lambda: pay("a")))
    assert happened(shop) == []


class Refund(BaseModel):
    order: str
    cents: int
    note: str = ""


def test_a_business_key_with_other_arguments_fails_and_names_the_field_but_no_value():
    sent = []

    @tool(key=lambda refund: refund.order, volatile="refund.note")
    def pay(refund: Refund, currency: str = "EUR") -> int:
        sent.append(refund.cents)
        return refund.cents

    assert task_of(lambda: pay(Refund(order="a", cents=4711))).run() == 4711
    same = task_of(lambda: pay(Refund(order="a", cents=4711, note="again"), "EUR"))
    assert (same.run(), shown(same).degraded) == (4711, False)
    other = task_of(lambda: pay(Refund(order="a", cents=5), "USD"))
    reason = stopped(other)
    assert "another value for `refund.cents`, `currency`." in reason
    assert ("4711" in reason, shown(other).failures[0].cause, sent) == (False, "conflict", [4711])


def test_no_fallback_answers_for_a_conflict_and_the_first_effect_can_still_be_undone(shop):
    pay = make_tool(shop, undo=True, key=lambda order: order)

    @agent
    def clerk() -> str:
        return pay("a", 999)

    clerk.fallback("path", name="pretend")(lambda: "paid")
    first = Local(workflow(name="first")(lambda: [pay("a"), 1 / 0]))
    stopped(first)
    assert "`cents`" in stopped(task_of(lambda: clerk()))
    first.handle.roll_back()
    stopped(first)
    assert happened(shop) == ["a", "-a"]


def test_branches_of_one_task_that_share_a_business_key_send_once(shop):
    pay = make_tool(shop, "idempotent", key=lambda order: order)
    task = task_of(lambda: parallel(*[lambda: pay("a")] * 6))
    assert (task.run(), len(shop.requests)) == (("refund_1",) * 6, 1)


@pytest.mark.parametrize("is_erased", [False, True])
@pytest.mark.parametrize("freed_by", ["refusal", "undo"])
def test_a_business_key_that_was_freed_is_new_to_the_target(shop, freed_by, is_erased):
    pay = make_tool(shop, "idempotent", undo=True, key=lambda order: order)
    script(shop, *[Fault(402)] * (freed_by == "refusal"))
    first = Local(workflow(name="first", saga=True)(lambda: [pay("a"), 1 / 0]), subject="ann")
    stopped(first)
    if is_erased:
        requests.erase(ADMIN, subject="ann")
    task_of(lambda: pay("a", 200)).run()
    assert shop.log[-1].body["cents"] == 200
    assert shop.requests[0].key != shop.requests[-1].key


def after_a_lost_answer(returns, found, *, has_landed, lookup_returns=Any):
    """The task, once a tool's first answer was lost and its lookup returned `found`."""
    tries, sent = iter([True]), []

    def mail():
        is_first = next(tries, False)
        sent.extend(["sent"] * (has_landed or not is_first))
        if is_first:
            raise ConnectionResetError
        return {None: None, str: "sent", list[str]: ["sent"], bool: True, int: 1}[returns]

    mail.__annotations__ = {"return": returns}
    mail = tool(timeout=0.1, lands_within=0.1)(mail)

    @mail.lookup
    def find() -> lookup_returns:
        return found

    return task_of(lambda: mail()), sent


@pytest.mark.parametrize(
    ("returns", "found"),
    [(None, []), (None, {}), (None, ""), (None, 0), (None, False), (str, []), (str, False)],
    ids=str,
)
def test_a_lookup_that_finds_no_match_lets_the_effect_be_sent(returns, found):
    task, sent = after_a_lost_answer(returns, found, has_landed=False)
    task.run()
    assert sent == ["sent"]


@pytest.mark.parametrize(
    ("returns", "found"),
    [(None, True), (None, [{"id": 1}]), (None, {"id": "m1"}), (str, "m1"), (list[str], ["m1"])],
    ids=str,
)
def test_a_lookup_that_finds_a_match_settles_it(returns, found):
    task, sent = after_a_lost_answer(returns, found, has_landed=True)
    assert (task.run(), sent) == (found if returns else None, ["sent"])


@pytest.mark.parametrize(
    ("returns", "found"),
    [
        (None, {"data": [], "url": "/mails"}),
        (None, filter(None, [])),
        (None, httpx.Response(404)),
        (str, {"data": []}),
        (list[str], []),
        (list[str], (match for match in ())),
        (bool, False),
        (int, 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_lookup_whose_answer_could_mean_either_asks_a_person(returns, found):
    task, sent = after_a_lost_answer(returns, found, has_landed=False)
    with pytest.raises(TaskHeld, match="does not say whether it landed"):
        task.run()
    assert (items_of(task)[0].choices, sent) == (["happened", "did-not-happen"], [])


@pytest.mark.parametrize("result", [0, False, ""])
def test_an_empty_result_counts_from_a_lookup_that_declares_none_for_not_found(result):
    kind = type(result)
    task, sent = after_a_lost_answer(kind, result, has_landed=True, lookup_returns=kind | None)
    assert (task.run(), sent) == (result, ["sent"])


def test_a_business_key_that_a_deploy_adds_stops_a_resend_of_what_another_task_did(shop):
    task, deploy = deployable(shop, "idempotent")
    script(shop, NEVER_LANDS)
    stopped(task)
    deploy(key=lambda order: order, attempts=3)
    keyed = make_tool(shop, "idempotent", key=lambda order: order)
    Local(workflow(name="other")(lambda: keyed("a"))).run()
    with pytest.raises(TaskHeld, match="outcome is unknown"):
        task.resume()
    answer(task, "did-not-happen")
    assert (task.run(), happened(shop)) == ("refund_1", ["a"])


def test_a_check_that_a_deploy_adds_stops_a_resend(shop):
    tools = [make_tool(shop, "idempotent", attempts=1)]
    script(shop, LANDS_THEN_HANGS_UP)
    task = task_of(lambda: tools[-1]("a"))
    stopped(task)
    tools.append(make_tool(shop, "idempotent"))
    tools[-1].requires(lambda order: order != "a")
    with pytest.raises((TaskHeld, TaskFailed)):
        task.resume()
    assert len(shop.requests) == 1
