"""Two people who edit and answer at the same time, each in their own browser."""

import time

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from resilience.db.models import Proposal, Question, Task
from resilience.repair.editing import edit_checkpoint, open_checkpoint
from resilience.workflows.workflow_actions import pause_workflow, show_workflow
from tests.apps.flows import billing, exam, payout
from tests.support import COLLEAGUE, OPERATOR, answer, reaches

pytestmark = [pytest.mark.only_on("postgres"), pytest.mark.usefixtures("second_worker")]


@pytest.fixture
def other(chromium, address, link):
    with chromium.new_context(base_url=address) as context:
        page = context.new_page()
        page.goto(link(name="second"))
        yield page


def press_together(*buttons):
    """Click buttons in several browsers at one instant. Returns each page's first notice."""
    handles = [one.element_handle() for one in buttons]
    instant = time.time() * 1000 + 150
    for handle in handles:
        # The browser waits without yielding, so no live update can remove the button meanwhile.
        handle.evaluate(
            "(button, at) => void setTimeout(() => { while (Date.now() < at); button.click(); })",
            instant,
        )
    return [one.page.locator("main [role=alert]").first.inner_text() for one in buttons]


@pytest.fixture
def invoice(address):
    task = billing.start("Ann")
    reaches(task, "held")
    return task


def open_editor(page, task):
    page.goto(f"/tasks/{task.id}/edit/?step=draft_invoice")
    page.get_by_label("Reason").fill("a correction")
    return page.get_by_role("button", name="Save and hold")


def lines_of(task):
    lines = open_checkpoint(OPERATOR, task.id, "draft_invoice").value["lines"]
    return [(one["item"][:4], one["cents"]) for one in lines]


def test_racing_edits_of_different_lines_are_both_kept(page, other, invoice):
    saves = [open_editor(one, invoice) for one in (page, other)]
    page.get_by_role("button", name="Add an item to lines").click()
    page.get_by_label("item", exact=True).nth(2).fill("milk")
    other.get_by_label("cents").first.fill("350")
    notices = press_together(*saves)

    [loser] = [n for n, text in enumerate(notices) if "Revision 2 of" not in text]
    assert "saved revision 2 while you were editing" in notices[loser]
    expect(saves[loser].page.locator(".conflict")).to_have_count(0)
    saves[loser].click()
    expect(saves[loser].page.get_by_role("alert")).to_contain_text("Revision 3 of")
    assert lines_of(invoice) == [("tea", 350), ("cups", 2**53 + 1), ("milk", 1)]


def test_racing_edits_of_one_field_are_marked_as_a_conflict(page, other, invoice):
    saves, typed = [open_editor(one, invoice) for one in (page, other)], ["350", "400"]
    for save, cents in zip(saves, typed, strict=True):
        save.page.get_by_label("cents").first.fill(cents)
    notices = press_together(*saves)

    [loser] = [n for n, text in enumerate(notices) if "conflicts with theirs in 1 place" in text]
    cents = saves[loser].page.get_by_label("cents").first
    expect(cents).to_have_value(typed[loser])
    expect(cents.locator("..").locator(".conflict")).to_contain_text(f"Theirs: {typed[1 - loser]}")
    assert lines_of(invoice)[0] == ("tea", int(typed[1 - loser]))

    editor = saves[loser].page
    editor.get_by_role("button", name="Add an item to lines").click()
    expect(editor.get_by_label("cents")).to_have_count(3)
    editor.get_by_role("button", name="JSON").click()
    expect(editor.get_by_label("JSON", exact=True)).to_be_visible()
    expect(editor.locator(".conflict")).to_contain_text("lines[0].cents")
    editor.get_by_role("button", name="Form", exact=True).click()
    expect(cents.locator("..").locator(".conflict")).to_contain_text(f"Yours: {typed[loser]}")


def test_a_second_approver_confirms_only_the_plan_that_they_were_shown(page, other, invoice):
    save = open_editor(other, invoice)
    other.get_by_label("discount", exact=True).fill("5")
    with other.expect_request(lambda one: one.is_navigation_request()) as sent:
        save.click()
    headers = {
        "content-type": sent.value.headers["content-type"],
        "origin": sent.value.headers["origin"],
    }
    again = other.request.post(sent.value.url, data=sent.value.post_data, headers=headers)
    assert ("already been sent" in again.text(), Proposal.objects.count()) == (True, 1)

    page.goto("/inbox/")
    expect(page.locator(".item")).to_contain_text("No side effect is undone or sent again.")
    Task.objects.filter(id=invoice.id).update(status="failed")
    # A live update brings the new plan to the page, but the form still names the first one.
    edit_checkpoint(COLLEAGUE, invoice.id, "draft_invoice", {"discount": 6}, "another proposal")
    expect(page.locator(".item")).to_have_count(2)
    page.get_by_role("button", name="Approve the edit").last.click()
    expect(page.get_by_role("alert")).to_contain_text("The task was held, and is now failed.")
    assert open_checkpoint(OPERATOR, invoice.id, "draft_invoice").value["discount"] == 0
    page.get_by_role("button", name="Approve the edit").last.click()
    expect(page.get_by_role("alert")).to_contain_text("approved and applied")


