"""Incidents name the real cause, count what their links list, and say only what holds now."""

import contextlib
import threading
from datetime import timedelta
from typing import Annotated

import pytest
from click.testing import CliRunner
from django.db.models import F
from markdown_it import MarkdownIt
from pydantic import SecretStr
from pydantic_core import to_json

from console.cli import monitoring as commands
from resilience import Sensitive, agent, tool, workflow
from resilience.access.actors import Actor, Role
from resilience.archive.erasure.requests import erase
from resilience.db.connections import orm
from resilience.db.database import now
from resilience.db.models import (
    Alert,
    AlertCondition,
    Definition,
    Failure,
    Incident,
    KeyChange,
    KeyFingerprint,
    Task,
)
from resilience.dependencies import keys_in_use
from resilience.dependencies.operator_controls import force_breaker, set_limits
from resilience.diagnosis.causes import Cause
from resilience.diagnosis.failure_groups import set_group_state
from resilience.engine.signals import Abort, Hold
from resilience.errors import Forbidden, TaskFailed
from resilience.fallback_rules import drills
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.integrations.llm.settings import Model
from resilience.monitoring.incident_summary import export_incident
from resilience.monitoring.incident_tracking import review_all_incidents
from resilience.monitoring.incidents import list_incidents, show_incident
from resilience.monitoring.overview import ENDINGS, show_overview
from resilience.monitoring.task_list import matching_tasks
from resilience.repair.task_actions import cancel_task, pause_task, resume_task
from resilience.worker.task_maintenance import fail_overdue
from tests.support import (
    ADMIN,
    AT_ONCE,
    OPERATOR,
    VIEWER,
    Local,
    Refusal,
    add_pattern,
    breaker_of,
    eventually,
    fresh_dependency,
    publish,
    reaches,
    stopped,
    task_of,
)

BAD_KEY, BAD_POSTCODE = Refusal(401, "Invalid API key"), Refusal(400, "Invalid postcode")


class Payments:
    """A dependency whose one tool raises `error`, and a workflow that calls it from an agent."""

    def __init__(self, attempts=1, backoff=AT_ONCE, **limits):
        self.dependency, self.error = fresh_dependency(**limits), None
        self.name = self.dependency.name

        @tool(read_only=True, dependency=self.dependency, attempts=attempts, backoff=backoff)
        def charge() -> None:
            if self.error:
                raise self.error

        self.charge, checkout = charge, agent(name="checkout")(lambda: charge())
        self.flow = workflow(name="flow")(lambda: checkout())

    def fail(self, error, count=1):
        self.error, tasks = error, [Local(self.flow) for _ in range(count)]
        for task in tasks:
            stopped(task)
        return tasks

    def wait(self, count=1):
        tasks = [Local(self.flow).run_in_background() for _ in range(count)]
        for task in tasks:
            reaches(task, "waiting")
        return tasks


def incidents(actor=OPERATOR, state="open"):
    """The incidents, after checking each of their numbers against the filter that it links to."""
    found = list_incidents(actor, state=state).results
    for one in found:
        assert matching_tasks(actor, incident=one.id).count() == one.tasks
        assert matching_tasks(actor, incident=one.id, resumable="true").count() == one.resumable
        for status in ("failed", "held", "waiting"):
            listed = matching_tasks(actor, incident=one.id, status=status)
            assert listed.count() == getattr(one, status)
    return found


def move_back(**length):
    times = ("began_at", "onset_at", "last_blocked_at", "ended_at")
    Incident.objects.update(**{name: F(name) - timedelta(**length) for name in times})


def test_each_cause_is_an_incident_and_the_most_harmful_comes_first():
    payments = Payments()
    payments.fail(BAD_KEY, 3)
    [odd] = payments.fail(BAD_POSTCODE)
    key, postcode = incidents()
    assert (key.dependency, key.cause, key.failed) == (payments.name, "auth", 3)
    assert key.message == "Invalid API key"
    assert key.next_action.link == f"/bulk/new/?action=resume&incident={key.id}"
    assert (postcode.cause, postcode.failed) == ("bad_request", 1)
    assert postcode.next_action.link == f"/tasks/{odd.id}/"
    assert show_overview(OPERATOR).incidents == [key, postcode]

    first = list_incidents(OPERATOR, limit=1)
    second = list_incidents(OPERATOR, limit=1, before=first.next)
    assert (first.results, second.results, second.next) == ([key], [postcode], None)


