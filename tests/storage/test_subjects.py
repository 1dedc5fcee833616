"""An erased subject is in no table, file or page, and its receipt tells the truth."""

import html
import re
from typing import Annotated
from urllib.parse import urlsplit

import pytest
from django.test import Client

from console.api.routes import ROUTES
from resilience import File, SecondApprover, Tunable, agent, ask, emit, llm, tool, workflow
from resilience.access import sign_in, users
from resilience.access.actors import Actor, Role
from resilience.alerts.destinations import add_destination
from resilience.alerts.lifecycle import review_alerts
from resilience.archive.erasure import requests
from resilience.archive.erasure.mentions import Mentions
from resilience.archive.verification import verify_checkpoints
from resilience.authoring.functions.registry import registry
from resilience.db.database import now
from resilience.db.keyring import keyring, message_of
from resilience.db.models import AuditEntry, Definition, Erasure, Failure, Schedule, Task
from resilience.db.records import hot_tier
from resilience.db.records.hot_tier import cache
from resilience.diagnosis import failure_groups, pattern_dry_runs, pattern_editing
from resilience.errors import InvalidValue, StoreUnavailable
from resilience.fallback_rules import experiments, rule_editing
from resilience.fallback_rules.last_good import pointer_writer
from resilience.monitoring import feedback, task_files
from resilience.repair import bulk_jobs, task_actions
from resilience.repair.bulk_jobs import advance_jobs
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from resilience.slos.measuring import measure_tasks
from resilience.workflows import schedules, workflow_actions
from tests.storage.lending import Lender, archive, places_with, ran
from tests.storage.test_erasure import Shop
from tests.support import (
    ADMIN,
    OPERATOR,
    Local,
    Refusal,
    add_pattern,
    answer,
    eventually,
    fresh_dependency,
    publish,
    shown,
    steer,
)

# JSON and addresses spell the subject in other ways, so the search is for its plain part.
MARKER, VALUE = "zq7marker", "zq7value"
SUBJECT = f'Zoë "{MARKER}"'
YEARLY = "0 0 1 1 *"


@pytest.fixture(autouse=True)
def _empty_audit_log():
    AuditEntry.objects.all().delete()


@pytest.fixture
def browser():
    users.save_user(Actor.local(), "reader", Role.ADMIN)
    link, client = urlsplit(sign_in.create_sign_in_link(Actor.local(), "reader")), Client()
    client.get(f"{link.path}?{link.query}", secure=True)
    client.earlier_definitions = registry.all()
    return client


def pages_with(browser, *markers):
    """Of every page that links lead to, and every list of the API."""
    lists = (one.path for one in ROUTES if one.method == "GET" and "<" not in one.path)
    pending = ["/", *(f"/api/v1/{path}" for path in lists if path != "openapi.json")]
    # Earlier tests have left hundreds of agents and workflows, which nothing here changes.
    own = {one.name for one in set(registry.all()) - set(browser.earlier_definitions)}
    others = set(Definition.objects.values_list("name", flat=True)) - own
    seen = {*pending, *(f"/{kind}/{name}/" for kind in ("agents", "workflows") for name in others)}
    found = set()
    while pending:
        path = pending.pop()
        response = browser.get(path, secure=True)
        assert response.status_code < 500, path
        text = b"".join(response).decode(errors="replace")
        if any(marker in text for marker in markers):
            found.add(path)
        links = {html.unescape(one) for one in re.findall(r'href="(/[^"#?]*)', text)}
        # The shipped patterns are many, and nothing here changes one.
        new = {one for one in links - seen if not re.match(r"/static/|/patterns/(?!own\.).", one)}
        seen |= new
        pending += new
    assert {"/audit/", "/bulk/", "/erasures/"} <= seen
    return found


def run_job(action, filters, reason):
    job = bulk_jobs.start_job(OPERATOR, action, filters, reason, pace=1_000)
    eventually(lambda: advance_jobs() is None)
    return job


def schedule(name, subject, who, reason=""):
    schedules.save_schedule(
        OPERATOR, name, workflow="greet", cron=YEARLY, subject=subject, input={"who": who},
        reason=reason,
    )  # fmt: skip


@pytest.fixture
def greet():
    flow = workflow(name="greet")(lambda who: "hello")
    publish(flow)
    return flow


def verifies(receipt):
    return keyring().verifies(receipt.key_id, receipt.message, receipt.signature)


