"""What is erased is gone from everywhere, and what is not is whole."""

import contextlib
import itertools
import json
import re
from datetime import timedelta

import pytest

from resilience import (
    File,
    KeyConflict,
    NotFound,
    StateMachine,
    StepFailed,
    agent,
    ask,
    current,
    tool,
    workflow,
)
from resilience.archive import storage_settings
from resilience.archive.erasure import requests
from resilience.archive.lifecycle import run_lifecycle
from resilience.archive.verification import verify_checkpoints
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.models import AuditEntry, Erasure, Task
from resilience.db.records import hot_tier
from resilience.diagnosis.failure_groups import list_groups, show_group
from resilience.errors import Conflict, Forbidden, InvalidValue
from resilience.fallback_rules.last_good import pointer_writer
from resilience.monitoring import feedback
from resilience.repair import bulk_jobs
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from resilience.repair.task_actions import resume_task
from resilience.slos.dashboards import show_dashboard
from resilience.slos.measuring import measure_tasks
from resilience.workflows import schedules
from tests.storage.lending import (
    Crash,
    Lender,
    archive,
    crashing_after,
    found,
    places_with,
    ran,
    rows_of,
    stored_files,
)
from tests.support import (
    ADMIN,
    AT_ONCE,
    OPERATOR,
    Local,
    Refusal,
    answer,
    cli,
    eventually,
    fresh_dependency,
    items_of,
    publish,
    shown,
    stopped,
)

MARKER = "zq-marker-4417"


class Shop:
    """It puts its customer's name in every place that it can."""

    def __init__(self):
        self.refunds, self.is_down = [], False
        self.orders = orders = StateMachine("order", "paid -> refunded")
        service = fresh_dependency(opens_after=1_000)

        @agent(attempts=2, backoff=AT_ONCE, dependency=service)
        def profile(who: str) -> dict:
            if self.is_down or current().attempt == 1:
                raise Refusal(503, f"no profile of {who}")
            return {"who": who, "history": who * 30_000}

        profile.fallback_last_good(max_age=3_600, refresh_after=600)

        @agent
        def letter(who: str) -> File:
            return File.from_bytes(f"%PDF Dear {who}".encode(), f"{who}.pdf")

        @tool(
            key=lambda order: order,
            moves=orders.to("refunded", entity=lambda order: order),
        )
        def refund(order: str) -> str:
            self.refunds.append(order)
            return f"refunded {order}"

        @workflow
        def thank(who: str) -> str:
            return letter.options(key=who)(who).name

        @workflow
        def serve(who: str, order: str, fails: bool) -> str:
            known = profile(who)["who"]
            result = f"{thank(known)} {refund(order)}"
            if fails:
                raise ValueError(f"{who} is not happy")
            return result

        self.serve, self.refund = serve, refund

    def task(self, who, order, fails=False):
        return ran(self.serve, who, order, fails, subject=who)


