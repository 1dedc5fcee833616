"""Run one claimed task from the top of its workflow function until it ends or waits."""

from __future__ import annotations

import contextvars
import json
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any

from resilience import step_paths
from resilience.archive.restoring import restore_tasks
from resilience.authoring.contracts import NO_ARGUMENTS, Arguments
from resilience.authoring.workflows import Workflow
from resilience.db import blobs, statements
from resilience.db.database import database, now
from resilience.db.live_updates import announce
from resilience.db.records import hot_tier, questions
from resilience.db.records.checkpoints import Record
from resilience.db.records.hash_chain import Chain
from resilience.db.records.integrity import TaskRecords, inspect_task
from resilience.db.statements import Claim, NewTask
from resilience.diagnosis.causes import Action
from resilience.diagnosis.diagnose import DiagnosedFailure, failed_steps
from resilience.engine import human_input
from resilience.engine.effects import accounting, child_tasks, undo
from resilience.engine.effects.undo import WHOLE_TASK
from resilience.engine.instrumentation.concurrency import watch_threads
from resilience.engine.recovery import reruns
from resilience.engine.recovery.reruns import resume_later
from resilience.engine.replay import next_run, task_input
from resilience.engine.replay.task_scope import TaskScope
from resilience.engine.signals import Abort, Blocked, Hold, Revoked, Suspend, Unwind, strongest
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.engine.state.history import History
from resilience.engine.state.ledger import Ledger, Saga, open_sagas
from resilience.engine.state.step_scope import StepScope
from resilience.engine.timeouts import call_until
from resilience.errors import BadInput, InvalidValue, StepFailed
from resilience.hashing import short_digest
from resilience.statuses import ENDED, QuestionState, Status
from resilience.tasks import transitions

logger = logging.getLogger(__name__)
_PROBLEMS_NAMED = 3


@dataclass(frozen=True)
class Ending:
    """How a pass ended, and so the status that its task takes."""

    status: Status
    reason: str = ""
    step: str = ""
    wake_at: datetime | None = None
    output: str | None = None
    degraded: str = ""
    escaped: list[str] = field(default_factory=list)
    asks: bool = False
    changed_field: str = ""
    # Set if the pass stays in memory.
    parked: transitions.Parked | None = None
    # The next run, if the workflow has called `continue_as_new`.
    successor: NewTask | None = None


