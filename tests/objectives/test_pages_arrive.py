"""A page reaches someone, whatever was acknowledged, silenced or sent before it."""

from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from apprise.plugins import opsgenie, pagerduty
from django.db.models import F

from resilience import Backoff, TaskError, tool
from resilience.access.actors import Actor
from resilience.alerts import acknowledging, conditions, destinations
from resilience.alerts.delivery import deliver_alerts
from resilience.alerts.grouping import ANYTHING, BURN, PAGE, TICKET, ActiveCondition
from resilience.alerts.lifecycle import review_alerts
from resilience.db.database import now, timestamp
from resilience.db.models import AuditEntry, Delivery, Failure, FailureGroup
from resilience.dependencies.breakers import Condition
from resilience.dependencies.shared_state import condition_of
from resilience.diagnosis.counting import group_new_failures
from resilience.testing.loopback import Loopback
from tests.objectives.test_alerts import fail
from tests.support import OPERATOR, VIEWER, Refusal, eventually, fresh_dependency, task_of

ADMIN = Actor.local()


@pytest.fixture(autouse=True)
def _patience_with_no_worker(monkeypatch):
    monkeypatch.setattr(conditions, "NO_WORKER_SECONDS", 3_600)


@pytest.fixture
def hook(receiver):
    destinations.add_destination(ADMIN, "hook", receiver.url)
    return receiver


@pytest.fixture
def service():
    """A dependency with a ticket: one of its failures is new."""
    made = fresh_dependency()

    @tool(read_only=True, dependency=made, attempts=1, backoff=Backoff(first=0))
    def fetch() -> None:
        raise Refusal(402, "no quota")

    with pytest.raises(TaskError):
        task_of(lambda: fetch()).run()
    return made


@pytest.fixture
def burns(monkeypatch):
    holding = []
    monkeypatch.setattr(conditions.ConditionFinder, "_burns", lambda _: iter(holding))
    return holding


FAST_BURN = ActiveCondition(
    "burn:fast", BURN, PAGE, "It burns.", "/", frozenset({ANYTHING}), linger_seconds=300
)


def set_breaker(service, *, is_open):
    opened = {"opened_at": timestamp(), "last_cause": "overload"} if is_open else {}
    condition_of(service.name).update(lambda old: Condition(old.declared)._replace(**opened))


def look():
    # This process's own sweep may be holding a failure that it has yet to file.
    eventually(lambda: not (group_new_failures() or Failure.objects.filter(group=None).exists()))
    review_alerts()
    deliver_alerts()
    return acknowledging.list_alerts(VIEWER).results


def heard(hook):
    return [f"{one.body['type'][6:]} {one.body['data']['severity']}" for one in hook.calls]


def acknowledge(alert):
    acknowledging.acknowledge_alert(OPERATOR, alert.id)


def silence(alert):
    acknowledging.silence_alert(OPERATOR, alert.id, 3_600)


@pytest.mark.parametrize("respond", [acknowledge, silence, lambda _: None])
def test_a_ticket_that_becomes_a_page_is_sent_again_and_nobody_is_on_it(hook, service, respond):
    respond(*look())
    set_breaker(service, is_open=True)
    [alert] = look()
    look()
    assert heard(hook) == ["opened ticket", "opened page"]
    assert (alert.acknowledged_by, alert.silenced_until) == ("", None)
    assert "breaker" in hook.calls[1].body["data"]["title"]


@pytest.mark.parametrize("respond", [acknowledge, silence])
def test_a_new_outage_pages_while_a_ticket_keeps_the_old_alert_open(hook, service, respond):
    set_breaker(service, is_open=True)
    look()
    set_breaker(service, is_open=False)
    respond(*look())
    set_breaker(service, is_open=True)
    [alert] = look()
    assert (heard(hook), alert.acknowledged_by) == (["opened page"] * 2, "")


def test_a_page_that_was_silenced_as_one_stays_silent_when_it_returns(hook, service, burns):
    set_breaker(service, is_open=True)
    silence(*look())
    burns.append(FAST_BURN)
    for is_open in (False, True):
        set_breaker(service, is_open=is_open)
        look()
    assert heard(hook) == ["opened page"]


@pytest.mark.parametrize("respond", [acknowledge, silence, "resolved"])
def test_no_ticket_swallows_a_fast_burn(hook, burns, respond):
    fail(Refusal(402, "no quota"))
    [ticket] = look()
    if respond == "resolved":
        FailureGroup.objects.update(state="resolved")
        assert look() == []
    else:
        respond(ticket)
    burns.append(FAST_BURN)
    look()
    assert heard(hook)[-1] == "opened page"


