"""The pages, the API, the client and the commands follow a task that continues as new."""

import json

from playwright.sync_api import expect

from resilience import Client
from tests.support import cli, eventually


def test_the_client_and_the_commands_follow_the_runs(address, token, api, diary):
    arguments = {"folder": diary.folder, "names": ["a", "b", "c", "d"], "gated": ["c"]}
    with Client(address, token("operator")) as client:
        task = client.start("laps", arguments, key="laps")
        eventually(lambda: "c" in diary.entries())
        assert client.start("laps", arguments, key="laps") == task
        client.pause(task)
        shown = json.loads(cli("show", task, "--json"))
        assert (shown["run"], shown["status"], shown["first_run"]) == (3, "held", task)
        client.resume(task)
        diary.open("c")
        assert client.result(task, 45).startswith("d@")
        events = [one.data for one in client.events(task)]
        assert events == ["a", 2, "b", 3, "c", 4, "d", "succeeded"]
        assert client.task(task)["run"] == 4
    second = api.get(f"tasks/{task}/", params={"run": 2}).json()
    assert (second["continued"], second["previous_run"]) == (True, task)
    assert api.get(f"tasks/{task}/", params={"run": 5}).status_code == 404


def test_the_page_of_a_run_links_the_others(page, api, diary):
    arguments = {"folder": diary.folder, "names": ["a", "b", "c"], "gated": []}
    task = api.post("tasks/", json={"workflow": "laps", "input": arguments}).json()["id"]
    assert api.get(f"tasks/{task}/result/", params={"wait": 25}).json()["status"] == "succeeded"
    page.goto(f"/tasks/{task}/")
    expect(page.locator("#edit")).to_have_count(0)
    for link, run in (("Latest", 3), ("Previous", 2), ("First", 1), ("Next", 2)):
        page.locator(".runs").get_by_text(link).click()
        expect(page.locator(".runs strong")).to_have_text(f"Run {run}")
    page.get_by_text("All runs").click()
    expect(page.locator("tbody .tag")).to_have_text(["run 3", "run 2", "run 1"])
