"""A call whose hash has changed is still the same call if today's types read its input the same."""

import asyncio
import copy
import uuid
from datetime import UTC, datetime
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, create_model

from resilience import Holds, KeyConflict, agent, ask, sleep, tool, workflow
from resilience.authoring.functions.registry import registry
from resilience.db.models import Checkpoint, Question, Task
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from resilience.worker import catalog
from resilience.workflows.workflow_actions import start_task
from tests.engine.deploying import Deployed
from tests.support import OPERATOR, answer, items_of
from tests.unit.value_examples import Approved, Change, Decision, Rejected, Risk

NEW_FIELDS = {"coupon": (str | None, None), "id": (uuid.UUID, Field(default_factory=uuid.uuid4))}


def order_with(**fields):
    return create_model("Order", number=(str, ...), **fields)


def test_a_model_that_gains_optional_fields_repeats_no_step_and_asks_nobody_again():
    ran, run = [], uuid.uuid4().hex[:8]

    def release(order_type):
        def step(name):
            def function(order: order_type) -> str:
                ran.append(name)
                return name

            function.__qualname__ = name
            return function

        write, edited = (agent(name=name)(step(name)) for name in ("write", "edited"))
        catalog.save([catalog.describe(edited)])
        charge = tool(name="charge")(step("charge"))
        ship = tool(name="ship", approval=True)(step("ship"))
        child = workflow(name=f"child-{run}")(step("child"))

        def flow() -> list[Any]:
            # Long enough to be stored once, and then as a reference.
            order = order_type(number="n" * 300)
            started = child.start(order)
            done = [write(order), edited(order), write(order), charge(order), ship(order)]
            return [*done, started.id]

        return flow

    task = Deployed(release(order_with()))
    assert Checkpoint.objects.filter(task_id=task.id, path="write#2").get().input_refs
    edit_checkpoint(OPERATOR, task.id, "edited", {".": "by hand"}, "Why")
    task.run()
    [asked] = items_of(task)

    task.deploy(release(order_with(**NEW_FIELDS))).run()
    assert [item.id for item in items_of(task)] == [asked.id]
    answer(task, "approve")
    ended = task.run()
    assert ended.output[:5] == ["write", "by hand", "write", "charge", "ship"], ended.reason
    assert [name for name in ran if name != "child"] == [
        "write",
        "edited",
        "write",
        "charge",
        "ship",
    ]
    assert Task.objects.filter(parent_id=task.id).count() == 1


def test_a_child_that_is_awaited_is_not_started_again_when_its_model_gains_a_field():
    name = f"child-{uuid.uuid4().hex[:8]}"

    def release(order_type):
        @workflow(name=name)
        def child(order: order_type) -> None:
            sleep(3600)

        return lambda: child(order_type(number="1"))

    task = Deployed(release(order_with()))
    assert task.deploy(release(order_with(**NEW_FIELDS))).run().status == "waiting"
    assert Task.objects.filter(parent_id=task.id).count() == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (Approved(why="a"), Rejected(why="a")),
        (Decision(why=""), Decision()),
        (Decision(why="a"), Decision(why="b")),
    ],
)
def test_another_class_or_another_set_field_is_another_input(before, after):
    seen = []

    @agent
    def read(decision: Approved | Decision) -> None:
        seen.append(decision)

    @tool
    def send(decision: Approved | Decision) -> None:
        seen.append("sent")

    def release(decision):
        return lambda: (read(decision), send(decision), sleep(3600))

    assert Deployed(release(before)).deploy(release(after)).run().status == "held"
    assert seen == [before, "sent", after]


def test_a_stored_input_counts_only_if_it_has_the_signed_hash():
    @agent
    def double(number: int) -> int:
        return 2 * number

    task = Deployed(lambda: (double(1), sleep(3600)))
    Checkpoint.objects.filter(task_id=task.id, path="double").update(input='{"number":5}')
    assert task.deploy(lambda: double(5)).run().output == 10


def test_a_business_key_is_shared_with_a_call_from_before_the_model_gained_a_field():
    sent, key = [], uuid.uuid4().hex

    def release(order_type):
        @tool(key=lambda order: order.number)
        def refund(order: order_type) -> str:
            sent.append(order)
            return "done"

        return lambda: refund(order_type(number=key))

    tasks = [Deployed(release(kind)) for kind in (order_with(), order_with(**NEW_FIELDS))]
    assert ([task.status for task in tasks], len(sent)) == (["succeeded"] * 2, 1)


