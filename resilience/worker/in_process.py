"""`workflow.run`: runs a task and its children in the caller's process, as durably as a worker."""

import atexit
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from resilience.authoring.contracts import Arguments
from resilience.authoring.definitions import registry
from resilience.authoring.workflows import Workflow
from resilience.db import blobs, statements
from resilience.db.connections import off_thread
from resilience.db.database import database
from resilience.db.per_process import per_process
from resilience.db.records.task_signatures import Signed, digest_of
from resilience.db.statements import Claim, NewTask
from resilience.engine.replay.parking_pass import ParkingPass
from resilience.engine.threads import threads
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.limits import DEFAULT_SLOTS
from resilience.statuses import Status
from resilience.tasks import starting, transitions
from resilience.tasks.results import await_output
from resilience.worker.runner import Runner

_SHARED_COLUMNS = set(Claim._fields) & set(NewTask._fields)


class LocalRunner(Runner):
    """A runner that serves no queue, and claims only the tasks that a caller is waiting for."""

    def __init__(self) -> None:
        super().__init__([], DEFAULT_SLOTS)
        self._awaited: list[tuple[int, Workflow[..., Any]]] = []
        self._passes_end: dict[int, threading.Event] = {}

    def run(self, workflow: Workflow[..., Any], arguments: Arguments) -> str:
        """Start a task, run it in this process, and return its output as JSON text."""
        if self._catalog.is_stale:
            off_thread(self._catalog.publish)
        task = starting.describe(workflow.name, arguments.texts, workflow.start_options)
        claims_at_once = task.status == Status.QUEUED and task.concurrency_key is None
        claims_at_once &= (
            workflow.name
            not in starting.retry_through_outage(controls_in_force().get).paused_workflows
        )
        if claims_at_once:
            task = starting.signed(task)._replace(
                status=Status.RUNNING.value,
                worker_id=self.id,
                epoch=transitions.epoch_step(),
                started_at=task.created_at,
            )
        task_id, created = starting.create(task, self._notify)
        self._awaited.append((task_id, workflow))
        try:
            if created and claims_at_once:
                running = self._adopt(_claim_of(task_id, task))
                # The task was signed here a moment ago, so its signature needs no check.
                running.task.signed = Signed(digest_of(task.input))
                self._begin(running)
                running.over.wait()
                if running.output is not None:
                    return blobs.fetch(running.output)
            else:
                self._nudge.set()
            passes_end = self._passes_end.setdefault(task_id, threading.Event())
            return await_output(task_id, workflow.name, None, passes_end=passes_end)
        except KeyboardInterrupt:
            for running in list(self._passes):
                if task_id in (running.claim.id, running.claim.root_id):
                    running.task.leaving = True
            raise
        finally:
            self._awaited.remove((task_id, workflow))
            self._passes_end.pop(task_id, None)

    def _retire(self, running: ParkingPass) -> None:
        super()._retire(running)
        if passes_end := self._passes_end.get(running.claim.id):
            passes_end.set()

    def _should_dispatch(self) -> bool:
        return bool(self._awaited) and super()._should_dispatch()

    def _claim_ready(self) -> None:
        for task_id in dict(self._awaited):
            room = max(self.slots - len(self._passes), 1)
            workflows = registry.workflow_names()
            for running in self._claim(transitions.CLAIM_FAMILY, workflows, room, task_id):
                self._begin(running)

    def _workflow_for(self, claim: Claim) -> Workflow[..., Any]:
        return dict(self._awaited).get(claim.id) or super()._workflow_for(claim)

    def _submit(self, work: Callable[[], None]) -> None:
        threads().spawn(work)


def _claim_of(task_id: int, task: NewTask) -> Claim:
    """Return the claim for a task that was inserted as already running here."""
    shared = {name: getattr(task, name) for name in _SHARED_COLUMNS}
    if task.key:
        read = partial(database().execute, statements.READ_KEY_GENERATION, (task_id,))
        shared["key_generation"] = next(
            (number for (number,) in starting.retry_through_outage(read)), 0
        )
    return Claim(id=task_id, **shared)


@per_process
def local_runner() -> LocalRunner:
    """Return this process's runner. It starts on first use, and stops when the process exits."""
    runner, owner = LocalRunner(), os.getpid()
    runner.join()
    atexit.register(lambda: runner.leave() if os.getpid() == owner else None)
    return runner
