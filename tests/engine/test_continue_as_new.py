"""`continue_as_new`, and how it meets the product's other features."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Annotated

import pytest
from django.db import connection
from django.db.models import Q
from django.test.utils import CaptureQueriesContext

from resilience import (
    Conflict,
    File,
    KeyConflict,
    NotFound,
    Sensitive,
    TaskFailed,
    TaskHeld,
    UsageError,
    agent,
    ask,
    continue_as_new,
    current,
    limits,
    parallel,
    saga,
    sleep,
    tool,
    workflow,
)
from resilience.access import masking
from resilience.alerts.destinations import add_destination
from resilience.alerts.task_webhooks import queue_task_webhooks
from resilience.archive import storage_settings
from resilience.archive.erasure import requests
from resilience.archive.export_format import check_export
from resilience.archive.lifecycle import run_lifecycle
from resilience.archive.task_export import export_task
from resilience.archive.verification import verify_checkpoints
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Delivery, Effect, Schedule, Task
from resilience.engine.effects import child_tasks
from resilience.engine.replay.dry_replay import replay_dry
from resilience.errors import StoreUnavailable, Untrusted
from resilience.monitoring.task_detail import show_task
from resilience.monitoring.task_events import await_result
from resilience.repair import bulk_actions, bulk_jobs, previews, task_actions
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from resilience.repair.plans import Outcome
from resilience.repair.redo_degraded import redo_or_refuse
from resilience.repair.rewind import rewind_task
from resilience.slos.measuring import read_task_histories
from resilience.slos.task_counts import TaskCounts
from resilience.tasks import runs, starting
from resilience.worker.scheduled_starts import start_due
from tests.support import (
    ADMIN,
    OPERATOR,
    VIEWER,
    Local,
    answer,
    eventually,
    items_of,
    publish,
    reaches,
    run_here,
    shown,
    stopped,
    task_of,
)


@agent
def double(n: int) -> int:
    return 2 * n


def counting(last, *, at_end=lambda n: n, each=double, name="counting"):
    """A workflow whose runs count from 1 to `last`."""

    @workflow(name=name)
    def flow(n: int = 1) -> object:
        each(n)
        if n < last:
            continue_as_new(n + 1)
        return at_end(n)

    return flow


def waiting(last, *, each=double, **options):
    """A task whose last run waits for an answer."""
    task = Local(counting(last, at_end=lambda n: ask("Stop?") and n, each=each), **options)
    task.run_in_background()
    eventually(lambda: items_of(task) and latest(task).worker_id is None)
    return task


def rows(task):
    return list(runs.all_runs([int(task.id)]).order_by("run"))


def latest(task):
    return rows(task)[-1]


def paying(**options):
    log = []

    @tool(idempotent=True, **options)
    def pay(n: int) -> int:
        log.append((n, current().idempotency_key))
        return n

    @pay.undo
    def refund(result: int) -> None:
        log.append((-result, None))

    return pay, log


def amounts(log):
    return [n for n, _ in log]


def before_hand_over(monkeypatch, act):
    """Call `act` once, between a run's last step and its hand-over."""
    real, pending = starting.hand_over, [act]

    def hand_over(*arguments):
        while pending:
            pending.pop()()
        return real(*arguments)

    monkeypatch.setattr(starting, "hand_over", hand_over)


def test_runs_keep_the_context_and_go_past_the_limits_of_steps_and_depth():
    @workflow(max_steps=1)
    def flow(n: int, *, total: int = 0) -> int:
        total += double(n)
        if n:
            continue_as_new(n - 1, total=total)
        return total

    task = Local(flow, 34, subject="ann", priority=3, deadline=600)
    assert task.run() == 2 * sum(range(35))
    assert task.status() == "succeeded"
    assert [(one.run, one.continued) for one in rows(task)] == [(n, n < 35) for n in range(1, 36)]
    kept = {(t.subject, t.key, t.trace_id, t.priority, t.deadline_at, t.depth) for t in rows(task)}
    assert len(kept) == 1
    assert flow.task(rows(task)[7].pk).result() == task.run()
    assert verify_checkpoints(OPERATOR).faults == []