def test_a_task_counts_only_under_the_failure_that_stops_it_now():
    payments = Payments()
    moved, _ = payments.fail(BAD_KEY, 2)
    [key] = incidents()
    resume_task(OPERATOR, moved.id)
    assert matching_tasks(OPERATOR, incident=key.id).count() == 1
    payments.error = BAD_POSTCODE
    stopped(moved)
    assert {one.cause: one.failed for one in incidents()} == {"auth": 1, "bad_request": 1}
    assert show_incident(OPERATOR, key.id).affected == {"failed": 2}


def test_a_read_finds_what_has_stopped_since_the_last_full_review():
    payments = Payments()
    payments.fail(BAD_KEY)
    review_all_incidents()
    payments.fail(BAD_KEY)
    assert [one.failed for one in incidents()] == [2]


def test_a_parent_joins_the_incident_of_its_child():
    payments = Payments()
    payments.error = BAD_KEY
    stopped(Local(workflow(name="parent")(lambda: payments.flow())))
    assert [(one.cause, one.failed) for one in incidents()] == [("auth", 2)]


def test_a_task_that_stops_with_no_failure_is_in_an_incident_that_gives_its_reason():
    @agent
    def lookup() -> None:
        raise Hold("Its record no longer fits.", "lookup[Ann Lee]")

    held, failed = task_of(lambda: lookup()), Payments().fail(BAD_KEY)[0]
    stopped(held)
    Failure.objects.filter(task_id=failed.id).delete()
    found = {one.title: one for one in incidents()}
    assert {title: one.by_status for title, one in found.items()} == {
        "lookup: held": {"held": 1},
        "checkout: failed": {"failed": 1},
    }
    one = found["lookup: held"]
    assert (one.message, one.next_action.kind) == ("Its record no longer fits.", "inspect")
    assert show_incident(VIEWER, one.id).engine_actions == [
        "It holds the tasks until a person acts."
    ]
    assert one.message in export_incident(VIEWER, one.id)
    for task in (held, failed):
        cancel_task(ADMIN, task.id)
    assert incidents() == []


def test_a_limit_that_is_reached_at_a_step_is_the_cause_of_the_incident():
    @agent
    def spin() -> None:
        raise Abort(Cause.LOOP_LIMIT, "Too many steps.", "spin")

    stopped(task_of(lambda: spin()))
    assert [(one.cause, one.message) for one in incidents()] == [("loop_limit", "Too many steps.")]


def test_a_missed_deadline_is_an_incident_at_once():
    task = Payments().flow.options(delay=3_600, deadline=60).start()
    Task.objects.filter(id=task.id).update(deadline_at=now())
    fail_overdue()
    reaches(task, "failed")
    assert [(one.title, one.failed) for one in incidents()] == [("flow: timeout", 1)]


@pytest.mark.parametrize("source", ["credentials", "variable", "model"])
def test_an_incident_names_the_key_that_changed_just_before_it(source, monkeypatch):
    service, keys = fresh_dependency(), ("first-key-1234", "second-key-5678")
    model = Model(name="large", model="m", api_key_env="SHOP_KEY", dependency=service.name)
    read, owner = {
        "credentials": (lambda: service.key()["key"].get_secret_value(), f"`{service.name}`"),
        "variable": (lambda: service.bearer("SHOP_KEY"), f"`{service.name}` in `$SHOP_KEY`"),
        "model": (model.api_key, "the model `large`"),
    }[source]

    @tool(read_only=True, dependency=service, attempts=1)
    def charge() -> None:
        if read() != keys[0]:
            raise BAD_KEY

    def run_with(key):
        """Run a task as a newly started worker would."""
        monkeypatch.setenv("SHOP_KEY", key)
        monkeypatch.setattr(keys_in_use, "_latest", {})
        if source == "credentials":
            service.credentials(lambda: {"key": SecretStr(key)})
        with contextlib.suppress(TaskFailed):
            workflow(name="flow")(lambda: charge()).run()

    for key in (keys[0], *keys):
        run_with(key)
    changes = KeyChange.objects.filter(dependency=service.name)
    eventually(changes.exists)
    [found] = incidents()
    before = show_incident(VIEWER, found.id).changes_before
    assert [one.text for one in before if one.kind == "key" and one.is_related] == [
        f"The API key of {owner} changed."
    ]
    [stored] = KeyFingerprint.objects.filter(dependency=service.name)
    assert len(stored.fingerprint) == 6
    assert not any(key in str([vars(stored), *changes.values()]) for key in keys)


