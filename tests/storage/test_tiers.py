"""Tasks move to the warm and cold tiers, and are tasks like any other when they are wanted."""

import itertools
import json
import re
import sys
import threading
import time
from datetime import timedelta

import pytest

from resilience import agent, sleep, workflow
from resilience.archive import (
    bundles,
    compaction,
    fine_tuning_export,
    move_to_parquet,
    storage_settings,
)
from resilience.archive.checkpoint_search import list_checkpoints, restore_for_search
from resilience.archive.lifecycle import finish_restore_requests, run_lifecycle
from resilience.archive.verification import verify_checkpoints
from resilience.db import connections, object_store
from resilience.db.database import now
from resilience.db.models import (
    BulkJob,
    Bundle,
    BundleFile,
    Checkpoint,
    Failure,
    RestoreRequest,
    Task,
)
from resilience.db.object_store import Folder
from resilience.diagnosis.failure_list import list_failures
from resilience.errors import ArchiveUnavailable, InvalidValue, Missing, Restoring
from resilience.monitoring import task_list
from resilience.repair import bulk_jobs
from resilience.repair.bulk_jobs import advance_jobs
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from resilience.repair.task_actions import cancel_task, resume_task
from resilience.slos.dashboards import show_dashboard
from resilience.slos.measuring import measure_tasks
from tests.storage.lending import (
    Crash,
    Lender,
    archive,
    crashing_after,
    found,
    is_archived,
    ran,
    rows_of,
    stored_files,
)
from tests.support import ADMIN, OPERATOR, Local, cli, eventually, run, shown, step_paths


def age(task, **how_long):
    Task.objects.filter(id=task.id).update(ended_at=now() - timedelta(**how_long))


@pytest.mark.parametrize("cold", [None, 0])
def test_an_archived_task_is_listed_and_opens_verifies_resumes_and_forks(anywhere, cold):
    lender = Lender()
    done, failed = lender.task("Zoë \x00 名"), lender.task(fails=True)
    before = [rows_of(done), rows_of(failed)]
    assert archive(cold).checkpoints_archived == 4
    assert not Checkpoint.objects.exists()
    when = (
        r"warm/agent=\w+/date=[\d-]+/hour=\d\d" if cold is None else r"cold/agent=\w+/date=[\d-]+"
    )
    assert {bool(re.fullmatch(when + r"/\w+\.parquet", key)) for key in stored_files(anywhere)} == {
        True
    }
    listed = task_list.list_tasks(OPERATOR, agent="score", version="7").results
    assert [(one.step_count, one.tier) for one in listed] == [
        (2, "warm" if cold is None else "cold")
    ] * 2
    assert task_list.list_tasks(OPERATOR, agent="Score").results == []
    assert [one.impact for one in list_failures(OPERATOR).results] == ["blocking"]
    audit = verify_checkpoints(OPERATOR)
    assert (audit.checked, audit.faults, done.handle.result()) == (4, [], "yes")
    assert not Checkpoint.objects.exists()

    assert step_paths(done) == ["score", "decide"]
    assert rows_of(done) == before[0]
    assert is_archived(failed)
    lender.calls.clear()
    assert failed.resume() == "yes"
    assert (lender.calls, rows_of(failed)[:2]) == (["decide"], before[1])

    archive(cold)
    fork = fork_task(OPERATOR, done.id, "decide", hold=True)
    steps = [(step.path, step.status) for step in shown(fork).steps]
    assert steps == [("score", "succeeded"), ("decide", "queued")]
    assert verify_checkpoints(OPERATOR).faults == []


def test_only_ended_tasks_that_are_old_and_untouched_move():
    lender = Lender()
    old, opened, new = (lender.task() for _ in range(3))

    @workflow
    def parent() -> None:
        lender.flow("Cy", 1)
        sleep(3_600)

    waiting = Local(parent).run_in_background()
    eventually(lambda: shown(waiting).reason == "Sleeping.")
    for task in (old, opened, Task.objects.get(parent_id=waiting.id)):
        age(task, hours=25)
    age(new, hours=23)
    shown(opened)
    assert run_lifecycle(ADMIN).tasks_archived == 1
    assert [is_archived(one) for one in (old, opened, new, waiting)] == [True, False, False, False]
    assert run_lifecycle(ADMIN).bundles_cooled == 0
    storage_settings.set_lifecycle(ADMIN, cold_after_seconds=24 * 3_600)
    assert run_lifecycle(ADMIN).bundles_cooled == 1
    holdings = {one.name: one for one in storage_settings.show_storage(OPERATOR).holdings}
    assert (holdings["cold"].tasks, holdings["cold"].checkpoints, holdings["warm"].tasks) == (
        1,
        2,
        0,
    )
    assert holdings["cold"].bytes == sum(map(len, stored_files().values()))
    assert (holdings["database"].tasks, holdings["database"].checkpoints) == (4, 8)


