"""Objectives and alerts through REST, the command line, Prometheus and a browser."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from resilience.db.models import Rollup
from resilience.fallback_rules import drills
from resilience.slos import prometheus
from resilience.slos.measuring import unmeasured
from tests.apps.flows import exam, welcome
from tests.support import ADMIN, VIEWER, cli, eventually, reaches, switch_user

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture
def failed(address, diary):
    task = exam.start(diary.folder)
    for name in ("Ann", "Bo"):
        welcome.start(name).result(45)
    reaches(task, "failed")
    eventually(lambda: not unmeasured().exists())
    return task


def samples_in(text):
    families = text_string_to_metric_families(text)
    return {(one.name, *one.labels.values()): one.value for f in families for one in f.samples}


def test_rest_the_command_and_prometheus_give_the_same_numbers(api, address, token, failed):
    cli("target", "success", "99.5%", "--days", 7)
    by_rest = api.get("slos/").json()
    assert json.loads(cli("slo", "--json")) == by_rest
    [success] = (one for one in by_rest["objectives"] if one["objective"] == "success")
    assert [success[name] for name in ("target", "days", "good", "events")] == [0.995, 7, 2, 3]
    assert json.loads(cli("report", "--json")) == api.get("slo-report/").json()

    assert httpx.get(f"{address}/metrics").status_code == 401
    read = httpx.get(f"{address}/metrics", headers={"Authorization": f"Bearer {token('viewer')}"})
    samples = samples_in(read.text)
    assert samples["resilience_objective_actual", "success", "all"] == success["actual"]
    assert samples["resilience_tasks_ended_total", "succeeded", "welcome"] == 2
    assert samples["resilience_step_duration_seconds_bucket", "greet", "+Inf"] == 2
    assert samples["resilience_workers",] == 1


def test_labels_are_bounded_and_stay_text():
    Rollup.objects.bulk_create(
        Rollup(scope=f'agent:"{n}\\', seconds=0, start=0, counts='{"failed": 1}', latency="{}")
        for n in range(prometheus.MOST_NAMES + 50)
    )
    samples = samples_in(prometheus.show_metrics(VIEWER).decode())
    failed = {k[1]: n for k, n in samples.items() if k[::2] == ("resilience_steps_total", "failed")}
    assert (len(failed), failed['"0\\'], failed["(others)"]) == (prometheus.MOST_NAMES + 1, 1, 50)


def test_an_operator_sets_a_target_and_follows_a_point_to_its_task(page, failed):
    page.goto("/slos/?window=24h")
    card = page.get_by_role("article", name="Recovery time")
    expect(card).to_contain_text("too little data")
    card.get_by_text("Change the target").click()
    card.get_by_label("Seconds").fill("4.5")
    card.get_by_role("button", name="Save").click()
    expect(card).to_contain_text("within 4.5 s, against a target of 95%")
    expect(card).to_contain_text("none, used 20 times over")
    expect(card).to_contain_text("In the last 24 hours 0% 0 of 1")
    card.locator(".plot a", has_text="0 of 1").first.click()
    expect(page.locator("main tbody tr")).to_have_count(1)
    expect(page.locator("main tbody")).to_contain_text("exam")


def test_an_admin_adds_a_destination_and_takes_the_alert_that_it_gets(
    stranger, link, receiver, diary
):
    page = stranger
    switch_user(page, link("admin"))
    page.goto("/destinations/")
    page.get_by_label("Name").fill("a hook")
    page.get_by_label("Address").fill(receiver.url)
    page.get_by_label("Reason").fill("For the new rota")
    page.get_by_role("button", name="Add it").click()
    expect(page.get_by_label("Name")).to_have_accessible_description(re.compile("not a usable"))
    expect(page.get_by_label("Address")).to_have_value(receiver.url)
    page.get_by_label("Name").fill("hook")
    page.get_by_role("button", name="Add it").click()
    expect(page.get_by_label("The new secret")).to_have_value(re.compile("whsec_.+"))
    page.get_by_role("button", name="Send a test").click()
    expect(page.locator("main")).to_contain_text("The test was delivered.")
    page.goto("/alerts/")
    exam.start(diary.folder)
    eventually(lambda: receiver.events == ["alert.test", "alert.opened"])
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.locator("#alerts")).to_contain_text("acknowledged by admin-user")
    page.get_by_role("link", name="Go to the fix").click()
    expect(page.locator("#fixes")).to_contain_text("1 task")


def test_a_drill_has_one_report_on_its_page_over_rest_and_on_the_command_line(api, page):
    drill_id = drills.start_drill(ADMIN, "agent", "greet", "quota")
    eventually(lambda: welcome.start("Bo").result(45) == "Hello")
    page.goto("/slos/report/?quarter=spring")
    expect(page.get_by_label("The last quarter")).to_have_accessible_description(
        re.compile("Write the quarter like")
    )
    page.get_by_role("button", name="Stop it").click()
    expect(page.locator("main")).to_contain_text(f"Drill {drill_id} has stopped.")
    assert "/slos/report/" in page.url
    page.get_by_role("link", name="Drills").click()
    page.get_by_role("link", name=f"Drill {drill_id}").click()
    expect(page.locator("#drill-report")).to_contain_text("greet used nod 1 answer")
    by_rest = api.get(f"drills/{drill_id}/").json()
    assert api.get("drill-reports/").json()["results"] == [by_rest["drill"]]
    assert by_rest["fallbacks"] == [{"agent": "greet", "rule": "nod", "answers": 1}]
    assert re.search(r"greet +nod +1", cli("drill", "--report", drill_id))
    page.get_by_role("link", name="Fell back 1").click()
    expect(page.locator("main tbody tr")).to_have_count(1)
