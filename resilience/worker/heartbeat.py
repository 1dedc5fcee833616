"""A worker's heartbeat: it renews the worker's lease, checks its claims and finds dead workers."""

import logging
import os
import socket
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django.db.models import ExpressionWrapper, Max, Q, fields
from django.db.models.functions import Now

from resilience.db.config import config
from resilience.db.connections import connection, set_clock
from resilience.db.database import now
from resilience.db.failovers import latest_failover
from resilience.db.keyring import refresh_keyring
from resilience.db.live_updates import announce
from resilience.db.locks import take_presence
from resilience.db.models import Task, Worker
from resilience.diagnosis.causes import Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.blocked_loop import recent_blockers
from resilience.engine.replay.parking_pass import ParkingPass
from resilience.engine.threads import threads
from resilience.liveness import (
    GRACE_SECONDS,
    LEASE_SECONDS,
    STALL_SECONDS,
    FailureDetector,
    describe_skew,
)
from resilience.statuses import Status
from resilience.worker import task_maintenance
from resilience.worker.parking import Parking

logger = logging.getLogger(__name__)

_STEPS_PUBLISHED_PER_TASK = 50


class Heartbeat:
    """What a worker does twice a second to keep its own tasks, and to free a dead worker's."""

    def __init__(
        self,
        worker_id: str,
        workflows: list[str],
        slots: int,
        passes: set[ParkingPass],
        parking: Parking,
        retire: Callable[[ParkingPass], None],
        after_failover: Callable[[], None],
    ) -> None:
        self._id = worker_id
        self._passes = passes
        self._parking = parking
        self._retire = retire
        self._after_failover = after_failover
        self._failover_id: int | None = None
        self._is_skewed = False
        self._presence = take_presence(worker_id)
        self._failure_detector = FailureDetector()
        self._columns = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "slots": slots,
            "workflows": workflows,
            "has_presence": self._presence.visible,
        }
        self._published: dict[str, Any] = {}
        self._without_pass: set[tuple[int, int]] = set()

    def beat(self) -> bool:
        """Do one heartbeat, and return whether it put any task back in the queue."""
        threads().interrupt_abandoned()
        self._look_for_failover()
        self._renew()
        self._sync_passes()
        self._fail_stalled()
        return task_maintenance.reclaim_orphans(self._remove_dead_workers())

    def note_outage(self) -> None:
        """Note a database outage, so that other workers get time to renew their leases."""
        self._failure_detector.start_grace_period(time.monotonic())

    def sign_off(self) -> None:
        """Remove this worker's row and its lock file."""
        Worker.objects.filter(id=self._id).delete()
        self._presence.forget(self._id)

    def _look_for_failover(self) -> None:
        if config().embedded:
            return
        latest = latest_failover()
        if latest and latest.pk != self._failover_id:
            self._failover_id = latest.pk
            # A replica that was behind has old leases, and may lack this worker's row.
            if now() - latest.noticed_at < timedelta(seconds=LEASE_SECONDS):
                self.note_outage()
            Worker.objects.filter(id=self._id).update(in_flight=self._published)
            self._after_failover()

    def _measure_skew(self) -> float:
        skew = set_clock()
        was_skewed, self._is_skewed = self._is_skewed, bool(describe_skew(skew))
        if self._is_skewed and not was_skewed:
            logger.warning(
                "This host's clock is %s. The engine uses the database's clock, but your own "
                "code and these logs use the host's.",
                describe_skew(skew),
            )
        return round(skew, 3)

    def _renew(self) -> None:
        in_flight = {
            str(running.claim.id): [
                [path, attempt, started_at.isoformat()]
                for path, (attempt, started_at) in steps[:_STEPS_PUBLISHED_PER_TASK]
            ]
            for running in list(self._passes)
            if (steps := list(running.running_steps().items()))
        }
        lease = {
            "lease_ends_at": Now() + timedelta(seconds=LEASE_SECONDS),
            "clock_skew": self._measure_skew(),
            "loop_blockers": [
                vars(one) | {"last_at": one.last_at.isoformat()} for one in recent_blockers()
            ],
            "parked": len(self._parking),
            "parked_bytes": self._parking.bytes,
            "key_ids": " ".join(refresh_keyring().public),
        }
        changes = {} if in_flight == self._published else {"in_flight": in_flight}
        if not Worker.objects.filter(id=self._id).update(**lease, **changes):
            # This worker is new. Or the others took it for dead, and have taken its tasks.
            self._presence.absent(())
            Worker.objects.create(id=self._id, in_flight=in_flight, **lease, **self._columns)
        for task_id, steps_now in in_flight.items():
            if steps_now != self._published.get(task_id):
                announce(int(task_id))
        self._published = in_flight

    def _sync_passes(self) -> None:
        """Tell each pass of pauses and wake-ups, and stop the passes that have lost their task."""
        # Passes are listed first, so that one that the query misses has truly lost its task.
        passes = {
            (running.claim.id, running.claim.epoch): running for running in list(self._passes)
        }
        mine = Task.objects.filter(worker_id=self._id)
        owned = {row[:2]: row[2:] for row in mine.values_list("id", "epoch", "status", "wakeups")}
        for claim, running in passes.items():
            if claim in owned:
                status, wakeups = owned[claim]
                running.task.paused = status == Status.HELD
                running.note_wakeups(wakeups)
            # In this order, since a pass takes its next claim before it stops being parked.
            elif not running.is_parked and running.claim.epoch == claim[1]:
                running.fence()
                self._retire(running)
        # A claim whose answer was lost leaves a task that names this worker and has no pass.
        without_pass = owned.keys() - passes.keys()
        for task_id, epoch in without_pass & self._without_pass:
            Task.objects.filter(id=task_id, epoch=epoch, worker_id=self._id).update(
                worker_id="lost"
            )
        self._without_pass = without_pass

    def _fail_stalled(self) -> None:
        """Fail each task whose workflow function has run for too long without calling a step."""
        for running in list(self._passes):
            state = running.task
            if time.monotonic() - state.last_step_at < STALL_SECONDS:
                continue
            if running.running_steps() or running.only_waits:
                continue
            jobs = list(state.jobs)
            if jobs and not any(job.is_in_store for job in jobs):
                reason = (
                    f"Its workflow function ran for {STALL_SECONDS:g} s without calling a step. "
                    "Move slow work into an agent, and wait with resilience.sleep."
                )
                task = Task.objects.filter(id=running.claim.id, epoch=running.claim.epoch)
                task_maintenance.fail(
                    task, DiagnosedFailure.known("LimitReached", reason, Cause.LOOP_LIMIT)
                )

    def _remove_dead_workers(self) -> datetime | None:
        """Delete the rows of dead workers.

        Return when they were last alive, or None if none died.
        """
        ended = ExpressionWrapper(Q(lease_ends_at__lte=Now()), fields.BooleanField())
        others = list(
            Worker.objects.exclude(id=self._id)
            .annotate(expired=ended)
            .values_list("id", "has_presence", "expired")
        )
        absent = self._presence.absent(
            [other for other, visible, _ in others if visible and self._presence.visible]
        )
        expired = [other for other, _, is_expired in others if is_expired]
        gone = self._failure_detector.gone(absent, expired, time.monotonic())
        if not gone or _database_just_started():
            return None
        dead = Worker.objects.filter(id__in=gone)
        lease_ended_at: datetime | None = dead.aggregate(last=Max("lease_ends_at"))["last"]
        dead.delete()
        for worker_id in gone:
            self._presence.forget(worker_id)
        return lease_ended_at and lease_ended_at - timedelta(seconds=LEASE_SECONDS)


def _database_just_started() -> bool:
    """Whether PostgreSQL started so recently that live workers may not have reconnected.

    A worker that began after the restart saw no outage, so it must ask.
    """
    if config().embedded:
        return False
    with connection.cursor() as cursor:
        cursor.execute("SELECT extract(epoch FROM now() - pg_postmaster_start_time())")
        return bool(cursor.fetchone()[0] < GRACE_SECONDS)