def test_small_bundles_are_merged_and_one_that_nobody_points_to_goes():
    lender, hour = Lender(), move_to_parquet.hour_of(now() - timedelta(hours=2))
    made = []
    for _ in range(3):
        made.append(lender.task())
        Task.objects.filter(id=made[-1].id).update(ended_at=hour)
        archive()
    assert (Bundle.objects.count(), len(stored_files())) == (1, 2)
    assert len(found()) == 6
    assert [len(step_paths(task)) for task in made] == [2, 2, 2]
    assert len(found()) == 6
    run_lifecycle(ADMIN)
    assert (Bundle.objects.count(), stored_files()) == (0, {})


def test_a_task_larger_than_a_bundle_is_written_in_parts(monkeypatch):
    for module in (bundles, compaction, move_to_parquet):
        monkeypatch.setattr(module, "BUNDLE_BYTES", 10_000)
    monkeypatch.setattr(move_to_parquet, "_READ_BYTES", 3_000)

    @agent
    def page(n: int) -> str:
        return str(n) * 900

    made = [ran(workflow(name="book")(lambda: len(page.map(range(40))))) for _ in range(2)]
    before = list(map(rows_of, made))
    archive()
    assert Bundle.objects.count() == 2 < BundleFile.objects.count() - 2
    assert [len(step_paths(task)) for task in made] == [40, 40]
    assert list(map(rows_of, made)) == before


def test_a_crash_at_any_write_loses_and_doubles_nothing():
    lender = Lender()
    made = [lender.task(points=n) for n in range(3)]
    expected = [row for task in made for row in rows_of(task)]
    Task.objects.update(ended_at=now() - timedelta(hours=2))
    for point in itertools.count():
        try:
            with crashing_after(point, "bundle|task|check|rem"):
                archive(cold=0)
            break
        except Crash:
            assert len(found()) == verify_checkpoints(OPERATOR).checked == len(expected)
            archive(cold=0)
            assert stored_files().keys() == set(BundleFile.objects.values_list("key", flat=True))
            assert [row for task in made if shown(task) for row in rows_of(task)] == expected
            run_lifecycle(ADMIN)
    assert point > 15


def test_a_task_that_changes_while_it_is_being_written_stays(monkeypatch):
    lender = Lender()
    resumed, corrected, left = lender.task(fails=True), lender.task(), lender.task()
    flush = bundles.Writer.flush

    def meanwhile(writer):
        flush(writer)
        resume_task(OPERATOR, resumed.id)
        edit_checkpoint(OPERATOR, corrected.id, "decide", {".": "no"}, "Wrong", then="record")

    monkeypatch.setattr(bundles.Writer, "flush", meanwhile)
    Task.objects.update(ended_at=now())
    assert archive().tasks_archived == 1
    assert [is_archived(one) for one in (resumed, corrected, left)] == [False, False, True]
    assert (len(found()), resumed.run()) == (8, "yes")


def test_rows_stay_if_their_file_does_not_read_back(monkeypatch):
    task, put = Lender().task(), Folder.put
    monkeypatch.setattr(
        Folder, "put", lambda self, key, content, *_: put(self, key, content[:-9] + content[-8:])
    )
    assert "damaged" in run_lifecycle(ADMIN, warm_after=0).problem
    assert len(rows_of(task)) == 2


@pytest.mark.only_on("postgres")
def test_a_task_is_archived_although_a_worker_is_just_counting_its_failure():
    task, is_locked = Lender().task(fails=True), threading.Event()
    Failure.objects.update(judged_at_epoch=-1)

    def count_slowly():
        with connections.orm(), connections.atomic():
            list(Failure.objects.select_for_update())
            is_locked.set()
            time.sleep(0.3)

    threading.Thread(target=count_slowly).start()
    assert is_locked.wait(30)
    archive()
    assert is_archived(task)


def test_a_damaged_or_absent_archive_is_named_and_no_task_passes_for_empty(monkeypatch, tmp_path):
    task = Lender().task(fails=True)
    archive()
    key, content = min(stored_files().items())
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(object_store, "place", lambda: Folder(tmp_path))
        with pytest.raises(ArchiveUnavailable, match="Set RESILIENCE_ARCHIVE"):
            shown(task)
    object_store.place().put(key, content[:60] + bytes(20) + content[80:])
    with pytest.raises(Missing, match="damaged"):
        resume_task(OPERATOR, task.id)
    assert [one.task for one in verify_checkpoints(OPERATOR).faults] == [task.id]
    object_store.place().put(key, content)
    assert task.resume() == "yes"


def test_relatives_come_back_when_a_task_needs_them_and_the_objectives_do_not_move():
    lender = Lender()
    parent = workflow(name="parent")(lambda: lender.flow("Cy", 1))
    lender.is_broken = True
    resumed, cancelled = ran(parent), ran(parent)
    lender.is_broken = False
    archive()

    def steps():
        measure_tasks()
        return {
            one.objective: one.events for one in show_dashboard(OPERATOR, "agent:score").objectives
        }

    before = steps()
    assert max(before.values()) == 2
    lender.calls.clear()
    assert (resumed.resume(), lender.calls) == ("no", ["decide"])
    cancel_task(OPERATOR, cancelled.id)
    assert steps() == before
    finish_restore_requests()
    assert (steps(), Task.objects.filter(bundle_id__isnull=False).count()) == (before, 0)