def test_an_async_workflow_continues_even_from_inside_a_task_group():
    @workflow
    async def flow(n: int) -> int:
        first, second = await asyncio.gather(double.aio(n), double.aio(1))
        if n == 1:
            continue_as_new(first + second)
        async with asyncio.TaskGroup():
            if n == 4:
                continue_as_new(first + second)
        return n

    assert flow.run(1) == 10


class Counter:
    def __init__(self, name):
        self.name = name

    @workflow
    def count(self, n: int) -> str:
        return self.name if n == 2 else continue_as_new(n + 1)


COUNTER = Counter("kept")


@pytest.mark.only_on("sqlite")
def test_a_method_continues_on_its_instance():
    assert COUNTER.count.run(1) == "kept"


@pytest.mark.only_on("sqlite")
def test_a_finally_block_runs_its_steps_and_a_bare_except_does_not_lose_the_call():
    pay, log = paying()

    @workflow
    def flow(n: int) -> int:
        try:
            if n < 3:
                continue_as_new(n + 1)
        except BaseException:
            if n == 1:
                raise
        finally:
            pay(n)
        return n

    assert (flow.run(1), amounts(log)) == (3, [1, 2, 3])


@agent
def continuing() -> None:
    continue_as_new()


def in_a_saga():
    with saga():
        continue_as_new()


def in_a_pool():
    with ThreadPoolExecutor() as pool:
        pool.submit(continue_as_new).result()


async def in_another_task():
    async def other():
        continue_as_new()

    await asyncio.create_task(other())


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    ("function", "options", "why"),
    [
        (
            lambda: continuing(),
            {},
            "`continue_as_new` cannot be called inside the step `continuing`",
        ),
        (lambda: parallel(continue_as_new), {}, "`continue_as_new` cannot be called in a branch"),
        (in_a_pool, {}, "a thread"),
        (in_another_task, {}, "another asyncio task"),
        (in_a_saga, {}, "`continue_as_new` cannot be called inside an open saga"),
        (lambda: continue_as_new(), {"saga": True}, "without saga=True"),
        (lambda: continue_as_new(extra=1), {}, "unexpected keyword argument 'extra'"),
        (lambda: [double(1), double(2)], {"max_steps": 1}, "call `continue_as_new`"),
    ],
)
def test_a_call_that_makes_no_sense_fails_the_run_and_says_why(function, options, why):
    assert why in stopped(task_of(function, **options))
    assert Task.objects.count() == 1


@pytest.mark.only_on("sqlite")
def test_the_arguments_are_validated_and_a_call_outside_a_task_is_refused():
    @workflow
    def flow(count: int) -> None:
        continue_as_new("many")

    assert "count" in stopped(Local(flow, 1))
    with pytest.raises(UsageError, match="`continue_as_new` works only"):
        continue_as_new()


def test_a_changed_input_or_link_is_not_trusted():
    task = Local(counting(2, at_end=lambda _: 1 / 0))
    stopped(task)
    Task.objects.filter(id=latest(task).pk).update(input='{"n":9}')
    with pytest.raises(TaskHeld, match="does not match its signature"):
        task.resume()
    other = Local(counting(1))
    other.run()
    Task.objects.filter(id=other.id).update(first_run_id=task.id, run=3)
    for read in (task.handle.result, lambda: await_result(OPERATOR, task.id)):
        with pytest.raises(Untrusted, match="a run of another task"):
            read()


def test_a_start_with_the_same_key_finds_the_task_during_and_after_its_runs():
    task = waiting(3)
    assert (task.flow.start().id, task.status()) == (task.id, "waiting")
    with pytest.raises(KeyConflict):
        task.flow.start(3)
    with run_here() as run:
        answer(task, "answer", True)
        assert run(task.flow, int(task.id)).result(45) == 3
    assert (task.flow.start().id, task.run(), Task.objects.count()) == (task.id, 3, 3)


def test_no_other_task_gets_the_concurrency_key_between_two_runs():
    order = []
    first = Local(counting(4, each=order.append), concurrency_key="k")
    other = Local(
        workflow(name="other")(lambda: order.append("other")), concurrency_key="k", priority=9
    )
    other.run_in_background()
    first.run()
    other.handle.result(45)
    assert order == [1, 2, 3, 4, "other"]


def test_a_cancel_that_comes_just_before_the_hand_over_leaves_no_next_run(monkeypatch):
    task = Local(counting(2))
    before_hand_over(monkeypatch, task.handle.cancel)
    assert "Cancelled" in stopped(task)
    eventually(lambda: not Task.objects.exclude(worker_id=None).exists())
    assert Task.objects.count() == 1