def test_the_burn_of_an_outage_that_has_paged_does_not_page_again(hook, service, burns):
    set_breaker(service, is_open=True)
    acknowledge(*look())
    burns.append(FAST_BURN)
    assert (look()[0].acknowledged_by, heard(hook)) == ("dana", ["opened page"])


def test_a_page_neither_waits_behind_its_ticket_nor_is_given_up_while_open(hook, service):
    hook.status = 503
    look()
    Delivery.objects.update(next_at=now() + timedelta(minutes=15))
    set_breaker(service, is_open=True)
    hook.status = 200
    look()
    hook.status = 503
    Delivery.objects.update(created_at=F("created_at") - timedelta(days=2))
    look()
    hook.status = 200
    Delivery.objects.update(next_at=now())
    look()
    assert heard(hook) == ["opened ticket", "opened page"]


def test_a_check_that_fails_stops_no_other_page_and_resolves_nothing(hook, monkeypatch):
    fail(KeyError("total"))
    look()
    monkeypatch.setattr(conditions, "group_new_failures", lambda: 1 / 0)
    set_breaker(fresh_dependency(), is_open=True)
    assert (len(look()), heard(hook)) == (2, ["opened page"] * 2)


def test_a_storm_of_tickets_crowds_out_no_page(monkeypatch):
    monkeypatch.setattr(conditions, "_MOST_GROUPS", 2)
    fail(KeyError("total"), "add_up")
    for number in range(3):
        fail(Refusal(402, "no quota"), f"fetch{number}")
    assert sorted(one.severity for one in look()) == [PAGE, TICKET, TICKET]
    urgent = acknowledging.most_urgent(VIEWER, 1)
    assert ([one.severity for one in urgent.shown], urgent.more_tickets) == ([PAGE], 2)


class IncidentService(Loopback):
    """Like Opsgenie and PagerDuty, it wakes nobody for a name that it has open already."""

    def __init__(self):
        super().__init__()
        self.open, self.woken = set(), []

    def handle(self, call):
        address, body = urlsplit(call.path), call.body
        if address.path == "/enqueue":
            if body["routing_key"] != "routing":
                return call.answer(400, {})
            name, is_new = body["dedup_key"], body["event_action"] == "trigger"
            urgency = is_new and body["payload"]["severity"]
        elif call.headers["Authorization"] != "GenieKey key":
            return call.answer(401, {})
        elif is_new := address.path == "/alerts":
            name, urgency = body.get("alias", len(self.woken)), body["priority"]
            urgency += f" to {len(body['responders'])}"
        else:
            by_alias = parse_qs(address.query).get("identifierType") == ["alias"]
            name = by_alias and address.path.removeprefix("/alerts/").removesuffix("/close")
        if not is_new:
            self.open.discard(name)
        elif name not in self.open:
            self.open.add(name)
            self.woken.append(urgency)
        return call.answer(202, {"requestId": "accepted"})


@pytest.mark.parametrize(
    ("address", "urgencies"),
    [
        ("opsgenie://key/%23ops/%23payments", ["P3 to 2", "P1 to 2"]),
        ("opsgenie://key/%23ops?priority=2", ["P2 to 1", "P2 to 1"]),
        ("pagerduty://routing@key", ["warning", "critical"]),
    ],
)
def test_an_incident_is_opened_anew_for_a_page_and_closed_at_the_end(
    address, urgencies, service, monkeypatch
):
    with IncidentService() as far:
        monkeypatch.setitem(opsgenie.OPSGENIE_API_LOOKUP, "us", f"{far.url}/alerts")
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"{far.url}/enqueue")
        destinations.add_destination(ADMIN, "pager", address)
        look()
        set_breaker(service, is_open=True)
        look()
        assert (far.woken, len(far.open)) == (urgencies, 1)
        set_breaker(service, is_open=False)
        FailureGroup.objects.update(state="resolved")
        assert (look(), far.open) == ([], set())


@pytest.mark.only_on("postgres")
def test_an_alert_says_what_is_still_wrong_once_its_page_has_ended(service, receiver):
    set_breaker(service, is_open=True)
    [alert] = look()
    assert (alert.severity, "breaker" in alert.message) == (PAGE, True)
    set_breaker(service, is_open=False)
    destinations.add_destination(ADMIN, "pager", receiver.url, pages_only=True)
    [alert] = look()
    assert (alert.severity, receiver.calls) == (TICKET, [])
    assert alert.message.startswith("There is a new kind of failure in `fetch`")
    assert acknowledging.most_urgent(VIEWER, 0).more_pages == 0
    acknowledging.acknowledge_alert(OPERATOR, alert.id)
    assert "new kind of failure in fetch" in AuditEntry.objects.latest("id").target
