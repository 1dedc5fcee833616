"""The task that a pass has claimed."""

import logging
import random
import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, TypeVar

from resilience import limits
from resilience.authoring.workflows import Workflow
from resilience.db import failovers, statements
from resilience.db.connections import off_thread
from resilience.db.database import database, now
from resilience.db.records.events import EventLog, NewEvent
from resilience.db.records.hash_chain import Chain, task_link
from resilience.db.records.task_signatures import Signed, SignedTask, digest_of
from resilience.db.statements import Claim
from resilience.diagnosis.causes import Cause
from resilience.diagnosis.diagnose import DiagnosedFailure, diagnose_exception
from resilience.engine.signals import Abort, HandOver, Revoked, Suspend
from resilience.engine.state.shared_values import SharedValues
from resilience.engine.threads import Job
from resilience.errors import ArchiveUnavailable, LimitReached, Restoring, StoreUnavailable
from resilience.tasks.transitions import Notify

T = TypeVar("T")

logger = logging.getLogger(__name__)

DEADLINE_PASSED = "Its deadline passed. Resume it to give it the same time again."
_ARCHIVE_PATIENCE = timedelta(seconds=30)


class ClaimedTask:
    """A task while one pass has the claim on it: its row, its signature and the pass's flags."""

    # Whether this is a dry replay, which `dry_task.py` describes.
    is_dry = False

    def __init__(self, claim: Claim, workflow: Workflow[..., Any], notify_workers: Notify) -> None:
        self.claim = claim
        self.workflow = workflow
        self.notify_workers = notify_workers
        self.counterpart_id = claim.counterpart_id
        self.max_steps = workflow.max_steps
        self.budget = workflow.budget
        self.is_refresh = workflow.is_refresh

        self.signed_task = SignedTask.of(claim)
        # What the task's signature will cover. None until its records have been checked.
        self.signed: Signed | None = None
        self.chain = Chain([task_link(claim.identity).reference])
        self.values = SharedValues(claim.id)

        # The subject or the task by which rollouts and experiments divide traffic.
        self.traffic_unit = (
            ("subject", claim.subject) if claim.subject else ("task", claim.root_id or claim.id)
        )
        # By experiment: whether the task is in its candidate arm.
        self.arms: dict[int, bool] = {}
        # By path: the tokens and cost that calls to models in flight are expected to use.
        self.reserved: dict[str, tuple[int, float]] = {}
        self.reserving = threading.Lock()
        self.events: EventLog | None = None
        # By path and kind: the hash of an input that has changed for no known reason. The pass that
        # meets one starts over, and compares what it then gets with `changed_inputs`.
        self.unconfirmed_inputs: dict[tuple[str, str], str] = {}
        self.changed_inputs: dict[tuple[str, str], str] = {}

        # The worker reads these.
        self.in_flight: dict[str, tuple[int, datetime]] = {}
        # The threads that are running the workflow's own code.
        self.jobs: set[Job] = set()
        self.last_step_at = time.monotonic()
        self.progressed = False
        # The worker sets these.
        self.wakeups = claim.wakeups
        self.paused = False
        self.leaving = False
        self.fenced = False

    def begin_again(self) -> None:
        """Forget what was true only of the last claim, as a parked pass takes the next one."""
        self.events, self.paused, self.last_step_at = None, False, time.monotonic()
        vars(self).pop("last_data_loss_at", None)

    def persist(self, write: Callable[[], T], *, even_if_fenced: bool = False) -> T:
        """Run a database call, and repeat it for as long as the database is down.

        A finished step is too costly to throw away.
        """
        pause = 0.05
        while True:
            try:
                return write()
            except (ArchiveUnavailable, Restoring) as error:
                # The archive may be down for long, and the task can wait for it without a slot.
                raise Suspend(now() + _ARCHIVE_PATIENCE, str(error), "") from None
            except StoreUnavailable as error:
                if self.fenced and not even_if_fenced:
                    raise Revoked from None
                logger.debug(
                    "Task %s waits for the database: %s",
                    self.claim.id,
                    error,
                    extra=self.claim.for_logs,
                )
                time.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, 1.0)
                self.last_step_at = time.monotonic()

    def write(self, write: Callable[[], T], *, dry: Any, even_if_fenced: bool = False) -> T:
        """Persist a write that a dry replay drops. Such a replay goes on with the result `dry`."""
        return self.persist(write, even_if_fenced=even_if_fenced)

    def before_call(self, path: str, *, calls_steps: bool = False) -> None:
        """Announce that a step is about to run, send or ask. A dry replay stops here.

        With `calls_steps`, it goes on if the step is unfinished, to reach the steps inside it.
        """

    def before_rerun(self, path: str, why: str, field: str = "") -> None:
        """Announce that a step has to run or ask again. A dry replay stops here."""

    def skips_wait(self, path: str) -> bool:
        """Whether the pass goes on at once instead of waiting. Only a dry replay does."""
        return False

    def query(self, work: Callable[[], T]) -> T:
        """Use the ORM from any thread or coroutine, and wait out a database outage."""
        return self.persist(lambda: off_thread(work))

    def emit(self, event: NewEvent) -> None:
        """Queue an event for writing. Only one thread may call this at a time."""
        self.events = log = self.events or EventLog(self.claim.id, self.claim.epoch)
        if log.count >= limits.EVENTS_PER_PASS:
            raise LimitReached(f"A task may emit {limits.EVENTS_PER_PASS:,} events between waits.")
        log.add(event)

    def flush_events(self) -> None:
        """Write the queued events. After a checkpoint, no replay would emit them again."""
        if self.events and self.events.pending:
            self.persist(self.events.flush)

    @cached_property
    def last_data_loss_at(self) -> datetime | None:
        """The time of a failover before which the ledger may have lost this task's effects."""
        # By its root, since a child that was lost is made again under a new id.
        root_id = self.claim.root_id or self.claim.id
        return self.persist(lambda: failovers.last_data_loss_at(root_id))

    def signature(self, output: str | None = None) -> str | None:
        """Sign the task as this pass leaves it. Returns None if the old signature must stay."""
        if self.signed is None:
            return None
        changes = {"output_digest": digest_of(output), "follows": self.chain.heads}
        return self.signed_task.sign(self.signed._replace(**changes))

    def check_still_claimed(self) -> None:
        """Find out why a write was refused. Raise for a takeover or a pause, and note a fork."""
        place = (self.claim.id, self.claim.epoch)
        rows = self.persist(lambda: database().execute(statements.IS_RUNNING, place))
        if not rows:
            raise HandOver
        self.counterpart_id = self.counterpart_id or rows[0][0]

    def run_workflow_code(self, work: Callable[[], T]) -> T:
        """Run the workflow's own code as a job, which the worker can abandon if it stalls."""
        job = Job()
        self.jobs.add(job)
        try:
            return job.run(work)
        finally:
            self.jobs.discard(job)

    def seconds_left(self) -> float | None:
        """Return the seconds until the task's deadline, if it has one. Raise once it has passed."""
        if self.claim.deadline_at is None or self.claim.closing:
            return None
        left = (self.claim.deadline_at - now()).total_seconds()
        if left <= 0:
            raise Abort(Cause.TIMEOUT, DEADLINE_PASSED)
        return left

    def diagnose(self, error: BaseException, **called: str) -> DiagnosedFailure:
        """Describe an exception, and match it against the failure patterns."""
        return self.persist(lambda: diagnose_exception(error, **called))