# The test client reads an export, which streams, all at once.
@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_a_subject_and_its_values_leave_every_table_file_and_page(browser, greet, receiver, model):
    shop, lender, about = Shop(), Lender(), f"For {SUBJECT}."
    add_destination(ADMIN, "hook", receiver.url, workflows=["*"])
    # Its own tasks: archived, stored with stray spaces, edited, rated, forked and asking.
    old = ran(shop.serve, VALUE, f"{VALUE} 1", False, subject=SUBJECT, concurrency_key=VALUE)
    archive()
    own = ran(shop.serve, VALUE, f"{VALUE} 2", True, subject=f" {SUBJECT}\n")
    edit_checkpoint(OPERATOR, own.id, "profile", {"note": VALUE}, f"{VALUE} rang", then="record")
    feedback.give_feedback(OPERATOR, old.id, False, comment=VALUE)
    fork_task(OPERATOR, own.id, "thank", VALUE, hold=True)

    @workflow
    def interview(who: str) -> int:
        emit({"asking": who})
        return ask(f"Is {who} right?", File).size

    asking = Local(interview, VALUE, subject=SUBJECT).run_in_background()
    answer(asking, "answer", task_files.store_file(OPERATOR, VALUE.encode(), "a.pdf").model_dump())
    asking.handle.result(45)
    keyed = lender.flow.options(key=f"loan {VALUE}", subject=SUBJECT, delay=3_600).start(VALUE, 1)
    run_job("pause", {"key": f"loan {VALUE}"}, f"{VALUE} has called")
    failed = lender.task(VALUE, fails=True, subject=SUBJECT)
    add_pattern(
        **pattern_dry_runs.draft_pattern(OPERATOR, Failure.objects.get(task_id=failed.id).pk)
        | {"name": "own.judging", "keywords": ["cannot judge"]}
    )
    # What others' tasks and the settings say about it.
    neighbour = Local(lender.flow, "Bo", 1, subject="bo", delay=3_600)
    task_actions.resume_task(OPERATOR, keyed.id, about)
    run_job("pause", {"workflow": "lend"}, about)
    for name in ("subject", "search"):
        job = bulk_jobs.start_job(OPERATOR, "cancel", {name: SUBJECT}, about.upper(), pace=0.01)
        bulk_jobs.stop_job(OPERATOR, job, about)
    done = lender.task("Cy", subject="cy")
    feedback.give_feedback(OPERATOR, done.id, True, comment=about)
    requests.erase(ADMIN, task=lender.task("Di").id, reason=about)
    scan = task_files.store_file(OPERATOR, f"{VALUE} weekly".encode(), "b.pdf").model_dump()
    schedule(f"weekly-{MARKER}", None, VALUE, about)
    schedule(f"weekly-{MARKER}", f"{SUBJECT} ", [VALUE, scan])
    schedule("removed", SUBJECT, VALUE)
    schedules.remove_schedule(OPERATOR, "removed", VALUE)
    schedule("passed-on", SUBJECT, VALUE)
    schedule("passed-on", "bo", "Bo")
    workflow_actions.pause_workflow(OPERATOR, "greet", about)
    failure_groups.set_group_state(
        OPERATOR, failure_groups.list_groups(OPERATOR).results[0].id, "muted", about
    )

    @agent
    def salute(title: Annotated[str, Tunable] = "") -> Annotated[str, SecondApprover]:
        return title

    for title in (about, "Dear"):
        steer(rule_editing.set_parameters, salute, {"title": title}, reason=about)
    trial = experiments.start_experiment(OPERATOR, "salute", about, {"parameters": {"title": "Hi"}})
    saluted = ran(workflow(name="saluting")(lambda: salute() + llm.ask(VALUE)), subject=SUBJECT)
    edit_checkpoint(OPERATOR, saluted.id, "salute", {".": VALUE}, VALUE)
    experiments.stop_experiment(OPERATOR, trial, about)
    pointer_writer().flush()
    hot_tier.copier().flush(5)
    measure_tasks()
    review_alerts()
    before = places_with(MARKER) | places_with(VALUE)
    tables = "task checkpoint effect event failure failuregroup failurepattern auditentry feedback"
    tables += " question dependency schedule bulkjob delivery erasure workflowpause"
    tables += " experiment proposal"
    assert {f"resilience_{name}" for name in tables.split()} <= before
    assert {"warm", "values"} <= {place.partition("/")[0] for place in before}
    for path in ("/audit/", "/bulk/", "/erasures/", f"/tasks/{neighbour.id}/"):
        assert MARKER in browser.get(path, secure=True).content.decode(), path
    extent = requests.preview_erasure(ADMIN, subject=f"{SUBJECT}\u00a0")

    receipt = requests.erase(ADMIN, subject=f"{SUBJECT}\u00a0", reason=about)

    for marker in (MARKER, MARKER.upper(), VALUE):
        assert places_with(marker) == set()
    assert pages_with(browser, MARKER, MARKER.upper(), VALUE) == set()
    assert (receipt.counts["tasks"], receipt.counts["schedules"]) == (extent.tasks, 1) == (9, 1)
    assert receipt.kept_others == ["pattern own.judging"]
    assert [verifies(one) for one in requests.list_erasures(ADMIN).results] == [True, True]
    assert verify_checkpoints(OPERATOR).faults == []
    assert shown(neighbour).reason.startswith("Paused by dana: For [erased]. (Bulk job ")
    assert [one.subject for one in schedules.list_schedules(OPERATOR)] == ["bo"]


