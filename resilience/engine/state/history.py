"""A task's checkpoints and failures, as one pass has read and written them."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from resilience import step_paths
from resilience.authoring.degradations import Degradation
from resilience.db import statements
from resilience.db.database import database
from resilience.db.live_updates import announce
from resilience.db.records import questions
from resilience.db.records.attempts import (
    EarlierFailure,
    FailureRecord,
    earlier_failures,
    insert_failure,
)
from resilience.db.records.checkpoints import Record
from resilience.db.records.delta_writer import SHORTEST_OUTPUT
from resilience.diagnosis.causes import NO_FALLBACK_ACTIONS, Action, Cause
from resilience.diagnosis.diagnose import DiagnosedFailure
from resilience.engine.signals import Revoked
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.errors import StepFailed
from resilience.statuses import CheckpointState

_RECORD_BYTES = 2_000


class RetryState(NamedTuple):
    """What a step's attempts have used, and how the last one failed."""

    attempts: int = 0
    seconds: float = 0.0
    # Why its last output was refused.
    feedback: str = ""
    action: Action = Action.RETRY
    wanted: Action = Action.RETRY
    layer: str = ""
    # None if there is no retry.
    retry_at: datetime | None = None
    error_type: str = ""
    message: str = ""
    cause: str = ""
    pattern: str = ""
    drill_id: int | None = None

    @property
    def is_over(self) -> bool:
        """Whether the step has failed, and will not be tried again."""
        return bool(self.error_type) and self.retry_at is None

    def after(self, failure: EarlierFailure | FailureRecord, seconds: float = 0.0) -> "RetryState":
        """Return the state after one more failure, which used up `seconds`."""
        return RetryState(
            failure.attempt - failure.waived,
            self.seconds + seconds,
            failure.message if failure.cause == Cause.BAD_OUTPUT else self.feedback,
            Action(failure.action),
            Action(failure.wanted or failure.action),
            *(failure.layer, failure.retry_at),
            *(failure.error_type, failure.message, failure.cause, failure.pattern),
            failure.drill_id,
        )

    def failure(self, path: str, behind: Sequence[str] = ()) -> StepFailed:
        """Return the error with which the step at `path` fails for good."""
        reported = (self.error_type, self.message, self.cause, max(self.attempts, 1))
        is_final = self.wanted in NO_FALLBACK_ACTIONS
        return StepFailed(path, *reported, behind, final=is_final, drill_id=self.drill_id)


NO_ATTEMPTS = RetryState()


