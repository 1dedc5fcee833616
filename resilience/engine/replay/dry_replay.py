"""Replay a stored task on the loaded code, calling nothing and writing nothing."""

from __future__ import annotations

import contextvars
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any

from resilience import step_paths
from resilience.authoring.workflows import Workflow
from resilience.db import blobs, write_refusal
from resilience.db.models import Failure, Task
from resilience.db.statements import Claim
from resilience.engine.checkpoints import PAID_KINDS
from resilience.engine.effects import child_tasks
from resilience.engine.instrumentation.isolation import isolated, refuse
from resilience.engine.replay.passes import Ending, Pass
from resilience.engine.replay.task_scope import TaskScope
from resilience.engine.signals import Revoked
from resilience.engine.state.changed_inputs import is_in_sensitive_step
from resilience.engine.state.dry_task import DryTask, Stop, StopKind
from resilience.engine.threads import threads
from resilience.errors import InvalidValue
from resilience.redaction import clean
from resilience.statuses import CheckpointState, Status

# How long one task's code may take.
DEFAULT_SECONDS = 10.0


class Outcome(StrEnum):
    """What would happen to a task at one of its steps."""

    HOLDS = "holds"
    FAILS = "fails"
    RUNS_AGAIN = "runs again"
    # The replay could not go past this step without a call, and the task has done more.
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Finding:
    """One step at which the loaded code parts from what a task has stored."""

    outcome: Outcome
    # Empty for the workflow's own code.
    path: str
    detail: str
    # The first field of the step's input that has changed, if that is the cause.
    field: str = ""


@dataclass(frozen=True)
class DryReplay:
    """The result of replaying one task. With no findings, the task goes on undisturbed."""

    task: int
    findings: list[Finding] = field(default_factory=list)
    # The paths of the side effects that were sent, and that the replay did not reach.
    unreached_effects: list[str] = field(default_factory=list)
    # The workflow's output as JSON, if the replay reached its end.
    output: str | None = None
    timed_out: bool = False


def replay_dry(
    task: Task, workflow: Workflow[..., Any], seconds: float = DEFAULT_SECONDS
) -> DryReplay:
    """Replay a task as its next pass would, up to the first call in each of its branches.

    A failed task is replayed as a resume would do it. What already stops the task is no finding.
    Meanwhile, the threads of this process that belong to no task are isolated too.
    """
    running = _DryPass(task, workflow)
    ended: Future[Ending | None] = Future()

    def run() -> None:
        try:
            ended.set_result(contextvars.Context().run(running.replay))
        except Revoked:
            ended.set_result(None)
        except BaseException as error:
            ended.set_exception(error)

    with isolated(running.task):
        threads().spawn(run)
        try:
            ending = ended.result(seconds)
        except TimeoutError:
            path = max(running.task.in_flight, key=len, default="")
            running.fence()
            detail = f"Its own code did not return within {seconds:g} s."
            return DryReplay(task.pk, [Finding(Outcome.UNCHECKED, path, detail)], timed_out=True)
        finally:
            threads().interrupt_abandoned()
    return running.result(ending)


