"""An edit that needed two people cannot be discarded by one."""

from typing import Annotated

import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from console.cli import repair as commands
from resilience import Conflict, SecondApprover, TaskHeld, agent, tool, workflow
from resilience.access.actors import Actor, Role
from resilience.access.tokens import actor_for_token, create_token
from resilience.access.users import disable_user, save_user
from resilience.db.models import Task
from resilience.errors import Forbidden
from resilience.fallback_rules.rule_editing import set_level
from resilience.monitoring.task_detail import show_step
from resilience.repair import bulk_jobs
from resilience.repair.bulk_jobs import advance_jobs
from resilience.repair.editing import edit_checkpoint, preview_edit, restore_revision
from resilience.repair.fork import fork_task
from resilience.repair.plans import PlanChanged
from resilience.repair.redo_degraded import redo_task
from resilience.repair.rewind import rewind_task
from resilience.repair.second_approver import approve_proposal, list_proposals, reject_proposal
from resilience.repair.task_actions import resume_task
from resilience.testing.faults import inject
from tests.support import ADMIN, COLLEAGUE, OPERATOR, Local, steer, task_of


class Verdict(BaseModel):
    refund: Annotated[int, SecondApprover]
    note: str


def edit(task_id, step, changes, by=OPERATOR, then="hold"):
    return edit_checkpoint(by, task_id, step, changes, "a correction", then=then)


def refund_in(task_id):
    output = show_step(OPERATOR, task_id, "review/assess").revisions[0].output
    return output and output["refund"]


def declare():
    @agent
    def read() -> str:
        return "letter"

    read.fallback("path", name="skim")(lambda: "skimmed")

    @agent
    def assess(text: str) -> Verdict:
        return Verdict(refund=900, note=text)

    @agent
    def review(text: str) -> int:
        return assess(text).refund

    @agent
    def word(cents: int) -> str:
        return f"pay {cents}"

    @workflow
    def settle(name: str) -> str:
        return word(review(read()))

    return read, settle


def cut_the_refund(task_id):
    approve_proposal(COLLEAGUE, edit(task_id, "review/assess", {"refund": 20}).proposal)


@pytest.fixture
def claim():
    """It has finished degraded, after two people cut its refund from 900 to 20."""
    read, settle = declare()
    task = Local(settle, "Ann")
    with inject("quota", into=read):
        task.run()
    cut_the_refund(task.id)
    assert task.resume() == "pay 20"
    return task


