import asyncio
import threading
import time
from datetime import timedelta

import pytest
from pydantic import BaseModel

from resilience import (
    Backoff,
    Conflict,
    NotDone,
    StepFailed,
    TaskCancelled,
    TaskFailed,
    TaskHeld,
    UsageError,
    agent,
    current,
    parallel,
    sleep,
    tool,
    workflow,
)
from resilience.archive.verification import verify_checkpoints
from resilience.db.database import database
from resilience.db.models import Effect
from resilience.engine.state.ledger import Ledger
from resilience.integrations.http import AsyncHttp, Http
from resilience.monitoring.task_detail import show_step
from resilience.repair.editing import edit_checkpoint
from resilience.testing.servers import free_port
from resilience.testing.shop import Fault
from tests.effects.target import LANDS_THEN_HANGS_UP, NEVER_LANDS, happened, make_tool, script
from tests.support import AT_ONCE, OPERATOR, answer, eventually, items_of, reaches, shown, task_of


def redeploy(task, function):
    task.flow = workflow(name="flow")(function).options(key=shown(task).key)


def test_a_side_effect_outside_a_task_raises(shop):
    with pytest.raises(UsageError, match="no ledger would record it"):
        make_tool(shop)("a")
    assert shop.requests == []


def test_an_effect_costs_two_writes_and_carries_its_key_and_trace(shop, monkeypatch):
    pay, writes, execute = make_tool(shop), [], database().execute

    def counted(statement, *values):
        if "INSERT INTO" in statement or "UPDATE resilience_effect" in statement:
            writes.append(statement)
        return execute(statement, *values)

    task = task_of(lambda: pay("a"))
    monkeypatch.setattr(database(), "execute", counted)
    task.run()
    assert len([one for one in writes if "INTO resilience_task" not in one]) == 2
    [effect], [request] = shown(task).effects, shop.log
    assert (effect.state, effect.verified, effect.key) == ("done", True, request.key)
    assert request.traceparent.split("-")[1] == effect.trace_id == shown(task).trace_id


def test_a_retried_agent_does_not_repeat_its_effect_but_equal_calls_are_each_sent(shop):
    pay = make_tool(shop)

    @agent(backoff=AT_ONCE)
    def clerk() -> list[str]:
        receipts = [pay("a"), pay("a")]
        if current().attempt < 3:
            raise TimeoutError
        return receipts

    task = task_of(lambda: [clerk(), sleep(1.1)][0])
    assert task.run() == ["message_1", "message_2"]
    assert [effect.path for effect in show_step(OPERATOR, task.id, "clerk").effects] == [
        "clerk/pay",
        "clerk/pay#2",
    ]


def test_a_refusal_is_retried_with_the_same_key_and_a_rejection_fails_at_once(shop):
    pay = make_tool(shop)
    script(shop, Fault(429), None, Fault(402))
    with pytest.raises(TaskFailed, match="answered 402"):
        task_of(lambda: [pay("a"), pay("b")]).run()
    assert happened(shop) == ["a"]
    assert shop.requests[0].key == shop.requests[1].key != shop.requests[2].key


@pytest.mark.parametrize("fault", [LANDS_THEN_HANGS_UP, NEVER_LANDS, Fault(503)])
@pytest.mark.parametrize("kind", ["idempotent", "lookup"])
def test_an_unknown_outcome_is_settled_without_a_person(shop, kind, fault):
    pay = make_tool(shop, kind, timeout=1, lands_within=1)
    script(shop, fault)
    assert task_of(lambda: pay("a")).run().endswith("_1")
    assert happened(shop) == ["a"]


def test_not_found_is_not_trusted_while_the_call_could_still_land(shop):
    pay = make_tool(shop, "lookup", lands_within=3_600)
    script(shop, NEVER_LANDS)
    task = task_of(lambda: pay("a")).run_in_background()
    reaches(task, "waiting")
    [request] = shop.requests
    shop.write(request)
    assert task.run() == "label_1"
    assert happened(shop) == ["a"]


