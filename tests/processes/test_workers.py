"""Real worker processes: the queue, and what happens when one of them is killed or stopped."""

import signal
import sys

import pytest
from django.db import transaction

from resilience import ResultTimeout, TaskFailed, TaskHeld
from resilience.db.database import now
from resilience.db.models import Checkpoint, Task, Worker
from resilience.liveness import ALONE_AFTER
from tests.apps.flows import forker, laps, napper, poison, relay, relay_team, unruly
from tests.support import ROOT, eventually, reaches, run, shown


def stopped_inside(diary, step):
    task = relay.start(diary.folder, ["a", "b", "c"], [step])
    eventually(lambda: step in diary.entries())
    return task


def test_a_killed_worker_is_replaced_and_no_finished_step_repeats(spawn, diary):
    first = spawn.worker()
    task = stopped_inside(diary, "b")
    second = spawn.worker()
    # With a lease that never ends, only the freed lock can give the death away.
    first.kill()
    first.wait()
    Worker.objects.filter(pid=first.pid).update(lease_ends_at=now().replace(year=9000, day=1))
    diary.open("b")
    assert task.result(45) == [f"a@{first.pid}", f"b@{second.pid}", f"c@{second.pid}"]
    assert diary.entries() == ["a", "b", "b", "c"]
    assert [failure.error_type for failure in shown(task).failures] == ["WorkerLost"]


def test_a_worker_killed_in_the_middle_of_a_hand_over_leaves_one_next_run(spawn, diary):
    program = (
        "import os; from tests.apps.flows import laps;"
        f"flow, given = laps.options(key='job'), ({diary.folder!r}, ['a', 'b', 'c'], []);"
        "flow.start(*given);"
        "from django.db.models.signals import post_save; from resilience.db.models import Task;"
        "post_save.connect(lambda **_: os.kill(os.getpid(), 9), Task, weak=False);"
        "flow.run(*given)"
    )
    assert spawn(sys.executable, "-c", program, env={"PYTHONPATH": ROOT}).wait(45) == -9
    assert list(Task.objects.values_list("run", "continued")) == [(1, False)]
    spawn.worker()
    assert laps.task(Task.objects.get(run=1).pk).result(45).startswith("c@")
    assert (diary.entries(), Task.objects.count()) == (["a", "b", "c"], 3)


def test_a_forked_child_does_not_hide_its_workers_death(spawn, diary):
    first = spawn.worker()
    task = forker.start(diary.folder)
    eventually(diary.entries)
    first.kill()
    first.wait()
    Worker.objects.filter(pid=first.pid).update(lease_ends_at=now().replace(year=9000, day=1))
    try:
        reaches(task, "queued")
    finally:
        diary.open("end")


def test_a_worker_frozen_past_its_lease_writes_nothing_when_it_thaws(spawn, diary):
    first = spawn.worker()
    task = stopped_inside(diary, "b")
    second = spawn.worker()
    with transaction.atomic():
        # Holding the lock first means that it does not freeze in the middle of a write.
        Worker.objects.filter(pid=first.pid).update(lease_ends_at=now())
        first.send_signal(signal.SIGSTOP)
    eventually(lambda: Worker.objects.filter(pid=first.pid).update(lease_ends_at=now()) == 0)
    eventually(lambda: diary.entries(by=second) == ["b"])
    # The thawed worker finishes `b` first, while its place is still free.
    with transaction.atomic():
        Worker.objects.filter(pid=second.pid).update(slots=1)
        second.send_signal(signal.SIGSTOP)
    diary.open("b")
    first.send_signal(signal.SIGCONT)
    eventually(lambda: Worker.objects.filter(pid=first.pid, in_flight={}).exists())
    assert Checkpoint.objects.count() == 1
    second.send_signal(signal.SIGCONT)
    assert task.result(45) == [f"a@{first.pid}", f"b@{second.pid}", f"c@{second.pid}"]
    assert diary.entries(by=first) == ["a", "b"]
    second.terminate()
    second.wait(30)
    assert relay.start(diary.folder, ["z"], []).result(45) == [f"z@{first.pid}"]


def test_sigterm_hands_over_between_steps(spawn, diary):
    first = spawn.worker()
    task = stopped_inside(diary, "b")
    first.terminate()
    eventually(lambda: "Stopping" in first.output)
    diary.open("b")
    assert first.wait(30) == 0
    assert task.status() == "queued"
    second = spawn.worker()
    assert task.result(45) == [f"a@{first.pid}", f"b@{first.pid}", f"c@{second.pid}"]
    assert diary.entries() == ["a", "b", "c"]
    assert shown(task).failures == []


def test_ctrl_c_does_not_wait_for_a_stuck_step(spawn, diary):
    worker = spawn.worker()
    task = stopped_inside(diary, "a")
    worker.send_signal(signal.SIGINT)
    assert worker.wait(15) == 0
    assert task.status() == "queued"
    assert not Worker.objects.filter(pid=worker.pid).exists()


