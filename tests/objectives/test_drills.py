"""A drill's faults are marked and reported, spend no error budget, and page nobody."""

import dataclasses
from datetime import timedelta

import pytest

from resilience import Backoff, StepFailed, agent, tool, workflow
from resilience.alerts import acknowledging, conditions, destinations
from resilience.alerts.lifecycle import review_alerts
from resilience.db.config import config
from resilience.db.database import now
from resilience.db.models import Delivery, Destination, Drill, Failure, Task
from resilience.dependencies.operator_controls import force_breaker
from resilience.dependencies.shared_state import condition_of
from resilience.diagnosis.counting import group_new_failures
from resilience.fallback_rules import drill_faults, drills
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.monitoring.feedback import give_feedback
from resilience.monitoring.task_list import matching_tasks
from resilience.slos import dashboards, drill_reports
from resilience.slos.measuring import measure_tasks, unmeasured
from resilience.worker.task_maintenance import fail_overdue
from tests.support import (
    ADMIN,
    AT_ONCE,
    OPERATOR,
    VIEWER,
    Local,
    Refusal,
    eventually,
    fresh_dependency,
    publish,
    reaches,
    stopped,
    task_of,
)

one_store = pytest.mark.only_on("postgres")


@pytest.fixture(autouse=True)
def _drills_are_allowed(monkeypatch):
    allowed = dataclasses.replace(config(), allows_drills=True)
    for module in (drills, drill_faults):
        monkeypatch.setattr(module, "config", lambda: allowed)
    monkeypatch.setattr(conditions, "NO_WORKER_SECONDS", 3_600)


class Quotes:
    """A dependency with one tool that has a fallback, and one that has none."""

    def __init__(self):
        self.dependency, self.error = fresh_dependency(opens_after=2, probe_every=3_600), None
        self.name = self.dependency.name

        def ask() -> str:
            if self.error:
                raise self.error
            return "live"

        options = {"read_only": True, "dependency": self.dependency, "backoff": AT_ONCE}
        self.quote = tool(name="quote", attempts=2, **options)(ask)
        self.price = tool(name="price", attempts=2, **options)(ask)

        @self.quote.fallback("path")
        def list_price() -> str:
            return "listed"

        self.quoting = workflow(name="quoting")(lambda: self.quote())
        self.pricing = workflow(name="pricing")(lambda: self.price())
        self.quoting.run()

    def allow_probe(self):
        condition_of(self.name).update(lambda old: old._replace(probe_at=0.0))

    def forbid_probe(self):
        condition_of(self.name).update(lambda old: old._replace(probe_at=old.probe_at + 3_600))


def start(kind, target, fault="overloaded"):
    drill_id = drills.start_drill(ADMIN, kind, target, fault, reason="Game day")
    controls_in_force().get(within=0)
    return int(drill_id)


def drilled_agent(fault="quota", **options):
    step = agent(name="work", **{"attempts": 1, **options})(lambda: "done")
    publish(step)
    return step, start("agent", "work", fault)


def measured():
    eventually(lambda: measure_tasks() or not unmeasured().exclude(status="running").exists())


def report_of(drill_id):
    measured()
    return drill_reports.show_report(VIEWER, drill_id)


def outcomes(drill_id):
    return {name: count for name, count in report_of(drill_id).drill.outcomes.items() if count}


def bad_events(scope="all"):
    measured()
    statuses = dashboards.show_dashboard(VIEWER, scope).objectives
    return {one.objective: one.events - one.good for one in statuses if one.events != one.good}


def alerts():
    eventually(lambda: not (group_new_failures() or Failure.objects.filter(group=None).exists()))
    review_alerts()
    return acknowledging.list_alerts(VIEWER).results


def test_a_drill_that_opens_a_breaker_is_reported_and_spends_no_budget():
    quotes = Quotes()
    drill_id = start("dependency", quotes.name)
    degraded = [Local(quotes.quoting) for _ in range(3)]
    for task in degraded:
        assert task.run() == "listed"
        quotes.forbid_probe()
    give_feedback(OPERATOR, degraded[0].id, False)
    waiting = Local(quotes.pricing).run_in_background()
    reaches(waiting, "waiting")
    assert set(Failure.objects.values_list("drill_id", flat=True)) == {drill_id}

    drills.stop_drill(OPERATOR, drill_id)
    assert outcomes(drill_id) == {"fell_back": 3, "waiting": 1}
    summary = report_of(drill_id).drill
    assert (summary.state, summary.open_breakers) == ("recovering", [quotes.name])
    quotes.allow_probe()
    reaches(waiting, "succeeded")

    report = report_of(drill_id)
    assert outcomes(drill_id) == {"fell_back": 3, "recovered": 1}
    assert (report.drill.state, report.reason, report.waited) == ("finished", "Game day", 1)
    assert [*map(dataclasses.astuple, report.fallbacks)] == [("quote", "list_price", 3)]
    steps = [dataclasses.astuple(one) for one in report.steps]
    assert steps == [("quote", 2, 2, 0, 0), ("price", 0, 0, 1, 0)]
    assert report.recovery.tasks == 4
    assert 0 < report.recovery.after_end_seconds <= report.recovery.longest_seconds
    listed = matching_tasks(VIEWER, point=report.stored_tasks["fell_back"].point)
    assert {str(one.pk) for one in listed} == {one.id for one in degraded}

    assert bad_events() == bad_events("agent:quote") == {}
    figures = dashboards.show_dashboard(VIEWER).figures
    assert (figures.ended, figures.left_out_for_drills) == (1, 4)
    assert not any(one.startswith("drill") for one in dashboards.known_scopes())
    Task.objects.filter(id=degraded[0].id).delete()
    assert outcomes(drill_id)["fell_back"] == 3
    assert report_of(drill_id).stored_tasks["fell_back"].count == 2


