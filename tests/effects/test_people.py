import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, field_validator

from resilience import Conflict, InvalidValue, TaskFailed, agent, ask, parallel
from resilience.access.actors import Actor, Role
from resilience.db.connections import off_thread
from resilience.db.models import Question, Task
from resilience.errors import Forbidden
from resilience.repair.editing import edit_checkpoint
from resilience.repair.inbox import answer_item
from tests.effects.target import happened, make_tool
from tests.support import OPERATOR, answer, eventually, items_of, reaches, shown, task_of

ADMIN = Actor("ada", Role.ADMIN)


class Offer(BaseModel):
    percent: int

    @field_validator("percent")
    @classmethod
    def is_round(cls, percent):
        assert percent % 5 == 0, "not a multiple of five"
        return percent


def test_ask_waits_with_no_slot_for_a_typed_answer_from_the_right_role():
    task = task_of(lambda: ask("What discount?", Offer, facts={"spent": 9}, role="admin").percent)
    reaches(task.run_in_background(), "waiting")
    assert shown(task).worker is None
    with pytest.raises(Forbidden):
        answer(task, "answer", {"percent": 5})
    with pytest.raises(InvalidValue, match="`percent` must be a whole number"):
        answer(task, "answer", {"percent": "some"}, by=ADMIN)
    assert answer(task, "answer", {"percent": 7}, by=ADMIN).facts == {"spent": 9}
    assert "not a multiple of five" in answer(task, "answer", {"percent": 10}, by=ADMIN).prompt
    assert task.run() == 10


def test_ask_gives_its_default_after_its_timeout_or_fails_without_one():
    task = task_of(lambda: [ask("Go?", timeout=0.2, default=True), ask("Sure?", timeout=0.2)])
    with pytest.raises(TaskFailed, match=r"`ask#2` failed: NoAnswer"):
        task.run()
    assert shown(task).steps[0].output is True
    with pytest.raises(Conflict, match="ran out of time"):
        answer_item(OPERATOR, Question.objects.first().pk, "answer", False)


def test_of_people_answering_at_once_one_wins_and_the_others_are_told():
    task = task_of(lambda: ask("Which?", int)).run_in_background()
    [item] = eventually(lambda: items_of(task))

    def attempt(number):
        person = Actor(f"p{number}", Role.OPERATOR)
        try:
            off_thread(lambda: answer_item(person, item.id, "answer", number))
        except Conflict as told:
            return str(told)
        return None

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(attempt, range(6)))
    winner = task.run()
    assert outcomes.pop(winner) is None
    assert set(outcomes) == {f"p{winner} answered item {item.id} first: answer."}


def test_branches_ask_side_by_side_and_a_cancel_withdraws_their_questions():
    task = task_of(lambda: parallel(lambda: ask("One?"), lambda: ask("Two?"))).run_in_background()
    eventually(lambda: len(items_of(task)) == 2)
    answer(task, "answer", True)
    eventually(lambda: task.status() == "waiting" and shown(task).step_count == 1)
    [left] = items_of(task)
    task.handle.cancel()
    with pytest.raises(Conflict, match="withdrawn"):
        answer_item(OPERATOR, left.id, "answer", True)


@pytest.fixture
def claim(shop):
    """A task that wants to pay 50, from two agents deep, and needs an approval from 50 up."""
    pay = make_tool(shop, undo=True, approval=lambda cents: cents >= 50)
    amount = agent(name="amount")(lambda: 50)
    inner = agent(name="inner")(lambda cents: [pay("small", 1), pay("large", cents)])
    outer = agent(name="outer")(lambda cents: inner(cents))
    task = task_of(lambda: [outer(amount()), ask("Close it?")]).run_in_background()
    reaches(task, "waiting")
    assert happened(shop) == ["small"]
    return task


def test_an_approval_allows_one_effect(shop, claim):
    item = answer(claim, "approve")
    assert (item.path, item.facts) == ("outer/inner/pay#2", {"order": "large", "cents": 50})
    eventually(lambda: [item.kind for item in items_of(claim)] == ["ask"])
    assert shown(claim).effects[1].reason == "Approved by dana."
    Task.objects.update(status="failed")
    claim.handle.roll_back()
    with pytest.raises(TaskFailed):
        claim.run()
    claim.handle.resume()
    assert answer(claim.run_in_background(), "reject").kind == "approval"
    with pytest.raises(TaskFailed, match="dana rejected it"):
        claim.run()
    assert happened(shop) == ["small", "large", "-large", "-small", "small"]


@pytest.mark.parametrize("answered_first", [False, True])
def test_changing_50_to_5000_voids_the_approval(shop, claim, answered_first):
    [old] = items_of(claim)
    claim.handle.pause()
    if answered_first:
        answer(claim, "approve")
    edit_checkpoint(OPERATOR, claim.id, "amount", {".": 5_000}, "more")
    reaches(claim.run_in_background(), "waiting")
    assert [item.facts["cents"] for item in items_of(claim)] == [5_000]
    with pytest.raises(Conflict):
        answer_item(OPERATOR, old.id, "approve")
    assert happened(shop) == ["small"]


def test_an_approval_written_straight_into_the_database_counts_for_nothing(shop, claim):
    Question.objects.update(state="answered", choice="approve", answered_by="nobody")
    claim.handle.pause()
    claim.handle.resume()
    reaches(claim.run_in_background(), "waiting")
    assert (len(items_of(claim)), happened(shop)) == (1, ["small"])


def test_a_reviewed_output_goes_on_only_as_it_was_approved():
    calls = []

    @agent(review=lambda text: "refund" in text)
    def draft(text: str) -> str:
        calls.append(text)
        return text

    task = task_of(lambda: [draft("hello"), draft("a refund of 900")]).run_in_background()
    assert answer(task, "reject").facts == "a refund of 900"
    with pytest.raises(TaskFailed, match="rejected"):
        task.run()
    edit_checkpoint(OPERATOR, task.id, "draft#2", {".": "a refund of 90"}, "too much")
    assert answer(task.run_in_background(), "approve").facts == "a refund of 90"
    assert task.run() == ["hello", "a refund of 90"]
    assert len(calls) == 2


def test_a_branch_that_waits_beside_a_busy_one_goes_on_without_running_again():
    runs, answered = [], threading.Event()

    @agent
    def asker() -> None:
        runs.append(1)
        ask("Go?")
        answered.set()

    busy = agent(name="busy")(lambda: answered.wait(60))
    task = task_of(lambda: parallel(asker, busy)).run_in_background()
    eventually(lambda: items_of(task))
    time.sleep(1.5)
    answer(task, "answer", True)
    assert (task.run(), len(runs)) == ((None, True), 1)