@pytest.mark.parametrize(
    ("subject", "text", "left"),
    [
        ("17", "Ticket 4417 and 170, for 17.", "Ticket 4417 and 170, for [erased]."),
        ("17", "On 2027-01-17 at 17:30, 1.17 each", "On 2027-01-17 at 17:30, 1.17 each"),
        ("17", "For customer-17 (Bulk job 17.)", "For customer-[erased] (Bulk job 17.)"),
        ("c-17", "c-170, abc-17, refund_c-17.pdf", "c-170, abc-17, refund_[erased].pdf"),
        ("Ann", "Annual fee: ANN's, not Ann Lee's", "Annual fee: [erased]'s, not Ann Lee's"),
        ("a+b@x.io ", "Mail <a+b@x.io>, not aab@xxio", "Mail <[erased]>, not aab@xxio"),
        ("张伟", "请删除张伟的数据", "请删除[erased]的数据"),
        ("c17", "请删除c17的数据", "请删除[erased]的数据"),
        ("Zo\u00eb", "For Zoe\u0308", "For [erased]"),
        ("erased", "[erased] was erased", "[erased] was [erased]"),
    ],
)
@pytest.mark.only_on("sqlite")
def test_only_a_whole_word_is_a_mention(subject, text, left):
    assert Mentions(subject, ["Ann Lee"]).without(text) == left


def test_erasing_a_short_subject_leaves_other_words_numbers_and_subjects():
    lender = Lender()
    for subject in ("17", "4417", "17-b"):
        lender.task(fails=True, subject=subject)
        job = bulk_jobs.start_job(
            OPERATOR, "cancel", {"subject": subject}, "Ticket 4417", pace=0.01
        )
        bulk_jobs.stop_job(OPERATOR, job)
    receipt = requests.erase(ADMIN, subject="17", reason="Ticket 4417, for 17")
    assert (receipt.reason, receipt.kept_others) == ("Ticket 4417, for [erased]", [])
    assert [(one.filters, one.reason) for one in bulk_jobs.list_jobs(OPERATOR).results] == [
        ({"subject": "17-b"}, "Ticket 4417"),
        ({"subject": "4417"}, "Ticket 4417"),
        ({"subject": "[erased]"}, "[erased]"),
    ]


def test_a_subject_that_is_one_of_our_words_takes_nothing_from_the_audit_log():
    users.save_user(Actor.local(), "boss", Role.ADMIN)
    task = Lender().task(fails=True)
    task_actions.resume_task(OPERATOR, task.id)
    before = list(AuditEntry.objects.order_by("id").values())
    for word in ("admin", "failed", "status", "dana"):
        assert requests.erase(ADMIN, subject=word).counts == {}
    assert list(AuditEntry.objects.exclude(action="erase").order_by("id").values()) == before


def test_spaces_around_a_subject_do_not_matter_and_letter_case_does():
    lender = Lender()
    own = [lender.task(subject=one).id for one in ("c-17", "c-17 ", "\tc-17")]
    lender.task(subject="C-17")
    extent = requests.preview_erasure(ADMIN, subject="c-17 ")
    assert (extent.tasks, extent.similar_subjects) == (3, ["C-17"])
    receipt = requests.erase(ADMIN, subject="\u200bc-17 \r\n")
    assert (receipt.tasks, Task.objects.get().subject) == (own, "C-17")
    assert requests.list_erasures(ADMIN, subject="c-17").results == [receipt]
    with pytest.raises(InvalidValue, match="must not be empty"):
        requests.erase(ADMIN, subject="\u200b ")


def test_a_receipt_says_nothing_was_found_only_if_nothing_was(browser, greet):
    def says_nothing(receipt):
        page = browser.get(f"/erasures/{receipt.id}/", secure=True).content.decode()
        return "Nothing was found" in page

    schedule("weekly", "ann", "A")
    only_schedule = requests.erase(ADMIN, subject="ann")
    assert (only_schedule.counts["schedules"], Schedule.objects.count()) == (1, 0)
    ran(greet, "B", subject="bo")
    not_begun = requests.erase(ADMIN, subject="bo", seconds=0)
    unlabelled = ran(greet, "cy")
    only_mentioned = requests.erase(ADMIN, subject="cy")
    assert only_mentioned.kept_others == [f"task {unlabelled.id}"]
    assert not any(map(says_nothing, (only_schedule, not_begun, only_mentioned)))
    assert says_nothing(requests.erase(ADMIN, subject="nobody"))


