import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from resilience import (
    Conflict,
    Holds,
    InvalidValue,
    Locked,
    SecondApprover,
    agent,
    llm,
    tool,
    workflow,
)
from resilience.access.actors import Actor, Role
from resilience.access.audit import list_audit
from resilience.access.tokens import actor_for_token, create_token
from resilience.access.users import save_user
from resilience.archive.verification import verify_checkpoints
from resilience.errors import Forbidden, NotFound
from resilience.monitoring.task_detail import show_step
from resilience.repair.editing import edit_checkpoint, preview_edit, restore_revision
from resilience.repair.second_approver import approve_proposal, list_proposals, reject_proposal
from resilience.repair.task_actions import cancel_task
from tests.support import (
    ADMIN,
    COLLEAGUE,
    OPERATOR,
    Local,
    reaches,
    shown,
    step_paths,
    stopped,
    task_of,
)


class Item(BaseModel):
    sku: Annotated[str, Locked]
    cents: int = Field(ge=0)


class Verdict(BaseModel):
    items: list[Item]
    refund: Annotated[int, SecondApprover]
    note: str


def edit(task, step, changes, by=OPERATOR, **options):
    return edit_checkpoint(by, task.id, step, changes, "a correction", **options)


@pytest.fixture
def claim():
    calls = []

    @agent
    def assess(name: str) -> Verdict:
        calls.append("assess")
        return Verdict(items=[Item(sku="a", cents=5)], refund=10, note=f"for {name}")

    @agent
    def word(note: str) -> str:
        calls.append("word")
        return note.upper()

    @agent
    def sign_off() -> str:
        calls.append("sign_off")
        return "regards"

    @tool
    def pay(cents: int) -> None:
        calls.append(f"pay {cents}")

    @workflow
    def settle(name: str) -> str:
        verdict = assess(name)
        pay(verdict.refund)
        return f"{word(verdict.note)}, {sign_off()}"

    task = Local(settle, "Ann")
    task.run()
    calls.clear()
    task.calls = calls
    return task


def test_a_preview_shows_the_change_what_may_rerun_and_what_was_sent(claim):
    preview = preview_edit(OPERATOR, claim.id, "assess", {"note": "new", "items[0].cents": -1})
    assert [(c.field, c.before, c.after) for c in preview.changes] == [
        ("items[0].cents", "5", "-1"),
        ("note", '"for Ann"', '"new"'),
    ]
    assert [problem.field for problem in preview.problems] == ["items[0].cents"]
    assert [(s.path, s.uses_it) for s in preview.reach.steps] == [
        ("word", True),
        ("sign_off", False),
    ]
    assert [effect.arguments for effect in preview.reach.effects] == [{"cents": 10}]
    assert preview_edit(OPERATOR, claim.id, "word", {".": "x"}).reach.effect_count == 0
    assert shown(claim).steps[0].revision == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"items[0].sku": "b"},
        {"items": []},
        {"items": [{"sku": "a", "cents": 5}, {"sku": "z", "cents": 1}]},
        {".": {"items": [{"sku": "b", "cents": 5}], "refund": 10, "note": ""}},
    ],
)
def test_a_locked_field_cannot_be_changed_by_any_route(claim, changes):
    with pytest.raises(InvalidValue, match=r"sku` is locked"):
        edit(claim, "assess", changes)
    assert edit(claim, "assess", {"items[0].cents": 6}).revision == 2


def test_a_mark_is_not_got_round_through_the_models_answer(model):
    model.when("locked", '{"sku": "a", "cents": 5}')
    model.when("guarded", "five")

    @agent
    def locked() -> Item:
        return llm.ask("locked", output=Item)

    @agent
    def guarded() -> Annotated[str, SecondApprover]:
        return llm.ask("guarded")

    task = task_of(lambda: [locked().sku, guarded()])
    task.run()
    with pytest.raises(Conflict, match="has a locked field"):
        edit(task, "locked/llm", {"text": "{}"})
    assert edit(
        task, "guarded/llm", {".": show_step(OPERATOR, task.id, "guarded/llm").revisions[0].output}
    ).proposal
    assert "x-locked" not in str(model.requests)


def test_a_guarded_edit_waits_for_someone_else(claim):
    proposed = edit(claim, "assess", {"refund": 20}, then="hold")
    assert (proposed.revision, claim.status()) == (None, "succeeded")
    [waiting] = list_proposals(COLLEAGUE).results
    assert (waiting.before, waiting.after) == ({"refund": 10}, {"refund": 20})
    with pytest.raises(Forbidden, match="second person"):
        approve_proposal(OPERATOR, proposed.proposal)

    approve_proposal(COLLEAGUE, proposed.proposal)
    latest = show_step(OPERATOR, claim.id, "assess").revisions[0]
    assert (latest.output["refund"], latest.author, claim.status()) == (20, "dana", "held")
    assert "Approved by sam" in latest.reason
    with pytest.raises(Conflict, match="already approved"):
        reject_proposal(OPERATOR, proposed.proposal)
    assert restore_revision(OPERATOR, claim.id, "assess", 1, "back").proposal