ROUTES = {
    "run again": lambda task: resume_task(OPERATOR, task, rerun=["assess"]),
    "run the step around it again": lambda task: resume_task(OPERATOR, task, rerun=["review"]),
    "run an earlier step again": lambda task: resume_task(OPERATOR, task, rerun=["read"]),
    "rewind": lambda task: rewind_task(OPERATOR, task, "assess"),
    "rewind to the start": lambda task: rewind_task(OPERATOR, task, "@input", hold=True),
    "redo": lambda task: redo_task(OPERATOR, task),
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_action_that_could_discard_it_waits_for_a_second_person(claim, route):
    for _ in range(2):
        with pytest.raises(Conflict, match=r"two people approved.* waits in the inbox"):
            ROUTES[route](claim.id)
    assert (claim.status(), refund_in(claim.id)) == ("succeeded", 20)
    [waiting] = list_proposals(COLLEAGUE).results
    assert [(one.task, one.path) for one in waiting.at_risk] == [(claim.id, "review/assess")]
    with pytest.raises(Forbidden, match="second person"):
        approve_proposal(OPERATOR, waiting.id)

    assert {"review", "word"} <= {one.path for one in waiting.plan.steps}
    approve_proposal(COLLEAGUE, waiting.id, plan_version=waiting.plan.version)
    assert claim.status() == ("held" if "start" in route else "queued")
    assert list_proposals(COLLEAGUE).results == []


def test_two_people_can_discard_it_and_one_cannot_bring_it_back(claim):
    with pytest.raises(Conflict):
        rewind_task(OPERATOR, claim.id, "assess", hold=True)
    approve_proposal(COLLEAGUE, list_proposals(COLLEAGUE).results[0].id)
    assert restore_revision(OPERATOR, claim.id, "assess", 2, "after all").proposal
    assert claim.resume() == "pay 900"
    resume_task(OPERATOR, claim.id, rerun=["assess"])


@pytest.mark.parametrize(
    ("step", "changes"),
    [("read", {".": "other"}), ("@input", {"name": "Bo"}), ("review", {".": 9})],
)
def test_an_edit_before_or_around_it_waits_for_a_second_person(claim, step, changes):
    assert preview_edit(OPERATOR, claim.id, step, changes).needs_approval
    assert edit(claim.id, step, changes).proposal
    assert edit(claim.id, step, changes, then="record").proposal
    assert claim.run() == "pay 20"


def test_one_person_cannot_apply_it_to_another_input(claim):
    approve_proposal(COLLEAGUE, edit(claim.id, "read", {".": "other"}).proposal)
    with pytest.raises(TaskHeld, match="its input has changed"):
        claim.resume()
    with pytest.raises(Conflict, match="two people"):
        resume_task(OPERATOR, claim.id, rerun=["assess"])
    approve_proposal(COLLEAGUE, edit(claim.id, "assess", {}).proposal)
    assert claim.resume() == "pay 20"


def test_later_steps_and_other_fields_need_one_person_and_leave_it_protected(claim):
    rewind_task(OPERATOR, claim.id, "word")
    claim.run()
    assert edit(claim.id, "word", {".": "paid"}).revision
    assert edit(claim.id, "assess", {"note": "checked"}).revision
    with pytest.raises(Conflict, match="two people"):
        resume_task(OPERATOR, claim.id, rerun=["assess"])


@pytest.mark.parametrize(("action", "filters"), [("rerun", {"agent": "review"}), ("redo", {})])
def test_a_bulk_job_skips_its_task(claim, action, filters):
    job = bulk_jobs.start_job(OPERATOR, action, filters, "a new prompt", pace=1_000)
    while advance_jobs():
        pass
    [skip] = bulk_jobs.show_job(OPERATOR, job).skips
    assert skip.reason.endswith("needs a second person too.")
    assert (claim.status(), list_proposals(OPERATOR).results) == ("succeeded", [])


def test_a_request_is_dropped_if_another_edit_was_approved_since(claim):
    with pytest.raises(Conflict):
        rewind_task(OPERATOR, claim.id, "assess")
    [waiting] = list_proposals(COLLEAGUE).results
    approve_proposal(COLLEAGUE, edit(claim.id, "assess", {"refund": 30}).proposal)
    with pytest.raises(Conflict, match="has changed since that rewind"):
        approve_proposal(COLLEAGUE, waiting.id)
    assert refund_in(claim.id) == 30


@pytest.mark.only_on("sqlite")
def test_an_edit_is_dropped_if_it_could_discard_one_that_was_approved_since(claim):
    earlier = edit(claim.id, "read", {".": "other"}).proposal
    approve_proposal(COLLEAGUE, edit(claim.id, "assess", {"refund": 30}).proposal)
    [waiting] = list_proposals(COLLEAGUE).results
    assert (waiting.id, waiting.is_outdated, waiting.plan) == (earlier, True, None)
    with pytest.raises(Conflict, match="could now discard the edit of `review/assess`"):
        approve_proposal(COLLEAGUE, earlier)
    assert claim.resume() == "pay 30"


@pytest.mark.only_on("sqlite")
def test_an_approval_applies_nothing_if_the_plan_that_it_names_has_changed(claim, monkeypatch):
    monkeypatch.setattr(commands, "connect", lambda: COLLEAGUE)
    [proposal] = {edit(claim.id, "assess", {"refund": 30}, then="resume").proposal for _ in "12"}

    def approve(*options):
        return CliRunner().invoke(commands.edits, ["--approve", proposal, *options])

    seen = approve("--dry-run").output
    assert f"word in task {claim.id}, if its input changes" in seen
    edit(claim.id, "word", {".": "by hand"})
    refusal = approve("--plan", seen.split()[-1]).exception
    assert isinstance(refusal, PlanChanged)
    assert "Edited steps that run again: 0 before, and 1 now" in str(refusal)
    assert (claim.status(), refund_in(claim.id)) == ("held", 20)
    assert approve("--plan", approve("--dry-run").output.split()[-1]).exit_code == 0
    assert refund_in(claim.id) == 30
    assert "already approved. sam decided it" in approve("--dry-run").output


@pytest.mark.only_on("sqlite")
def test_the_plan_of_a_proposed_correction_runs_nothing(claim):
    edit(claim.id, "assess", {"refund": 30}, then="record")
    [waiting] = list_proposals(COLLEAGUE).results
    assert (waiting.plan.steps, waiting.plan.tasks, waiting.plan.outcomes) == ([], [], [])
    approve_proposal(COLLEAGUE, waiting.id, plan_version=waiting.plan.version)
    assert (claim.status(), refund_in(claim.id)) == ("succeeded", 30)


def test_its_copy_in_a_fork_is_protected_too(claim):
    fork = fork_task(OPERATOR, claim.id, "word", hold=True)
    with pytest.raises(Conflict, match="two people"):
        resume_task(OPERATOR, fork, rerun=["assess"])
    Task.objects.filter(id=claim.id).delete()
    with pytest.raises(Conflict, match="two people"):
        rewind_task(OPERATOR, fork, "assess")


def test_it_cannot_be_discarded_through_its_tasks_parent():
    _, settle = declare()
    name = agent(name="name")(lambda: "Ann")
    thank = tool(name="thank", read_only=True)(lambda: "thanks")
    parent = task_of(lambda: [settle(name()), thank()])
    parent.run()
    cut_the_refund(child := Task.objects.get(parent_id=parent.id).pk)
    resume_task(OPERATOR, child)
    assert parent.run() == ["pay 20", "thanks"]
    assert edit(parent.id, "name", {".": "Bo"}).proposal
    assert edit(parent.id, "settle", {".": "pay 900"}).proposal
    with pytest.raises(Conflict, match="two people"):
        rewind_task(OPERATOR, parent.id, "name")
    rewind_task(OPERATOR, parent.id, "thank")


def token_of(maker, **options):
    return actor_for_token(create_token(maker, "operator", "script", **options))


def test_a_token_made_for_someone_else_is_no_second_person_to_its_maker(claim):
    for name in ("mia", "noah"):
        save_user(ADMIN, name, "admin")
    mia = Actor("mia", Role.ADMIN)
    noahs = token_of(mia, owner="noah")
    for author, approver in ((mia, noahs), (noahs, mia)):
        with pytest.raises(Forbidden, match="proposed by mia"):
            approve_proposal(approver, edit(claim.id, "assess", {"refund": 30}, by=author).proposal)


@pytest.mark.parametrize("change", ["disabled", "demoted"])
def test_the_proposals_of_someone_who_loses_access_are_withdrawn(claim, change):
    save_user(ADMIN, change, "operator")
    authors = (Actor(change, Role.OPERATOR), token_of(Actor.local(), owner=change), OPERATOR)
    *theirs, others = (edit(claim.id, "assess", {"refund": 30}, by=one).proposal for one in authors)
    disable_user(ADMIN, change) if change == "disabled" else save_user(ADMIN, change, "viewer")
    assert [one.id for one in list_proposals(COLLEAGUE).results] == [others]
    for proposal in theirs:
        with pytest.raises(Conflict, match="already withdrawn"):
            approve_proposal(COLLEAGUE, proposal)


def test_a_token_with_no_owner_is_no_second_person(claim):
    nobody = token_of(Actor.local())
    proposed = edit(claim.id, "assess", {"refund": 30}).proposal
    with pytest.raises(Forbidden, match="has no owner"):
        approve_proposal(nobody, proposed)
    reject_proposal(OPERATOR, proposed)

    proposed = edit(claim.id, "assess", {"refund": 30}, by=nobody).proposal
    assert approve_proposal(OPERATOR, proposed).proposal == proposed
    with pytest.raises(Forbidden, match="second person"):
        approve_proposal(OPERATOR, proposed)
    assert refund_in(claim.id) == 20
    approve_proposal(COLLEAGUE, proposed)
    assert refund_in(claim.id) == 30


@pytest.mark.parametrize("step", ["assess", "read", "@input"])
def test_a_fork_that_leaves_it_out_waits_for_a_second_person(claim, step):
    with pytest.raises(Conflict, match="waits in the inbox"):
        fork_task(OPERATOR, claim.id, step, repeat_effects=True, hold=True, key="once")
    assert not Task.objects.filter(forked_from=claim.id).exists()
    approve_proposal(COLLEAGUE, list_proposals(COLLEAGUE).results[0].id)
    made = fork_task(OPERATOR, claim.id, step, repeat_effects=True, hold=True, key="once")
    assert Task.objects.get(forked_from=claim.id).pk == made


def test_a_fork_from_a_later_step_cannot_drop_it_while_it_is_in_doubt(claim):
    approve_proposal(COLLEAGUE, edit(claim.id, "read", {".": "other"}).proposal)
    with pytest.raises(TaskHeld):
        claim.resume()
    with pytest.raises(Conflict, match="two people"):
        fork_task(OPERATOR, claim.id, "word")


def test_forcing_a_fallback_on_the_agent_around_an_edit_does_not_drop_the_edit():
    @agent
    def assess() -> int:
        return 900

    @agent
    def review() -> int:
        return assess()

    review.fallback("path", name="full-refund")(lambda: 1_000)
    task = task_of(lambda: review())
    task.run()
    edit(task.id, "review/assess", {".": 5})
    steer(set_level, review, "path")
    assert (task.resume(), task_of(lambda: review()).run()) == (5, 1_000)
