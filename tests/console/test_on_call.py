"""An operator's jobs, in a browser."""

import httpx
import pytest
from playwright.sync_api import expect

from resilience.db.models import BulkJob, Schedule, Task
from resilience.repair.editing import edit_checkpoint
from tests.apps.flows import billing, enrol, exam, napper, payout
from tests.support import OPERATOR, cli, reaches, switch_user

pytestmark = pytest.mark.only_on("postgres")


def open_editor(page, task, step):
    page.goto(f"/tasks/{task.id}/?step={step}")
    page.locator("#edit").click()
    expect(page.locator("#editor")).to_be_visible()


def save(page, reason, button="Save and resume"):
    page.get_by_label("Reason").fill(reason)
    page.get_by_role("button", name=button).click()


def test_an_operator_finds_why_tasks_fail(page, diary):
    for task in [enrol.start(diary.folder, n) for n in (1, 3, 5)] + [exam.start(diary.folder)]:
        reaches(task, "failed")
    page.locator("#to-failures").click()
    expect(page.locator("#groups tbody tr")).to_have_count(2)
    page.locator("#facet-cause-auth").click()
    assert "cause=auth" in page.url
    expect(page.locator("#groups tbody tr")).to_have_count(1)
    expect(page.locator("#groups")).to_contain_text(
        "look_up failed 3 times in the last hour: 401 Unauthorized"
    )
    expect(page.locator("#connection")).to_have_text("Live")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("#evidence")).to_contain_text("The error's text contains unauthorized")
    expect(page.locator("#fixes")).to_contain_text("3 tasks stopped because of this failure")


def test_one_outage_is_repaired_from_the_overview_in_two_clicks(page, diary):
    tasks, unrelated = [enrol.start(diary.folder, n) for n in range(4)], exam.start(diary.folder)
    reaches(unrelated, "failed")
    outage = page.locator(".needs li", has_text="registry: auth")
    expect(outage).to_contain_text("4 failed")
    diary.open("renewed")

    outage.get_by_role("link", name="Resume all").click()
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.type("The key is renewed")
    page.get_by_role("button", name="Resume 4 tasks").click()

    expect(page.locator("#count-succeeded strong")).to_have_text("4")
    expect(page.locator("h1")).to_contain_text("finished")
    assert [task.result(0) for task in tasks] == [0, 1, 2, 3]
    assert unrelated.status() == "failed"


def test_a_slow_job_shows_its_progress_and_is_stopped(page):
    for task in [napper.start(3_600) for _ in range(3)]:
        reaches(task, "waiting")
    page.goto("/tasks/?status=waiting")
    page.locator("#act-on-all").click()
    page.get_by_role("link", name="Cancel").click()
    page.get_by_label("Pace").fill("0.01")
    page.get_by_label("Reason").fill("not needed")
    page.get_by_role("button", name="Cancel 3 tasks").dblclick()
    expect(page.locator("progress")).to_have_attribute("value", "1")
    page.locator("#stop").click()
    expect(page.locator("#job")).to_contain_text(
        "1 done, 0 skipped and 2 left. operator-user stopped the job"
    )
    assert BulkJob.objects.count() == 1


def test_an_operator_edits_a_field_and_the_task_finishes_with_it(page, diary):
    task = exam.start(diary.folder)
    reaches(task, "failed")
    open_editor(page, task, "grade")
    expect(page.locator("#later-steps")).to_contain_text("announce uses it")
    points = page.get_by_label("points")
    points.fill("140")
    expect(page.locator(".field", has=points).last.locator(".errors")).to_contain_text(
        "maximum of 100"
    )
    expect(points).to_be_focused()
    points.fill("90")
    expect(page.locator("#review ins")).to_have_text("90")
    page.get_by_role("button", name="Save and resume").click()
    expect(page.get_by_role("alert")).to_contain_text("reason must not be empty")
    save(page, "regraded")
    expect(page.locator("h1")).to_contain_text("succeeded")
    assert task.result(0) == "90 points"

    page.locator("#restore-1").click()
    expect(page.locator("#review ins")).to_have_text("40")
    save(page, "it was right", "Correct the record only")
    expect(page.locator("#inspector")).to_contain_text("Restores revision 1")
    assert task.result(0) == "90 points"


