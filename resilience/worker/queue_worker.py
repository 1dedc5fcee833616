"""The worker of `resilience worker`: it claims queued tasks and runs them in its Celery pool."""

import contextlib
import logging
import threading
from collections.abc import Callable

from resilience import liveness
from resilience.db.database import database
from resilience.db.models import Task
from resilience.engine.replay.parking_pass import ParkingPass
from resilience.engine.threads import threads
from resilience.errors import StoreUnavailable
from resilience.tasks import transitions
from resilience.worker import celery_adapter
from resilience.worker.celery_adapter import CeleryWorker
from resilience.worker.maintenance import Job
from resilience.worker.runner import DISPATCHER, HEARTBEAT, Runner

logger = logging.getLogger(__name__)

# Claiming in batches lets other workers take their share of a burst.
_MOST_IN_ONE_CLAIM = 64
# Past this many threads stuck in abandoned code, new work is left to other workers.
_MOST_ABANDONED = 1_000
_STALE_SECONDS = 3.0


class QueueWorker(Runner):
    """A runner that claims any queued task of its workflows, up to its number of slots.

    `probe_queue` names a queue that no other worker reads, for the test message of `why_not_ready`.
    """

    def __init__(self, workflows: list[str], slots: int, probe_queue: str = "") -> None:
        super().__init__(workflows, slots)
        self._probe_queue = probe_queue
        self._probe_arrived = threading.Event()
        self._probing = threading.Lock()
        self._workflows = workflows
        self._claiming = threading.Lock()
        self._look_again = False
        self._has_backlog = False
        self._alone: ParkingPass | None = None
        self._alone_has_begun = False
        queues = [*workflows, probe_queue] if probe_queue else workflows
        self._celery = CeleryWorker(self.id, queues, slots, self._on_wake_up, self._running_tasks)

    def join(self) -> None:
        self._celery.start()
        super().join()

    def why_not_ready(self) -> str:
        """Return why this worker fails its readiness check, or an empty string if it passes.

        The check sends a test message through the broker, the consumer and the pool.
        """
        if self._leaving.is_set():
            return "It is stopping."
        for name in (HEARTBEAT, DISPATCHER):
            if self._scheduler.seconds_since_success(name) > _STALE_SECONDS:
                return f"Its {name} has not reached the database for {_STALE_SECONDS:g} s."
        if len(threads().abandoned) >= _MOST_ABANDONED:
            return "Too many of its threads are stuck in code that timed out."
        with self._probing:
            self._probe_arrived.clear()
            celery_adapter.notify_workers(self._probe_queue)
            if not self._probe_arrived.wait(_STALE_SECONDS):
                return "A test message that it sent through Redis did not come back."
        return ""

    def _on_wake_up(self, queue: str) -> None:
        if self._probe_queue and queue.endswith(self._probe_queue):
            self._submit(self._probe_arrived.set)
            return
        # The dispatcher reports an outage, and looks again when it is over.
        with contextlib.suppress(StoreUnavailable):
            self._claim_ready()

    def _running_tasks(self) -> dict[int, str]:
        not_begun = None if self._alone_has_begun else self._alone
        passes = (running for running in list(self._passes) if running is not not_begun)
        return {running.claim.id: running.claim.workflow for running in passes}

    def _submit(self, work: Callable[[], None]) -> None:
        self._celery.submit(work)

    def _notify(self, workflow: str) -> None:
        if workflow in self._workflows and self._free_slots() and not self._leaving.is_set():
            self._nudge.set()
        else:
            celery_adapter.notify_workers(workflow)

    def _retire(self, running: ParkingPass) -> None:
        super()._retire(running)
        if self._has_backlog:
            self._nudge.set()

    def _claim_ready(self) -> None:
        self._look_again = True
        # A thread that is already claiming sees the flag, and looks once more.
        while self._look_again and self._claiming.acquire(blocking=False):
            try:
                self._look_again = False
                self._claim_once()
            finally:
                self._claiming.release()

    def _claim_once(self) -> None:
        if self._leaving.is_set() or self._is_reserved():
            return
        wanted = min(self._free_slots(), _MOST_IN_ONE_CLAIM)
        self._has_backlog = True
        if wanted:
            claimed = self._claim(transitions.CLAIM, self._workflows, wanted)
            for running in claimed:
                self._begin(running)
            self._has_backlog = len(claimed) == wanted
            self._look_again |= self._has_backlog

    def _free_slots(self) -> int:
        if len(threads().abandoned) >= _MOST_ABANDONED:
            return 0
        return max(self.slots - len(self._passes), 0)

    def _dispatcher_jobs(self) -> list[Job]:
        return [
            *super()._dispatcher_jobs(),
            Job("restart Celery", self._restart_celery_if_stopped, liveness.HEARTBEAT_SECONDS),
            Job("claim suspect tasks", self._look_for_suspects, liveness.HEARTBEAT_SECONDS),
        ]

    def _restart_celery_if_stopped(self) -> None:
        with self._claiming:
            if not self._celery.is_running:
                logger.error("Celery's consumer stopped. Starting another.")
                self._celery.start()

    def _look_for_suspects(self) -> None:
        crashed = Task.objects.filter(crashes__gt=0, ended_at=None, status="queued")
        with self._claiming:
            if crashed.filter(crashes__gte=liveness.SUSPECT_AFTER).exists():
                self._claim_suspects()

    def _claim_suspects(self) -> None:
        """Claim tasks that keep losing their worker, and so may be what kills it.

        Until such a task makes progress, it runs beside fewer tasks each time, and at last alone.
        """
        if self._is_reserved():
            return
        unproven = sum(
            running.claim.crashes >= liveness.SUSPECT_AFTER and not running.task.progressed
            for running in list(self._passes)
        )
        room = min(liveness.SUSPECTS_AT_ONCE - unproven, self._free_slots())
        claimed = self._claim(transitions.CLAIM_SUSPECTS, self._workflows, max(room, 0))
        for running in claimed:
            self._begin(running)
        if claimed or unproven:
            return
        for suspect in self._claim(transitions.CLAIM_ALONE, self._workflows, 1):
            self._alone, self._alone_has_begun = suspect, False
            for other in self._passes - {suspect}:
                other.task.leaving = True

    def _is_reserved(self) -> bool:
        """Whether one suspect task has this worker to itself.

        This also begins that task, once the other tasks have left.
        """
        alone = self._alone
        if alone is None or alone.task.progressed or alone.over.is_set():
            self._alone = None
            return False
        if not self._alone_has_begun and self._passes == {alone}:
            database().execute(transitions.BEGIN_ALONE, (alone.claim.id, alone.claim.epoch))
            self._alone_has_begun = True
            self._begin(alone)
        return True
