"""An action does what its plan showed, or nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from console.cli import tasks as task_commands
from resilience import agent, saga, sleep, workflow
from resilience.db.connections import orm
from resilience.db.database import now
from resilience.db.models import AuditEntry, BulkJob, Effect, Proposal, Task
from resilience.repair import bulk_jobs
from resilience.repair.bulk_actions import dry_run
from resilience.repair.editing import edit_checkpoint, open_checkpoint, preview_edit
from resilience.repair.fork import fork_task
from resilience.repair.inbox import answer_item, list_inbox
from resilience.repair.plans import PlanChanged
from resilience.repair.previews import preview
from resilience.repair.rewind import rewind_task
from resilience.repair.task_actions import cancel_task, pause_task, resume_task, roll_back_task
from resilience.tasks import forks
from resilience.worker.catalog import Catalog
from tests.effects.target import happened, make_tool
from tests.effects.world import World
from tests.support import COLLEAGUE, OPERATOR, shown


class Orders(World):
    """A parent whose child pays, books under a business key, and returns a total."""

    def __init__(self, shop):
        self.approves = self.starts_child = self.sleeps = False
        super().__init__(shop, (), None, None, None, None)
        self.broken = {"close"}

    def deploy(self):
        pay = make_tool(self.shop, undo=True, approval=lambda order: self.approves)
        book = make_tool(self.shop, name="book", undo=True, key=lambda order: order)

        @agent
        def price() -> int:
            return 10

        @agent
        def total(cents: int) -> int:
            return cents

        @agent(attempts=1)
        def close(cents: int) -> int:
            assert "close" not in self.broken
            return cents

        @workflow
        def errand(name: str) -> int:
            cents = price()
            pay(f"pay {name}", cents)
            book(f"book {name}")
            return total(cents)

        @workflow
        def flow(name: str = "a") -> int:
            if self.sleeps:
                with saga():
                    pay("deposit")
                    sleep(60)
            return close(errand.start(name).result() if self.starts_child else errand(name))

        self.degradable, self.flow, self.book = [], flow, book
        self._workflows = {"flow": flow, "errand": errand}
        Catalog().publish()
        return flow

    def run(self):
        """Run every task until it stops, and return what the target has seen since last time."""
        while Task.objects.filter(status="queued").exists():
            self.run_pass()
        log = happened(self.shop)
        self.shop.log.clear()
        return log

    @property
    def child(self):
        return Task.objects.filter(parent_id=self.task.id).latest("id").pk


@pytest.fixture
def orders(shop):
    made = Orders(shop)
    yield made
    made.close()


def outcomes(plan):
    return {
        group.outcome: [one.arguments["order"] for one in group.effects] for group in plan.outcomes
    }


def do_in_bulk(action, plan=None, **options):
    job = bulk_jobs.start_job(
        OPERATOR, action, FAILED, "x", pace=1_000, plan_version=plan and plan.version, **options
    )
    while bulk_jobs.advance_jobs():
        pass
    return bulk_jobs.show_job(OPERATOR, job)


FAILED = {"status": "failed"}
on_sqlite = pytest.mark.only_on("sqlite")


def test_a_bulk_job_takes_only_the_tasks_that_its_plan_counted(orders):
    older, _ = orders.flow.start("older"), orders.flow.start("b")
    pause_task(OPERATOR, older.id)
    orders.run()
    plan = dry_run(OPERATOR, "cancel", FAILED)
    resume_task(OPERATOR, older.id)
    newer = orders.flow.start("newer")
    orders.run()
    job = do_in_bulk("cancel", plan)
    assert (plan.count, job.total, job.done) == (2, 2, 2)
    assert (older.status(), newer.status()) == ("failed", "failed")
    assert bulk_jobs.count_left_out(OPERATOR, job.id) == 2
    with pytest.raises(PlanChanged, match="another task, action or option"):
        do_in_bulk("rollback", plan)


def skips_of(action, plan, **filters):
    """Run the job of a dry run, and return why it skipped each task."""
    job = bulk_jobs.start_job(OPERATOR, action, filters, "x", pace=1_000, plan_version=plan.version)
    while bulk_jobs.advance_jobs():
        pass
    return {one.task: one.reason for one in bulk_jobs.show_job(OPERATOR, job).skips}


@pytest.mark.parametrize("action", ["resume", "cancel"])
def test_a_bulk_job_skips_each_task_that_has_changed_since_its_dry_run(orders, action):
    held, again, approved, same = (orders.flow.start(name) for name in "bcde")
    orders.run()
    plan = dry_run(OPERATOR, action, {"workflow": "flow"})
    edit_checkpoint(COLLEAGUE, held.id, "close", {".": 1}, "leave this one", then="hold")
    resume_task(COLLEAGUE, again.id)
    orders.run()
    Proposal.objects.create(task_id=approved.id, revision=1, state="approved", created_at=now())
    assert skips_of(action, plan, workflow="flow") == {
        held.id: "The task was failed at the dry run, and is now held.",
        again.id: "The task has run again, or was changed, since the dry run.",
        approved.id: "Two people approved an edit of the task or a relative after the dry run.",
    }
    assert [one.status() for one in (held, again, approved)] == ["held", "failed", "failed"]
    assert same.status() == orders.task.status() != "failed"


@on_sqlite
@pytest.mark.parametrize(
    ("change", "why"), [("sleeps", "would undo 1 side effect that"), ("approves", "also change")]
)
def test_a_bulk_cancel_reaches_no_side_effect_or_child_that_it_did_not_list(orders, change, why):
    setattr(orders, change, True)
    plan = dry_run(OPERATOR, "cancel", {"workflow": "flow"})
    assert "pause them first" in plan.warnings[0]
    orders.run()
    assert why in skips_of("cancel", plan, workflow="flow")[orders.task.id]
    assert (orders.run(), orders.task.status()) == ([], "waiting")
    plan = dry_run(OPERATOR, "cancel", {"workflow": "flow"})
    assert skips_of("cancel", plan, workflow="flow") == {}
    assert orders.run() == ["-deposit"] * (change == "sleeps")


@on_sqlite
def test_a_bulk_rollback_leaves_what_a_fork_freed_while_the_job_ran(orders):
    orders.run()
    fork = fork_task(OPERATOR, orders.task.id, "close", hold=True)
    plan = dry_run(OPERATOR, "rollback", FAILED)
    job = bulk_jobs.start_job(OPERATOR, "rollback", FAILED, "x", plan_version=plan.version)
    cancel_task(COLLEAGUE, fork)
    bulk_jobs.advance_jobs()
    [skip] = bulk_jobs.show_job(OPERATOR, job).skips
    assert ("would undo 2 side effects" in skip.reason, orders.run()) == (True, [])


def test_bulk_plans_cover_children_and_leave_out_what_was_rolled_back(orders):
    orders.run()
    plan = dry_run(OPERATOR, "rollback", FAILED)
    assert (outcomes(plan), plan.relatives) == ({"undone": ["pay a", "book a"]}, 1)
    earlier = dry_run(OPERATOR, "resume", FAILED, include_rolled_back=True)
    do_in_bulk("rollback", plan)
    assert orders.run() == ["-book a", "-pay a"]
    with pytest.raises(PlanChanged, match="sent again: 0 before, and 2 now"):
        do_in_bulk("resume", earlier, include_rolled_back=True)

    other = orders.flow.start("b")
    orders.run()
    orders.broken = set()
    plan = dry_run(OPERATOR, "resume", FAILED)
    assert (plan.count, plan.rolled_back, plan.outcomes) == (1, 1, [])
    do_in_bulk("resume")
    assert (orders.run(), orders.task.status(), other.status()) == ([], "failed", "succeeded")
    plan = dry_run(OPERATOR, "resume", FAILED, include_rolled_back=True)
    do_in_bulk("resume", plan, include_rolled_back=True)
    assert outcomes(plan)["sent_again"] == orders.run() == ["pay a", "book a"]


@on_sqlite
def test_the_plans_of_a_rewind_and_a_fork_cover_children_and_business_keys(orders):
    orders.run()
    rewind = preview(OPERATOR, orders.task.id, "rewind", ["@input"])
    assert outcomes(rewind) == {"kept": ["pay a", "book a"]}
    assert [step.path for step in rewind.steps] == ["close"]
    assert "does not run again" in rewind.tasks[0].what

    fork = preview(OPERATOR, orders.task.id, "fork", ["@input"], repeat_effects=True)
    assert outcomes(fork) == {"sent_again": ["pay a"], "kept": ["book a"]}
    assert "business key" in fork.outcomes[1].effects[0].why
    with pytest.raises(PlanChanged):
        fork_task(OPERATOR, orders.task.id, "@input", plan_version=fork.version)
    fork_task(OPERATOR, orders.task.id, "@input", repeat_effects=True, plan_version=fork.version)
    assert orders.run() == ["pay a"]


def test_a_rollback_undoes_what_a_fork_reused_once_every_fork_is_cancelled(orders):
    orders.run()
    before = preview(OPERATOR, orders.task.id, "rollback")
    fork = fork_task(OPERATOR, orders.task.id, "close")
    second = fork_task(OPERATOR, fork, "@input")
    with pytest.raises(PlanChanged, match="will be undone: 2 before, and 0 now"):
        roll_back_task(OPERATOR, orders.task.id, plan_version=before.version)
    for relying in (fork, second):
        [kept] = preview(OPERATOR, orders.task.id, "rollback").outcomes
        assert kept.effects[0].why == f"Task {relying} relies on it."
        roll_back_task(OPERATOR, orders.task.id)
        assert orders.run() == []
        cancel_task(OPERATOR, relying)
    roll_back_task(OPERATOR, orders.task.id, plan_version=before.version)
    assert orders.run() == ["-book a", "-pay a"]
    # The cancelled fork's copies are no longer true, so a fork of it must not reuse them.
    assert outcomes(preview(OPERATOR, fork, "fork", ["close"])).get("kept") is None


@on_sqlite
def test_a_task_that_borrows_by_business_key_after_a_fork_still_protects_the_effect(orders):
    orders.run()
    child = orders.child
    fork = fork_task(OPERATOR, child, "total")
    orders.flow.start("a")
    orders.run()
    Task.objects.filter(id=fork).update(status="cancelled")
    roll_back_task(OPERATOR, orders.task.id)
    assert orders.run() == ["-pay a"]


@on_sqlite
def test_a_fork_from_release_0_3_never_frees_an_effect_that_has_a_business_key(orders, monkeypatch):
    orders.run()
    child = orders.child
    with monkeypatch.context() as patch:
        # That release marked the entry with the fork's bare id, and recorded no later borrower.
        patch.setattr(forks, "fork_mark", str)
        fork = fork_task(OPERATOR, child, "total", hold=True)
    orders.flow.start("a")
    orders.run()
    assert Effect.objects.get(task_id=child, name="book").borrowed_by == str(fork)
    # This rollback signs the entries again, which must not make them look new.
    Task.objects.filter(id=child).update(status="failed")
    roll_back_task(OPERATOR, child)
    assert orders.run() == []
    cancel_task(OPERATOR, fork)
    plan = preview(OPERATOR, child, "rollback")
    assert outcomes(plan) == {"undone": ["pay a"], "kept": ["book a"]}
    assert "may rely on it through its business key" in plan.outcomes[1].effects[0].why
    roll_back_task(OPERATOR, child)
    assert orders.run() == ["-pay a"]


@on_sqlite
def test_a_rewind_keeps_the_result_of_another_task_s_side_effect(orders):
    orders.run()
    pay = make_tool(orders.shop, name="later")
    flow = orders._workflows["second"] = workflow(name="second")(
        lambda: [orders.book("book a"), pay("z")]
    )
    Catalog().publish()
    task = flow.start()
    assert orders.run() == ["z"]
    assert preview(OPERATOR, task.id, "rewind", ["@input"]).steps == []
    rewind_task(OPERATOR, task.id, "@input")
    assert (orders.run(), task.status()) == ([], "succeeded")


@on_sqlite
@pytest.mark.parametrize("starts_child", [False, True])
def test_an_edit_of_a_child_reaches_its_parent_unless_told_not_to(orders, starts_child):
    orders.broken, orders.starts_child = set(), starts_child
    orders.run()
    plan = preview_edit(OPERATOR, orders.child, "total", {".": 8}).plan
    assert [(one.task, "new result" in one.what) for one in plan.tasks] == [(orders.task.id, True)]
    edit_checkpoint(OPERATOR, orders.child, "total", {".": 8}, "x", plan_version=plan.version)
    assert (orders.run(), orders.task.result(0)) == ([], 8)
    edit_checkpoint(OPERATOR, orders.child, "total", {".": 9}, "x", keep_parent=True)
    assert (orders.run(), orders.task.result(0), shown(orders.child).output) == ([], 8, 9)
    close = shown(orders.task).steps[-1]
    assert (close.runs, close.tries) == (2, 0)


@on_sqlite
def test_progress_does_not_stop_a_cancel_but_another_operator_s_resume_does(orders):
    orders.run()
    plan = preview(OPERATOR, orders.task.id, "cancel")
    resume_task(COLLEAGUE, orders.task.id)
    with pytest.raises(PlanChanged, match="was failed, and is now in progress"):
        cancel_task(OPERATOR, orders.task.id, plan_version=plan.version)
    orders.run()

    orders.sleeps, running = True, orders.flow.start("b")
    plan = preview(OPERATOR, running.id, "cancel")
    assert orders.run() == ["deposit"]
    assert outcomes(preview(OPERATOR, running.id, "cancel")) == {"undone": ["deposit"]}
    cancel_task(OPERATOR, running.id, plan_version=plan.version)
    assert orders.run() == ["-deposit"]


@on_sqlite
@pytest.mark.parametrize("action", [rewind_task, fork_task])
def test_the_chosen_step_can_be_edited_after_a_held_rewind_or_fork(orders, action):
    orders.broken = set()
    orders.run()
    held = action(COLLEAGUE, orders.task.id, "close", "my reason", hold=True) or orders.task.id
    opened = open_checkpoint(OPERATOR, held, "close")
    assert (opened.value, opened.state) == (10, "done")
    edit_checkpoint(OPERATOR, held, "close", {".": 3}, "x", revision=opened.revision)
    assert (orders.run(), shown(held).output) == ([], 3)


@on_sqlite
def test_saving_and_holding_withdraws_an_approval_of_the_old_amount(orders):
    orders.approves = True
    orders.run()
    edit_checkpoint(OPERATOR, orders.child, "price", {".": 7}, "x", then="hold")
    assert (shown(orders.child).waits_for_resume, list_inbox(OPERATOR).results) == (True, [])
    resume_task(OPERATOR, orders.child)
    orders.run()
    [item] = list_inbox(OPERATOR).results
    assert item.facts["cents"] == 7
    answer_item(OPERATOR, item.id, "approve")
    assert orders.run() == ["pay a", "book a"]


@on_sqlite
def test_a_command_prints_a_plan_and_confirms_its_version(orders, monkeypatch):
    orders.run()
    monkeypatch.setattr(task_commands, "connect", lambda: OPERATOR)

    def rollback(*options):
        return CliRunner().invoke(task_commands.rollback, [orders.task.id, *options])

    text = rollback("--dry-run").output
    assert f"pay in task {orders.child}" in text
    assert isinstance(rollback("--plan", "other").exception, PlanChanged)
    assert (rollback("--plan", text.split()[-1]).exit_code, len(orders.run())) == (0, 2)


@pytest.mark.only_on("postgres")
def test_two_people_who_stop_a_running_job_agree_on_what_it_did(orders):
    for number in range(30):
        orders.flow.start(str(number))
    job = bulk_jobs.start_job(OPERATOR, "cancel", {}, "x", pace=19)

    def work():
        with orm():
            while bulk_jobs.advance_jobs():
                BulkJob.objects.update(next_at=now())

    def stop(actor):
        with orm():
            while not bulk_jobs.show_job(actor, job).done:
                pass
            return bulk_jobs.stop_job(actor, job), bulk_jobs.show_job(actor, job)

    with ThreadPoolExecutor(3) as pool:
        stopping = pool.map(stop, (OPERATOR, COLLEAGUE))
        pool.submit(work).result()
        (first, seen), (second, also_seen) = stopping
    assert (first != second, seen.stopped_by) == (True, "dana" if first else "sam")
    assert seen == also_seen == bulk_jobs.show_job(OPERATOR, job)
    assert Task.objects.filter(status="cancelled").count() == seen.done < seen.total
    assert AuditEntry.objects.filter(action="stop", target=f"job {job}").count() == 1