@one_store
def test_a_drills_alert_pages_nobody_and_a_real_outage_behind_it_does(receiver):
    destinations.add_destination(ADMIN, "chat", receiver.url)
    destinations.add_destination(ADMIN, "pager", receiver.url, pages_only=True)
    quotes = Quotes()
    drill_id = start("dependency", quotes.name)
    quotes.quoting.run()
    [alert] = alerts()
    assert (alert.severity, alert.drill) == ("ticket", str(drill_id))
    assert {one.kind for one in alert.signs} == {"breaker", "new_group"}
    assert all(one.message.startswith(f"Drill {drill_id}: ") for one in alert.signs)
    assert [one.destination.name for one in Delivery.objects.all()] == ["chat"]
    assert report_of(drill_id).alerts == [alert]
    acknowledging.silence_alert(OPERATOR, alert.id, 3_600)

    # The drill goes on, but lets the probe through to a dependency that is really down.
    Drill.objects.update(share=1e-12)
    quotes.error = Refusal(503)
    quotes.allow_probe()
    quotes.quoting.run()
    quotes.forbid_probe()
    quotes.quoting.run()
    [page] = [one for one in alerts() if not one.drill]
    assert page.severity == "page"
    assert page.message.startswith(f"The breaker of `{quotes.name}` is open (overloaded)")
    assert Delivery.objects.filter(destination__name="pager").count() == 1
    assert Failure.objects.latest("id").drill_id is None
    assert bad_events() == {"full_quality": 2}


@one_store
def test_a_drill_does_not_take_over_a_real_outage():
    quotes = Quotes()
    quotes.error = Refusal(503)
    quotes.quoting.run()
    start("dependency", quotes.name)
    quotes.allow_probe()
    quotes.quoting.run()
    assert Failure.objects.latest("id").error_type == "InjectedFault"
    assert [one.severity for one in alerts() if not one.drill] == ["page"]


@one_store
def test_what_follows_from_a_fault_is_marked_and_a_real_failure_beside_it_is_not():
    work, drill_id = drilled_agent()
    outer, seen = agent(name="outer")(lambda: work()), []

    @agent(attempts=1)
    def broken() -> None:
        raise Refusal(402, "no quota")

    def catching(then):
        def flow():
            try:
                outer()
            except StepFailed as failure:
                seen.append(drill_faults.is_from_drill(failure))
                then()

        return task_of(flow)

    stopped(catching(lambda: {}["total"]))
    catching(lambda: None).run()
    assert (seen, outcomes(drill_id)) == ([True, True], {"failed": 1, "caught": 1})
    assert bad_events() == bad_events("agent:outer") == {}
    assert [(one.severity, one.drill) for one in alerts()] == [("ticket", str(drill_id))]

    stopped(catching(broken))
    assert bad_events() == {"recovery": 1, "success": 1}
    stopped(task_of(lambda: {}["total"]))
    assert [one.drill for one in alerts() if one.severity == "page"] == [None]


@one_store
def test_a_broken_fallback_that_a_drill_finds_is_in_its_report_and_pages_nobody():
    work, drill_id = drilled_agent()

    @work.fallback("path")
    def spare() -> str:
        return {}["total"]

    stopped(task_of(lambda: work()))
    steps = {one.name: (one.faults, one.others) for one in report_of(drill_id).steps}
    assert (steps, bad_events()) == ({"work": (1, 0), "spare": (0, 1)}, {})
    [alert] = alerts()
    assert (alert.severity, "logic_error" in {one.kind for one in alert.signs}) == ("ticket", True)


@one_store
def test_a_parent_that_fails_with_its_drilled_child_and_a_resume_spend_no_budget():
    work, drill_id = drilled_agent()
    child = workflow(name="child")(lambda: work())
    stopped(task_of(lambda: child()))
    alone = Local(child)
    stopped(alone)
    drills.stop_drill(OPERATOR, drill_id)
    assert alone.resume() == "done"
    assert (outcomes(drill_id), bad_events()) == ({"failed": 3}, {})


@one_store
def test_a_deadline_that_passes_while_a_task_waits_to_retry_a_fault_is_the_drills():
    work, drill_id = drilled_agent("overloaded", attempts=2, backoff=Backoff(first=50))
    task = task_of(lambda: work()).run_in_background()
    reaches(task, "waiting")
    Task.objects.update(deadline_at=now() - timedelta(seconds=1))
    fail_overdue()
    reaches(task, "failed")
    assert eventually(lambda: Failure.objects.filter(path="").first()).drill_id == drill_id
    assert (outcomes(drill_id), bad_events()) == ({"failed": 1}, {})


@one_store
def test_a_drills_alert_is_not_sent_to_an_on_call_service(receiver):
    # A local address, so that nothing reaches the real service even if this test fails.
    destinations.add_destination(ADMIN, "on-call", receiver.url)
    Destination.objects.update(shown="pagerduty")
    work, _ = drilled_agent()
    stopped(task_of(lambda: work()))
    assert (len(alerts()), Delivery.objects.count()) == (1, 0)


@one_store
def test_pausing_and_releasing_a_healthy_dependency_pages_nobody_until_it_fails():
    quotes = Quotes()
    for mode in ("open", "auto", "auto"):
        force_breaker(OPERATOR, quotes.name, mode)
        assert alerts() == []
    quotes.error = Refusal(503)
    quotes.quoting.run()
    assert [one.severity for one in alerts()] == ["page"]
