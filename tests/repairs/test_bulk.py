from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from resilience import Conflict, InvalidValue, NotDone, agent, tool, workflow
from resilience.db.connections import orm
from resilience.db.database import now
from resilience.db.models import AuditEntry, BulkJob, Task
from resilience.repair import bulk_jobs
from resilience.repair.bulk_actions import dry_run
from resilience.repair.bulk_jobs import advance_jobs
from resilience.repair.editing import edit_checkpoint
from tests.apps.flows import enrol
from tests.support import OPERATOR, Local, cli, eventually, shown, stopped


def start(action, pace=1_000, up_to="", **filters):
    return bulk_jobs.start_job(
        OPERATOR, action, filters, "the outage is over", pace=pace, up_to=up_to
    )


def finish(job):
    while advance_jobs():
        pass
    return bulk_jobs.show_job(OPERATOR, job)


class Fleet:
    def __init__(self):
        self.log, self.is_down = [], True
        self.deploy("1")

    def deploy(self, version):
        @tool
        def charge(n: int) -> None:
            self.log.append(f"charge {n}")

        @charge.undo
        def refund(_: None, n: int) -> None:
            self.log.append(f"refund {n}")

        @agent(version=version)
        def prompt(n: int) -> str:
            if self.is_down:
                raise NotDone("down")
            return f"v{version}"

        @workflow
        def order(n: int) -> str:
            charge(n)
            return prompt(n)

        self.flow, self.prompt = order, prompt

    def failed(self, count, **options):
        tasks = [Local(self.flow, n, **options) for n in range(count)]
        for task in tasks:
            stopped(task)
        return tasks


@pytest.fixture
def fleet():
    return Fleet()


def test_a_dry_run_counts_tasks_and_effects_and_changes_nothing(fleet):
    fleet.failed(3)
    fleet.is_down = False
    Local(fleet.flow, 9).run()
    trial = dry_run(OPERATOR, "resume", {"workflow": "order"})
    assert (trial.matching, trial.count, trial.by_status, trial.effects) == (
        4,
        3,
        {"failed": 3},
        {"charge": 3},
    )
    assert Task.objects.filter(status="failed").count() == 3


def test_a_job_takes_what_matched_at_its_dry_run_and_still_does(fleet):
    first, second, moved = fleet.failed(3, subject="a")
    [other] = fleet.failed(1, subject="b")
    trial = dry_run(OPERATOR, "resume", {"subject": "a"})
    [late] = fleet.failed(1, subject="a")
    job = start("resume", up_to=trial.up_to, subject="a")
    moved.handle.cancel()
    done = finish(job)
    assert (done.state, done.total, done.done) == ("finished", 3, 2)
    assert [(s.task, s.reason) for s in done.skips] == [
        (moved.id, "The task no longer matched the job. Its status was cancelled.")
    ]
    assert [t.status() for t in (first, second, other, late)] == [
        "queued",
        "queued",
        "failed",
        "failed",
    ]
    assert shown(first).changes[-1].reason == f"the outage is over (Bulk job {job}.)"
    fleet.is_down, fleet.log[:] = False, []
    assert (first.run(), fleet.log) == ("v1", [])


def test_a_job_keeps_its_pace_and_stops_when_told(fleet):
    tasks = fleet.failed(4)
    job = start("cancel", pace=0.01)
    for _ in range(5):
        advance_jobs()
    assert bulk_jobs.show_job(OPERATOR, job).done == 1
    assert timedelta(seconds=60) < advance_jobs() - now() <= timedelta(seconds=100)
    BulkJob.objects.update(next_at=now())
    advance_jobs()
    bulk_jobs.stop_job(OPERATOR, job)
    BulkJob.objects.update(next_at=now())
    assert (finish(job).state, finish(job).stopped_by) == ("stopped", "dana")
    assert Counter(task.status() for task in tasks) == {"cancelled": 2, "failed": 2}