@pytest.mark.parametrize(
    ("fault", "choice"),
    [(LANDS_THEN_HANGS_UP, ("happened", "m")), (Fault(500), ("did-not-happen",))],
)
def test_a_plain_tools_unknown_outcome_waits_for_a_person_and_cannot_be_caught(shop, fault, choice):
    pay = make_tool(shop)

    def flow():
        try:
            return pay("a")
        except Exception:
            return pay("fallback")

    script(shop, fault)
    task = task_of(flow)
    for attempt in (task.run, task.resume):
        with pytest.raises(TaskHeld, match="`pay` may have been sent"):
            attempt()
    assert len(shop.requests) == len(items_of(task)) == 1
    item = answer(task, *choice)
    assert (item.effect.arguments, item.effect.key) == ({"order": "a"}, shop.requests[0].key)
    assert task.run() in ("m", "message_1")
    assert happened(shop) == ["a"]


def test_it_happened_can_be_said_before_its_result_is_known(shop):
    pay = make_tool(shop)
    script(shop, LANDS_THEN_HANGS_UP)
    task = task_of(lambda: pay("a")).run_in_background()
    answer(task, "happened")
    with pytest.raises(TaskHeld, match="result cannot be used"):
        task.run()
    answer(task, "happened", "m")
    assert task.run() == "m"


def test_unknown_is_sticky(shop):
    pay = make_tool(shop, "idempotent")
    script(shop, LANDS_THEN_HANGS_UP, Fault(429), Fault(429))
    task = task_of(lambda: pay("a"))
    with pytest.raises(TaskHeld, match="outcome is unknown"):
        task.run()
    assert task.resume() == "refund_1"


def test_a_key_is_not_sent_again_past_its_window(shop):
    pay = make_tool(shop, "idempotent", key_window=timedelta(seconds=10))
    script(shop, LANDS_THEN_HANGS_UP)
    with pytest.raises(TaskHeld):
        task_of(lambda: pay("a")).run()
    assert len(shop.requests) == 1


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_an_answer_after_the_timeout_is_recorded_and_resumes_the_task(flavour):
    release = threading.Event()

    def slow() -> str:
        release.wait()
        return "late"

    async def slow_async() -> str:
        return await asyncio.to_thread(slow)

    pay = tool(name="pay", timeout=1, lands_within=600)(slow if flavour == "sync" else slow_async)
    task = task_of(lambda: pay())
    with pytest.raises(TaskHeld):
        task.run()
    release.set()
    reaches(task, "queued")
    assert (task.run(), items_of(task)) == ("late", [])


def test_a_result_that_does_not_fit_is_still_done_and_kept_raw():
    class Receipt(BaseModel):
        id: str

    calls = []

    @tool
    def pay() -> Receipt:
        calls.append(1)
        return {"receipt_id": 7}

    task = task_of(lambda: pay().id)
    with pytest.raises(TaskHeld, match="happened, but its result cannot be used"):
        task.run()
    assert answer(task, "happened", {"id": "7"}).effect.output == {"receipt_id": 7}
    assert (task.run(), calls) == ("7", [1])


