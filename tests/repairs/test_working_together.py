"""What the editor, the inbox and the schedules tell a person about other people's changes."""

from typing import Annotated

import pytest
from pydantic import BaseModel, field_validator

from resilience import Conflict, InvalidValue, SecondApprover, agent, tool, workflow
from resilience.access.actors import Actor, Role
from resilience.errors import NotFound, StaleRevision
from resilience.monitoring.task_list import list_tasks
from resilience.repair.edit_merging import merge_edit
from resilience.repair.editing import edit_checkpoint, preview_edit
from resilience.repair.inbox import recent_decisions
from resilience.repair.rewind import rewind_task
from resilience.repair.second_approver import approve_proposal, list_proposals, reject_proposal
from resilience.repair.task_actions import cancel_task, pause_task
from resilience.workflows import schedules
from resilience.workflows.workflow_actions import pause_workflow, release_workflow, show_workflow
from tests.support import COLLEAGUE, OPERATOR, answer, items_of, publish, reaches, task_of

pytestmark = pytest.mark.only_on("postgres")


class Line(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def is_round(cls, cents):
        if cents % 5:
            raise ValueError("must be a multiple of 5")
        return cents


class Bill(BaseModel):
    lines: list[Line | str]
    discount: Annotated[int, SecondApprover] = 0


@pytest.fixture
def billed():
    @agent
    def bill() -> Bill:
        return Bill(lines=[Line(cents=5), Line(cents=10)])

    task = task_of(lambda: bill().discount)
    task.run()
    return task


def edit(task, changes, by=OPERATOR, step="bill", then="hold"):
    return edit_checkpoint(by, task.id, step, changes, "a correction", then=then)


def test_the_error_of_a_types_own_validator_names_its_field(billed):
    problems = preview_edit(OPERATOR, billed.id, "bill", {"lines[1].cents": 7}).problems
    assert ("lines[1].cents", "`lines[1].cents`: must be a multiple of 5") in [
        (one.field, one.message) for one in problems
    ]


def test_a_merge_tells_a_rewind_from_the_edit_before_it(billed):
    edit(billed, {"lines[0].cents": 15})
    rewind_task(COLLEAGUE, billed.id, "bill", "start over", hold=True)
    mine = {"lines": [{"cents": 5}, {"cents": 10}, "tip"], "discount": 0}
    merged = merge_edit(OPERATOR, billed.id, "bill", mine, 1)
    assert [(one.state, one.author, one.reason) for one in merged.revisions] == [
        ("done", "dana", "a correction"),
        ("void", "sam", "start over"),
    ]
    assert merged.value["lines"] == [{"cents": 15}, {"cents": 10}, "tip"]


def test_a_proposal_is_outdated_when_its_approval_would_be_refused(billed):
    def outdated():
        return {one.id: one.is_outdated for one in list_proposals(OPERATOR).results}

    first, second = (edit(billed, {"discount": n}).proposal for n in (1, 2))
    assert outdated() == {first: False, second: False}
    approve_proposal(COLLEAGUE, first)
    assert outdated() == {second: True}
    reject_proposal(COLLEAGUE, second, "too late")
    # Earlier tests' entries stay in the audit log.
    own = [one for one in recent_decisions(OPERATOR) if one.task == billed.id]
    assert [(one.choice, one.reason) for one in own] == [
        ("rejected", "too late"),
        ("approved", ""),
    ]

    for who in (OPERATOR, COLLEAGUE):
        with pytest.raises(Conflict, match="waits in the inbox"):
            rewind_task(who, billed.id, "bill", hold=True)
    newer, older = outdated()
    assert outdated() == {older: False, newer: False}
    approve_proposal(COLLEAGUE, older)
    assert outdated() == {newer: True}


def test_a_proposal_for_a_cancelled_task_is_outdated(billed):
    edit(billed, {"lines[0].cents": 15})
    edit(billed, {"discount": 1})
    cancel_task(OPERATOR, billed.id)
    assert [one.is_outdated for one in list_proposals(OPERATOR).results] == [True]


@pytest.mark.parametrize("keep_parent", [True, False])
def test_an_approved_edit_reaches_the_parent_unless_its_author_chose_otherwise(keep_parent):
    @agent
    def bill() -> Bill:
        return Bill(lines=[])

    @workflow
    def child() -> int:
        return bill().discount

    parent = task_of(lambda: child() + 1)
    parent.run()
    [started] = list_tasks(OPERATOR, parent=parent.id).results
    proposed = edit_checkpoint(
        OPERATOR, started.id, "bill", {"discount": 5}, "loyal", keep_parent=keep_parent
    )
    approve_proposal(COLLEAGUE, proposed.proposal)
    assert parent.run() == (1 if keep_parent else 6)


def test_an_item_says_when_its_task_is_paused_and_its_facts_are_out_of_date():
    paid = []

    @agent
    def price() -> int:
        return 500

    @tool(approval=lambda cents: True)
    def pay(cents: int) -> None:
        paid.append(cents)

    def item():
        [one] = items_of(task)
        return one.facts, one.paused, one.outdated_by

    task = task_of(lambda: pay(price())).run_in_background()
    reaches(task, "waiting")
    assert item() == ({"cents": 500}, "", "")
    pause_task(OPERATOR, task.id, "checking")
    assert item() == ({"cents": 500}, "Paused by dana: checking", "")
    pause_workflow(OPERATOR, "flow")
    edit(task, {".": 300}, by=COLLEAGUE, step="price", then="resume")
    assert item() == ({"cents": 500}, "The workflow `flow` is paused.", "sam")

    answer(task, "approve")
    release_workflow(OPERATOR, "flow")
    task.run_in_background()
    reaches(task, "waiting")
    assert (item(), paid) == (({"cents": 300}, "", ""), [])


@pytest.fixture
def digest():
    @workflow
    def digest(team: str) -> str:
        return team

    publish(digest)


def save(name="daily", **changes):
    fields = {"workflow": "digest", "cron": "0 9 * * *", "input": {"team": "ops"}, **changes}
    schedules.save_schedule(OPERATOR, name, **fields)
    return schedules.show_schedule(OPERATOR, name).version


def test_a_schedule_is_changed_only_from_the_version_that_was_read(digest):
    read = save()
    latest = save(cron="0 8 * * *", based_on=read)
    for change in (
        lambda: save(zone="Asia/Tokyo", based_on=read),
        lambda: schedules.switch_schedule(OPERATOR, "daily", False, based_on=read),
        lambda: schedules.remove_schedule(OPERATOR, "daily", based_on=read),
    ):
        with pytest.raises(StaleRevision, match=r"runs at `0 8 \* \* \*` in UTC"):
            change()
    assert schedules.show_schedule(Actor("vi", Role.VIEWER), "daily").version == ""
    schedules.remove_schedule(OPERATOR, "daily", based_on=latest)
    with pytest.raises(NotFound):
        save(based_on=latest)


@pytest.mark.parametrize("field", ["name", "cron", "zone"])
def test_a_refused_schedule_names_the_field(digest, field):
    with pytest.raises(InvalidValue) as refusal:
        save(**{field: "Daily report"})
    assert refusal.value.field == field


def test_a_release_ends_only_the_pause_that_was_read(digest):
    pause_workflow(OPERATOR, "digest", "a deploy")
    read = show_workflow(OPERATOR, "digest").pause_version
    release_workflow(COLLEAGUE, "digest", based_on=read)
    pause_workflow(COLLEAGUE, "digest", "an outage")
    with pytest.raises(StaleRevision, match=r"sam paused `digest`\. an outage"):
        release_workflow(OPERATOR, "digest", based_on=read)
    assert show_workflow(OPERATOR, "digest").paused.reason == "an outage"