def test_an_incident_tells_its_story_and_can_be_opened_once_it_is_over():
    payments = Payments(attempts=2, opens_after=99)
    publish(payments.charge)
    payments.flow.run()
    set_limits(OPERATOR, payments.name, 500, None, "a busy day")
    add_pattern(keywords="nothing says this", cause="quota")
    tasks = payments.fail(Refusal(503, "Service unavailable"), 2)
    [found] = incidents()

    changes = {one.text: one for one in show_incident(OPERATOR, found.id).changes_before}
    limit = changes[f"dana changed `dependency {payments.name}` (set limits)."]
    assert (limit.is_related, limit.reason, limit.after["rate"]) == (True, "a busy day", 500)
    assert {one.is_related for text, one in changes.items() if "own.test" in text} == {False}
    assert any(one.is_related and "`charge` version" in text for text, one in changes.items())

    payments.error = None
    resume_task(OPERATOR, tasks[0].id)
    tasks[0].run()
    cancel_task(ADMIN, tasks[1].id)
    assert incidents() == []
    [over] = incidents(state="over")
    story = show_incident(OPERATOR, over.id)
    assert (over.id, over.message, story.next_action) == (found.id, "Service unavailable", None)
    assert story.affected == {"succeeded": 1, "cancelled": 1}
    assert matching_tasks(OPERATOR, affected_by=over.id).count() == 2
    assert story.engine_actions == [
        "It retried a failed attempt 2 times.",
        "It gave up on a step 2 times, because no retry or fallback could help.",
    ]
    assert [one.text for one in story.timeline if one.kind in ("incident", "tasks")] == [
        f"The incident began when `{payments.name}` failed.",
        "The last of its 4 failures happened.",
        "dana resumed 1 of its tasks.",
        "ada cancelled 1 of its tasks.",
        "The incident ended. It blocks no task any more.",
    ]


def test_a_quick_return_reopens_an_incident_and_a_late_one_is_new():
    payments = Payments()
    [task] = payments.fail(BAD_KEY)
    [first] = incidents()
    for minutes, is_same in ((9, True), (11, False)):
        resume_task(OPERATOR, task.id)
        assert incidents() == []
        move_back(minutes=minutes)
        stopped(task)
        assert [one.id == first.id for one in incidents()] == [is_same]


def test_an_old_incident_that_begins_again_shows_the_changes_before_that():
    payments = Payments()
    payments.fail(BAD_KEY)
    [found] = incidents()
    move_back(days=3)
    set_limits(OPERATOR, payments.name, 500, None, "today")
    assert "today" not in [one.reason for one in show_incident(OPERATOR, found.id).changes_before]
    payments.fail(BAD_KEY)
    story = show_incident(OPERATOR, found.id)
    assert story.failed == 2
    assert "today" in [one.reason for one in story.changes_before]
    assert "It began again after a quiet period." in [one.text for one in story.timeline]


def test_tasks_that_wait_for_a_paused_dependency_are_an_incident_until_its_release():
    payments = Payments()
    payments.flow.run()
    force_breaker(OPERATOR, payments.name, "open")
    tasks = payments.wait(3)
    [found] = incidents()
    assert (found.cause, found.waiting, found.next_action.kind) == ("paused", 3, "release")
    assert matching_tasks(OPERATOR, waits_for=payments.name).count() == 3
    pause_task(OPERATOR, tasks.pop().id)
    assert [one.waiting for one in incidents()] == [2]

    assert force_breaker(OPERATOR, payments.name, "auto").breaker == "closed"
    for task in tasks:
        reaches(task, "succeeded")
    assert incidents() == []