@pytest.mark.parametrize("shape", ["renamed agent", "shifted map", "reordered", "renamed child"])
def test_effects_are_adopted_after_a_deploy(shop, shape):
    pay = make_tool(shop)
    clerk = agent(name="clerk")(lambda order: pay(order))
    teller = agent(name="teller")(lambda order: pay(order))
    child = workflow(name="child")(lambda order: pay(order))
    before, after, expected = {
        "renamed agent": (lambda: clerk("a"), lambda: teller("a"), "a"),
        "shifted map": (
            lambda: clerk.map("ab", limit=1),
            lambda: clerk.map("xyab", limit=1),
            "abxy",
        ),
        "reordered": (lambda: [pay("a"), pay("b")], lambda: [pay("b"), pay("a"), pay("c")], "abc"),
        "renamed child": (lambda: child("a"), lambda: parallel(lambda: child("a")), "a"),
    }[shape]
    task = task_of(lambda: [before(), 1 / 0])
    with pytest.raises(TaskFailed):
        task.run()
    redeploy(task, after)
    task.resume()
    assert happened(shop) == list(expected)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("keep", ["a", "b"]), ("undo", ["a", "-a", "b"]), ("undone-by-hand", ["a", "b"])],
)
@pytest.mark.parametrize("through", ["tool", "child"])
def test_an_edit_that_changes_an_effect_holds_the_task_before_anything_is_sent(
    shop, choice, expected, through
):
    pay, pick = make_tool(shop, undo=True), agent(name="pick")(lambda: "a")
    child = workflow(name="child")(lambda order: pay(order))
    task = task_of(lambda: (pay if through == "tool" else child)(pick()))
    task.run()
    edit_checkpoint(OPERATOR, task.id, "pick", {".": "b"}, "the wrong order")
    done = "sent" if through == "tool" else "started"
    with pytest.raises(TaskHeld, match=f"was already {done}"):
        task.run()
    assert happened(shop) == ["a"]
    assert answer(task, choice).facts == {"order": "b"}
    task.run()
    assert happened(shop) == expected


def test_a_task_does_not_end_with_an_effect_that_its_last_pass_left_out(shop):
    pay, pick = make_tool(shop), agent(name="pick")(lambda: True)

    @agent
    def clerk(wanted: bool) -> None:
        if wanted:
            pay("a")

    task = task_of(lambda: [clerk(pick()), sleep(1.1)])
    task.run()
    with pytest.raises(Conflict, match="side effect that was sent"):
        edit_checkpoint(OPERATOR, task.id, "pay", {".": "x"}, "no")
    edit_checkpoint(OPERATOR, task.id, "pick", {".": False}, "not covered")
    for attempt in (task.run, task.resume):
        with pytest.raises(TaskHeld, match="finished without calling it"):
            attempt()
    assert answer(task, "keep").choices == ["keep", "undone-by-hand"]
    task.run()


def test_an_agent_that_words_its_effect_differently_on_a_retry_is_stopped(shop):
    pay = make_tool(shop)

    @agent(backoff=AT_ONCE)
    def clerk() -> None:
        pay("a", 100 * current().attempt)
        raise TimeoutError

    with pytest.raises(TaskHeld, match="was already sent"):
        task_of(lambda: clerk()).run()
    assert happened(shop) == ["a"]


def test_the_effect_of_a_failed_agent_is_bypassed_when_the_failure_is_caught(shop):
    pay = make_tool(shop)
    clerk = agent(name="clerk")(lambda: [pay("a"), 1 / 0])

    def flow():
        try:
            clerk()
        except StepFailed:
            pay("b")

    with pytest.raises(TaskHeld, match="`clerk/pay` was already sent"):
        task_of(flow).run()
    assert happened(shop) == ["a"]


def test_a_collected_failure_holds_the_task_once_the_other_items_have_run(shop):
    pay = make_tool(shop)
    clerk = agent(name="clerk")(lambda order: [pay(order), 1 / (order != "a")])
    task = task_of(lambda: [len(clerk.map("ab", limit=1, errors="collect")), pay("after")])
    for attempt in (task.run, task.resume):
        with pytest.raises(TaskHeld, match=r"`clerk\[0\]/pay` was already sent"):
            attempt()
    assert happened(shop) == ["a", "b"]


def test_gathered_effects_wait_for_each_other_on_a_retry(shop):
    pay = make_tool(shop)

    @agent(backoff=AT_ONCE)
    async def clerk() -> None:
        async def old():
            await asyncio.sleep(0.2)
            await pay.aio("old")

        if current().attempt == 1:
            await old()
            raise TimeoutError
        await asyncio.gather(pay.aio("new"), old())

    task_of(lambda: clerk()).run()
    assert happened(shop) == ["old", "new"]


