"""The scheduler of maintenance jobs."""

import threading
import uuid

import pytest

from resilience.errors import StoreUnavailable
from resilience.worker.maintenance import Job, JobGroup, Scheduler
from tests.support import eventually

OFTEN = 0.005


@pytest.fixture
def start():
    started = []

    def start(*jobs, **options):
        scheduler = Scheduler(jobs, **options)
        started.append((scheduler, jobs))
        scheduler.start()
        return scheduler

    yield start
    for scheduler, jobs in started:
        scheduler.stop()
        for job in jobs:
            scheduler.join(job.name)


def test_a_job_that_blocks_runs_once_at_a_time_and_holds_up_no_other(start):
    runs, release = [], threading.Event()
    quick = Job("quick", lambda: runs.append("quick"), OFTEN)
    slow = Job("slow", lambda: (runs.append("slow"), release.wait(45)), OFTEN, may_block=True)
    rare = Job("rare", lambda: runs.append("rare"), 3_600)
    start(JobGroup("group", [quick, slow, rare]))
    eventually(lambda: runs.count("quick") > 10 and "slow" in runs)
    assert (runs.count("slow"), runs.count("rare")) == (1, 1)
    release.set()
    eventually(lambda: runs.count("slow") > 1)


def test_only_one_scheduler_does_a_job_while_its_lease_lasts(start):
    runs, rounds, name = [], ([], []), uuid.uuid4().hex
    for own in rounds:
        leased = Job(name, lambda: runs.append(1), OFTEN, lease_seconds=3_600)
        start(JobGroup("group", [leased, Job("count", lambda own=own: own.append(1), OFTEN)]))
    eventually(lambda: min(map(len, rounds)) > 3)
    assert runs == [1]


def test_a_critical_group_reports_an_outage_once_and_outlasts_errors(start, caplog):
    errors, outages = [ValueError("bug"), StoreUnavailable("down"), StoreUnavailable("down")], []

    def fail():
        if errors:
            raise errors.pop(0)

    group = JobGroup("probe", [Job("fail", fail, OFTEN)], is_critical=True)
    scheduler = start(group, on_outage=lambda: outages.append(1))
    eventually(lambda: "probe has reached the database again" in caplog.text)
    assert caplog.text.count("The probe is waiting") == caplog.text.count("`probe` failed") == 1
    assert len(outages) == 2
    assert scheduler.seconds_since_success("probe") < 45