def test_a_held_value_is_cleared_in_a_form_with_lists_and_a_second_approver(page, link):
    task = billing.start("Ann")
    reaches(task, "held")
    open_editor(page, task, "draft_invoice")
    expect(page.get_by_label("number", exact=True)).not_to_be_editable()
    page.get_by_label("review", exact=True).select_option("cleared")
    page.get_by_label("Reason").fill("checked by phone")
    page.get_by_role("button", name="Remove lines[0]").click()
    expect(page.get_by_label("cents")).to_have_count(1)
    page.get_by_role("button", name="Add an item to lines").click()
    expect(page.get_by_label("cents")).to_have_count(2)
    page.get_by_label("item", exact=True).last.fill("<b>milk")
    page.get_by_role("button", name="JSON").click()
    raw = page.get_by_label("JSON", exact=True)
    raw.fill(raw.input_value().replace('"discount": 0', '"discount": 5,'))
    page.get_by_role("button", name="Save and resume").click()
    expect(page.locator(".errors")).to_contain_text("not valid JSON")
    raw.fill(raw.input_value().replace(",,", ","))
    page.get_by_role("button", name="Save and resume").click()
    expect(page.get_by_role("alert")).to_contain_text("waits in the inbox")
    expect(page.get_by_role("button", name="Approve the edit")).to_have_count(0)

    switch_user(page, link(name="second"))
    page.locator("#need-edits").click()
    page.get_by_role("button", name="Approve the edit").click()
    invoice = task.result(45)
    assert (invoice.review, invoice.discount) == ("cleared", 5)
    assert [(one.item, one.cents) for one in invoice.lines] == [
        ("cups\nand saucers", 2**53 + 1),
        ("<b>milk", 1),
    ]


def test_the_second_of_two_editors_sees_the_conflict_and_loses_nothing(page, diary):
    task = exam.start(diary.folder)
    reaches(task, "failed")
    open_editor(page, task, "grade")
    edit_checkpoint(OPERATOR, task.id, "grade", {"note": "theirs"}, "first", then="hold")
    page.get_by_label("points").fill("77")
    expect(page.locator("#review")).to_contain_text("dana has saved revision 2")
    save(page, "second")
    expect(page.get_by_role("alert")).to_contain_text(
        "dana saved revision 2 while you were editing"
    )
    assert task.status() == "held"
    for label, value in (("points", "77"), ("note", "theirs"), ("Reason", "second")):
        expect(page.get_by_label(label)).to_have_value(value)
    page.get_by_role("button", name="Save and resume").click()
    expect(page.locator("#inspector")).to_contain_text("theirs")
    assert task.result(45) == "77 points"


def test_a_refund_is_approved_then_its_task_is_forked_and_rewound_with_no_second_payment(
    page, diary
):
    task = payout.start(diary.folder, 500)
    page.locator("#need-inbox").click()
    page.get_by_role("button", name="Approve").click()
    page.get_by_role("button", name="Yes").click()
    assert task.result(45) == "wired"
    for button in ("Fork the task", "Rewind the task"):
        page.goto(f"/tasks/{task.id}/")
        page.locator("#rewind").click()
        expect(page.locator("#sent-effects")).to_contain_text("wire")
        page.get_by_role("button", name=button).click()
        page.get_by_role("button", name="Yes").click()
        expect(page.locator("h1")).to_contain_text("succeeded")
    assert (Task.objects.count(), diary.entries()) == (2, ["wire 500"])