class Pass:
    """One run of a claimed task's workflow function, replayed against its checkpoints."""

    def __init__(
        self, claim: Claim, workflow: Workflow[..., Any], notify_workers: Callable[[str], None]
    ) -> None:
        self.claim = claim
        self.task = ClaimedTask(claim, workflow, notify_workers)
        self._history = History(self.task)
        self.over = threading.Event()
        self._workflow = workflow
        self._root: TaskScope | None = None
        self._must_finalize = False
        # The task's output, once its success is committed.
        self.output: str | None = None

    def run(self) -> None:
        """Run the pass, and store how it ended."""
        try:
            # A clean context, so that nothing leaks between the tasks that share a thread.
            ending = contextvars.Context().run(self._replay)
            while ending is None and self.task.unconfirmed_inputs and not self.task.fenced:
                ending = contextvars.Context().run(self._replay_again)
        except Revoked:
            ending = None
        if not self.task.fenced:
            self._end(ending)

    def fence(self) -> None:
        """Stop waiting for the pass's code, because the task has been taken away from it."""
        self.task.fenced = True
        if self._root:
            self._root.revoke()
        for job in list(self.task.jobs):
            job.abandon()

    def _replay_again(self) -> Ending | None:
        """Replay under the same claim, to see whether the inputs that changed now repeat."""
        task = self.task
        task.changed_inputs |= task.unconfirmed_inputs
        task.unconfirmed_inputs = {}
        self.claim = task.claim = self.claim._replace(is_first=False)
        self._history = History(task)
        return self._replay()

    def _replay(self) -> Ending | None:
        """Load the task's records and run it. Returns None if it goes back to the queue."""
        claim = self.claim
        if claim.bundle_id:
            try:
                self.task.query(lambda: restore_tasks([claim.id]))
            except Suspend as signal:
                return self._ending_for(signal)
        checkpoints = None
        if not claim.is_first:
            checkpoints = self.task.persist(lambda: hot_tier.history(claim.id))
            self._history.load(checkpoints)
        watch_threads()
        ledger = Ledger(self.task, self._history.visited)
        self._root = root = TaskScope(self.task, self._history, ledger)
        root.revoked = self.task.fenced
        try:
            if not claim.is_first:
                accounting.open_ledger(root)
            if self.task.signed is None:
                _check_integrity(root, checkpoints)
            del checkpoints
            child_tasks.recount_resumed(root)
            undo.finish_undos(root)
            ending = self._finalize(root) if claim.closing else self._run_workflow(root)
        except Unwind as signal:
            ending = self._ending_for(signal)
        if ending and ending.status is Status.FAILED and not claim.closing:
            self._must_finalize = accounting.needs_finalizing(root)
        revoked = root.revoked
        root.close()
        return None if revoked else ending

    def _run_workflow(self, root: TaskScope) -> Ending | None:
        if (resume_at := self._history.resume_at) and now() < resume_at:
            # Something else woke it, such as a child that ended.
            raise Suspend(resume_at, "It failed, and resumes by itself.", "")
        body = root.branch("")
        body.activate()
        if self._workflow.is_saga:
            open_sagas.set((Saga(WHOLE_TASK),))
        value, error = None, None
        try:
            value = self._call_workflow(body)
        except Unwind as signal:
            body.signal = strongest(body.signal, signal)
        except BaseException as raised:
            error = next_run.without_request(raised)
        body.close()
        root.check_not_revoked()
        # The function may have swallowed or wrapped a signal; the scope remembers it.
        if isinstance(body.signal, Blocked):
            accounting.account(root, body.signal)
        if body.signal:
            raise body.signal
        if error is None and body.next_arguments is not None:
            return self._continue(root, body.next_arguments)
        if error is None:
            return self._succeed(root, value)
        if isinstance(error, BadInput):
            self._replay_upstream(root, error)
        resume_later(root, error, self._workflow.resume_after)
        return self._fail(error)

    def _replay_upstream(self, root: TaskScope, complaint: BadInput) -> None:
        if upstream := reruns.find_upstream(root, complaint.replay, "", NO_ARGUMENTS):
            diagnosed = self.task.diagnose(complaint)
            self._history.record_failure(diagnosed, Action.REPLAY_UPSTREAM)
            reruns.replay_upstream(root, upstream, "", diagnosed.message)

    def _finalize(self, root: TaskScope) -> Ending:
        claim, undone = self.claim, accounting.finalize(root)
        reason = f"{claim.closing_reason.rstrip('.')}. {undone}" if undone else claim.closing_reason
        return Ending(Status(claim.closing), reason, "".join(json.loads(claim.escaped)[:1]))

    def _call_workflow(self, body: TaskScope) -> Any:
        contract, function = self._workflow.contract, self._workflow.function
        values = task_input.read_input(body, contract)
        self.task.seconds_left()
        call = partial(contract.invoke, function, values)
        if not self._workflow.is_async:
            return self.task.run_workflow_code(call)
        result = self.task.run_workflow_code(partial(call_until, body, call, None, is_async=True))
        assert result is not None
        if result[1] is not None:
            raise result[1]
        return result[0]

    def _ending_for(self, signal: Unwind) -> Ending | None:
        if isinstance(signal, Suspend):
            return Ending(Status.WAITING, signal.reason, signal.path, wake_at=signal.until)
        if isinstance(signal, Hold):
            held = Ending(Status.HELD, signal.reason, signal.path, asks=signal.asks)
            return replace(held, changed_field=signal.field)
        if isinstance(signal, Abort):
            self._record(DiagnosedFailure.known("LimitReached", signal.reason, signal.cause))
            return Ending(Status.FAILED, signal.reason, signal.path)
        return None

    def _succeed(self, root: TaskScope, value: Any) -> Ending:
        try:
            output = self._workflow.contract.output.encode(value)
        except Exception as error:
            return self._fail(error, in_output=True)
        if root.ledger.entries:
            accounting.account(root)
        offload = partial(blobs.offload_for_engine, output.text, self.claim.id)
        stored = self.task.write(offload, dry=output.text)
        return Ending(Status.SUCCEEDED, output=stored, degraded=root.degradation())

    def _continue(self, root: TaskScope, arguments: Arguments) -> Ending:
        if root.ledger.entries:
            accounting.account(root)
        try:
            successor = next_run.describe(self.task, arguments)
        except InvalidValue as error:
            return self._fail(error)
        ended = Ending(Status.SUCCEEDED, next_run.CONTINUED, degraded=root.degradation())
        return replace(ended, successor=successor)

    def _fail(self, error: BaseException, *, in_output: bool = False) -> Ending:
        escaped = failed_steps(error)
        if isinstance(error, StepFailed):
            return Ending(Status.FAILED, str(error), error.path, escaped=escaped)
        diagnosed = self.task.diagnose(error)
        if in_output:
            diagnosed = diagnosed.as_bug_if_unstorable(error)
        self._record(diagnosed)
        return Ending(
            Status.FAILED, f"{diagnosed.error_type}: {diagnosed.message}", escaped=escaped
        )

    def _record(self, diagnosed: DiagnosedFailure) -> None:
        self._history.record_failure(diagnosed, Action.FAIL, version=self._workflow.version)

    def _end(self, ending: Ending | None) -> bool:
        """Store the ending. Returns False if the task was given back or had been taken away."""
        claim = self.claim
        changed = None
        self.task.flush_events()
        if ending is not None:
            # A hold may have stopped other branches before they reached their questions.
            if self._history.stale_questions and ending.status is not Status.HELD:
                stale = (
                    list(self._history.stale_questions),
                    QuestionState.OPEN,
                    QuestionState.VOID,
                )
                self.task.persist(lambda: questions.close(claim.id, claim.epoch, *stale))
                self._history.stale_questions.clear()
            result = self._result(ending)
            if ending.successor:
                changed = next_run.start(self.task, result, ending.successor)
            else:
                changed = self.task.persist(
                    lambda: transitions.end_pass(claim, result, ending.parked)
                )
            if changed and changed.status == Status.SUCCEEDED:
                self.output = ending.output
            if changed and ending.status in (Status.FAILED, Status.HELD):
                logger.info(
                    "Task %s %s: %r", claim.id, ending.status, ending.reason, extra=claim.for_logs
                )
        if not (is_stored := changed is not None):
            changed = self.task.persist(self.release)
        announce(claim.id)
        if changed is None:
            return False
        if changed.status == Status.QUEUED:
            self.task.notify_workers(claim.workflow)
        elif changed.status in (Status.FAILED, Status.HELD):
            hot_tier.keep(claim.id)
        if changed.must_notify:
            self.task.persist(
                lambda: transitions.notify_dependents(claim.id, self.task.notify_workers, changed)
            )
        return is_stored

    def _result(self, ending: Ending) -> transitions.PassResult:
        claim, status = self.claim, ending.status
        closing = "" if status in ENDED else claim.closing
        closing_reason = claim.closing_reason if claim.closing else ""
        if self._must_finalize:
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
            signature=self.task.signature(ending.output),
        )

    def release(self) -> transitions.Changed | None:
        """Give the task back to the queue, unfinished."""
        return transitions.release(self.claim, self.task.signature())

    def _unreached(self) -> list[str]:
        return sorted(
            path
            for path in self._history.latest.keys() - self._history.visited - {step_paths.INPUT}
            if self._history.reused.isdisjoint(step_paths.ancestors(path))
            if self._history.latest[path].kind != step_paths.ORDER
        )


