"""Plans in the browser and the API, while a second person acts."""

import pytest
from playwright.sync_api import expect

from resilience.archive.erasure.requests import erase
from resilience.db.models import AuditEntry, Task
from resilience.repair.bulk_jobs import start_job
from resilience.repair.editing import edit_checkpoint
from resilience.repair.task_actions import pause_task
from tests.apps.flows import exam, napper, payout
from tests.support import ADMIN, OPERATOR, eventually, reaches

pytestmark = [pytest.mark.only_on("postgres"), pytest.mark.usefixtures("second_worker")]


def test_a_changed_plan_is_shown_again_and_nothing_is_done(page, api, diary):
    task = exam.start(diary.folder)
    reaches(task, "failed")
    page.goto(f"/tasks/{task.id}/")
    page.locator("#cancel").click()
    page.get_by_label("Reason").fill("a duplicate")
    plan = api.post(f"tasks/{task.id}/plan/", json={"action": "cancel"}).json()
    edit_checkpoint(OPERATOR, task.id, "grade", {"points": 90}, "regraded", then="hold")
    refusal = api.post(f"tasks/{task.id}/cancel/", json={"plan": plan["version"]})
    assert (refusal.status_code, "plan_changed" in refusal.text) == (409, True)
    page.get_by_role("button", name="Cancel the task").click()
    expect(page.get_by_role("alert")).to_contain_text("The task was failed, and is now held.")
    assert task.status() == "held"
    page.get_by_role("button", name="Cancel the task").click()
    expect(page.locator("#summary")).to_contain_text("Cancelled by operator-user: a duplicate")


def test_a_paused_task_that_awaits_an_approval_can_be_resumed_until_it_is_erased(
    chromium, address, link, diary
):
    task = payout.start(diary.folder, 500)
    reaches(task, "waiting")
    pause_task(OPERATOR, task.id)
    # Not the `page` fixture, which would take the erased task's 404 for a fault.
    page = chromium.new_page(base_url=address)
    page.goto(link())
    page.goto(f"/tasks/{task.id}/")
    expect(page.locator("#summary")).to_contain_text("only when someone resumes it")
    page.locator("#resume").click()
    expect(page.locator("h1")).to_contain_text("waiting")
    expect(page.locator("#connection")).to_have_text("Live")
    erase(ADMIN, task=task.id)
    expect(page.locator("#steps")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text("500")
    page.close()


def test_a_job_that_one_person_stops_is_seen_stopped_by_the_others(page, chromium, link):
    tasks = [napper.start(3_600) for _ in range(3)]
    eventually(lambda: {task.status() for task in tasks} == {"waiting"})
    job = start_job(OPERATOR, "cancel", {"workflow": "napper"}, "not needed", pace=0.01)
    page.goto(f"/bulk/{job}/")
    expect(page.locator("progress")).to_have_attribute("value", "1")
    with chromium.new_context() as context:
        stopper, late = context.new_page(), context.new_page()
        stopper.goto(link(name="second"))
        # A page that has not heard of the stop yet.
        late.route_web_socket("**/live/", lambda socket: None)
        late.route(
            page.url,
            lambda route: (
                route.abort() if "x-regions" in route.request.headers else route.continue_()
            ),
        )
        for one in (late, stopper):
            one.goto(page.url)
        stopper.locator("#stop").click()
        expect(stopper.get_by_role("alert")).to_contain_text("It acted on 1 of 3 tasks.")
        late.locator("#stop").click()
        expect(late.get_by_role("alert")).to_contain_text("second had already stopped job")
    expect(page.locator("#job")).to_contain_text("2 left. second stopped the job")
    expect(page.locator("#stop")).to_have_count(0)
    assert Task.objects.filter(status="cancelled").count() == 1
    assert AuditEntry.objects.filter(action="stop", target=f"job {job}").count() == 1