class History:
    """The latest checkpoint and the attempts of each step. A pass reads them once, at its start."""

    def __init__(self, task: ClaimedTask) -> None:
        self._task = task
        # An estimate of the memory that it takes, and that the workflow's copies of its values do.
        self.bytes = 0
        # The newest revision at each path. `output` is None where it is not held in memory.
        self.latest: dict[str, Record] = {}
        # By a step's path or an effect's key, and the revision being attempted.
        self.attempts: dict[tuple[str, int], RetryState] = {}
        # By path: the last failure that was not retried, even if budgets were renewed since.
        self.gave_up: dict[str, EarlierFailure | FailureRecord] = {}
        self.resume_at: datetime | None = None
        # These count over the whole task, for its budget.
        self.retries = self.resumes = 0
        self.seconds_lost = 0.0
        # The paths that have had a degraded result of their own.
        self.degraded: set[str] = set()
        # The paths of the checkpoints that hold the order of concurrent steps, and are no steps.
        self.order_parts: set[str] = set()
        # The paths whose checkpoint was edited, or has replaced another.
        self.revised: set[str] = set()
        self._edited: set[str] = set()
        # By path: the paths of the calls to models inside that step.
        self._answers: dict[str, set[str]] = defaultdict(set)

        # The rest is about this pass alone. These are paths that it has reached, and of those, the
        # ones whose checkpoints it reused, and the ones whose results are degraded.
        self.visited: set[str] = set()
        self.reused: set[str] = set()
        self.degraded_in_use: set[str] = set()
        # The agents that it has sent back to run again.
        self.replaying: set[str] = set()
        self.invalidating = threading.Lock()
        # Open questions from earlier passes that it has not asked again.
        self.stale_questions: set[int] = set()
        # By path: the drill whose fault that step's fallback is answering now, if any.
        self._falling_back: dict[str, int | None] = {}
        # By parent and stored input hash: the turns of models that it kept despite a new prompt.
        self.kept_turns: dict[str, dict[str, Record]] = defaultdict(dict)

    def load(self, checkpoints: list[Record]) -> None:
        """Take in what earlier passes stored."""
        task = self._task
        for record in checkpoints:
            self._keep(record)
        for failure in task.persist(lambda: earlier_failures(task.claim.id)):
            self._note(failure)
        self.stale_questions = task.persist(lambda: questions.open_ids(task.claim.id))

    def attempts_in(self, record: Record) -> int:
        """Count a checkpoint's attempts, or 0 if a person's resume has renewed the budget since."""
        refilled_at = self._task.claim.refilled_at
        return 0 if refilled_at and record.created_at < refilled_at else record.attempt

    def degradations(self) -> list[Degradation]:
        """Describe the degraded results that this pass has used."""
        used = (
            self.latest[path]
            for path in sorted(self.degraded)
            if not self.degraded_in_use.isdisjoint((path, *step_paths.ancestors(path)))
        )
        listed = (json.loads(record.details or "{}").get("degradations", ()) for record in used)
        return [Degradation(**fields) for some in listed for fields in some]

    def record_failure(self, diagnosed: DiagnosedFailure, action: Action, **details: Any) -> None:
        """Store a failure with the action that was chosen. Raises if the pass was fenced."""
        claim, diagnosed = (
            self._task.claim,
            self._mark_if_drilled(diagnosed, details.get("path", "")),
        )
        task = {"task_id": claim.id, "trace_id": claim.trace_id, "repairs": claim.repairs}
        failure = diagnosed.as_record(action, **{"name": claim.workflow, **task, **details})
        if not self._task.persist(lambda: insert_failure(failure, claim.epoch)):
            raise Revoked
        self._note(failure)
        announce(claim.id)

    @contextmanager
    def falling_back(self, path: str, failure: StepFailed) -> Iterator[None]:
        """Note that a fallback is answering this failure of the step at `path`."""
        self._falling_back[path] = failure.drill_id
        try:
            yield
        finally:
            # An attempt that timed out may still be here beside its successor.
            self._falling_back.pop(path, None)

    def _mark_if_drilled(self, diagnosed: DiagnosedFailure, path: str) -> DiagnosedFailure:
        """Mark the failure of a fallback that runs only because of a drill.

        An outage or a damaged record stays real, since it would be there without the drill.
        """
        is_real = diagnosed.diagnosis.is_outage or diagnosed.cause is Cause.CORRUPT_STATE
        if is_real or diagnosed.drill_id:
            return diagnosed
        around = map(self._falling_back.get, (path, *step_paths.ancestors(path)))
        return diagnosed.following(next(filter(None, around), None))

    def _note(self, failure: EarlierFailure | FailureRecord) -> None:
        is_charged = bool(failure.attempt) and not failure.waived
        ended_at = failure.retry_at or failure.created_at
        seconds = (ended_at - failure.started_at).total_seconds() * is_charged
        refilled_at = self._task.claim.refilled_at
        if failure.retry_at and (refilled_at is None or failure.created_at >= refilled_at):
            self.retries += not failure.waived or failure.action == Action.REPLAY_UPSTREAM
            self.resumes += not failure.attempt
            self.seconds_lost += seconds
        if failure.attempt and not failure.retry_at:
            self.gave_up[failure.path] = failure
        if failure.repairs != self._task.claim.repairs:
            return
        if failure.attempt:
            place = (failure.effect or failure.path, failure.revision)
            self.attempts[place] = self.attempts.get(place, NO_ATTEMPTS).after(failure, seconds)
        elif failure.retry_at:
            self.resume_at = failure.retry_at

    def failed_inside(self, path: str) -> list[str]:
        """Return the paths of the failed steps inside the step at `path`."""
        failed = (r.path for r in list(self.latest.values()) if r.state == CheckpointState.FAILED)
        return [inner for inner in failed if step_paths.is_inside(inner, path)]

    def has_edit_inside(self, path: str) -> bool:
        inside = (one for one in list(self._edited) if step_paths.is_inside(one, path))
        return any(self.latest[one].is_edit for one in inside)

    def last_failure(self, failure: StepFailed) -> RetryState:
        """Return the last attempt behind a step's failure, which may be an inner step's."""
        for path in (failure.path, *failure.behind):
            revision = self.latest[path].revision if path in self.latest else 0
            if found := self.attempts.get((path, revision)):
                return found
        return NO_ATTEMPTS

    def answers_inside(self, path: str) -> list[Record]:
        """Return the checkpoints of the calls to models inside the step at `path`."""
        return [self.latest[inner] for inner in sorted(self._answers.get(path, ()))]

    def _keep(self, record: Record) -> None:
        self.latest[record.path] = record
        # A longer output may repeat earlier ones, so `SharedValues` counts what is new in it.
        self.bytes += _RECORD_BYTES + min(record.size, SHORTEST_OUTPUT)
        if record.kind == step_paths.ORDER:
            self.order_parts.add(record.path)
        elif record.revision > 1 or record.author:
            self.revised.add(record.path)
        if record.author:
            self._edited.add(record.path)
        if record.degraded and record.details:
            self.degraded.add(record.path)
        if record.kind == "model":
            for parent in step_paths.ancestors(record.path):
                self._answers[parent].add(record.path)

    def add(self, record: Record) -> None:
        """Take in a checkpoint that this pass has committed.

        Its content is not kept, because only a retry or a woken branch reads it again.
        """
        self._task.chain.add(record.link)
        output = record.output if self._task.is_dry else None
        self._keep(record._replace(output=output, input=""))  # type: ignore[arg-type]
        if "_siblings" in vars(self):
            self._index(self._siblings, record)

    def with_output(self, record: Record) -> Record:
        """Return the checkpoint with its whole output, which is read now if need be."""
        stored: str | None = record.output
        if stored is None:
            found = database().execute(statements.READ_OUTPUT, record[:3])
            record = record._replace(output=found[0][0] if found else "")
        return self._task.values.with_output(record)

    def calls_with(self, parent: str, name: str, input_hash: str) -> list[str]:
        """Return the paths at which `name` was called with this input, directly inside `parent`."""
        found = self._siblings.get((parent, name, input_hash), ())
        # By count: `roll#2` comes before `roll#10`.
        return sorted(found, key=lambda path: (len(path), path))

    def calls_of(self, parent: str, name: str) -> list[str]:
        """Return the paths of the calls of `name` that have no key, directly inside `parent`."""
        return list(dict.fromkeys(self.calls_with(parent, name, "any")))

    def edited_calls(self, parent: str, name: str) -> list[str]:
        """Return the paths of the edited calls of `name`, directly inside `parent`."""
        return self.calls_with(parent, name, "edited")

    @cached_property
    def _siblings(self) -> dict[tuple[str, str, str], list[str]]:
        index: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for record in list(self.latest.values()):
            self._index(index, record)
        return index

    @staticmethod
    def _index(index: dict[tuple[str, str, str], list[str]], record: Record) -> None:
        if record.path.endswith("]"):
            return
        parent = step_paths.parent_of(record.path)
        index[parent, record.name, record.input_hash].append(record.path)
        index[parent, record.name, "any"].append(record.path)
        if record.is_edit:
            index[parent, record.name, "edited"].append(record.path)