def test_a_person_and_their_tokens_cannot_approve_each_other(claim):
    def token_of(maker, **options):
        return actor_for_token(create_token(maker, "admin", "script", **options))

    for name in ("dana", "sam"):
        save_user(ADMIN, name, "admin")
    own = token_of(Actor("dana", Role.ADMIN))
    all_dana = (OPERATOR, own, token_of(own), token_of(Actor.local(), owner="dana"))
    for author in all_dana:
        proposed = edit(claim, "assess", {"refund": 20}, by=author, then="hold")
        for approver in all_dana:
            with pytest.raises(Forbidden, match="proposed by dana, and needs a second person"):
                approve_proposal(approver, proposed.proposal)
    assert approve_proposal(token_of(Actor.local(), owner="sam"), proposed.proposal).revision == 2
    with pytest.raises(NotFound, match="no user 'dan'"):
        token_of(own, owner="dan")


def test_a_proposal_is_dropped_if_its_step_has_changed(claim):
    proposed = edit(claim, "assess", {"refund": 20})
    edit(claim, "assess", {"note": "newer"}, by=COLLEAGUE)
    with pytest.raises(Conflict, match="has changed since"):
        approve_proposal(COLLEAGUE, proposed.proposal)
    assert list_proposals(OPERATOR).results == []
    assert claim.run() == "NEWER, regards"


def test_a_correction_of_the_record_runs_nothing(claim):
    edit(claim, "assess", {"note": "as it should have been"}, then="record")
    task = shown(claim)
    assert (task.status, task.output) == ("succeeded", "FOR ANN, regards")
    assert task.steps[0].output["note"] == "as it should have been"
    entry = list_audit(OPERATOR, task=claim.id).results[0]
    assert (entry.actor, entry.action, entry.reason) == ("dana", "correct", "a correction")
    assert (entry.before, entry.after) == ({"note": "for Ann"}, {"note": "as it should have been"})

    edit(claim, "assess", {"note": "held"}, then="hold")
    with pytest.raises(Conflict, match="has not ended"):
        edit(claim, "assess", {"note": "x"}, then="record")
    cancel_task(OPERATOR, claim.id)
    assert edit(claim, "assess", {"note": "x"}, then="record").revision == 4
    assert (claim.status(), claim.calls) == ("cancelled", [])


def test_any_revision_can_be_restored_and_none_is_lost(claim):
    for note in ("second", "third"):
        edit(claim, "assess", {"note": note})
        claim.run()
    restore_revision(COLLEAGUE, claim.id, "assess", 1, "it was right")
    assert claim.run() == "FOR ANN, regards"
    notes = [one.output["note"] for one in show_step(OPERATOR, claim.id, "assess").revisions]
    assert notes == ["for Ann", "third", "second", "for Ann"]
    assert claim.calls == ["word"] * 3
    with pytest.raises(Conflict, match="at revision 4, not 3"):
        restore_revision(OPERATOR, claim.id, "assess", 2, "late", latest=3)


def test_the_input_is_edited_like_a_checkpoint(claim):
    with pytest.raises(InvalidValue, match="`name`"):
        edit(claim, "@input", {"name": 3})
    edit(claim, "@input", {"name": "Bo"})
    # With its key and its first input, as its caller would ask again.
    assert claim.run() == "FOR BO, regards"
    assert claim.calls == ["assess", "word"]
    assert step_paths(claim) == ["assess", "pay", "word", "sign_off"]
    assert shown(claim).step_count == 4

    restore_revision(OPERATOR, claim.id, "@input", 1, "the first was right")
    assert (claim.run(), shown(claim).input) == ("FOR ANN, regards", {"name": "Ann"})
    assert verify_checkpoints(OPERATOR, claim.id).faults == []


def test_a_declared_value_holds_the_task_until_it_is_changed():
    class Draft(BaseModel):
        review_status: Annotated[Literal["in_review", "approved"], Holds("in_review")]

    published = []

    @agent
    def write() -> list[Draft]:
        return [Draft(review_status="approved"), Draft(review_status="in_review")]

    task = task_of(lambda: published.append(len(write())))
    assert '`[1].review_status` is "in_review"' in stopped(task)
    task.handle.resume()
    assert "in_review" in stopped(task)
    assert (published, shown(task).step) == ([], "write")
    edit(task, "write", {"[1].review_status": "approved"})
    task.run()
    assert published == [2]


def test_editing_a_running_task_stops_it_before_its_next_effect():
    sent, entered, gate = [], threading.Event(), threading.Event()

    @agent
    def price() -> int:
        return 5

    @agent
    def ponder(cents: int) -> int:
        entered.set()
        gate.wait(30)
        return cents

    @tool
    def charge(cents: int) -> None:
        sent.append(cents)

    task = task_of(lambda: charge(ponder(price()))).run_in_background()
    assert entered.wait(30)
    edit(task, "price", {".": 7})
    gate.set()
    reaches(task, "succeeded")
    assert sent == [7]
