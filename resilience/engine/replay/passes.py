"""Run one claimed task from the top of its workflow function until it ends or waits."""

import contextvars
import json
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from resilience import step_paths
from resilience.archive.restoring import restore_tasks
from resilience.authoring.contracts import NO_ARGUMENTS
from resilience.authoring.workflows import Workflow
from resilience.db import blobs
from resilience.db.connections import off_thread
from resilience.db.database import now
from resilience.db.live_updates import announce
from resilience.db.records import hot_tier, questions
from resilience.db.statements import Claim
from resilience.diagnosis.causes import Action
from resilience.diagnosis.diagnose import DiagnosedFailure, failed_steps
from resilience.engine.effects import accounting, offspring, undoing
from resilience.engine.effects.ledger import Saga, open_sagas
from resilience.engine.effects.sagas import WHOLE_TASK
from resilience.engine.recovery import replays
from resilience.engine.recovery.resuming import resume_later
from resilience.engine.replay.history import History
from resilience.engine.replay.integrity import check_integrity
from resilience.engine.replay.scope import Scope
from resilience.engine.replay.state import PassState
from resilience.engine.signals import Abort, Blocked, Hold, Revoked, Suspend, Unwind, strongest
from resilience.errors import BadInput, StepFailed
from resilience.statuses import ENDED, QuestionState, Status
from resilience.tasks import transitions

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
    asks: bool = False