def test_an_attempt_that_timed_out_cannot_take_an_effect_from_its_successor(shop, monkeypatch):
    pay, adopt = make_tool(shop), Ledger.adopt
    successor_began, straggler_ended = threading.Event(), threading.Event()

    def straggle(ledger, scope, *call):
        if scope.attempt != 2:
            return adopt(ledger, scope, *call)
        successor_began.wait()
        try:
            return adopt(ledger, scope, *call)
        finally:
            straggler_ended.set()

    @agent(backoff=AT_ONCE, timeout=1.5)
    def clerk() -> None:
        if current().attempt == 3:
            successor_began.set()
            straggler_ended.wait()
        pay("a")
        if current().attempt == 1:
            raise TimeoutError

    monkeypatch.setattr(Ledger, "adopt", straggle)
    task_of(lambda: clerk()).run()
    assert happened(shop) == ["a"]


def test_volatile_arguments_are_frozen_and_left_out_of_the_comparison():
    sent = []

    @tool(volatile=["nonce", "mail.at"], backoff=AT_ONCE)
    def send(mail: dict[str, float | str], nonce: float) -> None:
        sent.append((mail, nonce))
        if len(sent) == 1:
            raise NotDone from ConnectionError()

    task_of(lambda: [send({"to": "a", "at": time.time()}, time.time()), sleep(1.1)]).run()
    assert sent == [sent[0]] * 2


def test_a_request_edited_during_its_backoff_is_never_sent_in_its_old_form(shop):
    pay, pick = make_tool(shop, backoff=Backoff(3_600, 3_600)), agent(name="pick")(lambda: "old")
    script(shop, Fault(429))
    task = task_of(lambda: pay(pick())).run_in_background()
    reaches(task, "waiting")
    edit_checkpoint(OPERATOR, task.id, "pick", {".": "new"}, "the wrong order")
    task.run()
    assert happened(shop) == ["new"]
    assert shop.requests[0].key != shop.requests[1].key


def test_after_a_cancel_an_unknown_outcome_is_settled_but_never_sent_again(shop):
    pay = make_tool(shop, "idempotent", backoff=Backoff(3_600, 3_600))
    script(shop, NEVER_LANDS)
    task = task_of(lambda: pay("a")).run_in_background()
    reaches(task, "waiting")
    task.handle.cancel()
    answer(task, "did-not-happen")
    with pytest.raises(TaskCancelled):
        task.run()
    assert len(shop.requests) == 1


def test_a_pause_stops_the_next_effect_at_once(shop):
    pay, release = make_tool(shop), threading.Event()
    clerk = agent(name="clerk")(lambda: [release.wait(), pay("a")])
    task = task_of(lambda: clerk()).run_in_background()
    reaches(task, "running")
    task.handle.pause()
    release.set()
    eventually(lambda: shown(task).worker is None)
    assert shop.requests == []


def test_a_damaged_entry_is_never_taken_for_not_done(shop):
    pay = make_tool(shop, "idempotent")
    task = task_of(lambda: [pay("a"), 1 / 0])
    with pytest.raises(TaskFailed):
        task.run()
    Effect.objects.update(state="not_done")
    assert [fault.path for fault in verify_checkpoints(OPERATOR).faults] == ["pay"]
    with pytest.raises(TaskHeld, match="is damaged"):
        task.resume()
    assert len(shop.requests) == 1


def test_the_http_helper_knows_not_sent_from_unknown(shop):
    nowhere, http = Http(f"http://127.0.0.1:{free_port()}"), Http(shop.url)

    def both(second):
        http.post("/messages", json={"order": "first"})
        second()

    async def asynchronous():
        async with AsyncHttp(shop.url) as client:
            await client.post("/refunds", json={"cents": 0})

    def calling(send):
        return task_of(lambda: send())

    def refused():
        raise ConnectionRefusedError

    for body, state in (
        (lambda: nowhere.post("/refunds"), "not_done"),
        (asynchronous, "not_done"),
        (lambda: both(lambda: http.post("/refunds", json={"cents": 0})), "unknown"),
        (lambda: both(refused), "unknown"),
    ):
        task = calling(tool(name="send", attempts=1)(body))
        with pytest.raises(TaskFailed if state == "not_done" else TaskHeld):
            task.run()
        assert shown(task).effects[0].state == state
    assert shop.requests[2].key == f"{shop.requests[1].key}-2"
