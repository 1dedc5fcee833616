"""The base class of every process that runs tasks, with the core's list of maintenance jobs."""

import logging
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from resilience.authoring.definitions import registry
from resilience.authoring.workflows import Workflow
from resilience.db.connections import off_thread, orm
from resilience.db.database import database, now
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce, flush_announcements
from resilience.db.statements import Claim
from resilience.diagnosis.counting import count_all_failures, group_new_failures
from resilience.engine.replay.parking_pass import ParkingPass
from resilience.engine.signals import Revoked
from resilience.errors import StoreUnavailable
from resilience.fallback_rules import rule_warnings, running_experiments
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.liveness import HEARTBEAT_SECONDS
from resilience.tasks import transitions
from resilience.tasks.transitions import epoch_step
from resilience.worker import scheduled_starts, task_maintenance
from resilience.worker.catalog import Catalog
from resilience.worker.heartbeat import Heartbeat
from resilience.worker.key_changes import record_key_changes
from resilience.worker.maintenance import Job, JobGroup, Scheduler
from resilience.worker.parking import Parking

logger = logging.getLogger(__name__)

HEARTBEAT, DISPATCHER = "heartbeat", "dispatcher"

_DISPATCH_SECONDS = 0.1
_CHECK_SECONDS = 5.0
_PARKING_SECONDS = 2.0