def test_a_pause_that_comes_just_before_the_hand_over_holds_the_run(monkeypatch):
    task = Local(counting(2))
    before_hand_over(monkeypatch, task.handle.pause)
    assert "Paused" in stopped(task)
    eventually(lambda: latest(task).worker_id is None)
    assert Task.objects.count() == 1
    assert (task.resume(), Task.objects.count()) == (2, 2)


@pytest.mark.parametrize(("action", "status"), [("pause", "held"), ("cancel", "cancelled")])
def test_an_action_reaches_a_run_that_began_after_it_chose_one(monkeypatch, action, status):
    task = waiting(3)
    monkeypatch.setattr(task_actions, "find_task", lambda *_, **__: Task.objects.get(id=task.id))
    getattr(task.handle, action)("now")
    assert [one.status for one in rows(task)] == ["succeeded", "succeeded", status]
    assert latest(task).reason.endswith(": now")


@pytest.mark.parametrize("action", ["pause", "cancel"])
def test_a_plan_that_was_shown_for_one_run_stops_a_later_one(action):
    task = Local(counting(3, at_end=lambda _: sleep(3_600)))
    plan = previews.preview(OPERATOR, task.id, "cancel").version
    dry_run = bulk_actions.dry_run(OPERATOR, action, {})
    task.run_in_background()
    reaches(task, "waiting")
    job = bulk_jobs.start_job(OPERATOR, action, {}, "stop", plan_version=dry_run.version)
    assert previews.preview(OPERATOR, task.id, "cancel").version == plan
    while bulk_jobs.advance_jobs():
        pass
    assert latest(task).reason.endswith(f"stop (Bulk job {job}.)")


@pytest.mark.parametrize("is_committed", [False, True])
def test_an_outage_during_the_hand_over_gives_one_next_run(monkeypatch, is_committed):
    target, name = (starting, "hand_over") if is_committed else (Task.objects, "create")
    real, calls = getattr(target, name), []

    def fails_once(*arguments, **options):
        calls.append(real(*arguments, **options))
        if len(calls) == 1:
            raise StoreUnavailable("The connection was lost.")
        return calls[-1]

    monkeypatch.setattr(target, name, fails_once)
    assert (counting(2).run(), Task.objects.count()) == (2, 2)


def test_idempotency_keys_differ_between_runs_and_are_the_same_after_lost_writes():
    pay, log = paying()
    task = Local(counting(3, each=lambda _: pay(5)))
    before = Task.objects.filter(id=task.id).values().get()
    task.run()
    keys = [key for _, key in log]
    assert len(set(keys)) == 3
    # As a standby that had received only the start would have it.
    Task.objects.all().delete()
    Task.objects.create(**before)
    task.run()
    assert [key for _, key in log] == keys * 2


def test_a_side_effect_that_no_step_claims_holds_the_run():
    (pay, _), is_fixed = paying(), False

    @workflow
    def flow(n: int = 1) -> int:
        if not is_fixed:
            pay(1)
            raise ValueError("no")
        return n if n == 2 else continue_as_new(2)

    task = Local(flow)
    stopped(task)
    is_fixed = True
    task.handle.resume()
    assert "`pay` was already sent" in stopped(task)
    assert Task.objects.count() == 1
    answer(task, "keep")
    assert task.run() == 2


def test_a_child_outlives_its_run_and_a_later_run_can_wait_for_it():
    may_end = threading.Event()
    child = workflow(name="child")(lambda: may_end.wait(45) and "done")

    @workflow
    def flow(child_id: str = "") -> object:
        if not child_id:
            continue_as_new(child.start().id)
        may_end.set()
        return child.task(child_id).result()

    assert flow.run() == "done"