def _check_integrity(scope: StepScope, checkpoints: list[Record] | None) -> None:
    """Hold the task if someone has changed its records, and otherwise open its hash chain.

    This comes before any of the workflow's code. On a first pass, `checkpoints` is None.
    """
    task, claim = scope.task, scope.task.claim
    entries, answers, children = list(scope.ledger.entries.values()), [], []
    if checkpoints is not None:
        answers = task.persist(lambda: questions.answers_of(claim.id))
    if named := [entry.child_identity for entry in entries if entry.kind == "child"]:
        family = (claim.id, named)
        rows = task.persist(lambda: database().execute(statements.READ_CHILDREN, family))
        children = [identity for (identity,) in rows]
    own = (checkpoints or [], entries, answers, children)
    found = inspect_task(TaskRecords(task.signed_task, claim.input, None, *own))
    task.chain = Chain(found.heads)
    if found.integrity_problems:
        integrity_problems = sorted(set(found.integrity_problems))
        problems = list(dict.fromkeys(flaw.problem for flaw in integrity_problems))
        human_input.hold_unless_accepted(
            scope,
            "; ".join(problems[:_PROBLEMS_NAMED])
            + "; and more" * (len(problems) > _PROBLEMS_NAMED),
            short_digest(integrity_problems, found.signed.input_digest, task.signed_task[:-1]),
        )
    task.signed = found.signed