def test_a_workflow_is_paused_started_from_a_form_released_and_scheduled(page):
    page.keyboard.type("gw")
    page.locator("#workflow-welcome").click()
    page.locator("#pause").click()
    expect(page.locator("#release")).to_be_visible()
    page.get_by_label("name", exact=True).fill("Zoë")
    page.get_by_label("Subject").fill("a customer")
    page.get_by_role("button", name="Start the task").click()
    expect(page.locator("#summary")).to_contain_text("welcome is paused")
    page.goto("/workflows/welcome/")
    page.locator("#release").click()
    expect(page.locator("#pause")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("Live")
    page.keyboard.type("/a customer\n")
    expect(page.locator("#inspector")).to_contain_text("Hello, Zoë!")

    page.goto("/workflows/welcome/schedules/")
    page.get_by_label("name", exact=True).fill("Bo")
    page.get_by_label("Name", exact=True).fill("mornings")
    page.get_by_label("Time zone").fill("Mars/Olympus")
    page.get_by_role("button", name="Save the schedule").click()
    expect(page.get_by_role("alert")).to_contain_text("not a time zone")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    page.get_by_role("button", name="Save the schedule").click()
    expect(page.locator("#controls")).to_contain_text(
        "At 09:00 on Monday through Friday, in Asia/Tokyo"
    )
    assert Schedule.objects.get().input == '{"name":"Bo"}'


def test_an_admin_makes_and_revokes_a_token_and_cannot_lock_themselves_out(stranger, link, address):
    stranger.goto(link("admin"))
    stranger.locator("#to-access").click()
    stranger.get_by_label("What it is for").fill("billing app")
    stranger.get_by_label("napper").check()
    stranger.get_by_role("button", name="Make the token").click()
    headers = {"Authorization": f"Bearer {stranger.locator('#secret').input_value()}"}
    assert [
        httpx.get(f"{address}/api/v1/{path}/", headers=headers).status_code
        for path in ("tasks", "failures")
    ] == [200, 403]
    stranger.get_by_role("button", name="Revoke billing app").click()
    expect(stranger.get_by_text("billing app")).to_have_count(0)
    assert httpx.get(f"{address}/api/v1/tasks/", headers=headers).status_code == 401
    stranger.get_by_role("form", name="User admin-user").get_by_role(
        "button", name="Disable"
    ).click()
    expect(stranger.get_by_role("alert")).to_contain_text("lock yourself out")
    stranger.locator("#to-audit").click()
    expect(stranger.locator("tbody tr").first).to_contain_text("revoke token billing app")


def test_a_live_update_keeps_the_text_the_caret_and_the_focus(page, diary):
    payout.start(diary.folder, 500)
    page.goto("/inbox/")
    page.get_by_label("Reason").click()
    page.keyboard.type("ac")
    page.keyboard.press("ArrowLeft")
    payout.start(diary.folder, 900)
    expect(page.locator(".item")).to_have_count(2)
    page.keyboard.type("b")
    expect(page.get_by_label("Reason").first).to_have_value("abc")


def test_a_live_update_keeps_a_drill_that_is_half_set_up(stranger, link):
    stranger.goto(link("admin"))
    stranger.goto("/dependencies/")
    card = stranger.get_by_role("article", name="exchange")
    card.locator("summary", has_text="Drill").click()
    card.locator("[name=fault]").select_option("quota")
    card.get_by_label("Percent of calls").fill("5")
    card.get_by_label("Minutes").focus()
    cli("breaker", "exchange", "open")
    expect(card.locator(".pill")).to_have_text("open, forced")
    expect(card.locator("[name=fault]")).to_have_value("quota")
    expect(card.get_by_label("Percent of calls")).to_have_value("5")


def test_a_late_preview_holds_up_no_button_and_changes_no_newer_form(page):
    task, held = billing.start("Ann"), []
    reaches(task, "held")
    open_editor(page, task, "draft_invoice")
    page.route("**/edit/*", lambda route: held.append(route), times=1)
    with page.expect_request("**/edit/*"):
        page.get_by_label("cents").first.fill("many")
    page.get_by_role("button", name="Remove lines[0]").click()
    expect(page.get_by_label("cents")).to_have_count(1)
    shown = page.locator("#editor").inner_text()
    with page.expect_request_finished():
        held[0].continue_()
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.locator("#editor").inner_text() == shown


def test_the_editor_says_when_the_console_cannot_be_reached(chromium, address, link, diary):
    task = exam.start(diary.folder)
    reaches(task, "failed")
    with chromium.new_context(base_url=address) as context:
        page = context.new_page()
        page.goto(link())
        open_editor(page, task, "grade")
        page.route("**/*", lambda route: route.abort())
        page.get_by_label("points").fill("77")
        expect(page.get_by_role("alert")).to_contain_text("What you typed is still here")
        page.unroute("**/*")
        page.get_by_label("points").fill("78")
        expect(page.locator("#review")).to_contain_text("78")
        expect(page.locator("#unanswered")).to_have_count(0)


def test_a_page_catches_up_after_a_dropped_connection(page):
    sockets = []
    page.route_web_socket("**/live/", lambda socket: sockets.append(socket))
    page.goto("/tasks/")
    expect(page.locator("#connection")).to_have_text("Live")
    page.wait_for_load_state("networkidle")
    napper.start(0).result(45)
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    sockets[0].close()
    expect(page.locator("#count-succeeded strong")).to_have_text("1")
    expect(page.locator("#connection")).to_have_text("Live")


def test_the_chosen_theme_lasts_and_times_are_local(chromium, address, link):
    with chromium.new_context(
        base_url=address, timezone_id="Asia/Kathmandu", color_scheme="light"
    ) as context:
        page = context.new_page()
        page.goto(link())
        page.locator("#theme").click()
        page.goto("/?window=24h")
        assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
        # The chart starts on a whole hour of UTC.
        expect(page.locator(".chart time").first).to_contain_text(":45")