def test_a_fork_warns_of_a_call_that_was_sent_before_the_model_gained_a_field():
    def release(order_type):
        @agent
        def first() -> None:
            pass

        @tool
        def charge(order: order_type) -> None:
            pass

        return lambda: (first(), ask("Go?"), charge(order_type(number="1")))

    task = Deployed(release(order_with()))
    fork = copy.copy(task)
    fork.id = str(fork_task(OPERATOR, task.id, "first", "Why"))
    fork.handle = fork.flow.task(fork.id)
    while task.run().status == "waiting":
        [item] = items_of(task)
        answer(task, *(("approve",) if "approve" in item.choices else ("answer", True)))
    fork.deploy(release(order_with(**NEW_FIELDS))).run()
    answer(fork, "answer", True)
    fork.run()
    assert f"task {task.id} has already sent it" in items_of(fork)[0].prompt


class Booking(BaseModel):
    at: datetime
    seats: set[str]
    notes: list[str] = Field(default_factory=list)
    guests: int = 1


@pytest.mark.parametrize("has_code", [True, False])
def test_a_keys_input_is_the_same_from_rest_and_from_python(monkeypatch, has_code):
    @workflow(name=f"book-{uuid.uuid4().hex[:8]}")
    def book(booking: Booking, urgent: bool = False) -> None:
        pass

    catalog.save([catalog.describe(book)])
    booking = Booking(at=datetime(2027, 1, 1, tzinfo=UTC), seats={"a", "b"})
    given = {"at": "2027-01-01T00:00:00+00:00", "seats": ["b", "a"]}

    def from_rest(key, **arguments):
        with monkeypatch.context() as patch:
            if not has_code:
                patch.setattr(type(registry), "find", lambda *_: None)
            return str(start_task(OPERATOR, book.name, arguments, key=key)[0])

    first = book.options(key="a").start(booking).id
    assert from_rest("a", booking=given) == first
    assert from_rest("a", booking=given | {"guests": 1, "notes": []}, urgent=False) == first
    assert from_rest("b", booking=given) == book.options(key="b").start(booking, False).id
    with pytest.raises(KeyConflict, match=r"`booking\.guests`"):
        from_rest("a", booking=given | {"guests": 2})
    with pytest.raises(KeyConflict, match="`urgent`"):
        from_rest("a", booking=given, urgent=True)


def test_an_id_that_a_deploy_adds_to_a_stored_output_is_the_same_in_every_pass():
    seen = []

    def release(order_type):
        @agent
        def draft() -> order_type:
            return order_type(number="1")

        return lambda: (seen.append(getattr(draft(), "id", None)), sleep(3600))

    task = Deployed(release(order_with())).deploy(release(order_with(**NEW_FIELDS)))
    task.run(), task.run()
    assert seen == [None, seen[1], seen[1]]
    assert seen[1] is not None


def test_a_question_about_a_model_stands_when_the_model_gains_a_field():
    def release(order_type):
        return lambda: [ask("Go?", facts={"order": order_type(number=n)}) for n in "12"]

    task = Deployed(release(order_with()))
    answer(task, "answer", True)
    task.run()
    task.deploy(release(order_with(**NEW_FIELDS))).run()
    answer(task, "answer", False)
    assert task.run().output == [True, False]
    assert Question.objects.filter(task_id=task.id).count() == 2


def test_an_id_that_a_client_left_to_its_default_factory_is_the_same_in_every_pass():
    seen = []

    def flow(change: Change | None = None) -> bool:
        if change:
            seen.append((change.id, change.model_fields_set))
        return ask("Go?")

    task = Deployed(flow)
    catalog.save([catalog.describe(task.flow)])
    task.handle = task.flow.task(start_task(OPERATOR, task.name, {"change": {"email": "a"}})[0])
    task.id = task.handle.id
    task.run()
    answer(task, "answer", True)
    task.run()
    assert seen == [(seen[0][0], {"email"})] * 2


class Review(BaseModel):
    risk: Annotated[str, Holds("high")]


def test_a_value_that_holds_the_task_does_so_whatever_its_class():
    @agent
    def review() -> Review:
        return Review.model_construct(risk=Risk.HIGH)

    assert Deployed(lambda: review()).status == "held"


def test_concurrent_calls_keep_their_results_when_their_model_gains_a_field():
    ran = []

    def release(order_type):
        @tool
        async def charge(order: order_type) -> str:
            ran.append(order.number)
            return order.number

        @agent
        async def write(order: order_type) -> str:
            ran.append(order.number)
            return order.number

        async def flow() -> list[str]:
            calls = [step(order_type(number=n)) for step in (write, charge) for n in "abc"]
            done = await asyncio.gather(*calls)
            await ask.aio("Go?")
            return done

        return flow

    task = Deployed(release(order_with())).deploy(release(order_with(**NEW_FIELDS)))
    answer(task, "answer", True)
    assert (task.run().output, len(ran)) == (list("abcabc"), 6)
