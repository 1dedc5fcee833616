"""Alerts and their outbox, with the test choosing when each is looked at."""

import contextlib
import email
from datetime import timedelta

import pytest
from aiosmtpd.controller import Controller
from django.db.models import F

from resilience import InvalidValue, TaskError, agent
from resilience.access.actors import Actor
from resilience.alerts import acknowledging, conditions, destinations
from resilience.alerts.delivery import deliver_alerts
from resilience.alerts.lifecycle import review_alerts
from resilience.db.database import now
from resilience.db.models import (
    Alert,
    AuditEntry,
    Checkpoint,
    Delivery,
    Destination,
    FailureGroup,
    RuleWarning,
    Task,
)
from resilience.diagnosis.failure_groups import set_group_state
from resilience.slos import targets
from resilience.slos.measuring import measure_tasks
from resilience.testing.servers import free_port
from tests.support import OPERATOR, VIEWER, Refusal, stopped, task_of

ADMIN = Actor.local()


@pytest.fixture(autouse=True)
def _patience_with_no_worker(monkeypatch):
    monkeypatch.setattr(conditions, "NO_WORKER_SECONDS", 3_600)


@pytest.fixture
def hook(receiver):
    destinations.add_destination(ADMIN, "hook", f"{receiver.url}/T0KEN")
    return receiver


def look():
    measure_tasks()
    review_alerts()
    deliver_alerts()
    return acknowledging.list_alerts(VIEWER).results


def kinds():
    return [[sign.kind for sign in alert.signs if not sign.ended_at] for alert in look()]


def fail(error, name="work"):
    def work() -> None:
        raise error

    step = agent(name=name, attempts=1)(work)
    stopped(task_of(lambda: step()))


def hours_pass():
    earlier = {name: F(name) - timedelta(hours=2) for name in ("first_seen_at", "last_seen_at")}
    FailureGroup.objects.update(**earlier)


def raise_concern():
    return RuleWarning.objects.create(
        agent="judge", rule="guess", message="It is rejected.", opened_at=now()
    )


def test_a_group_alerts_when_it_is_new_and_when_it_returns_but_not_in_between(hook):
    fail(Refusal(402, "the card of ann@example.com has no quota"))
    assert kinds() == kinds() == [["new_group"]]
    assert hook.calls[0].body["data"]["url"].endswith(f"/failures/{FailureGroup.objects.get().pk}/")
    assert b"ann@" not in hook.calls[0].content
    hours_pass()
    assert kinds() == []
    fail(Refusal(402, "the card of ann@example.com has no quota"))
    assert kinds() == []
    set_group_state(OPERATOR, FailureGroup.objects.get().pk, "resolved")
    fail(Refusal(402, "the card of ann@example.com has no quota"))
    assert kinds() == [["returning_group"]]
    assert hook.events == ["alert.opened", "alert.resolved", "alert.opened"]


def test_troubles_that_share_no_cause_get_an_alert_each_and_only_grave_ones_page(receiver):
    destinations.add_destination(ADMIN, "pager", receiver.url, pages_only=True)
    fail(KeyError("total"), "add_up")
    fail(Refusal(402, "no quota"), "fetch")
    raise_concern()
    assert sorted(kinds()) == [["guard"], ["logic_error"], ["new_group"]]
    assert ["add_up" in call.body["data"]["title"] for call in receiver.calls] == [True]


def test_a_refused_signature_pages_and_takes_the_task_that_it_holds_with_it():
    step = agent(name="word")(lambda: "word")
    task = task_of(lambda: [step(), 1 / 0])
    stopped(task)
    look()
    hours_pass()
    assert kinds() == []
    Checkpoint.objects.filter(path="word").update(key_id="stranger")
    with contextlib.suppress(TaskError):
        task.resume()
    assert kinds() == [["signature", "held"]]
    assert look()[0].severity == "page"


def test_a_task_that_a_person_paused_is_no_alert():
    task = task_of(lambda: None)
    Task.objects.update(status="held", step="x", is_paused=True)
    assert kinds() == []
    Task.objects.filter(id=task.id).update(is_paused=False)
    assert kinds() == [["held"]]


def test_no_worker_alerts_only_once_a_restart_would_have_been_over(history, monkeypatch):
    assert kinds() == []
    monkeypatch.setattr(conditions, "NO_WORKER_SECONDS", 0)
    assert kinds() == [["no_worker"]]


