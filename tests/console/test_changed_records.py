"""What an operator sees of a task whose records were changed in the database."""

import pytest
from playwright.sync_api import expect

from resilience.db.models import Task
from tests.apps.flows import welcome
from tests.support import reaches

pytestmark = pytest.mark.only_on("postgres")


def test_an_admin_sees_a_changed_input_and_accepts_it(stranger, link, api):
    task = welcome.options(delay=3600).start("Ann")
    changes = {"input": '{"name":"Eve"}', "status": "queued", "wake_at": None}
    Task.objects.filter(id=task.id).update(**changes)
    reaches(task, "held")
    assert api.get(f"tasks/{task.id}/").json()["verified"] is False
    stranger.goto(link("admin"))
    stranger.goto(f"/tasks/{task.id}/")
    expect(stranger.get_by_role("button", name="Resume")).to_be_visible()
    stranger.goto("/inbox/")
    expect(stranger.get_by_role("heading", name="its input does not match")).to_be_visible()
    stranger.get_by_role("button", name="Accept the records as they are").click()
    reaches(task, "succeeded")
    assert "Eve" in task.result()
    assert api.get(f"tasks/{task.id}/").json()["verified"] is True
    Task.objects.filter(id=task.id).update(output='"Hello, Mallory"')
    assert api.get(f"tasks/{task.id}/result/").status_code == 409
    stranger.goto(f"/tasks/{task.id}/")
    expect(stranger.get_by_text("Not trusted.")).to_be_visible()