def test_a_subject_is_gone_from_every_place_and_its_neighbours_are_whole(anywhere):
    shop, neighbours = Shop(), []
    for number, cold in enumerate((0, None, "stays")):
        task = shop.task(MARKER, f"{MARKER} {number}", fails=number > 0)
        neighbours.append(shop.task("Bo", f"B{number}"))
        edit_checkpoint(
            OPERATOR, task.id, "profile", {"note": MARKER}, f"{MARKER} rang", then="record"
        )
        feedback.give_feedback(OPERATOR, task.id, False, comment=MARKER)
        if cold != "stays":
            archive(cold)
            shown(task if number else neighbours[-1])
    pointer_writer().flush()
    fork = fork_task(OPERATOR, task.id, "thank", MARKER, hold=True)
    shop.is_down = True
    assert shown(shop.task(MARKER, f"{MARKER} 9", fails=True)).degradations[0].refresh_task
    asking = Local(
        workflow(name="asking")(lambda who: ask(f"Is {who} right?")), MARKER, subject=MARKER
    )
    asking.run_in_background()
    eventually(lambda: items_of(asking))
    schedules.save_schedule(
        OPERATOR,
        "weekly",
        workflow="thank",
        cron="0 0 1 1 *",
        input={"who": MARKER},
        subject=MARKER,
    )
    bulk_jobs.stop_job(
        OPERATOR, bulk_jobs.start_job(OPERATOR, "resume", {"subject": MARKER}, f"For {MARKER}")
    )
    list_groups(OPERATOR)
    hot_tier.copier().flush(5)
    measure_tasks()
    before, counted = places_with(MARKER, anywhere), show_dashboard(OPERATOR).objectives
    tables = "task checkpoint effect failure failuregroup auditentry feedback question"
    tables += " dependency schedule bulkjob"
    assert {f"resilience_{name}" for name in tables.split()} <= before
    assert {"warm", "cold", "values"} <= {place.partition("/")[0] for place in before}
    assert any(place.startswith(("redis", "resilience.sqlite3")) for place in before)

    receipt = requests.erase(ADMIN, subject=MARKER, reason=f"{MARKER} asked")

    assert places_with(MARKER, anywhere) == set()
    assert (receipt.counts["tasks"], receipt.counts["business_keys_kept"]) == (11, 4)
    assert (str(fork) in receipt.tasks, receipt.kept_parents) == (True, [])
    assert keyring().verifies(receipt.key_id, receipt.message, receipt.signature)
    assert requests.list_erasures(ADMIN, subject=MARKER).results == [receipt]
    audit = verify_checkpoints(OPERATOR)
    assert (audit.checked, audit.faults) == (9, [])
    for number, neighbour in enumerate(neighbours):
        detail = shown(neighbour)
        assert detail.output == f"Bo.pdf refunded B{number}"
        child = shown(Task.objects.get(parent_id=neighbour.id).id)
        assert File(**child.steps[0].output).read() == b"%PDF Dear Bo"
    for group in list_groups(OPERATOR).results:
        assert show_group(OPERATOR, group.id).message in ("[erased]", "no profile of Bo")
    measure_tasks()
    assert [one.events for one in show_dashboard(OPERATOR).objectives] == [
        one.events for one in counted
    ]


def test_a_business_key_a_state_and_a_tasks_key_still_prevent_a_second_effect():
    shop = Shop()
    first = shop.task("Ann", "A1")
    requests.erase(ADMIN, task=first.id)
    with pytest.raises(NotFound):
        shown(first)
    with pytest.raises(KeyConflict, match="was erased"):
        first.run()
    assert "already done under this business key" in stopped(shop.task("Ann", "A1"))
    assert (shop.refunds, shop.orders.state_of("A1")) == (["A1"], "refunded")


def test_another_subjects_refresh_in_the_same_trace_stays():
    shop, trace = Shop(), f"00-{'4b' * 16}-{'0f' * 8}-01"
    for shop.is_down in (False, True):
        for who in ("Ann", "Bo"):
            ran(shop.serve, who, f"{who} {shop.is_down}", False, subject=who, traceparent=trace)
        pointer_writer().flush()
    requests.erase(ADMIN, subject="Ann")
    refreshes = Task.objects.filter(workflow="profile.refresh")
    assert list(refreshes.values_list("subject", flat=True)) == ["Bo"]


def test_a_running_task_stores_nothing_after_it_is_erased():
    import threading

    began, may_end, ended = threading.Event(), threading.Event(), threading.Event()

    @tool(key=lambda who: who)
    def charge(who: str) -> str:
        began.set()
        may_end.wait(30)
        try:
            return File.from_bytes(who.encode(), "receipt").name + who
        finally:
            ended.set()

    flow = workflow(name="flow")(lambda who: charge(who))
    Local(flow, MARKER, subject="s").run_in_background()
    began.wait(30)
    requests.erase(ADMIN, subject="s")
    may_end.set()
    ended.wait(30)
    assert "already done" in stopped(Local(flow, MARKER))
    requests.erase(ADMIN, task=str(Task.objects.get().id))
    assert places_with(MARKER) == set()


