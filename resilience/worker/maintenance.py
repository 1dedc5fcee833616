"""The scheduler that runs every maintenance job, and the leases that give a job to one process.

The core's jobs are listed in `runner.py`, and the features' jobs in `console/maintenance.py`.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from django.db.models.functions import Now

from resilience.db.connections import orm
from resilience.db.database import now
from resilience.db.models import JobLease
from resilience.engine.threads import threads
from resilience.errors import StoreUnavailable

logger = logging.getLogger(__name__)

_PAUSE_AFTER_FAILURE_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class Job:
    """A maintenance job: a function that the scheduler calls every `period` seconds."""

    name: str
    run: Callable[[], object]
    period: float
    # If set, the job runs only when it can take the lease `name` for this many seconds. So one
    # process at a time does the job, and all processes together do it once in that time.
    lease_seconds: float | None = None
    # Whether the job may be slow. In a group, it then runs on a pool thread, one run at a time.
    may_block: bool = False


@dataclass(frozen=True)
class JobGroup:
    """Jobs that share one thread, and run on it in order.

    The first job runs in every round, and its period is the pause between rounds. Each other job
    runs in the first round in which it is due.
    """

    name: str
    jobs: Sequence[Job]
    # A round is skipped while this returns False.
    only_if: Callable[[], bool] = lambda: True
    # Setting this event starts the next round at once.
    wake: threading.Event | None = None
    # Whether tasks depend on the group. It then logs outages, and does not pause after a failure.
    is_critical: bool = False


class Scheduler:
    """Runs maintenance jobs until it is stopped, and keeps them going through errors and outages.

    Each group has a thread of its own, and so has each job that is in no group. `on_outage` is
    called whenever a critical group cannot reach the database.
    """

    def __init__(
        self, jobs: Iterable[Job | JobGroup], on_outage: Callable[[], None] = lambda: None
    ) -> None:
        groups = [one if isinstance(one, JobGroup) else JobGroup(one.name, [one]) for one in jobs]
        self._threads = {
            group.name: threading.Thread(
                target=self._repeat, args=[group], name=f"resilience {group.name}", daemon=True
            )
            for group in groups
        }
        self._on_outage = on_outage
        self._stopped = threading.Event()
        self._due_at: dict[Job, float] = {}
        self._in_pool: set[Job] = set()
        self._succeeded_at: dict[str, float] = {}

    def start(self) -> None:
        """Start the threads. Each waits for one period before its first round."""
        for thread in self._threads.values():
            thread.start()

    def stop(self) -> None:
        """Start no more rounds. This does not wait for the rounds that are in progress."""
        self._stopped.set()

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def join(self, name: str) -> None:
        """Wait until the thread of the named group or job has ended. Call `stop` first."""
        self._threads[name].join()

    def seconds_since_success(self, name: str) -> float:
        """Return how long ago the named group or job last finished a round with no error."""
        return time.monotonic() - self._succeeded_at.get(name, float("-inf"))

    def _repeat(self, group: JobGroup) -> None:
        in_outage = False
        while True:
            (group.wake or self._stopped).wait(group.jobs[0].period)
            if self._stopped.is_set():
                return
            if group.wake:
                group.wake.clear()
            error = _attempt(group.name, partial(self._run_round, group))
            if error is None:
                self._succeeded_at[group.name] = time.monotonic()
                if in_outage:
                    logger.warning("The %s has reached the database again.", group.name)
                in_outage = False
            elif not group.is_critical:
                self._stopped.wait(_PAUSE_AFTER_FAILURE_SECONDS)
            elif isinstance(error, StoreUnavailable):
                if not in_outage:
                    logger.warning("The %s is waiting. %s", group.name, error)
                in_outage = True
                self._on_outage()

    def _run_round(self, group: JobGroup) -> None:
        if not group.only_if():
            return
        # One moment for the whole round, so that jobs with the same period stay together.
        moment = time.monotonic()
        _run(group.jobs[0])
        for job in group.jobs[1:]:
            if moment < self._due_at.get(job, moment):
                continue
            self._due_at[job] = moment + job.period
            if not job.may_block:
                _run(job)
            elif job not in self._in_pool:
                self._in_pool.add(job)
                threads().spawn(partial(self._run_in_pool, job))

    def _run_in_pool(self, job: Job) -> None:
        try:
            _attempt(job.name, partial(_run, job))
        finally:
            self._in_pool.discard(job)


def _run(job: Job) -> None:
    if job.lease_seconds is None or take_lease(job.name, job.lease_seconds):
        job.run()


def _attempt(name: str, work: Callable[[], None]) -> Exception | None:
    """Do the work with one database connection, and return its error if it raises one."""
    try:
        with orm():
            work()
    except StoreUnavailable as error:
        return error
    except Exception as error:
        logger.exception("The maintenance job `%s` failed, and will be tried again.", name)
        return error
    return None


def take_lease(name: str, seconds: float) -> bool:
    """Take the named lease for `seconds` if it has expired, and return whether it was taken.

    A lease only saves work, and is not a lock. A job must still be correct if two processes do it
    at the same time.
    """
    lease = JobLease.objects.filter(name=name)
    for next_at in lease.values_list("next_at", flat=True):
        if next_at > now():
            return False
        expired = lease.filter(next_at__lte=Now())
        return bool(expired.update(next_at=Now() + timedelta(seconds=seconds)))
    return JobLease.objects.get_or_create(
        name=name, defaults={"next_at": now() + timedelta(seconds=seconds)}
    )[1]


def renew_lease(name: str, seconds: float) -> None:
    """Make the named lease expire `seconds` from now."""
    JobLease.objects.filter(name=name).update(next_at=Now() + timedelta(seconds=seconds))


def is_being_done(name: str, within: float) -> bool:
    """Whether some process has held the named job's lease in the last `within` seconds."""
    return JobLease.objects.filter(
        name=name, next_at__gt=Now() - timedelta(seconds=within)
    ).exists()
