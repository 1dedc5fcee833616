"""The worker proper: it serves the queue, and runs each pass in Celery's thread pool."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.bootsteps import RUN
from celery.concurrency.base import BasePool

from resilience import liveness
from resilience.db.database import database
from resilience.db.models import Task
from resilience.engine.replay.passes import Pass
from resilience.engine.threads import Threads, threads
from resilience.errors import StoreUnavailable
from resilience.tasks import transitions
from resilience.worker import celery_adapter
from resilience.worker.celery_adapter import DOORBELL, celery_app, queue_for
from resilience.worker.runner import Runner


class Pool(BasePool):  # type: ignore[misc]
    """Celery's own keeps every thread that it has ever needed, with that thread's memory."""

    signal_safe = False

    def on_start(self) -> None:
        # Apart from those for users' code, so that what is left on one never reaches a pass.
        self._threads = Threads()

    def on_apply(self, target: Callable[..., object], args: Any, kwargs: Any, **_: object) -> None:
        self._threads.spawn(partial(target, *args, **kwargs))


logger = logging.getLogger(__name__)

# Claiming in turns lets other workers take their share of a burst.
_MOST_IN_ONE_CLAIM = 64
# Past this many threads stuck in abandoned code, new work is left to other workers.
_MOST_ABANDONED = 1_000
_STALE_SECONDS = 3.0


class QueueWorker(Runner):
    def __init__(self, workflows: list[str], slots: int, own_queue: str = "") -> None:
        """`own_queue` is one that no other worker reads, for `why_not_ready`."""
        super().__init__(workflows, slots)
        self._own_queue = own_queue
        self._heard = threading.Event()
        self._probing = threading.Lock()
        self._workflows = workflows
        self._claiming = threading.Lock()
        self._look_again = False
        self._has_backlog = False
        self._alone: Pass | None = None
        self._alone_has_begun = False
        self._controller: Any = None

    def join(self) -> None:
        def look() -> None:
            # The dispatcher reports an outage, and looks again when it is over.
            with contextlib.suppress(StoreUnavailable):
                self._claim_ready()

        def answer(message: Any, *_: object, **__: object) -> None:
            message.ack()
            if self._own_queue and message.delivery_info["routing_key"].endswith(self._own_queue):
                self._submit(self._heard.set)
            else:
                look()

        # Answered as it arrives: a ring has no arguments, result or retries for Celery to trace.
        strategy = staticmethod(lambda *_, **__: answer)
        celery_app().task(name=DOORBELL, shared=False, lazy=False, Strategy=strategy)(look)
        self._start_celery()
        celery_adapter.listen_in_process()
        super().join()

    def why_not_ready(self) -> str:
        """Sends a ring the whole way: through the broker, the consumer and the pool."""
        if self._leaving.is_set():
            return "It is stopping."
        for duty in ("heartbeat", "dispatcher"):
            if time.monotonic() - self._done_at.get(duty, 0) > _STALE_SECONDS:
                return f"Its {duty} has not reached the database for {_STALE_SECONDS:g} s."
        if len(threads().abandoned) >= _MOST_ABANDONED:
            return "Too many of its threads are stuck in code that timed out."
        with self._probing:
            self._heard.clear()
            celery_adapter.notify_workers(self._own_queue)
            if not self._heard.wait(_STALE_SECONDS):
                return "A ring did not come back through the broker."
        return ""

    def _start_celery(self) -> None:
        self._controller = controller = celery_app().WorkController(
            hostname=f"resilience@{self.id}",
            pool_cls=Pool,
            concurrency=self.slots,
            queues=[
                queue_for(workflow)
                for workflow in filter(None, [*self._workflows, self._own_queue])
            ],
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        self._celery = threading.Thread(target=controller.start, name="celery", daemon=True)
        self._celery.start()
        while controller.blueprint.state != RUN and self._celery.is_alive():
            self._celery.join(0.005)

    def _submit(self, work: Callable[[], None]) -> None:
        # Straight to the pool, so that work goes on while Redis is down.
        self._controller.pool.apply_async(work)

    def _ring(self, workflow: str) -> None:
        if workflow in self._workflows and self._free_slots() and not self._leaving.is_set():
            self._nudge.set()
        else:
            celery_adapter.notify_workers(workflow)

    def _retire(self, running: Pass) -> None:
        super()._retire(running)
        if self._has_backlog:
            self._nudge.set()

    def _claim_ready(self) -> None:
        self._look_again = True
        # Whoever is claiming already sees the flag and looks once more.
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

    def _sweep(self) -> None:
        super()._sweep()
        suspects = Task.objects.filter(crashes__gt=0, ended_at=None, status="queued")
        with self._claiming:
            if self._controller.blueprint.state != RUN:
                logger.error("Celery's consumer stopped. Starting another.")
                self._start_celery()
            if suspects.filter(crashes__gte=liveness.SUSPECT_AFTER).exists():
                self._claim_suspects()

    def _claim_suspects(self) -> None:
        """Tasks that keep losing their worker get less company each time, until they progress."""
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
        """Whether one suspect has this worker to itself. It begins once the others have left."""
        alone = self._alone
        if alone is None or alone.task.progressed or alone.over.is_set():
            self._alone = None
            return False
        if not self._alone_has_begun and self._passes == {alone}:
            database().execute(transitions.BEGIN_ALONE, (alone.claim.id, alone.claim.epoch))
            self._alone_has_begun = True
            self._begin(alone)
        return True