def test_a_70_percent_objective_burns_in_every_scope_as_one_alert(history, hook):
    for _ in range(19):
        history.play("early")
    look()
    hours_pass()
    assert kinds() == []
    Alert.objects.update(resolved_at=now() - timedelta(days=1))
    history.play("early")
    [alert] = look()
    assert {sign.kind for sign in alert.signs} == {"burn"}
    assert alert.message.startswith(
        "Checkpoint hit rate of `agent:gather` is using its error budget 3.3"
    )
    targets.set_target(OPERATOR, "checkpoint_hits", target=None)
    assert kinds() == []
    assert hook.events[2:] == ["alert.opened", "alert.resolved"]


def test_an_acknowledged_alert_goes_no_further_and_a_silence_outlasts_it(hook):
    raise_concern()
    [alert] = look()
    acknowledging.acknowledge_alert(OPERATOR, alert.id)
    destinations.add_destination(ADMIN, "second", hook.url)
    assert (look()[0].acknowledged_by, acknowledging.count_unacknowledged(VIEWER)) == ("dana", 0)
    acknowledging.silence_alert(OPERATOR, alert.id, 3_600)
    RuleWarning.objects.all().delete()
    assert look() == []
    raise_concern()
    [again] = look()
    assert (hook.events, bool(again.silenced_until)) == (["alert.opened", "alert.resolved"], True)
    acknowledging.silence_alert(OPERATOR, again.id, 0)
    look()
    assert hook.events[2:] == ["alert.opened"] * 2


def test_the_outbox_retries_in_order_under_one_id_and_gives_up_after_a_day(hook):
    def try_again():
        Delivery.objects.update(next_at=now())
        look()

    hook.status = 503
    raise_concern()
    look()
    RuleWarning.objects.all().delete()
    look()
    assert len(hook.refused) == 1
    [listed] = destinations.list_destinations(ADMIN)
    assert (listed.pending, listed.problem) == (2, "The destination answered 503.")
    hook.status = 200
    for _ in range(3):
        try_again()
    assert hook.events == ["alert.opened", "alert.resolved"]
    assert hook.calls[0].headers["webhook-id"] == hook.refused[0].headers["webhook-id"]
    hook.status = 503
    raise_concern()
    look()
    Delivery.objects.update(created_at=now() - timedelta(days=1))
    try_again()
    assert Delivery.objects.latest("id").state == "given_up"


def test_an_address_is_stored_shown_audited_and_logged_without_its_credential(hook, caplog):
    caplog.set_level("DEBUG")
    hook.status = 500
    raise_concern()
    look()
    assert not destinations.try_destination(ADMIN, "hook").was_delivered
    assert hook.refused[0].path == "/T0KEN"
    rows = [list(model.objects.values()) for model in (Destination, Delivery, AuditEntry)]
    assert "T0KEN" not in f"{rows} {destinations.list_destinations(ADMIN)} {caplog.text}"


def test_an_alert_goes_by_email():
    mails = []

    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(email.message_from_bytes(envelope.content))
            return "250 OK"

    server = Controller(
        Inbox(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost"
    )
    server.start()
    try:
        address = (
            f"mailto://127.0.0.1:{server.port}?from=console@example.com&to=on-call@example.com"
        )
        assert destinations.add_destination(ADMIN, "mail", address).secret is None
        raise_concern()
        look()
    finally:
        server.stop()
    assert [(one["To"], one["Subject"]) for one in mails] == [
        ("on-call@example.com", "Alert: It is rejected.")
    ]
    assert b"/agents/judge/" in mails[0].get_payload(decode=True)


@pytest.mark.parametrize(
    "address",
    [
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
        "pagerduty://routing@key",
        "dingtalk://12345678",
        "feishu://abc123",
    ],
)
def test_the_address_of_each_named_service_is_accepted(address):
    destinations.add_destination(ADMIN, "chat", address)
    assert destinations.list_destinations(ADMIN)[0].shown == address.partition(":")[0]


@pytest.mark.parametrize(
    "address",
    ["", "T0KEN", "http://", "syslog://T0KEN", "slack://", "discord://1/T0KEN?template=/etc/hosts"],
)
def test_a_bad_address_is_refused_without_being_quoted(address):
    with pytest.raises(InvalidValue) as raised:
        destinations.add_destination(ADMIN, "chat", address)
    assert "T0KEN" not in str(raised.value)