@pytest.mark.parametrize("cancelled", ["loop", "parent"])
def test_a_cancel_reaches_the_children_of_earlier_runs_and_no_other_task(cancelled):
    napper = workflow(name="napper")(lambda: sleep(3_600))
    loop = counting(3, each=lambda _: napper.start(), at_end=lambda _: sleep(3_600))
    parent = Local(workflow(name="parent")(lambda: [napper.start(), loop()])).run_in_background()
    eventually(lambda: Task.objects.filter(status="waiting").count() == 6)
    first = Task.objects.get(workflow="counting", run=1)
    (parent.handle if cancelled == "parent" else loop.task(first.pk)).cancel()
    nappers = Task.objects.filter(workflow="napper").order_by("id")
    sibling = "cancelled" if cancelled == "parent" else "waiting"
    assert [one.status for one in nappers] == [sibling, *["cancelled"] * 3]
    assert loop.task(first.pk).status() == "cancelled"


def test_a_parent_gets_the_last_runs_result_and_resumes_it_if_it_fails():
    broken, passes = [True], []
    child = counting(25, at_end=lambda n: 1 / 0 if broken else n)
    task = task_of(lambda: passes.append(1) or child())
    assert "ZeroDivisionError" in stopped(task)
    assert len(passes) <= 2
    broken.clear()
    assert (task.resume(), Task.objects.count()) == (25, 26)
    assert verify_checkpoints(OPERATOR).faults == []


@pytest.mark.parametrize("was_read_in_run_one", [False, True])
def test_a_parents_rollback_undoes_every_run_of_its_child_as_planned(
    monkeypatch, was_read_in_run_one
):
    pay, log = paying()
    child = counting(4, each=lambda n: n in (1, 3) and pay(n))
    task = task_of(lambda: [child(), 1 / 0])
    stopped(task)
    publish(pay)
    plan = previews.preview(OPERATOR, task.id, "rollback")
    assert [(group.outcome, group.count) for group in plan.outcomes] == [(Outcome.UNDONE, 2)]
    if was_read_in_run_one:
        stale = Task(id=Task.objects.get(workflow="counting", run=1).pk, status="running")
        monkeypatch.setattr(child_tasks, "_own_child", lambda *_: stale)
    task.handle.roll_back()
    assert "Effects undone" in stopped(task)
    assert amounts(log) == [1, 3, -3, -1]


def test_a_parent_is_held_for_the_side_effect_of_any_run_of_a_child_that_it_drops():
    pay, _ = paying()
    child, calls = counting(3, each=lambda n: n == 2 and pay(n)), [True]
    task = task_of(lambda: calls and [child(), 1 / 0])
    stopped(task)
    calls.clear()
    task.handle.resume()
    assert "`counting` was already started" in stopped(task)


def test_an_operators_rollback_undoes_only_the_latest_run_and_says_so():
    pay, log = paying()
    task = Local(counting(2, each=pay, at_end=lambda _: 1 / 0))
    stopped(task)
    assert "Only this run" in " ".join(previews.preview(OPERATOR, task.id, "rollback").notes)
    task.handle.roll_back()
    stopped(task)
    assert amounts(log) == [1, 2, -2]


def test_the_deadline_is_that_of_all_runs_together():
    task = Local(counting(10**6, each=lambda _: sleep(0.02)), deadline=0.2)
    with pytest.raises(TaskFailed, match="deadline passed"):
        task.run()


def test_a_schedule_skips_its_turn_while_a_later_run_is_going():
    task = Local(counting(2, at_end=lambda _: sleep(3_600))).run_in_background()
    reaches(task, "waiting")
    fields = {"cron": "0 0 1 1 *", "zone": "UTC", "input": "{}", "overlaps": False}
    Schedule.objects.create(name="s", workflow="counting", last_task_id=task.id, **fields)
    for count in (2, 3):
        Schedule.objects.update(next_at=now())
        start_due(lambda _: None)
        assert Task.objects.count() == count
        task.handle.cancel()


def test_one_webhook_tells_of_the_end_under_the_first_id_and_each_run_is_a_success(receiver):
    add_destination(ADMIN, "app", receiver.url, workflows=["*"])
    task = Local(counting(3))
    task.run()
    ids = [one.pk for one in rows(task)]
    queue_task_webhooks(ids)
    [sent] = [json.loads(one.payload) for one in Delivery.objects.all()]
    assert (sent["type"], sent["data"]["id"]) == ("task.succeeded", task.id)
    counted = (TaskCounts(one, {}, now(), 0, {}).counts for one in read_task_histories(ids))
    of_tasks = (one for counts in counted for (_, at), one in counts.items() if "workflow:" in at)
    assert sum(one["succeeded"] for one in of_tasks) == 3