def test_an_outage_is_one_incident_however_its_probes_fail():
    payments = Payments(attempts=9, opens_after=2, probe_every=0.05)
    payments.flow.run()
    payments.error = Refusal(503)
    task = Local(payments.flow).run_in_background()
    [found] = eventually(lambda: [o for o in list_incidents(OPERATOR).results if o.waiting])
    assert (found.cause, found.has_open_breaker) == ("overloaded", True)
    payments.error = ConnectionError("refused")
    eventually(lambda: "refused" in breaker_of(payments.dependency).last_failure)
    force_breaker(OPERATOR, payments.name, "open")
    [paused] = list_incidents(OPERATOR).results
    assert (paused.id, paused.next_action.kind) == (found.id, "release")

    payments.error = None
    assert force_breaker(OPERATOR, payments.name, "auto").opened_at
    reaches(task, "succeeded")
    story = show_incident(OPERATOR, found.id)
    assert story.state == "over"
    assert [one.text.split()[-1] for one in story.timeline if one.kind == "breaker"] == [
        "opened.",
        "closed.",
    ]


def test_only_a_long_wait_for_a_retry_is_an_incident():
    for seconds, waiting in ((20, []), (600, [1])):
        payments = Payments(attempts=2)
        payments.error = Refusal(429, retry_after=str(seconds))
        payments.wait()
        assert [one.waiting for one in incidents()] == waiting


@pytest.mark.only_on("sqlite")
def test_a_drill_has_its_own_incident_which_says_so_and_comes_last():
    payments = Payments()
    payments.fail(BAD_KEY)
    drill = drills.start_drill(ADMIN, "dependency", payments.name, "auth")
    controls_in_force().get(within=0)
    payments.fail(None, 2)
    real, drilled = incidents()
    assert (real.drill, real.failed, drilled.drill, drilled.failed) == (None, 1, drill, 2)
    assert drilled.next_action.kind == "stop_drill"
    assert f"Drill {drill} caused this incident." in export_incident(VIEWER, drilled.id)
    drills.stop_drill(OPERATOR, drill)
    assert incidents()[1].next_action.kind == "resume"


def test_the_overview_counts_the_incidents_that_it_leaves_out():
    for number in range(8):
        buggy = agent(name=f"buggy_{number}")(lambda: {}["x"])
        stopped(task_of(lambda: buggy()))  # noqa: B023 - it runs within this turn
    newest = incidents()[0]
    assert (newest.step, newest.cause) == ("buggy_7", "bug")
    set_group_state(OPERATOR, newest.group, "muted")
    state = show_overview(OPERATOR)
    assert (len(state.incidents), state.more_incidents) == (6, 2)
    assert [(one.id, one.is_muted) for one in incidents()][-1] == (newest.id, True)


def test_the_overview_leaves_out_alert_conditions_that_no_longer_hold():
    alert = Alert.objects.create(title="x", link="/", severity="page", about="[]", opened_at=now())
    for kind, ended_at in (("no_worker", None), ("signature", now()), ("failover", None)):
        AlertCondition.objects.create(
            key=kind, kind=kind, message=kind, alert=alert, began_at=now(), ended_at=ended_at
        )
    assert [one.condition.kind for one in show_overview(OPERATOR).current_alerts] == ["failover"]


def test_the_overview_counts_tasks_by_when_they_ended():
    payments = Payments()
    payments.flow.run()
    old, _ = payments.fail(BAD_KEY, 2)
    Task.objects.update(created_at=now() - timedelta(days=2))
    Task.objects.filter(id=old.id).update(ended_at=now() - timedelta(minutes=61))
    history = show_overview(OPERATOR, "1h").history
    ended = {"ended_since": history.start.isoformat()}
    assert history.ended == matching_tasks(OPERATOR, **ended).count() == 2
    for name, filters in ENDINGS.items():
        assert sum(history.tasks[name]) == matching_tasks(OPERATOR, **ended, **filters).count()