def test_a_click_that_was_aimed_at_one_payment_never_approves_another(page, diary):
    def click_where_the_pointer_is(**options):
        page.mouse.down(**options)
        page.mouse.up(**options)

    tasks = []
    for cents in (500, 600, 700):
        tasks.append(payout.start(diary.folder, cents))
        reaches(tasks[-1], "waiting")
    page.goto("/inbox/")
    approve = page.get_by_role("button", name="Approve", exact=True)
    approve.first.hover()
    before = approve.nth(1).bounding_box()
    answer(tasks[0], "reject", by=COLLEAGUE)
    expect(page.locator(".settled")).to_contain_text("sam answered “Reject”")
    assert approve.first.bounding_box() == before
    click_where_the_pointer_is()

    # A list that keeps no places, like those of alerts and dependencies.
    keeps_none = "export const notePlaces = () => () => {};"
    page.route(
        "**/settled_cards*.js",
        lambda route: route.fulfill(body=keeps_none, content_type="text/javascript"),
    )
    page.reload()
    approve.first.hover()
    expect(page.locator("#connection")).to_have_text("Live")
    click_where_the_pointer_is(click_count=2)
    answer(tasks[1], "reject", by=COLLEAGUE)
    expect(approve).to_have_count(1)
    click_where_the_pointer_is()
    expect(page.get_by_role("alert")).to_contain_text("changed under the pointer")
    assert not Question.objects.filter(choice="approve").exists()
    click_where_the_pointer_is()
    expect(page.get_by_role("alert")).to_contain_text(f"“Approve” for task {tasks[2].id} is saved")


def test_of_approve_and_reject_together_one_counts_and_both_people_see_which(page, other, diary):
    task = payout.start(diary.folder, 500)
    reaches(task, "waiting")
    for one in (page, other):
        one.goto("/inbox/")
    other.get_by_label("Reason").fill("looks like fraud")
    approver, rejecter = press_together(
        page.get_by_role("button", name="Approve"), other.get_by_role("button", name="Reject")
    )

    item = Question.objects.get(kind="approval")
    won, lost = (approver, rejecter) if item.choice == "approve" else (rejecter, approver)
    assert f"“{item.choice.title()}” for task {task.id} is saved" in won
    assert f"{item.answered_by} answered item {item.pk} first: {item.choice}" in lost
    assert item.choice == "reject" or "looks like fraud" in lost
    if item.choice == "approve":
        answer(task, "answer", True)
    reaches(task, "succeeded" if item.choice == "approve" else "failed")
    assert diary.entries() == (["wire 500"] if item.choice == "approve" else [])


def test_an_answer_is_kept_when_it_is_refused_and_when_someone_else_answers(page, diary):
    diary.open("flaky bank")
    task = payout.start(diary.folder, 5)
    reaches(task, "held")
    page.goto("/inbox/")
    page.get_by_label("Its result").fill("by phone")
    # The browser would not send so long a reason.
    page.get_by_label("Reason").evaluate(
        "field => { field.maxLength = 9e3; field.value = 'x'.repeat(3e3) }"
    )
    page.get_by_role("button", name="It happened").click()
    expect(page.get_by_label("Reason")).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Reason")).to_have_value("x" * 3_000)

    expect(page.locator("#connection")).to_have_text("Live")
    answer(task, "happened", "by post", by=COLLEAGUE)
    expect(page.locator("#decisions")).to_contain_text("sam: It happened")
    closed = page.get_by_role("alert").filter(has_text="Someone else has dealt with this")
    expect(closed.get_by_label("Its result")).to_have_value("by phone")


def test_the_editor_shows_a_waiting_proposal_and_outlasts_a_sign_in(page, link, invoice):
    edit_checkpoint(COLLEAGUE, invoice.id, "draft_invoice", {"discount": 5}, "loyal")
    save = open_editor(page, invoice)
    expect(page.locator("#review")).to_contain_text("sam has already proposed an edit")
    page.get_by_label("cents").first.fill("350")
    expect(page.locator("#review")).to_contain_text("350")
    Session.objects.all().delete()
    save.click()
    expect(page.get_by_label("Password")).to_be_visible()
    page.goto(link(), wait_until="commit")
    expect(page.get_by_role("alert")).to_contain_text("You had been signed out")
    assert lines_of(invoice)[0] == ("tea", 300)

    save.click()
    expect(page.locator(".item")).to_contain_text("This proposal is out of date")
    expect(page.locator(".item").get_by_role("button")).to_have_text(["Dismiss"])
    assert lines_of(invoice)[0] == ("tea", 350)


def test_an_edit_waits_for_a_second_look_when_its_plan_has_changed(page, diary):
    task = exam.start(diary.folder)
    reaches(task, "failed")
    page.goto(f"/tasks/{task.id}/edit/?step=grade")
    diary.open("lenient")
    task.resume()
    assert task.result(45) == "40 points"
    page.get_by_label("Reason").fill("regraded")
    page.get_by_label("points").fill("90")
    expect(page.locator("#review ins")).to_have_text("90")
    page.get_by_role("button", name="Save and resume").click()
    expect(page.get_by_role("alert")).to_contain_text("was failed, and is now succeeded")
    page.get_by_role("button", name="Save and resume").click()
    expect(page.get_by_role("alert")).to_contain_text("Revision 2 of")
    assert task.result(45) == "90 points"


def test_a_pause_that_is_being_typed_never_becomes_a_release(page):
    page.goto("/workflows/welcome/")
    expect(page.locator("#connection")).to_have_text("Live")
    page.get_by_label("Reason").fill("bad prices")
    pause_workflow(COLLEAGUE, "welcome")
    expect(page.locator("#release")).to_be_visible()
    typed = page.get_by_role("alert").get_by_label("Reason")
    expect(typed).to_have_value("bad prices")
    page.keyboard.press("Enter")
    typed.press("Enter")
    page.reload()
    assert show_workflow(OPERATOR, "welcome").paused.author == "sam"