@pytest.mark.only_on("sqlite")
def test_all_runs_are_one_unit_of_a_rollout_or_an_experiment():
    units = set()
    counting(3, each=lambda _: units.add(current()._scope.task.traffic_unit)).run()
    assert len(units) == 1


@pytest.mark.parametrize(
    "act",
    [
        lambda number: edit_checkpoint(OPERATOR, number, "double", {".": 7}, "why"),
        lambda number: edit_checkpoint(OPERATOR, number, "@input", {"n": 0}, "why"),
        lambda number: rewind_task(OPERATOR, number, "double", "why"),
        lambda number: fork_task(OPERATOR, number, "double"),
        lambda number: redo_or_refuse(OPERATOR, number, "why"),
        lambda number: task_actions.resume_task(OPERATOR, number, rerun=["double"]),
    ],
)
@pytest.mark.only_on("sqlite")
def test_a_run_that_has_continued_cannot_run_again(act):
    task = Local(counting(2))
    task.run()
    publish(double), publish(task.flow)
    with pytest.raises(Conflict, match=f"Use its latest run, task {latest(task).pk}"):
        act(task.id)
    assert [one.status for one in Task.objects.all()] == ["succeeded"] * 2


def test_the_latest_run_can_be_edited_and_may_then_continue():
    task = Local(counting(2))
    task.run()
    publish(task.flow)
    edit_checkpoint(OPERATOR, latest(task).pk, "@input", {"n": 0}, "again")
    assert (task.run(), len(rows(task))) == (2, 4)


def test_an_edit_of_a_child_does_not_run_a_parent_again_that_has_continued():
    child = workflow(name="child")(lambda: double(1))
    task = Local(counting(2, each=lambda n: n == 1 and child()))
    task.run()
    publish(double)
    edit_checkpoint(OPERATOR, Task.objects.get(workflow="child").pk, "double", {".": 7}, "why")
    assert [one.status for one in rows(task)] == ["succeeded"] * 2


@pytest.mark.parametrize("repeats", [False, True])
def test_a_fork_and_its_original_do_not_both_send_freely_in_later_runs(repeats):
    pay, log = paying()
    broken = [True]

    @workflow
    def flow(n: int = 1) -> int:
        if double(n) == 4 and broken:
            raise ValueError("no")
        return pay(n) if n == 3 else continue_as_new(n + 1)

    task = Local(flow)
    stopped(task)
    broken.clear()
    number = fork_task(OPERATOR, latest(task).pk, "double", repeat_effects=repeats)
    with run_here() as run:
        fork, original = run(flow, number), run(flow, int(task.id))
        if not repeats:
            answer(fork, "approve")
        assert fork.result(45) == 3
        original.resume()
        assert eventually(lambda: items_of(original))[0].kind == "approval"
    assert amounts(log) == [3]


def test_approving_a_fork_makes_its_original_ask_although_that_has_continued_since():
    (pay, _), broken = paying(), [True]

    @workflow
    def flow(n: int = 1) -> None:
        if double(n) and broken:
            raise ValueError("no")
        pay(n)
        continue_as_new(n + 1) if n < 3 else sleep(3_600)

    task = Local(flow)
    stopped(task)
    number = fork_task(OPERATOR, task.id, "double")
    broken.clear()
    task.handle.resume()
    reaches(task.run_in_background(), "waiting")
    assert latest(task).counterpart_id is None
    with run_here() as run:
        answer(run(flow, number), "approve")
        assert eventually(lambda: latest(task).counterpart_id) == number


def test_a_file_and_a_large_argument_outlast_the_run_that_made_them():
    size = limits.INLINE_VALUE_CHARACTERS + 1

    @workflow
    def flow(n: int = 1, file: File | None = None, text: str = "") -> object:
        if n == 2:
            continue_as_new(3, File.from_bytes(b"scan", name="a.pdf"), "x" * size)
        if n == 1:
            continue_as_new(2)
        return ask("Stop?") and [file.read().decode(), len(text)]

    task = Local(flow).run_in_background()
    reaches(task, "waiting")
    Task.objects.exclude(ended_at=None).update(ended_at=now() - timedelta(days=40))
    storage_settings.set_lifecycle(ADMIN, keep_days=30, confirm_tasks=1)
    assert run_lifecycle(ADMIN).tasks_deleted == 1
    answer(task, "answer", True)
    assert task.handle.result(45) == ["scan", size]


