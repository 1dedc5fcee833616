"""What all the scopes of one pass share."""

import logging
import random
import time
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from resilience.engine.effects.ledger import Ledger
from resilience.engine.failures import Finding
from resilience.engine.replay.history import History, Spent
from resilience.engine.signals import Abort, HandOver, Revoked
from resilience.engine.threads import Job
from resilience.policy.diagnosis import Cause
from resilience.policy.errors import StoreUnavailable
from resilience.store import statements
from resilience.store.changes import announce
from resilience.store.database import database, now
from resilience.store.statements import Claim, FailureRecord

T = TypeVar("T")

logger = logging.getLogger(__name__)

DEADLINE_PASSED = "Its deadline passed. Resume it to give it the same time again."


class PassState:
    def __init__(self, claim: Claim, max_steps: int, ring: Callable[[str], None]) -> None:
        self.claim = claim
        self.max_steps = max_steps
        self.ring = ring
        self.history = History()
        self.ledger = Ledger(self)
        # Open questions from earlier passes that this one has not asked again.
        self.stale_questions: set[int] = set()
        self.visited: set[str] = set()
        self.reused: set[str] = set()
        # By hash: where a large value is already stored, as (path, revision, argument or None).
        self.stored_at: dict[str, tuple[str, int, str | None]] = {}
        self.in_flight: dict[str, tuple[int, datetime]] = {}
        # The threads that are running the workflow's own code.
        self.jobs: set[Job] = set()
        self.last_step_at = time.monotonic()
        self.progressed = False
        # The heartbeat keeps these two current.
        self.wakeups = claim.wakeups
        self.paused = False
        self.leaving = False
        self.fenced = False

    def persist(self, write: Callable[[], T], *, even_if_fenced: bool = False) -> T:
        """Outlast a database outage: a finished step is too costly to throw away."""
        pause = 0.05
        while True:
            try:
                return write()
            except StoreUnavailable as error:
                if self.fenced and not even_if_fenced:
                    raise Revoked from None
                logger.debug("Task %s waits for the database: %s", self.claim.id, error)
                time.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, 1.0)
                self.last_step_at = time.monotonic()

    def check_still_claimed(self) -> None:
        """After a write was refused: was that a takeover or a pause?"""
        place = (self.claim.id, self.claim.epoch)
        if not self.persist(lambda: database().execute(statements.IS_RUNNING, place)):
            raise HandOver

    def run_workflow_code(self, work: Callable[[], T]) -> T:
        job = Job()
        self.jobs.add(job)
        try:
            return job.run(work)
        finally:
            self.jobs.discard(job)

    def seconds_left(self) -> float | None:
        """Until the task's deadline. Raises once there are none."""
        if self.claim.deadline_at is None or self.claim.closing:
            return None
        left = (self.claim.deadline_at - now()).total_seconds()
        if left <= 0:
            raise Abort(Cause.TIMEOUT, DEADLINE_PASSED)
        return left

    def record_failure(
        self,
        finding: Finding,
        action: str,
        *,
        path: str = "",
        name: str = "",
        version: str = "",
        revision: int = 0,
        effect: str = "",
        attempt: int = 0,
        started_at: datetime | None = None,
        retry_at: datetime | None = None,
    ) -> None:
        claim, moment = self.claim, now()
        failure = FailureRecord(
            task_id=claim.id,
            path=path,
            revision=revision,
            effect=effect,
            repairs=claim.repairs,
            attempt=attempt,
            name=name or claim.workflow,
            version=version,
            error_type=finding.error_type,
            message=finding.message,
            traceback=finding.traceback,
            http_status=finding.http_status,
            cause=finding.cause.value,
            action=action,
            retry_at=retry_at,
            trace_id=claim.trace_id,
            started_at=started_at or moment,
            created_at=moment,
        )
        values = (*failure, claim.epoch)
        if not self.persist(lambda: database().execute(statements.INSERT_FAILURE, values)):
            raise Revoked
        if attempt:
            last = (finding.error_type, finding.message, finding.cause.value)
            self.history.attempts[effect or path, revision] = Spent(attempt, retry_at, *last)
        announce(claim.id)
