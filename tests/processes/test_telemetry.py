"""What real workers tell the world outside: alerts, spans and logs."""

import json

import pytest
from standardwebhooks import Webhook

from resilience.access.actors import Actor
from resilience.alerts import acknowledging, destinations
from resilience.db.models import JobLease
from resilience.slos.dashboards import show_dashboard
from resilience.slos.measuring import unmeasured
from tests.apps.flows import convert, relay
from tests.receiver import spans_in
from tests.support import VIEWER, eventually, reaches

TRACE, CALLER = "4b" * 16, "0f" * 8


@pytest.mark.only_on("postgres")
def test_one_outage_makes_one_alert_and_one_resolution(spawn, diary, receiver):
    secret = destinations.add_destination(Actor.local(), "hook", receiver.url).secret
    # An earlier test's worker may have put the next review off for longer than a group is new.
    JobLease.objects.filter(name="review alerts").delete()
    for _ in range(2):
        spawn.worker(env={"TEST_REVIEW_SECONDS": 0.2, "TEST_QUIET_SECONDS": 4})
    diary.open("down")
    tasks = [convert.start(diary.folder) for _ in range(30)]

    def kinds():
        alerts = acknowledging.list_alerts(VIEWER, state="all").results
        return {sign.kind for alert in alerts for sign in alert.signs}

    eventually(lambda: kinds() >= {"breaker", "new_group"})
    diary.open("up")
    for task in tasks:
        reaches(task, "succeeded")
    eventually(lambda: "alert.resolved" in receiver.events and not unmeasured().exists())
    reviewed = JobLease.objects.filter(name="review alerts").values_list("next_at", flat=True)
    for _ in range(2):
        eventually(lambda last=reviewed.get(): reviewed.get() != last)  # noqa: B008
    news = [Webhook(secret).verify(call.content, dict(call.headers)) for call in receiver.calls]
    told = [(one["type"], one["data"]["severity"]) for one in news]
    # A review may have met the first failures before the breaker opened.
    pages = told[1:] if told[0] == ("alert.opened", "ticket") else told
    assert pages == [("alert.opened", "page"), ("alert.resolved", "page")]
    assert len(acknowledging.list_alerts(VIEWER, state="all").results) == 1


@pytest.mark.only_on("sqlite")
def test_the_callers_trace_survives_a_takeover_in_spans_and_logs(spawn, diary, receiver):
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    first = spawn.worker(env=settings)
    flow = relay.options(traceparent=f"00-{TRACE}-{CALLER}-01")
    task = flow.start(diary.folder, ["a", "b"], ["b"])
    eventually(lambda: "b" in diary.entries())
    second = spawn.worker(env=settings | {"RESILIENCE_LOG_FORMAT": "JSON"})
    first.kill()
    first.wait()
    diary.open("b")
    spans = eventually(lambda: spans_in(receiver))
    assert [one.name for one in spans] == ["invoke_workflow relay", *["invoke_agent leg"] * 2]
    assert {one.trace_id.hex() for one in spans} == {TRACE}
    assert [one.parent_span_id.hex() for one in spans] == [CALLER, *[spans[0].span_id.hex()] * 2]

    assert f"Running a. trace_id={TRACE} task_id={task.id}" in first.output
    lines = [json.loads(line) for line in second.output.splitlines() if line.startswith("{")]
    [own] = (line for line in lines if line["message"] == "Running b.")
    assert (own["trace_id"], own["task_id"], own["step"]) == (TRACE, task.id, "leg#2")
    about_it = [line for line in lines if f"Task {task.id} " in line["message"]]
    assert {line.get("trace_id") for line in [own, *about_it]} == {TRACE}

    standing = {one.objective: one for one in show_dashboard(VIEWER, "agent:leg").objectives}
    assert (standing["recovery"].events, standing["checkpoint_hits"].good) == (1, 1)