def test_a_second_erasure_is_not_signed_before_the_first_has_ended(monkeypatch):
    task = Lender().task(subject="ann")

    def forget(task_ids):
        if int(task.id) in task_ids:
            raise StoreUnavailable("Redis is not answering.")
        return 0

    monkeypatch.setattr(cache(), "forget", forget)
    receipts = [requests.erase(ADMIN, subject="ann") for _ in range(2)]
    assert [(one.signature, one.waiting_for) for one in receipts] == [
        ("", "Redis is not answering.")
    ] * 2
    monkeypatch.undo()
    requests.finish_erasures()
    assert [verifies(one) for one in requests.list_erasures(ADMIN).results] == [True, True]


def test_what_cannot_be_rewritten_stays_whole_and_the_receipt_names_it(greet):
    pay = tool(name="pay", key=lambda order: order)(lambda order: "paid")
    order = workflow(name="order")(lambda: pay("A1"))
    ran(order, subject="ann")
    borrower, edited = ran(order, subject="bo"), Lender().task("Cy")
    edit_checkpoint(OPERATOR, edited.id, "score", {"credit_score": 1}, "As for ann", then="record")
    renamed = Lender().task("Di")
    edit_checkpoint(OPERATOR, renamed.id, "score", {"name": "ann"}, "A typo", then="record")
    schedule("for-ann", None, "ann")
    add_pattern(keywords="ann", cause="quota", examples=["no quota for ann"])
    receipt = requests.erase(ADMIN, subject="ann")
    assert receipt.kept_others == [
        f"task {edited.id}",
        f"task {renamed.id}",
        "schedule for-[erased]",
        "pattern own.test",
        f"task {borrower.id}",
    ]
    assert "examples" not in pattern_editing.show_pattern(OPERATOR, "own.test").definition
    assert (verifies(receipt), verify_checkpoints(OPERATOR).faults) == (True, [])
    Erasure.objects.update(kept_others="[]")
    assert not verifies(requests.show_erasure(ADMIN, receipt.id))


def test_each_caller_of_a_shared_child_loses_its_copy():
    child = workflow(name="child")(lambda: VALUE).options(key="shared", subject="ann")
    parent = workflow(name="parent")(lambda: len(child()))
    parents = [ran(parent).id for _ in range(2)]
    assert requests.erase(ADMIN, subject="ann").kept_parents == parents
    assert places_with(VALUE) == set()


def test_a_receipt_in_the_first_format_verifies_and_a_forged_one_is_not_signed_again():
    moment, keys = now(), keyring()
    fields = {"kind": "subject", "target": requests.hash_of("ann "), "author": "ada"}
    fields |= {"reason": "With bo", "counts": '{"tasks": 1}', "tasks": "[7]"}
    fields |= {"created_at": moment, "ended_at": moment, "key_id": keys.key_id}
    genuine, forged = (Erasure.objects.create(**fields) for _ in range(2))
    signed = [str(genuine.pk), "subject", fields["target"], "ada", "With bo", {"tasks": 1}, ["7"]]
    signed += [[], "", moment, moment, keys.key_id]
    Erasure.objects.update(signature=keys.sign(message_of("resilience.erasure.1", signed)))
    found = requests.list_erasures(ADMIN, subject="ann ").results
    assert [verifies(one) for one in found] == [False, True]
    requests.erase(ADMIN, subject="bo")
    found = requests.list_erasures(ADMIN, subject="ann ").results
    assert [(one.id, one.reason, verifies(one)) for one in found] == [
        (str(forged.pk), "With [erased]", False),
        (str(genuine.pk), "With [erased]", True),
    ]


def test_a_call_that_a_breaker_turns_away_keeps_nothing_of_another_tasks_failure():
    @agent(attempts=1, dependency=fresh_dependency(opens_after=1, probe_every=30))
    def profile(who: str) -> str:
        raise Refusal(503, f"no profile of {who}")

    profile.fallback("output", name="blank")(lambda who: "")
    flow = workflow(name="flow")(lambda who: profile(who))
    ran(flow, VALUE, subject="ann")
    assert "was not called" in Task.objects.get(id=ran(flow, "Bo", subject="bo").id).degraded
    requests.erase(ADMIN, subject="ann")
    assert places_with(VALUE) == set()
