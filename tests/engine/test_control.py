import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django.db.models import F

from resilience import (
    Conflict,
    InvalidValue,
    KeyConflict,
    NotFound,
    NoWorker,
    TaskCancelled,
    TaskHeld,
    agent,
    current,
    sleep,
    workflow,
)
from resilience.db.models import Checkpoint, Task
from resilience.repair.editing import edit_checkpoint
from resilience.tasks import results
from resilience.worker.in_process import local_runner
from tests.support import OPERATOR, Local, eventually, reaches, shown, step_paths, task_of


@pytest.fixture
def gated():
    """A task of two steps, stopped inside the first."""
    release, calls = threading.Event(), []

    @agent
    def step(name: str) -> str:
        calls.append(name)
        release.wait()
        return name

    task = Local(workflow(name="flow")(lambda: step("a") + step("b"))).run_in_background()
    eventually(lambda: calls)
    yield task, release, calls
    release.set()


def test_a_key_returns_its_task_and_refuses_another_input():
    @workflow
    def order(items: dict[str, int]) -> None: ...

    keyed = order.options(key="order-1")
    with ThreadPoolExecutor(8) as pool:
        [task_id] = set(pool.map(lambda _: keyed.start({"a": 1, "b": 2}).id, range(16)))
    assert keyed.start(items={"b": 2, "a": 1}).id == task_id
    with pytest.raises(KeyConflict, match=f"'order-1' belongs to task {task_id} .* another input"):
        keyed.start({"a": 2})
    assert Task.objects.count() == 1


def test_bad_starts_are_refused_and_leave_no_task():
    @workflow
    def flow(n: int) -> None: ...

    with pytest.raises(InvalidValue, match="Argument `n` of `flow` does not fit its type"):
        flow.start("many")
    with pytest.raises(InvalidValue, match="missing a required argument: 'n'"):
        flow.run()
    for options in ({"key": ""}, {"subject": "a\x00"}, {"priority": 10**12}, {"delay": -1}):
        with pytest.raises(InvalidValue):
            flow.options(**options)
    with pytest.raises(NotFound, match="no task 999999"):
        flow.task(999_999).status()
    assert not Task.objects.exists()


def test_a_task_that_no_worker_serves_says_so(monkeypatch):
    task = workflow(name="lonely")(lambda: 1).start()
    assert shown(task).reason.startswith("No worker serves `lonely`")
    with pytest.raises(NoWorker, match="No worker serves `lonely`"):
        task.result(timeout=0.1)
    monkeypatch.setattr(results, "UNSERVED_PATIENCE_SECONDS", 0)
    with pytest.raises(TimeoutError, match="No worker serves `lonely`"):
        task.result()


def test_a_delayed_task_does_not_start_early_even_after_a_pause():
    task = Local(workflow(name="flow")(lambda: current().now().timestamp()), delay=3)
    task.handle.pause()
    task.handle.resume()
    assert task.status() == "waiting"
    assert task.run() >= shown(task).created_at.timestamp() + 3


def test_a_pause_keeps_the_step_in_flight_and_starts_no_other(gated):
    task, release, calls = gated
    task.handle.pause("checking the prompt")
    with pytest.raises(TaskHeld, match=r"is held: Paused by .*: checking the prompt\. See http"):
        task.handle.result()
    release.set()
    eventually(lambda: shown(task).worker is None)
    assert (calls, step_paths(task)) == (["a"], ["step"])
    assert task.resume() == "ab"
    assert calls == ["a", "b"]


def test_a_resume_right_after_a_pause_repeats_nothing(gated):
    task, release, calls = gated
    task.handle.pause()
    task.handle.resume()
    release.set()
    assert task.run() == "ab"
    assert calls == ["a", "b"]


def test_a_cancel_fences_the_step_in_flight_and_is_final(gated):
    task, release, calls = gated
    task.handle.cancel("a duplicate")
    release.set()
    with pytest.raises(TaskCancelled, match="a duplicate"):
        task.run()
    with pytest.raises(Conflict, match="final"):
        task.handle.resume()
    assert (calls, step_paths(task)) == (["a"], [])
    assert [change.action for change in shown(task).changes] == ["cancel"]


def test_a_step_in_flight_is_visible(gated):
    task, *_ = gated
    [step] = eventually(lambda: shown(task).steps)
    assert (step.path, step.status, step.attempts[0].ended_at) == ("step", "running", None)


def test_a_pause_does_not_cut_a_sleep_short():
    task = Local(workflow(name="flow")(lambda: sleep(3_600))).run_in_background()
    reaches(task, "waiting")
    wake_at = shown(task).wake_at
    task.handle.pause()
    task.handle.resume()
    reaches(task.run_in_background(), "waiting")
    assert shown(task).wake_at == wake_at


def test_a_finished_task_cannot_be_paused_resumed_or_cancelled():
    task = Local(workflow(name="flow")(lambda: 1))
    task.run()
    for action in (task.handle.pause, task.handle.resume, task.handle.cancel):
        with pytest.raises(Conflict, match="succeeded"):
            action()


def test_a_concurrency_key_is_held_through_a_wait_and_passed_on_by_a_cancel():
    flow = workflow(name="flow")(lambda seconds: sleep(seconds))
    first = Local(flow, 3_600, concurrency_key="chat").run_in_background()
    reaches(first, "waiting")
    second = Local(flow, 0, concurrency_key="chat").run_in_background()
    flow.options(concurrency_key="other").run(0.3)
    assert second.status() == "queued"
    first.handle.cancel()
    reaches(second, "succeeded")


def test_an_edit_of_a_running_task_fences_the_step_that_used_the_old_value():
    release, seen = threading.Event(), []
    first = agent(name="first")(lambda: "old")

    @agent
    def second(word: str) -> str:
        seen.append(word)
        if word == "old":
            release.wait()
        return word

    task = task_of(lambda: second(first())).run_in_background()
    eventually(lambda: seen)
    edit_checkpoint(OPERATOR, task.id, "first", {".": "new"}, "a change")
    release.set()
    assert task.run() == "new"
    assert not Checkpoint.objects.filter(path="second", output='"old"').exists()


@pytest.mark.only_on("postgres")
def test_a_write_that_races_a_takeover_waits_for_it_and_is_then_refused(gated):
    task, release, _ = gated
    with transaction.atomic(), connection.cursor() as cursor:
        Task.objects.filter(id=task.id).update(epoch=F("epoch") + 1, status="held", worker_id=None)
        release.set()
        eventually(lambda: cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
    eventually(lambda: local_runner().is_idle)
    assert step_paths(task) == []