@pytest.mark.parametrize("its_run_is", ["read", "too old", "deleted", "deleted with a parent"])
def test_a_sensitive_value_stays_masked_in_later_runs(monkeypatch, its_run_is):
    @agent
    def look_up() -> Annotated[str, Sensitive]:
        return "123-45-6789"

    @workflow
    def flow(n: int = 1, note: str = "") -> str:
        if n < 4:
            continue_as_new(n + 1, look_up() if n == 2 else note)
        return f"Filed {note}"

    publish(look_up)
    Local(workflow(name="parent")(lambda: flow()) if "parent" in its_run_is else flow).run()
    task = flow.task(Task.objects.get(workflow="flow", run=1).pk)
    if its_run_is == "too old":
        monkeypatch.setattr(masking, "_EARLIER_RUNS_READ", 1)
    elif "deleted" in its_run_is:
        Task.objects.filter(Q(run=2) | Q(workflow="parent")).delete()
    assert await_result(OPERATOR, task.id).output == "Filed 123-45-6789"
    assert await_result(VIEWER, task.id).output == "Filed [masked]"
    assert show_task(VIEWER, latest(task).pk).input["note"] == "[masked]"


def test_old_runs_are_archived_and_deleted_while_the_key_and_the_handle_go_on_working():
    task = waiting(4)
    run_lifecycle(ADMIN, warm_after=0)
    assert [bool(one.bundle_id) for one in rows(task)] == [True, True, True, False]
    long_ago = now() - timedelta(days=40)
    Task.objects.exclude(ended_at=None).update(ended_at=long_ago)
    storage_settings.set_lifecycle(ADMIN, keep_days=30, confirm_tasks=2)
    assert run_lifecycle(ADMIN).tasks_deleted == 2
    assert [one.run for one in rows(task)] == [1, 4]
    assert (shown(latest(task).pk).previous_run, task.flow.start().id) == (None, task.id)
    answer(task, "answer", True)
    assert task.run() == 4
    assert verify_checkpoints(OPERATOR).faults == []
    Task.objects.update(ended_at=long_ago, touched_at=None)
    assert run_lifecycle(ADMIN).tasks_deleted == 2


def test_the_runs_of_a_child_stay_as_long_as_its_parent():
    child = counting(3)
    task = task_of(lambda: child())
    task.run()
    Task.objects.exclude(id=task.id).update(ended_at=now() - timedelta(days=40))
    assert storage_settings.preview_deletion(ADMIN, keep_days=30).tasks == 0


@pytest.mark.parametrize("by", ["subject", "task"])
def test_an_erasure_takes_every_run(by):
    pay, _ = paying()
    task = waiting(3, each=pay, subject="ann")
    requests.erase(ADMIN, **{by: "ann" if by == "subject" else str(rows(task)[1].pk)})
    assert [model.objects.count() for model in (Task, Checkpoint, Effect)] == [0, 0, 0]
    with pytest.raises(NotFound):
        task.status()


def test_a_run_that_has_continued_is_exported_with_its_links():
    task = Local(counting(3))
    task.run()
    file = export_task(OPERATOR, rows(task)[1].pk)
    exported = json.loads(file)["task"]
    assert [exported[name] for name in ("run", "first_run_id", "continued")] == [2, int(task.id), 1]
    assert check_export(file, keyring().public[keyring().key_id].hex()).faults == []


def test_a_dry_replay_starts_no_run_and_finds_arguments_that_no_longer_fit():
    task = Local(counting(2))
    row = Task.objects.get()
    assert replay_dry(row, counting(2, each=lambda _: None)).findings == []

    @workflow(name="counting")
    def changed(n: int = 1) -> None:
        continue_as_new("two")

    assert [one.outcome for one in replay_dry(row, changed).findings] == ["fails"]
    assert (task.status(), Task.objects.count()) == ("queued", 1)


def test_following_a_task_takes_the_same_queries_however_many_runs_it_has():
    def queries(count):
        task = waiting(count)
        with CaptureQueriesContext(connection) as made:
            await_result(OPERATOR, task.id)
            task_actions.pause_task(OPERATOR, task.id)
            task_actions.cancel_task(OPERATOR, task.id)
        return len(made)

    assert queries(2) == queries(12)