class Pass:
    def __init__(
        self, claim: Claim, workflow: Workflow[..., Any], ring: Callable[[str], None]
    ) -> None:
        self.claim = claim
        self.state = PassState(claim, workflow, ring)
        self.over = threading.Event()
        self._workflow = workflow
        self._root: Scope | None = None
        self._must_wind_up = False
        # Once its success is committed.
        self.output: str | None = None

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
        if claim.bundle_id:
            try:
                state.persist(lambda: off_thread(lambda: restore_tasks([claim.id])))
            except Suspend as signal:
                return self._obey(signal)
        checkpoints = None
        if not claim.is_first:
            checkpoints = state.persist(lambda: hot_tier.history(claim.id))
            state.history = state.persist(partial(History.load, claim, checkpoints))
            state.stale_questions = state.persist(lambda: questions.open_ids(claim.id))
        self._root = root = Scope(state)
        root.revoked = state.fenced
        try:
            if not claim.is_first:
                accounting.open_ledger(root)
            if state.signed is None:
                check_integrity(root, checkpoints)
            del checkpoints
            offspring.recount_resumed(root)
            undoing.finish_undos(root)
            ending = self._wind_up(root) if claim.closing else self._play(root)
        except Unwind as signal:
            ending = self._obey(signal)
        if ending and ending.status is Status.FAILED and not claim.closing:
            self._must_wind_up = accounting.needs_winding_up(root)
        revoked = root.revoked
        root.close()
        return None if revoked else ending

    def _play(self, root: Scope) -> Ending | None:
        if (resume_at := self.state.history.resume_at) and now() < resume_at:
            # Something else woke it, such as a child that ended.
            raise Suspend(resume_at, "It failed, and resumes by itself.", "")
        body = root.branch("")
        body.activate()
        if self._workflow.is_saga:
            open_sagas.set((Saga(WHOLE_TASK),))
        value, error = None, None
        try:
            value = self._call_workflow()
        except Unwind as signal:
            body.signal = strongest(body.signal, signal)
        except BaseException as raised:
            error = raised
        body.close()
        root.check_not_revoked()
        # The function may have swallowed or wrapped a signal; the scope remembers it.
        if isinstance(body.signal, Blocked):
            accounting.account(root, body.signal)
        if body.signal:
            raise body.signal
        if error is None:
            return self._succeed(root, value)
        if isinstance(error, BadInput):
            self._replay_upstream(root, error)
        resume_later(root, error, self._workflow.resume_after)
        return self._fail(error)

    def _replay_upstream(self, root: Scope, complaint: BadInput) -> None:
        if upstream := replays.find_upstream(root, complaint.replay, "", NO_ARGUMENTS):
            finding = self.state.examine(complaint)
            self.state.record_failure(finding, Action.REPLAY_UPSTREAM)
            replays.replay_upstream(root, upstream, "", finding.message)

    def _wind_up(self, root: Scope) -> Ending:
        claim, undone = self.claim, accounting.wind_up(root)
        reason = f"{claim.closing_reason.rstrip('.')}. {undone}" if undone else claim.closing_reason
        return Ending(Status(claim.closing), reason, "".join(json.loads(claim.escaped)[:1]))

    def _call_workflow(self) -> Any:
        contract, function = self._workflow.contract, self._workflow.function
        values = contract.input.decode(self.state.persist(lambda: blobs.fetch(self.claim.input)))
        self.state.seconds_left()
        return self.state.run_workflow_code(lambda: contract.invoke(function, values))

    def _obey(self, signal: Unwind) -> Ending | None:
        if isinstance(signal, Suspend):
            return Ending(Status.WAITING, signal.reason, signal.path, wake_at=signal.until)
        if isinstance(signal, Hold):
            return Ending(Status.HELD, signal.reason, signal.path, asks=signal.asks)
        if isinstance(signal, Abort):
            self._record(DiagnosedFailure.known("LimitReached", signal.reason, signal.cause))
            return Ending(Status.FAILED, signal.reason, signal.path)
        return None

    def _succeed(self, root: Scope, value: Any) -> Ending:
        try:
            output = self._workflow.contract.output.encode(value)
        except Exception as error:
            return self._fail(error, in_output=True)
        if self.state.ledger.entries:
            accounting.account(root)
        stored = self.state.persist(lambda: blobs.offload_for_engine(output.text, self.claim.id))
        return Ending(Status.SUCCEEDED, output=stored, degraded=root.degradation())

    def _fail(self, error: BaseException, *, in_output: bool = False) -> Ending:
        escaped = failed_steps(error)
        if isinstance(error, StepFailed):
            return Ending(Status.FAILED, str(error), error.path, escaped=escaped)
        finding = self.state.examine(error)
        if in_output:
            finding = finding.as_bug_if_unstorable(error)
        self._record(finding)
        return Ending(Status.FAILED, f"{finding.error_type}: {finding.message}", escaped=escaped)

    def _record(self, finding: DiagnosedFailure) -> None:
        self.state.record_failure(finding, Action.FAIL, version=self._workflow.version)

    def _end(self, ending: Ending | None) -> None:
        state, claim = self.state, self.claim
        changed = None
        state.flush_events()
        if ending is not None:
            # A hold may have stopped other branches before they reached their questions.
            if state.stale_questions and ending.status is not Status.HELD:
                stale = (list(state.stale_questions), QuestionState.OPEN, QuestionState.VOID)
                state.persist(lambda: questions.close(claim.id, claim.epoch, *stale))
            result = self._result(ending)
            changed = state.persist(lambda: transitions.end_pass(claim, result))
            if changed and changed.status == Status.SUCCEEDED:
                self.output = ending.output
            if changed and ending.status in (Status.FAILED, Status.HELD):
                logger.info(
                    "Task %s %s: %r", claim.id, ending.status, ending.reason, extra=claim.for_logs
                )
        if not changed:
            changed = state.persist(self.release)
        announce(claim.id)
        if changed is None:
            return
        if changed.status == Status.QUEUED:
            state.ring(claim.workflow)
        elif changed.status in (Status.FAILED, Status.WAITING, Status.HELD):
            hot_tier.keep(claim.id)
        if changed.must_notify:
            state.persist(lambda: transitions.notify_dependents(claim.id, state.ring))

    def _result(self, ending: Ending) -> transitions.PassResult:
        claim, status = self.claim, ending.status
        closing = "" if status in ENDED else claim.closing
        closing_reason = claim.closing_reason if claim.closing else ""
        if self._must_wind_up:
            # Durably, and in a pass of its own: a replay would do again what had been undone.
            status, closing, closing_reason = Status.QUEUED, ending.status.value, ending.reason
        return transitions.PassResult(
            status=status.value,
            wake_at=ending.wake_at,
            ended_at=now() if status in ENDED else None,
            reason=ending.reason,
            step=ending.step,
            output=ending.output,
            degraded=ending.degraded,
            escaped=claim.escaped if claim.closing else json.dumps(ending.escaped),
            unreached=json.dumps(self._unreached() if status is Status.SUCCEEDED else []),
            asks=ending.asks,
            closing=closing,
            closing_reason=closing_reason,
            signature=self.state.signature(ending.output),
        )

    def release(self) -> transitions.Changed | None:
        """Give the task back to the queue, unfinished."""
        return transitions.release(self.claim, self.state.signature())

    def _unreached(self) -> list[str]:
        state = self.state
        return sorted(
            path
            for path in state.history.latest.keys() - state.visited - {step_paths.INPUT}
            if state.reused.isdisjoint(step_paths.ancestors(path))
        )