def test_a_task_of_a_dead_worker_uses_no_slot():
    task = Payments().flow.options(delay=3_600).start()
    Task.objects.filter(id=task.id).update(status="running", worker_id="gone", wake_at=None)
    assert show_overview(OPERATOR).slots_in_use == 0


def test_viewers_get_masks_and_tokens_get_only_their_workflows():
    payments, secret = Payments(), "078-05-1120"

    @workflow
    def private(number: Annotated[str, Sensitive]) -> None:
        payments.charge()

    try:
        payments.fail(Refusal(400))
        payments.fail(BAD_KEY)
        payments.error = Refusal(401, f"Invalid API key for {secret}")
        publish(private)
        for _ in range(2):
            stopped(Local(private, secret))
        set_limits(OPERATOR, payments.name, 500, None, "from the audit log")
        key, other = incidents()

        def seen_by(actor):
            shown = to_json([incidents(actor), show_incident(actor, key.id)]).decode()
            return shown + export_incident(actor, key.id)

        assert secret in seen_by(OPERATOR)
        assert secret not in seen_by(VIEWER)
        assert "from the audit log" in seen_by(VIEWER)

        of_flow = Actor("app (token 1)", Role.ADMIN, frozenset({"flow"}))
        assert [one.failed for one in incidents(of_flow)] == [1, 1]
        assert not any(text in seen_by(of_flow) for text in (secret, "audit log", "private"))
        with pytest.raises(Forbidden):
            export_incident(Actor("app (token 2)", Role.ADMIN, frozenset({"private"})), other.id)
    finally:
        Definition.objects.filter(name="private").delete()


def test_erasing_its_tasks_ends_an_incident_and_removes_their_text():
    [task] = Payments().fail(Refusal(401, "Invalid API key for Ann Lee"))
    [found] = incidents()
    erase(ADMIN, task=task.id, reason="asked")
    assert show_incident(OPERATOR, found.id).state == "over"
    assert "Ann Lee" not in export_incident(OPERATOR, found.id)


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)> ![a](http://x.test/a.png) [b](c) **d** _e_ ~~f~~",
        "a ` b `` c\n\n# Heading\n- item\n```\n<b>\x1b[31m",
        "`<i>`<u>`` <http://x.test> &amp; \\`*a*`",
    ],
)
def test_users_text_stays_text_in_the_summary(text):
    payments, one_line = Payments(), " ".join(text.replace("\x1b", "").split())
    payments.flow.run()
    set_limits(Actor(one_line, Role.OPERATOR), payments.name, 500, None, one_line)
    payments.fail(Refusal(401, text))
    summary = export_incident(OPERATOR, incidents()[0].id)
    tokens = MarkdownIt("commonmark").enable("strikethrough").parse(summary)
    inline = [child for token in tokens for child in token.children or ()]
    assert {one.type for one in inline} == {"text", "code_inline"}
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h1", *["h2"] * 5]
    assert not {token.type for token in tokens} & {"fence", "html_block", "code_block"}
    assert one_line in [one.content for one in inline if one.type == "code_inline"]
    assert "\x1b" not in summary


@pytest.mark.only_on("postgres")
def test_reviews_at_the_same_time_open_one_incident():
    Payments().fail(BAD_KEY, 3)
    together = threading.Barrier(3)

    def review():
        with orm():
            together.wait()
            review_all_incidents()

    threads = [threading.Thread(target=review) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert Incident.objects.count() == 1
    assert [one.failed for one in incidents()] == [3]


@pytest.mark.only_on("sqlite")
def test_the_commands_list_and_export_incidents(monkeypatch):
    monkeypatch.setattr(commands, "connect", lambda: OPERATOR)
    Payments().fail(BAD_KEY, 2)
    [found] = incidents()

    def output(command, *arguments):
        return CliRunner().invoke(command, arguments, catch_exceptions=False).output

    assert " ".join(output(commands.incidents).split()).endswith("auth 2 0 0 Invalid API key")
    assert output(commands.incidents, "--over") == "There are none.\n"
    assert output(commands.incidents, found.id).startswith(f"# Incident {found.id}: ")
    assert f"resilience bulk resume --incident {found.id}" in output(commands.status)
