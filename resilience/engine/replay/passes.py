"""Run one claimed task from the top of its workflow function until it ends or waits."""

import contextvars
import json
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from resilience.authoring.workflows import Workflow
from resilience.engine.failures import Finding, examine, failed_steps
from resilience.engine.replay.history import History
from resilience.engine.replay.scope import Scope
from resilience.engine.replay.state import PassState
from resilience.engine.settlement import settle
from resilience.engine.signals import Abort, Hold, Revoked, Suspend, Unwind, strongest
from resilience.policy import paths
from resilience.policy.diagnosis import Cause
from resilience.policy.errors import InvalidValue, StepFailed
from resilience.policy.statuses import ENDED, Status
from resilience.store import statements
from resilience.store.changes import announce
from resilience.store.database import database, now
from resilience.store.statements import Claim

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ending:
    status: Status
    reason: str = ""
    step: str = ""
    wake_at: datetime | None = None
    output: str | None = None
    degraded: str = ""
    escaped: list[str] = field(default_factory=list)


class Pass:
    def __init__(
        self, claim: Claim, workflow: Workflow[..., Any], ring: Callable[[str], None]
    ) -> None:
        self.claim = claim
        self.state = PassState(claim, workflow.max_steps, ring)
        self.over = threading.Event()
        self._workflow = workflow
        self._root: Scope | None = None

    def run(self) -> None:
        try:
            # A clean context, so that nothing leaks between the tasks that share a thread.
            ending = contextvars.Context().run(self._replay)
        except Revoked:
            ending = None
        if not self.state.fenced:
            self._end(ending)

    def fence(self) -> None:
        """The task is no longer this pass's. Stop waiting for its code."""
        self.state.fenced = True
        if self._root:
            self._root.revoke()
        for job in list(self.state.jobs):
            job.abandon()

    def _replay(self) -> Ending | None:
        """None hands the task back to the queue."""
        state, claim = self.state, self.claim
        if claim.epoch > 1:
            state.history = state.persist(lambda: History.load(claim.id, claim.edits))
        self._root = root = Scope(state)
        root.revoked = state.fenced
        root.activate()
        value, error = None, None
        try:
            value = self._call_workflow()
        except Unwind as signal:
            root.signal = strongest(root.signal, signal)
        except BaseException as raised:
            error = raised
        revoked = root.revoked
        root.close()
        if revoked:
            return None
        # The function may have swallowed or wrapped a signal; the scope remembers it.
        if root.signal:
            return self._obey(root.signal)
        return self._succeed(root, value) if error is None else self._fail(error)

    def _call_workflow(self) -> Any:
        contract, function = self._workflow.contract, self._workflow.function
        values = contract.input.decode(self.claim.input)
        self.state.seconds_left()
        return self.state.run_workflow_code(lambda: contract.invoke(function, values))

    def _obey(self, signal: Unwind) -> Ending | None:
        if isinstance(signal, Suspend):
            return Ending(Status.WAITING, signal.reason, signal.path, wake_at=signal.until)
        if isinstance(signal, Hold):
            return Ending(Status.HELD, signal.reason, signal.path)
        if isinstance(signal, Abort):
            self._record(Finding("LimitReached", signal.reason, signal.cause))
            return Ending(Status.FAILED, signal.reason, signal.path)
        return None

    def _succeed(self, root: Scope, value: Any) -> Ending:
        try:
            output = self._workflow.contract.output.encode(value)
        except Exception as error:
            return self._fail(error, Cause.BAD_OUTPUT if isinstance(error, InvalidValue) else None)
        return Ending(Status.SUCCEEDED, output=output.text, degraded=root.degradation())

    def _fail(self, error: BaseException, cause: Cause | None = None) -> Ending:
        escaped = failed_steps(error)
        if isinstance(error, StepFailed):
            return Ending(Status.FAILED, str(error), error.path, escaped=escaped)
        finding = examine(error, cause)
        self._record(finding)
        return Ending(Status.FAILED, f"{finding.error_type}: {finding.message}", escaped=escaped)

    def _record(self, finding: Finding) -> None:
        self.state.record_failure(finding, "fail", version=self._workflow.version)

    def _end(self, ending: Ending | None) -> None:
        state, claim = self.state, self.claim
        changed = []
        if ending is not None:
            values = (
                *(claim.id, claim.epoch, claim.wakeups, ending.status.value, ending.wake_at),
                now() if ending.status in ENDED else None,
                *(ending.reason, ending.step, ending.output, ending.degraded),
                json.dumps(ending.escaped),
                json.dumps(self._unreached() if ending.status is Status.SUCCEEDED else []),
            )
            changed = state.persist(lambda: database().execute(statements.END_PASS, values))
            if changed and ending.status in (Status.FAILED, Status.HELD):
                logger.info("Task %s %s: %s", claim.id, ending.status, ending.reason)
        if not changed:
            changed = state.persist(self.release)
        announce(claim.id)
        for status, unsettled in changed:
            if status == Status.QUEUED:
                state.ring(claim.workflow)
            if unsettled:
                state.persist(lambda: settle(claim.id, state.ring))

    def release(self) -> list[tuple[Any, ...]]:
        return database().execute(statements.RELEASE, (self.claim.id, self.claim.epoch))

    def _unreached(self) -> list[str]:
        state = self.state
        return sorted(
            path
            for path in state.history.latest.keys() - state.visited
            if state.reused.isdisjoint(paths.ancestors(path))
        )