class _DryPass(Pass):
    """A pass that has no claim, and whose ending is reported instead of stored."""

    task: DryTask

    def __init__(self, row: Task, workflow: Workflow[..., Any]) -> None:
        columns = {name: getattr(row, name) for name in Claim._fields if name != "is_first"}
        # Fresh budgets and no deadline, as after a resume.
        columns |= {"repairs": row.repairs + 1, "deadline_at": None, "is_first": False}
        super().__init__(Claim(**columns), workflow, lambda _: None)
        self._row = row
        self.task = DryTask(self.claim, workflow, self._unreached_work)
        self._history = self.task.history

    def replay(self) -> Ending | None:
        write_refusal.set(partial(refuse, self.task, "writes to the store"))
        try:
            self._workflow.contract.input.decode(blobs.fetch(self.claim.input))
        except InvalidValue as error:
            return Ending(Status.FAILED, clean(str(error)), step_paths.INPUT)
        return self._replay()

    def _run_workflow(self, root: TaskScope) -> Ending | None:
        if self._row.status == Status.FAILED:
            for path in json.loads(self.claim.escaped):
                record = self._history.latest.get(path)
                if record and record.state == CheckpointState.FAILED:
                    del self._history.latest[path]
        return super()._run_workflow(root)

    def result(self, ending: Ending | None) -> DryReplay:
        """Judge how the pass ended."""
        findings = list(dict.fromkeys(self._findings(ending)))
        unreached = self._unreached_effects() if findings else []
        return DryReplay(self.claim.id, findings, unreached, ending.output if ending else None)

    def _findings(self, ending: Ending | None) -> Iterator[Finding]:
        row, stops = self._row, self.task.stops
        judged = [one for one in stops if one.kind is not StopKind.NEW_WORK]
        for stop in judged:
            yield from self._judge(stop)
        if ending is None:
            if not judged:
                yield Finding(Outcome.UNCHECKED, "", "It would start a new pass first.")
        elif ending.status is Status.HELD:
            if not self._is_held_at(ending.step):
                yield Finding(Outcome.HOLDS, ending.step, ending.reason, ending.changed_field)
        elif judged:
            return
        elif ending.status is Status.FAILED:
            if (row.status, row.reason) != (Status.FAILED, ending.reason):
                yield Finding(Outcome.FAILS, ending.step, ending.reason)
        elif ending.status is Status.WAITING and (unreached := self._unreached_work()):
            yield from self._stopped_early(stops, ending, unreached)

    def _is_held_at(self, path: str) -> bool:
        row = self._row
        return row.status == Status.HELD and not row.is_paused and row.step == path

    def _judge(self, stop: Stop) -> Iterator[Finding]:
        if stop.path and self._is_held_at(stop.path):
            return
        if stop.kind is StopKind.RERUN:
            yield Finding(Outcome.RUNS_AGAIN, stop.path, stop.detail, stop.field)
        elif stop.kind is StopKind.REFUSED:
            yield Finding(Outcome.UNCHECKED, stop.path, stop.detail)
        elif not Failure.objects.filter(
            task_id=self.claim.id, path=stop.path, error_type=stop.error_type
        ).exists():
            # Such a step may quote a value that is stored nowhere, which masking cannot find.
            message = "" if is_in_sensitive_step(stop.path) else f": {stop.detail}"
            yield Finding(Outcome.FAILS, stop.path, f"{stop.error_type}{message}")

    def _stopped_early(
        self, stops: Sequence[Stop], ending: Ending, unreached: list[str]
    ) -> Iterator[Finding]:
        """Report a replay that came to a call or a wait before it had reached all stored work."""
        has_caught_up = self._row.step in self._history.visited
        # A step that an edit has left behind is never reached again, on any code.
        if missed := self._unreached_effects() if has_caught_up else unreached:
            detail = f"It has not reached `{missed[0]}`."
            yield Finding(Outcome.UNCHECKED, stops[0].path if stops else ending.step, detail)

    def _unreached_work(self) -> list[str]:
        """Return the finished steps, the effects and the wait that the pass has not come to."""
        stored = map(self._history.latest.__getitem__, self._unreached())
        paths = [r.path for r in stored if r.kind in PAID_KINDS and r.state == CheckpointState.DONE]
        paths += [entry.path for entry in self._root.ledger.unaccounted()] if self._root else []
        waits_at = self._row.step if self._row.status == Status.WAITING else ""
        return paths + [waits_at] * bool(waits_at and waits_at not in self._history.visited)

    def _unreached_effects(self) -> list[str]:
        if (root := self._root) is None:
            return []
        entries = root.ledger.unaccounted()
        return [e.path for e in entries if e.kind == "tool" or child_tasks.has_acted(root, e)]