def test_a_parent_that_stays_loses_its_copy_and_never_starts_the_child_again():
    names = {"a": MARKER, "b": "Bo"}

    @agent
    def name_of(customer: str) -> str:
        return names[customer]

    child = workflow(name="child")(lambda customer: name_of(customer))

    @workflow
    def batch() -> int:
        served = 0
        for customer in names:
            with contextlib.suppress(StepFailed):
                served += bool(child.options(subject=customer)(customer))
        return served

    parent = ran(batch)
    archive()
    receipt = requests.erase(ADMIN, subject="a")
    assert (receipt.kept_parents, places_with(MARKER)) == ([parent.id], set())
    assert verify_checkpoints(OPERATOR).faults == []
    resume_task(OPERATOR, parent.id, rerun=["child#2"])
    assert "`child` was already started" in stopped(parent)
    answer(parent, "keep")
    assert (parent.run(), Task.objects.count()) == (1, 2)


def test_a_parent_asks_before_it_starts_another_child_in_place_of_an_erased_one():
    shop = Shop()
    child = workflow(name="child")(lambda order: shop.refund(order))
    choose = agent(name="choose")(lambda: "A1")
    parent = ran(workflow(name="parent")(lambda: child.options(subject="s")(choose())))
    requests.erase(ADMIN, subject="s")
    edit_checkpoint(OPERATOR, parent.id, "choose", {".": "A2"}, "The wrong order")
    assert "was already started" in stopped(parent)
    assert shop.refunds == ["A1"]


@pytest.mark.only_on("postgres")
def test_an_erasure_that_crashes_at_any_write_is_finished_later():
    lender = Lender()
    neighbour = lender.task("Bo")
    kept = rows_of(neighbour)
    for point in itertools.count():
        lender.task(MARKER, subject="s")
        Task.objects.update(ended_at=now())
        archive()
        order = Erasure.objects.get(id=requests.erase(ADMIN, subject="s", seconds=0).id)
        try:
            with crashing_after(point, 'bundle|task"|eras|tomb'):
                requests.carry_out(order)
            break
        except Crash:
            requests.finish_erasures()
        assert requests.show_erasure(ADMIN, order.pk).counts["tasks"] == 1
        assert places_with(MARKER) == set()
        assert shown(neighbour)
        assert rows_of(neighbour) == kept
    assert point > 12


def test_an_erasure_waits_for_deep_storage_and_has_no_receipt_until_then(s3):
    storage_settings.set_lifecycle(ADMIN, cold_class="GLACIER")
    lender = Lender()
    lender.task(MARKER, subject="s")
    neighbour = lender.task("Bo")
    Task.objects.update(ended_at=now())
    archive(cold=0)
    receipt = requests.erase(ADMIN, subject="s")
    assert (receipt.ended_at, receipt.signature) == (None, "")
    assert "deep storage" in receipt.waiting_for
    assert {task for task, _ in found()} == {neighbour.id}
    requests.finish_erasures()
    assert requests.show_erasure(ADMIN, receipt.id).signature
    assert places_with(MARKER, s3) == set()
    assert shown(neighbour).output == "yes"