def test_a_killed_script_continues_its_own_task_when_run_again(spawn, diary):
    program = (
        "from tests.apps.flows import relay;"
        f"print(relay.options(key='job').run({diary.folder!r}, ['a', 'b'], ['b']))"
    )
    script = spawn(sys.executable, "-c", program, env={"PYTHONPATH": ROOT})
    eventually(lambda: "b" in diary.entries())
    script.kill()
    diary.open("b")
    assert f"a@{script.pid}" in run(sys.executable, "-c", program, cwd=ROOT)
    assert diary.entries() == ["a", "b", "b"]


def test_a_task_that_kills_its_workers_is_held_and_its_neighbour_is_not(spawn, diary):
    task = poison.start(diary.folder)
    neighbour = relay.start(diary.folder, ["n"], ["n"])
    for death in range(1, 5):
        if death == 4:
            diary.open("n")
        spawn(*spawn.worker_command).wait(45)
        eventually(lambda: not Task.objects.exclude(worker_id=None).exists())
    with pytest.raises(TaskHeld, match="lost its worker 4 times in a row"):
        task.result(45)
    spawn.worker()
    assert len(neighbour.result(45)) == 1
    diary.open("fixed")
    task.resume()
    assert task.result(45) == "survived"


def test_a_suspect_is_not_blamed_for_a_worker_that_dies_before_it_has_begun(spawn, diary):
    worker = spawn.worker()
    stopped_inside(diary, "b")
    suspect = relay.options(delay=3_600).start(diary.folder, ["innocent"], [])
    Task.objects.filter(id=suspect.id).update(status="queued", wake_at=None, crashes=ALONE_AFTER)
    reaches(suspect, "running")
    worker.kill()
    assert "innocent" not in diary.entries()
    diary.open("b")
    spawn.worker()
    assert len(suspect.result(45)) == 1


def test_higher_priority_goes_first_and_equals_go_in_order(spawn, diary):
    priorities = {"low": -1, "first": 0, "second": 0, "urgent": 5}
    tasks = [relay.options(priority=p).start(diary.folder, [n], []) for n, p in priorities.items()]
    spawn.worker("--slots", 1)
    for task in tasks:
        task.result(45)
    assert diary.entries() == ["urgent", "first", "second", "low"]


def test_tasks_with_one_concurrency_key_run_one_at_a_time_across_workers(spawn, diary):
    spawn.worker(), spawn.worker()
    keyed = relay.options(concurrency_key="chat-1")
    tasks = [keyed.start(diary.folder, [f"{n}a", f"{n}b"], ["0a"]) for n in range(20)]
    reaches(tasks[0], "running")
    assert shown(tasks[1]).reason == f"Task {tasks[0].id} holds its concurrency key."
    with pytest.raises(ResultTimeout, match="still queued"):
        tasks[1].result(0.2)
    diary.open("0a")
    tasks[-1].result(45)
    assert diary.entries() == [f"{n}{half}" for n in range(20) for half in "ab"]


def test_sleepers_and_waiting_parents_leave_the_only_slot_free(spawn, diary):
    spawn.worker("--slots", 1)
    sleepers = [napper.start(3_600) for _ in range(20)]
    assert len(relay_team.start(diary.folder, ["x", "y"]).result(45)) == 2
    assert napper.start(1.5).result(45) == "awake"
    assert {task.status() for task in sleepers} == {"waiting"}


def test_unruly_code_gets_a_clear_error_and_the_worker_lives_on(spawn):
    worker = spawn.worker("--slots", 1, env={"TEST_STALL_SECONDS": 2})
    for how, error in {
        "exit": "SystemExit: 3",
        "garbled": r"bad \\u0000 \\ud800 text",
        "surrogate": "lone surrogate",
        "huge": "over the size limit of 32 MiB",
        "spin": "StepTimeout",
        "spin async": "StepTimeout",
        "spin in workflow": "without calling a step",
    }.items():
        with pytest.raises(TaskFailed, match=error):
            unruly.start(how).result(45)
    assert unruly.start("breathe").result(45) == "alive"
    assert worker.poll() is None


def test_killed_workers_repeat_and_lose_no_effect(request):
    store = ["--embedded"] * (request.config.getoption("store") == "sqlite")
    report = run(
        sys.executable, "-m", "benchmarks.kills", "--tasks", 120, "--kills", 8, *store, cwd=ROOT
    )
    rows = [line.split() for line in report.splitlines()[2:]]
    assert [(row[0], row[1], row[3:6]) for row in rows] == [
        (kind, "40", ["0", "0", "0"]) for kind in ("idempotent", "lookup", "plain")
    ]
