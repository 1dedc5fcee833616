"""Final deletion says how many tasks it would take, asks first, and takes just those."""

import json
from datetime import timedelta

import pytest

from resilience import workflow
from resilience.archive import storage_settings
from resilience.archive.erasure import final_deletion, progress
from resilience.archive.erasure.final_deletion import Unconfirmed
from resilience.archive.lifecycle import run_lifecycle
from resilience.archive.retention import lifecycle
from resilience.db.database import now
from resilience.db.models import AuditEntry, Proposal, Task
from resilience.errors import Forbidden
from resilience.repair import bulk_jobs
from resilience.slos.measuring import measure_tasks
from tests.storage.lending import Lender, places_with, ran
from tests.support import ADMIN, OPERATOR, Local, cli


def ids():
    return set(Task.objects.values_list("id", flat=True))


def family(name):
    leaf = workflow(name=f"{name}_leaf")(lambda: 1)
    child = workflow(name=f"{name}_child")(lambda: leaf())
    before = ids()
    ran(workflow(name=name)(lambda: child()))
    return sorted(ids() - before)


def make_old(*task_ids):
    Task.objects.filter(id__in=task_ids).update(ended_at=now() - timedelta(days=40))


def test_the_count_is_what_the_next_run_deletes():
    lender = Lender()
    whole, opened, middle = family("whole"), family("opened"), family("middle")
    failed, edited, recent = lender.task(fails=True), lender.task(), lender.task()
    waiting = Local(lender.flow, "Cy", 1, delay=3_600)
    make_old(*whole, *opened, *middle, failed.id, edited.id)
    Task.objects.filter(id__in=[opened[0], middle[1]]).update(touched_at=now())
    Proposal.objects.create(task_id=edited.id, revision=1, created_at=now(), state="open")

    counted = storage_settings.preview_deletion(ADMIN, keep_days=30)

    assert (counted.tasks, counted.by_status, counted.kept) == (5, {"failed": 1, "succeeded": 4}, 8)
    storage_settings.set_lifecycle(ADMIN, keep_days=30, confirm_tasks=5)
    assert run_lifecycle(ADMIN).tasks_deleted == 5
    assert ids() == {*opened, *middle[1:], *(int(one.id) for one in (edited, recent, waiting))}
    assert storage_settings.preview_deletion(ADMIN).tasks == 0


def test_a_shared_child_stays_for_a_caller_that_could_start_it_again():
    child = workflow(name="child")(lambda: 1).options(key="shared")
    parent = workflow(name="parent")(lambda: child())
    first, second = ran(parent), ran(parent)
    shared = Task.objects.get(workflow="child").pk
    make_old(first.id, shared)
    storage_settings.set_lifecycle(ADMIN, keep_days=30, confirm_tasks=1)
    assert (run_lifecycle(ADMIN).tasks_deleted, ids()) == (1, {shared, int(second.id)})
    make_old(second.id)
    assert run_lifecycle(ADMIN).tasks_deleted == 2


def test_a_limit_is_saved_only_once_its_count_is_confirmed():
    lender = Lender()
    for _ in range(4):
        lender.task()
    with pytest.raises(Forbidden):
        storage_settings.preview_deletion(OPERATOR, keep_tasks=1)
    for confirmed in (0, 2):
        with pytest.raises(Unconfirmed, match=r"deletes 3 tasks for good \(3 succeeded\)"):
            storage_settings.set_lifecycle(
                ADMIN, keep_tasks=1, hot_seconds=5, confirm_tasks=confirmed
            )
    assert (lifecycle().keep_tasks, lifecycle().hot_seconds) == (None, 3_600)
    storage_settings.set_lifecycle(ADMIN, keep_tasks=2, confirm_tasks=2)
    assert json.loads(AuditEntry.objects.latest("id").after)["tasks_to_delete"] == 2
    storage_settings.set_lifecycle(ADMIN, keep_tasks=2, hot_seconds=5)
    with pytest.raises(Unconfirmed):
        storage_settings.set_lifecycle(ADMIN, keep_tasks=1)
    storage_settings.set_lifecycle(ADMIN, keep_tasks=None)
    assert run_lifecycle(ADMIN).tasks_deleted == 0


def test_tasks_that_end_while_the_admin_reads_do_not_void_the_answer_unless_it_is_old():
    lender = Lender()
    lender.task(), lender.task()
    counted = storage_settings.preview_deletion(ADMIN, keep_tasks=1)
    lender.task()
    long_ago = now() - timedelta(hours=1)
    with pytest.raises(Unconfirmed, match="deletes 2 tasks"):
        storage_settings.set_lifecycle(ADMIN, keep_tasks=1, confirm_tasks=1, counted_at=long_ago)
    storage_settings.set_lifecycle(
        ADMIN, keep_tasks=1, confirm_tasks=1, counted_at=counted.counted_at
    )
    assert lifecycle().keep_tasks == 1


def test_turning_it_off_stops_a_run_that_is_under_way(monkeypatch):
    monkeypatch.setattr(progress, "_BATCH", 1)
    lender = Lender()
    make_old(*(lender.task().id for _ in range(3)))
    measure_tasks()
    storage_settings.set_lifecycle(ADMIN, keep_days=30, confirm_tasks=3)
    for _ in final_deletion.delete_expired():
        storage_settings.set_lifecycle(ADMIN, keep_days=None)
    assert len(ids()) == 2


def test_a_bulk_job_keeps_no_subject_or_reason_once_its_tasks_are_deleted():
    task = Lender().task(fails=True, subject="zq-subject")
    job = bulk_jobs.start_job(OPERATOR, "cancel", {"subject": "zq-subject"}, "zq-reason", pace=0.01)
    bulk_jobs.stop_job(OPERATOR, job)
    make_old(task.id)
    storage_settings.set_lifecycle(ADMIN, keep_days=30, confirm_tasks=1)
    assert run_lifecycle(ADMIN).tasks_deleted == 1
    assert places_with("zq-subject") | places_with("zq-reason") == set()


@pytest.mark.only_on("sqlite")
def test_the_command_shows_the_count_and_asks():
    lender = Lender()
    lender.task(), lender.task()
    refused = cli("storage", "--keep-tasks", 1, input="n\n", ok=False)
    assert "This limit deletes 1 task for good (1 succeeded), and keeps 1." in refused
    assert lifecycle().keep_tasks is None
    assert json.loads(cli("storage", "--keep-tasks", 1, "--yes", "--json"))["lifecycle"][
        "keep_tasks"
    ]