def test_a_crash_in_the_middle_of_a_task_leaves_it_untouched(fleet, monkeypatch):
    [task] = fleet.failed(1)
    job = start("resume")
    with monkeypatch.context() as patch:
        patch.setattr(BulkJob, "save", lambda *_: (_ for _ in ()).throw(SystemExit))
        with pytest.raises(SystemExit):
            advance_jobs()
    assert task.status() == "failed"
    assert (finish(job).done, task.status()) == (1, "queued")


def test_many_processes_act_on_each_task_once(fleet):
    fleet.failed(12)
    job = start("rollback")

    def take_part(_):
        with orm():
            finish(job)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_part, range(4)))
    entries = AuditEntry.objects.filter(action="roll back", task_id__in=Task.objects.values("id"))
    assert set(Counter(entries.values_list("task_id", flat=True)).values()) == {1}
    assert entries.count() == 12


def test_a_rerun_replaces_what_one_version_made_but_no_edit_and_no_effect(fleet):
    fleet.is_down = False

    @workflow
    def batch() -> str:
        return fleet.flow(7)

    bad, edited, parent = Local(fleet.flow, 1), Local(fleet.flow, 2), Local(batch)
    for task in (bad, edited, parent):
        task.run()
    edit_checkpoint(OPERATOR, edited.id, "prompt", {".": "by hand"}, "fixed")
    edited.run()
    wanted = {"agent": "prompt", "version": "1"}
    assert "still the newest" in dry_run(OPERATOR, "rerun", wanted).warnings[0]

    fleet.deploy("2")
    good = Local(fleet.flow, 3)
    good.run()
    fleet.log.clear()
    assert finish(start("rerun", **wanted)).done == 2
    assert good.status() == edited.status() == "succeeded"
    bad.flow = fleet.flow.options(key=bad.flow.start_options.key)
    assert (bad.run(), parent.run(), edited.run(), fleet.log) == ("v2", "v2", "by hand", [])
    assert dry_run(OPERATOR, "rerun", wanted).count == 0


def test_degraded_tasks_are_redone(fleet):
    @fleet.prompt.fallback("path")
    def canned(n: int) -> str:
        return "canned"

    task = Local(fleet.flow, 1)
    assert task.run() == "canned"
    fleet.is_down = False
    assert finish(start("redo")).done == 1
    assert task.run() == "v1"


def test_a_job_that_cannot_work_is_refused(fleet):
    fleet.failed(1)
    for action, options, why in (
        ("rerun", {}, "needs the agent"),
        ("resume", {"pace": 0}, "pace must be"),
        ("resume", {"pace": float("nan")}, "pace must be"),
        ("delete", {}, "must be one of"),
        ("redo", {}, "No task that matches"),
    ):
        with pytest.raises((InvalidValue, Conflict), match=why):
            start(action, **options)
    assert not BulkJob.objects.exists()


def test_a_job_outlives_the_process_that_was_running_it(spawn, diary):
    worker = spawn.worker()
    tasks = [enrol.start(diary.folder, n) for n in range(4)]
    eventually(lambda: {task.status() for task in tasks} == {"failed"})
    diary.open("renewed")
    cli(
        "bulk",
        "resume",
        "--workflow",
        "enrol",
        "--yes",
        "--reason",
        "renewed",
        "--pace",
        0.01,
        "--detach",
    )
    eventually(lambda: BulkJob.objects.get().done == 1)
    worker.kill()
    worker.wait()
    BulkJob.objects.update(pace=100, next_at=now())
    spawn.worker()
    eventually(lambda: {task.status() for task in tasks} == {"succeeded"})
    assert [len(shown(task).changes) for task in tasks] == [1] * 4


def test_tasks_that_are_resumed_together_leave_out_one_that_has_moved_on(fleet):
    tasks = fleet.failed(7)
    job = start("resume")
    tasks[3].handle.cancel()
    assert (finish(job).done, [one.task for one in finish(job).skips]) == (6, [tasks[3].id])
    fleet.is_down = False
    assert [task.run() for task in tasks if task is not tasks[3]] == ["v1"] * 6
    assert [one.action for one in shown(tasks[5]).changes] == ["resume"]