def test_final_deletion_is_off_until_it_is_set_and_spares_what_can_still_run():
    shop, lender = Shop(), Lender()
    *_, new = shop.task(MARKER, "A1"), lender.task(), lender.task()
    waiting = Local(lender.flow, "Cy", 1, delay=3_600)
    Task.objects.filter(subject=MARKER).update(ended_at=now() - timedelta(days=4_000))
    assert (run_lifecycle(ADMIN).tasks_deleted, bool(places_with(MARKER))) == (0, True)
    storage_settings.set_lifecycle(ADMIN, keep_days=30, confirm_tasks=2)
    assert (run_lifecycle(ADMIN).tasks_deleted, places_with(MARKER)) == (2, set())
    storage_settings.set_lifecycle(ADMIN, keep_days=None, keep_tasks=1, confirm_tasks=1)
    assert run_lifecycle(ADMIN).tasks_deleted == 1
    assert sorted(Task.objects.values_list("id", flat=True)) == [int(new.id), int(waiting.id)]
    assert (Erasure.objects.count(), stored_files()) == (0, {})
    assert "already done" in stopped(shop.task("Ann", "A1"))


def test_only_an_admin_erases_and_only_one_named_thing():
    with pytest.raises(Forbidden):
        requests.erase(OPERATOR, subject="s")
    for target in ({}, {"subject": " "}, {"subject": "s", "task": "1"}):
        with pytest.raises(InvalidValue):
            requests.erase(ADMIN, **target)


@pytest.mark.only_on("sqlite")
def test_archiving_and_erasing_by_command():
    lender = Lender()
    task = lender.task(MARKER, subject="s")
    assert "Archived 1 of 1 tasks (2 checkpoints)" in cli("archive", "--older-than", "0s")
    assert re.search(r"warm .* 1 +2 +2\n(?s:.*)keeps 90 days", cli("storage", "--keep-days", 90))
    assert "Erase 1 task(s)" in cli("erase", "--subject", "s", input="n\n", ok=False)
    receipt = json.loads(cli("erase", "--subject", "s", "--yes", "--json"))
    assert (receipt["tasks"], places_with(MARKER)) == ([task.id], set())
    assert receipt["signature"] in cli("erasures", receipt["id"])


def test_a_subject_in_another_letter_case_keeps_its_audit_entries():
    publish(workflow(name="greet")(lambda: None))
    for subject in ("ann", "Ann"):
        schedules.save_schedule(ADMIN, subject, workflow="greet", cron="0 0 1 1 *", subject=subject)
    requests.erase(ADMIN, subject="ann")
    kept = AuditEntry.objects.filter(target__iexact="schedule ann").exclude(after="")
    assert list(kept.values_list("target", flat=True)) == ["schedule Ann"]


def test_an_erasure_applies_its_preview_or_says_what_has_changed():
    @workflow
    def child() -> int:
        return 1

    @workflow
    def parent() -> int:
        return child()

    first = ran(parent, subject="c-1")
    [own_child] = map(str, Task.objects.filter(parent_id=first.id).values_list("id", flat=True))
    of_task = requests.preview_erasure(ADMIN, task=first.id)
    of_subject = requests.preview_erasure(ADMIN, subject="c-1")
    assert (of_task.tasks, of_task.task_ids) == (2, [first.id, own_child])

    fork = fork_task(OPERATOR, first.id, "child", "c-1 asked")
    for target, plan in (({"task": first.id}, of_task), ({"subject": "c-1"}, of_subject)):
        with pytest.raises(Conflict, match=rf"tasks has changed from 2 to 3.*: task {fork}\.$"):
            requests.erase(ADMIN, **target, plan_version=plan.version)
    nobody = requests.preview_erasure(ADMIN, subject="c-2")
    for version in (nobody.version, "", "x"):
        with pytest.raises(Conflict, match="preview was of other records"):
            requests.erase(ADMIN, subject="c-3", plan_version=version)
    assert (Task.objects.count(), Erasure.objects.count()) == (3, 0)

    for target, parents in (({"task": own_child}, [first.id, str(fork)]), ({"subject": "c-1"}, [])):
        plan = requests.preview_erasure(ADMIN, **target)
        receipt = requests.erase(ADMIN, **target, plan_version=plan.version)
        assert (receipt.tasks, receipt.counts["tasks"]) == (plan.task_ids, plan.tasks)
        assert receipt.kept_parents == plan.kept_parents == parents
