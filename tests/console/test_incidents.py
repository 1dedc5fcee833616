"""The overview and an incident's page, as an operator uses them."""

import pytest
from playwright.sync_api import expect

from resilience.dependencies.operator_controls import force_breaker
from tests.apps.flows import enrol
from tests.support import COLLEAGUE, reaches


@pytest.mark.only_on("postgres")
def test_a_paused_dependency_is_found_released_and_exported(page, diary):
    expect(page.locator("#attention")).to_contain_text("No task is stuck")
    diary.open("renewed")
    force_breaker(COLLEAGUE, "registry", "open", "planned work")
    tasks = [enrol.start(diary.folder, n) for n in range(2)]
    row = page.locator(".needs li", has_text="registry: paused")
    expect(row).to_contain_text("2 waiting")
    expect(page.locator("#attention")).not_to_contain_text("No task is stuck")

    row.get_by_role("link", name="registry: paused").click()
    expect(page.locator("#timeline")).to_contain_text("planned work")
    page.get_by_role("button", name="Release").click()
    for task in tasks:
        reaches(task, "succeeded")
    expect(page.locator("h1 .pill")).to_have_text("over")
    with page.expect_download() as download:
        page.locator("#export").click()
    assert "It affected 2 tasks." in download.value.path().read_text()

    page.set_viewport_size({"width": 390, "height": 850})
    page.goto("/audit/?action=force+breaker")
    expect(page.locator("#entries .changes ins").first).to_be_visible()
