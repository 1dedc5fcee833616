"""Searching, restoring and erasing from the browser, and files over REST."""

import pytest
from playwright.sync_api import expect

from resilience import limits
from resilience.archive.export_format import check_export
from resilience.archive.retention import lifecycle
from resilience.archive.storage_settings import set_lifecycle
from tests.storage.lending import Lender, archive, places_with
from tests.support import ADMIN, eventually, switch_user


@pytest.mark.only_on("sqlite")
def test_an_admin_finds_an_archived_checkpoint_opens_it_and_erases_its_subject(stranger, link):
    lender, page = Lender(), stranger
    task = lender.task("<b>Ann Quill</b>", 550, subject="customer-1")
    lender.task("Bo", 700)
    archive()
    switch_user(page, link("admin"))
    page.goto("/storage/")
    expect(page.locator("#tier-warm td").nth(3)).to_have_text("2")
    page.get_by_role("link", name="Checkpoints").click()
    for text, shown in (
        ("credit_score <", "is not a test"),
        ("credit_score < 600", "credit_score 550"),
    ):
        page.get_by_label("Output").fill(text)
        page.get_by_role("button", name="Search").click()
        expect(page.locator("main")).to_contain_text(shown)
    desktop = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.get_by_text(f"Task {task.id}", exact=True)).to_be_visible()
    page.set_viewport_size(desktop)
    page.locator("a.row-link").click()
    expect(page.locator("#inspector")).to_contain_text("<b>Ann Quill</b>")
    expect(page.locator("#summary")).to_contain_text("all verified")
    page.goto("/erasures/")
    page.get_by_label("Subject").fill("customer-1")
    page.get_by_role("button", name="Preview the erasure").click()
    expect(page.locator("main")).to_contain_text("1 task will be erased")
    later = lender.task("Ann Quill", subject="customer-1")
    page.get_by_label("Reason").fill("Request 4411")
    page.get_by_role("button", name="Erase permanently").click()
    expect(page.get_by_role("alert")).to_contain_text(f"New since the preview: task {later.id}.")
    expect(page.locator("main")).to_contain_text("2 tasks will be erased")
    assert task.status() == "succeeded"
    page.get_by_role("button", name="Erase permanently").click()
    expect(page.locator("#receipt")).to_contain_text("Request 4411")
    expect(page.locator("h1")).to_contain_text("done")
    assert places_with("Ann Quill") == set()


@pytest.mark.only_on("sqlite")
def test_the_page_and_the_api_ask_before_they_save_a_limit_that_deletes(stranger, link, api, token):
    lender, page = Lender(), stranger
    for _ in range(4):
        lender.task()
    switch_user(page, link("admin"))
    for choice, saved in (("Keep them", None), ("Save, and delete 1 task", 3)):
        page.goto("/storage/")
        page.get_by_role("combobox", name="Final deletion").select_option("keep_tasks")
        page.get_by_label("How many").fill("3")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("main")).to_contain_text("deletes 1 task for good")
        assert lifecycle().keep_tasks is None
        page.get_by_text(choice).click()
        expect(page.get_by_text(choice)).to_have_count(0)
        expect(page.get_by_label("How many")).to_have_value(str(saved or ""))
        assert lifecycle().keep_tasks == saved
    api.headers["Authorization"] = f"Bearer {token('admin')}"
    refused = api.post("storage/", json={"keep_tasks": 1})
    assert (refused.status_code, lifecycle().keep_tasks) == (409, 3)
    counted = api.post("storage/preview/", json={"keep_tasks": 1}).json()
    assert f"confirm_tasks={counted['tasks']}" in refused.json()["error"]["message"]
    confirmed = {"confirm_tasks": counted["tasks"], "counted_at": counted["counted_at"]}
    saved = api.post("storage/", json={"keep_tasks": 1, **confirmed}).json()
    assert saved["lifecycle"]["keep_tasks"] == 1


@pytest.mark.only_on("postgres")
def test_a_task_in_deep_storage_shows_as_restoring_and_then_opens(s3, spawn, stranger, link):
    set_lifecycle(ADMIN, cold_class="GLACIER")
    task = Lender().task()
    archive(cold=0)
    # Cookies ignore ports, so signing in to the shared console signs in to this one.
    stranger.goto(link())
    answer = stranger.goto(f"{spawn.serve('web', '--port', 0).address}/tasks/{task.id}/")
    expect(stranger.locator("h1")).to_contain_text("restoring")
    assert answer.headers["refresh"] == "10"
    stranger.reload()
    expect(stranger.locator("#summary")).to_contain_text("all verified")


def test_a_file_goes_in_and_comes_out_and_an_export_checks_against_the_listed_key(api):
    name = 'a "b"\r\nX: y.html'
    file = api.post("files/", params={"name": name}, content=b"<script>\xff").json()
    task = api.post("tasks/", json={"workflow": "weigh", "input": {"document": file}}).json()["id"]
    eventually(lambda: api.get(f"tasks/{task}/").json()["output"] == 9)
    got = api.get(f"tasks/{task}/files/{file['content'][-64:]}/", params={"name": name})
    assert (got.content, got.headers["content-type"]) == (
        b"<script>\xff",
        "application/octet-stream",
    )
    assert got.headers["content-disposition"].startswith("attachment")
    assert "x" not in got.headers
    key = next(one for one in api.get("keys/").json()["results"] if one["state"] == "signing")
    checked = check_export(api.get(f"tasks/{task}/export/").content, key["public_key"])
    assert (checked.task, checked.faults) == (task, [])


def test_only_an_operators_file_may_be_larger_than_any_other_body(api, token):
    upload = {"params": {"name": "scan.pdf"}, "content": bytes(limits.REQUEST_BYTES + 1)}
    assert api.post("files/", **upload).json()["size"] == limits.REQUEST_BYTES + 1
    for secret in (token("viewer"), "none"):
        refused = api.post("files/", **upload, headers={"Authorization": f"Bearer {secret}"})
        assert refused.status_code == 413