class Runner(ABC):
    """A process's runner of tasks: it keeps a lease, claims tasks, runs them and hands them back.

    A subclass decides which tasks to claim, and on which threads their passes run.
    """

    def __init__(self, workflows: list[str], slots: int) -> None:
        # 60 bits, so that it can also key an advisory lock.
        self.id = f"{secrets.randbits(60):015x}"
        self.slots = slots
        self._passes: set[ParkingPass] = set()
        self.parking = Parking(self.id)
        # By each new pass: the task's parked one, and the step by which the claim raised the epoch.
        self._predecessors: dict[ParkingPass, tuple[ParkingPass, int]] = {}
        self._dropped: list[ParkingPass] = []
        self._leaving = threading.Event()
        # Setting it makes the dispatcher look for tasks at once.
        self._nudge = threading.Event()
        self._timers_due_at = 0.0
        self._catalog = Catalog()
        keyring()
        self._heartbeat = Heartbeat(
            *(self.id, workflows, slots, self._passes, self.parking),
            self._retire,
            self._catalog.forget_lost,
        )
        beat = Job(HEARTBEAT, self._beat, HEARTBEAT_SECONDS)
        keys = Job("record key changes", record_key_changes, HEARTBEAT_SECONDS, may_block=True)
        # Not the dispatcher's, which rests while nobody waits for a task of `workflow.run`.
        parked = Job(
            "drop parked passes", self.parking.drop_outdated, _PARKING_SECONDS, may_block=True
        )
        heartbeat = JobGroup(HEARTBEAT, [beat, keys, parked], is_critical=True)
        dispatcher = JobGroup(
            DISPATCHER,
            self._dispatcher_jobs(),
            only_if=self._should_dispatch,
            wake=self._nudge,
            is_critical=True,
        )
        self._scheduler = Scheduler([heartbeat, dispatcher], self._heartbeat.note_outage)

    def join(self) -> None:
        """Register as a worker in the database, and start the heartbeat and the dispatcher."""
        off_thread(self._beat)
        self._scheduler.start()

    def stop_claiming(self) -> None:
        """Claim no more tasks, and hand over each running task as soon as it is between steps."""
        self._leaving.set()
        for running in list(self._passes):
            running.task.leaving = True
        self._dropped += self.parking.drop_all()

    @property
    def is_idle(self) -> bool:
        """Whether this process runs no task, and the passes that it dropped have cleaned up."""
        return not (self._passes or any(one.task.jobs for one in self._dropped))

    def leave(self) -> None:
        """Stop the maintenance jobs, put running tasks back in the queue, and unregister.

        Steps that are still in progress will run again on another worker.
        """
        if self._scheduler.is_stopped:
            return
        self.stop_claiming()
        self._scheduler.stop()
        try:
            for running in list(self._passes):
                self._give_back(running)
            self._scheduler.join(HEARTBEAT)
            with orm():
                self._heartbeat.sign_off()
                record_key_changes()
        except StoreUnavailable as error:
            logger.warning("Other workers will take over this worker's tasks. %s", error)
        flush_announcements()

    @abstractmethod
    def _claim_ready(self) -> None:
        """Claim and begin whatever this process should run now."""

    @abstractmethod
    def _submit(self, work: Callable[[], None]) -> None:
        """Run a pass on a thread of its own."""

    def _notify(self, workflow: str) -> None:
        """Announce that a task of the workflow is ready to be claimed."""
        self._nudge.set()

    def _workflow_for(self, claim: Claim) -> Workflow[..., Any]:
        own = registry.find_for(claim.identity, "workflow", claim.workflow)
        return cast(Workflow[..., Any], own or registry.find("workflow", claim.workflow))

    def _claim(
        self, statement: str, workflows: list[str], most: int, *more: int
    ) -> list[ParkingPass]:
        """Claim up to `most` tasks with the statement, and return their passes by priority."""
        step = epoch_step()
        rows = database().execute(statement, (self.id, now(), workflows, most, step, *more))
        claims = sorted((Claim(*row) for row in rows), key=lambda c: (-c.priority, c.id))
        passes = [self._adopt(claim) for claim in claims]
        for running in passes:
            if parked := self.parking.take(running.claim.id):
                self._predecessors[running] = parked, step
        return passes

    def _adopt(self, claim: Claim) -> ParkingPass:
        """Create the pass for a claimed task, and count it as running here."""
        workflow = self._workflow_for(claim)
        running = ParkingPass(claim, workflow, self._notify, self.parking.keep, self._retire)
        self._passes.add(running)
        running.task.leaving |= self._leaving.is_set()
        announce(claim.id)
        return running

    def _begin(self, running: ParkingPass) -> None:
        def run() -> None:
            try:
                if not self._continue_parked(running):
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

    def _continue_parked(self, new: ParkingPass) -> bool:
        """Let the task's parked pass go on in place of a new one, if it has one that is good."""
        if new not in self._predecessors:
            return False
        parked, step = self._predecessors.pop(new)
        is_good = False
        try:
            is_good = not new.task.leaving and parked.take_over(new.claim, step)
        finally:
            if not is_good:
                parked.fence()
        if is_good:
            self._passes.add(parked)
            parked.task.leaving = self._leaving.is_set()
            self._passes.discard(new)
            parked.go_on()
        return is_good

    def _retire(self, running: ParkingPass) -> None:
        """Free the slot of a pass that has ended, is parked, or has lost its task."""
        self._passes.discard(running)
        running.over.set()

    def _give_back(self, running: ParkingPass) -> None:
        running.fence()
        running.release()
        announce(running.claim.id)
        self._retire(running)

    def _beat(self) -> None:
        if self._catalog.is_stale:
            self._catalog.publish()
        if self._heartbeat.beat():
            self._nudge.set()

    def _should_dispatch(self) -> bool:
        return not self._leaving.is_set()

    def _dispatch(self) -> None:
        # Each ready task starts a round, and should not wait for this statement too.
        if (moment := time.monotonic()) >= self._timers_due_at:
            self._timers_due_at = moment + _DISPATCH_SECONDS / 2
            transitions.wake_due(self._notify)
        self._claim_ready()

    def _dispatcher_jobs(self) -> list[Job]:
        """Return the jobs of the dispatcher's thread, in the order in which they run."""
        notify, often = self._notify, HEARTBEAT_SECONDS
        return [
            Job("claim tasks", self._dispatch, _DISPATCH_SECONDS),
            Job("fail overdue tasks", task_maintenance.fail_overdue, often),
            Job("notify dependents", partial(task_maintenance.notify_pending, notify), often),
            Job("release waiters", partial(task_maintenance.release_waiters, notify), often),
            Job("start scheduled runs", partial(scheduled_starts.start_due, notify), often),
            Job("hand back paused workflows", self._hand_back_paused, often),
            # A large backlog, or another process's lock, must not hold up claiming.
            Job("group failures", _group_failures, often, may_block=True),
            Job("check fallback rules", _check_rules_and_count, _CHECK_SECONDS, may_block=True),
        ]

    def _hand_back_paused(self) -> None:
        paused = controls_in_force().get().paused_workflows
        for running in list(self._passes) if paused else ():
            running.task.leaving |= running.claim.workflow in paused


def _group_failures() -> None:
    group_new_failures()


def _check_rules_and_count() -> None:
    rule_warnings.review_rules()
    running_experiments.stop_harmful_experiments()
    count_all_failures()
