from collections import Counter
from datetime import date

import pytest
from pydantic import BaseModel, Field, field_validator

from resilience import Conflict, InvalidValue, NotFound, TaskFailed, TaskHeld, agent, workflow
from resilience.access.actors import Actor, Role
from resilience.archive.verification import verify_checkpoints
from resilience.db.models import Checkpoint
from resilience.errors import Forbidden
from resilience.monitoring.task_detail import show_step
from resilience.repair.editing import EditResult, edit_checkpoint
from resilience.repair.task_actions import resume_task
from tests.support import OPERATOR, Local, shown


class Verdict(BaseModel):
    cents: int = Field(ge=0)
    notes: list[str] = []
    due: date | None = None

    @field_validator("cents")
    @classmethod
    def not_unlucky(cls, cents):
        assert cents != 13, "unlucky"
        return cents


@pytest.fixture
def calls():
    return Counter()


@pytest.fixture
def task(calls):
    def counted(function):
        def count(*args, **kwargs):
            calls[function.__name__] += 1
            return function(*args, **kwargs)

        count.__dict__["__wrapped__"] = function
        count.__annotations__ = function.__annotations__
        return agent(name=function.__name__)(count)

    @counted
    def rate() -> int:
        return 10

    @counted
    def assess() -> Verdict:
        return Verdict(cents=5 * rate(), notes=["ok"])

    @counted
    def pay(verdict: Verdict) -> int:
        return verdict.cents

    @counted
    def file(notes: list[str]) -> str:
        return "+".join(notes)

    @counted
    def escalate() -> str:
        return "escalated"

    @workflow
    def settle() -> list[int | str]:
        verdict = assess()
        return [pay(verdict), file(verdict.notes) if verdict.cents < 1_000 else escalate()]

    local = Local(settle)
    assert local.run() == [50, "ok"]
    calls.clear()
    return local


def edit(task, step, changes, **options):
    return edit_checkpoint(OPERATOR, task.id, step, changes, "it was wrong", **options)


def test_an_edit_is_a_signed_revision_and_reruns_only_what_it_reaches(task, calls):
    assert edit(task, "assess", {"cents": 70}) == EditResult("assess", 2)
    assert task.run() == [70, "ok"]
    assert calls == {"pay": 1}
    new, old = show_step(OPERATOR, task.id, "assess").revisions
    assert (new.author, new.reason, new.problem) == ("dana", "it was wrong", "")
    assert (new.output["cents"], old.output["cents"]) == (70, 50)
    assert show_step(OPERATOR, task.id, "pay").revisions[0].input_changes == ["verdict.cents"]
    assert verify_checkpoints(OPERATOR).faults == []


def test_an_edit_can_take_another_branch(task):
    edit(task, "assess", {"cents": 5_000, "notes[0]": "large"})
    assert task.run() == [5_000, "escalated"]
    assert {step.path: step.status for step in shown(task).steps}["file"] == "unreached"


def test_editing_an_inner_step_reruns_the_agent_around_it(task, calls):
    assert edit(task, "rate", {".": 20}) == EditResult("assess/rate", 2)
    assert task.run() == [100, "ok"]
    assert calls == {"assess": 1, "pay": 1}


def test_an_edit_inside_an_edited_step_is_refused(task):
    edit(task, "assess", {"cents": 70})
    with pytest.raises(Conflict, match="inside `assess`"):
        edit(task, "rate", {".": 20})


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"cents": "many"}, "`cents` must be a whole number"),
        ({"cents": -1}, "`cents` is less than the minimum"),
        ({"cents": 13}, "unlucky"),
        ({"cnets": 1}, "'cnets' was unexpected"),
        ({"due": "soon"}, "`due` is not a 'date'"),
        ({"notes[4]": "x"}, "no field"),
        ({"cents": float("inf")}, "`cents` is inf"),
        ({".": {}}, "'cents' is a required property"),
        ({}, "changes nothing"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(task, changes, problem):
    with pytest.raises(InvalidValue, match=problem):
        edit(task, "assess", changes)
    assert task.status() == "succeeded"
    assert not Checkpoint.objects.filter(revision=2).exists()


def test_an_edit_needs_a_role_a_reason_a_step_and_the_latest_revision(task):
    with pytest.raises(Forbidden):
        edit_checkpoint(Actor("vic", Role.VIEWER), task.id, "pay", {".": 1}, "why not")
    with pytest.raises(InvalidValue, match="reason must not be empty"):
        edit_checkpoint(OPERATOR, task.id, "pay", {".": 1}, " ")
    with pytest.raises(NotFound, match=r"no step `nope`\. Its steps: .*assess"):
        edit(task, "nope", {".": 1})
    edit(task, "pay", {".": 1}, revision=1, then="hold")
    with pytest.raises(Conflict, match="at revision 2, not 1"):
        edit(task, "pay", {".": 2}, revision=1)
    assert task.status() == "held"


@pytest.mark.parametrize(("choice", "paid"), [("keep", 1), ("rerun", 70)])
def test_an_edit_whose_input_has_changed_holds_the_task_for_a_choice(task, choice, paid):
    edit(task, "pay", {".": 1})
    edit(task, "assess", {"cents": 70})
    for attempt in (task.run, task.resume):
        with pytest.raises(TaskHeld, match="dana edited `pay`, and its input has changed"):
            attempt()
    if choice == "keep":
        edit(task, "pay", {})
    else:
        resume_task(OPERATOR, task.id, rerun=["pay"])
    assert task.run() == [paid, "ok"]


def test_running_a_step_again_runs_the_steps_inside_it_again(task, calls):
    resume_task(OPERATOR, task.id, rerun=["assess"])
    assert task.run() == [50, "ok"]
    assert calls == {"assess": 1, "rate": 1}


def test_an_operator_can_supply_the_output_of_a_failed_step():
    @agent
    def assess() -> Verdict:
        raise ValueError("the model is gone")

    task = Local(workflow(name="flow")(lambda: assess().cents))
    with pytest.raises(TaskFailed):
        task.run()
    edit(task, "assess", {"cents": 9})
    assert task.run() == 9