def test_a_worker_that_claims_an_archived_task_fetches_its_checkpoints_first():
    lender = Lender()
    task = lender.task()
    archive()
    lender.calls.clear()
    Task.objects.update(status="queued", ended_at=None)
    assert (task.run(), lender.calls) == ("yes", [])


def test_a_last_good_value_and_an_example_are_read_where_they_are():
    from resilience.fallback_rules.last_good import pointer_writer
    from tests.support import Refusal

    errors = []

    @agent(attempts=1)
    def quote(share: str) -> int:
        for error in errors:
            raise error
        return len(share)

    quote.fallback_last_good(max_age=3_600)
    flow = workflow(name="brief")(lambda share: quote(share))
    first, second = ran(flow, "ACME" * 100), ran(flow, "B")
    edit_checkpoint(OPERATOR, first.id, "quote", {".": 5}, "Wrong", then="record")
    pointer_writer().flush()
    archive()
    shown(second)
    errors.append(Refusal(503))
    assert ran(flow, "ACME" * 100).handle.result() == 5
    page = fine_tuning_export.export_examples(OPERATOR, "quote", unrated=True)
    assert [(one.input["share"][:4], one.output) for one in page.results] == [("B", 1), ("ACME", 5)]
    assert is_archived(first)


def test_deep_storage_is_restored_and_then_whatever_was_asked_for_happens(s3):
    storage_settings.set_lifecycle(ADMIN, cold_class="deep_archive")
    lender = Lender()
    one, other = lender.task(points=1, fails=True), lender.task(fails=True)
    archive(cold=0)
    versions = s3.list_object_versions(Bucket=s3.bucket)["Versions"]
    assert {v["StorageClass"] for v in versions if "parquet" in v["Key"]} == {"DEEP_ARCHIVE"}
    page = list_checkpoints(OPERATOR, where="credit_score < 600")
    assert (page.results, page.unsearched, verify_checkpoints(OPERATOR).unread) == ([], 2, 4)
    assert restore_for_search(OPERATOR, agent="score") == 1
    assert found(where="credit_score < 600") == [(one.id, "score")]
    with pytest.raises(Restoring, match="then resumed"):
        resume_task(OPERATOR, one.id, "It is fixed")
    assert one.status() == "failed"
    finish_restore_requests()
    assert (one.run(), shown(one).changes[-1].reason) == ("no", "It is fixed")
    assert (other.status(), RestoreRequest.objects.count()) == ("failed", 0)


def test_a_bulk_job_waits_for_deep_storage_and_skips_nothing(s3):
    storage_settings.set_lifecycle(ADMIN, cold_class="GLACIER")
    lender = Lender()
    made = [lender.task(fails=True) for _ in range(2)]
    archive(cold=0)
    job = bulk_jobs.start_job(OPERATOR, "resume", {}, "It is fixed", pace=1_000)
    advance_jobs()
    assert (RestoreRequest.objects.count(), BulkJob.objects.get(id=job).reached) == (2, 0)
    BulkJob.objects.update(next_at=now())
    eventually(lambda: advance_jobs() is None)
    assert [task.status() for task in made] == ["queued"] * 2


@pytest.mark.parametrize(
    "changes",
    [
        {"keep_days": 0},
        {"keep_days": 1, "keep_tasks": 1},
        {"hot_seconds": -1},
        {"cold_class": "tape"},
    ],
)
def test_a_bad_age_is_refused(changes):
    with pytest.raises(InvalidValue):
        storage_settings.set_lifecycle(ADMIN, **changes)


@pytest.mark.only_on("postgres")
def test_a_worker_archives_by_itself_in_another_process_and_commands_read_s3(s3, spawn):
    task = Lender().task(points=550)
    age(task, days=2)
    worker = spawn.worker()
    storage_settings.ask_for_run(ADMIN)
    eventually(lambda: is_archived(task))
    with open(f"/proc/{worker.pid}/maps") as loaded:  # noqa: PTH123
        assert not re.search("arrow|duckdb", loaded.read())
    [hit] = json.loads(cli("search", "credit_score<600", "--json"))["results"]
    assert (hit["task"], hit["tier"], hit["output"]) == (task.id, "warm", {"credit_score": 550})


@pytest.mark.only_on("postgres")
def test_with_no_shared_archive_nothing_leaves_the_database_unasked(tmp_path):
    script = """
from resilience import agent, workflow
workflow(name="flow")(lambda: agent(name="big")(lambda: "x" * 300_000)()).run()
from resilience.access.actors import Actor
from resilience.archive.storage_settings import show_storage
found = show_storage(Actor.local())
print(found.holdings[-1].files, found.next_run_at, found.problems)
"""
    printed = run(sys.executable, "-c", script, env={"RESILIENCE_ARCHIVE": None})
    assert printed.startswith("0 None ['RESILIENCE_ARCHIVE is not set")
