"""What every process that runs tasks does: hold a lease, look for work, and leave cleanly."""

import contextlib
import logging
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

from resilience.authoring.durable import registry
from resilience.authoring.workflows import Workflow
from resilience.db.connections import off_thread, orm
from resilience.db.database import database, now
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce, flush_announcements
from resilience.db.statements import Claim
from resilience.diagnosis.counting import count_all_failures, file_failures
from resilience.engine.replay.passes import Pass
from resilience.engine.signals import Revoked
from resilience.engine.threads import threads
from resilience.errors import StoreUnavailable
from resilience.fallback_rules import guards
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.liveness import HEARTBEAT_SECONDS
from resilience.tasks import transitions
from resilience.tasks.transitions import epoch_step
from resilience.worker import scheduled_starts, task_maintenance
from resilience.worker.catalog import Catalog
from resilience.worker.heartbeat import Heartbeat

logger = logging.getLogger(__name__)

_DISPATCH_SECONDS = 0.1
_WATCH_SECONDS = 5.0


class Runner(ABC):
    def __init__(self, workflows: list[str], slots: int) -> None:
        # 60 bits, so that it can also key an advisory lock.
        self.id = f"{secrets.randbits(60):015x}"
        self.slots = slots
        self._passes: set[Pass] = set()
        self._leaving = threading.Event()
        self._gone = threading.Event()
        self._nudge = threading.Event()
        self._catalog = Catalog()
        self._next_sweep = self._next_watch = 0.0
        self._aside: set[Callable[[], object]] = set()
        self._done_at: dict[str, float] = {}
        keyring()
        self._heartbeat = Heartbeat(
            self.id, workflows, slots, self._passes, self._retire, self._catalog.forget_lost
        )

    def join(self) -> None:
        off_thread(self._beat)
        self._beating = self._repeat("heartbeat", self._beat, HEARTBEAT_SECONDS, self._gone)
        self._repeat("dispatcher", self._dispatch, _DISPATCH_SECONDS, self._nudge)

    def stop_claiming(self) -> None:
        """From now on each task is handed over as soon as it is between steps."""
        self._leaving.set()
        for running in list(self._passes):
            running.task.leaving = True

    @property
    def is_idle(self) -> bool:
        return not self._passes

    def leave(self) -> None:
        """Give back whatever is still running. Its steps in flight will run again elsewhere."""
        if self._gone.is_set():
            return
        self.stop_claiming()
        self._gone.set()
        try:
            for running in list(self._passes):
                self._give_back(running)
            self._beating.join()
            with orm():
                self._heartbeat.sign_off()
        except StoreUnavailable as error:
            logger.warning("Other workers will take over this one's tasks. %s", error)
        flush_announcements()

    @abstractmethod
    def _claim_ready(self) -> None:
        """Claim and begin whatever this process should run now."""

    @abstractmethod
    def _submit(self, work: Callable[[], None]) -> None:
        """Run a pass on a thread of its own."""

    def _ring(self, workflow: str) -> None:
        self._nudge.set()

    def _workflow_for(self, claim: Claim) -> Workflow[..., Any]:
        return cast(Workflow[..., Any], registry.find("workflow", claim.workflow))

    def _claim(self, statement: str, workflows: list[str], most: int, *more: int) -> list[Pass]:
        values = (self.id, now(), workflows, most, epoch_step(), *more)
        rows = database().execute(statement, values)
        claims = sorted((Claim(*row) for row in rows), key=lambda c: (-c.priority, c.id))
        return [self._adopt(claim) for claim in claims]

    def _adopt(self, claim: Claim) -> Pass:
        running = Pass(claim, self._workflow_for(claim), self._ring)
        self._passes.add(running)
        running.task.leaving |= self._leaving.is_set()
        announce(claim.id)
        return running

    def _begin(self, running: Pass) -> None:
        def run() -> None:
            try:
                running.run()
            except Revoked:
                pass
            except Exception:
                # The heartbeat finds the task with no pass, and counts it as a crash.
                logger.exception(
                    "The engine failed while running task %s.",
                    running.claim.id,
                    extra=running.claim.for_logs,
                )
            finally:
                self._retire(running)

        self._submit(run)

    def _retire(self, running: Pass) -> None:
        self._passes.discard(running)
        running.over.set()

    def _give_back(self, running: Pass) -> None:
        running.fence()
        running.release()
        announce(running.claim.id)
        self._retire(running)

    def _beat(self) -> None:
        if self._catalog.is_stale:
            self._catalog.publish()
        if self._heartbeat.beat():
            self._nudge.set()

    def _dispatch(self) -> None:
        self._nudge.clear()
        if self._leaving.is_set():
            return
        transitions.wake_due(self._ring)
        self._claim_ready()
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + HEARTBEAT_SECONDS
            self._sweep()

    def _sweep(self) -> None:
        task_maintenance.fail_overdue()
        task_maintenance.notify_pending(self._ring)
        task_maintenance.release_waiters(self._ring)
        scheduled_starts.start_due(self._ring)
        self._hand_back_paused()
        self._run_aside(file_failures)
        if time.monotonic() >= self._next_watch:
            self._next_watch = time.monotonic() + _WATCH_SECONDS
            self._run_aside(_watch)

    def _hand_back_paused(self) -> None:
        paused = controls_in_force().get().paused_workflows
        for running in list(self._passes) if paused else ():
            running.task.leaving |= running.claim.workflow in paused

    def _run_aside(self, duty: Callable[[], object]) -> None:
        """On a thread of its own, since its size or another's lock would hold up claims."""

        def run() -> None:
            try:
                with contextlib.suppress(StoreUnavailable), orm():
                    duty()
            finally:
                self._aside.discard(duty)

        if duty not in self._aside:
            self._aside.add(duty)
            threads().spawn(run)

    def _repeat(
        self, name: str, duty: Callable[[], None], interval: float, early: threading.Event
    ) -> threading.Thread:
        def loop() -> None:
            in_outage = False
            while True:
                early.wait(interval)
                if self._gone.is_set():
                    return
                try:
                    with orm():
                        duty()
                    self._done_at[name] = time.monotonic()
                    if in_outage:
                        logger.warning("The %s has reached the database again.", name)
                    in_outage = False
                except StoreUnavailable as error:
                    if not in_outage:
                        logger.warning("The %s is waiting. %s", name, error)
                    in_outage = True
                    self._heartbeat.doubt()
                except Exception:
                    logger.exception("The %s failed, and will try again.", name)

        thread = threading.Thread(target=loop, name=f"resilience {name}", daemon=True)
        thread.start()
        return thread


def _watch() -> None:
    guards.guard_rules()
    guards.stop_harmful_experiments()
    count_all_failures()
