"""Work out which of a task's results a drill caused, and what the task adds to a drill's report.

A drill's counts are rollups like those of the objectives, in the scope `drill:ID`. Each task also
counts in one scope for its outcome, such as `drill:ID:failed`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from enum import StrEnum

from resilience import step_paths
from resilience.diagnosis.causes import NOT_CALLED
from resilience.slos.objectives import bucket_of
from resilience.slos.task_history import PastFailure, Recovery, TaskHistory, find_recoveries
from resilience.statuses import Status

DRILL_SCOPES = "drill:"
# The count for each stored error type. A wait has none.
_KINDS = {"InjectedFault": "faults", NOT_CALLED: "refusals", "": "waits"}


class Outcome(StrEnum):
    """What became of a task that a drill affected."""

    # A retry succeeded, perhaps after a wait for the breaker.
    RECOVERED = "recovered"
    FELL_BACK = "fell_back"
    # The workflow caught the step's failure, and went on.
    CAUGHT = "caught"
    WAITING = "waiting"
    HELD = "held"
    FAILED = "failed"
    CANCELLED = "cancelled"


_UNRECOVERED_AS: dict[str, Outcome] = {
    Status.SUCCEEDED: Outcome.CAUGHT,
    Status.HELD: Outcome.HELD,
    Status.FAILED: Outcome.FAILED,
    Status.CANCELLED: Outcome.CANCELLED,
}


def drill_scope(drill_id: int, outcome: str = "") -> str:
    """Return the scope of a drill's counts, or of those for the tasks with one outcome."""
    return f"{DRILL_SCOPES}{drill_id}:{outcome}" if outcome else f"{DRILL_SCOPES}{drill_id}"


class DrillImpact:
    """What drills did to one task. In its methods, the path "" means the whole task."""

    def __init__(self, history: TaskHistory) -> None:
        self._history = history
        self._marks = history.drill_marks
        self._recoveries = find_recoveries(history) if self._marks else []
        # By path: when a drill first affected that step, or one inside it.
        self._since: dict[str, datetime] = {}
        for mark in sorted(self._marks, key=lambda one: one.created_at):
            for path in (mark.path, *step_paths.ancestors(mark.path), ""):
                self._since.setdefault(path, mark.created_at)

    def has_affected(self, path: str, moment: datetime) -> bool:
        """Whether a drill had failed or delayed a call within the step by this time."""
        if path in self._since and self._since[path] <= moment:
            return True
        return not path and bool(self._history.drilled_children)

    def explains_success(self, path: str, moment: datetime) -> bool:
        """Whether a drill affected a step that succeeded, and no real failure degraded it."""
        return self.has_affected(path, moment) and not any(
            one.attempt and not (one.drill_id or one.wants_retry) and _is_within(one, path)
            for one in self._history.failures
        )

    def that_failed_step(self, path: str, moment: datetime) -> int | None:
        """Return the drill from whose fault a failed step had not recovered, if any."""
        unrecovered = (
            one.drill_id
            for one in self._recoveries
            if one.began_at <= moment <= (one.ended_at or moment)
            and _is_within(one.failures[0], path)
        )
        return next(filter(None, unrecovered), None)

    def that_failed_task(self) -> int | None:
        """Return the drill that made the task fail, itself or through a child, if any."""
        run = self._history.run
        if run.status != Status.FAILED or run.ended_at is None:
            return None
        if own := self.that_failed_step(run.step, run.ended_at):
            return own
        if any(one.path and _is_within(one, run.step) for one in self._history.failures):
            return None
        children = (DrillImpact(one).that_failed_task() for one in self._history.drilled_children)
        return next(filter(None, children), None)

    def counts(self, ends: Mapping[int, datetime]) -> Iterator[tuple[datetime, str, Counter[str]]]:
        """Yield the time, the scopes and the counts that the task adds for each of its drills.

        `ends` has the time at which each drill ends.
        """
        run, drill_ids = self._history.run, {one.drill_id for one in self._marks if one.drill_id}
        for drill_id in sorted(drill_ids):
            marks = [one for one in self._marks if one.drill_id == drill_id]
            recoveries = [
                one
                for one in self._recoveries
                if any(failure.path and failure.drill_id == drill_id for failure in one.failures)
            ]
            counts = Counter(f"{_KINDS.get(one.error_type, 'others')}:{one.name}" for one in marks)
            counts["waited"] = any(one.drill_id == drill_id for one in self._history.drill_waits)
            counts.update(self._fallbacks(marks))
            counts.update(_timings(recoveries, ends.get(drill_id)))
            scopes = _scopes(drill_id, self._outcome(recoveries))
            yield min(one.created_at for one in marks), scopes, counts
        if run.ended_at and (by_child := self.that_failed_task()) and by_child not in drill_ids:
            yield run.ended_at, _scopes(by_child, Outcome.FAILED), Counter(unrecovered=1)

    def _outcome(self, recoveries: list[Recovery]) -> Outcome:
        # A task that a person had to resume stays failed here, so that the report does not improve.
        resumed = self._history.restarts
        if any(one.began_at <= at <= (one.ended_at or at) for one in recoveries for at in resumed):
            return Outcome.FAILED
        if not all(one.ended_at for one in recoveries):
            return _UNRECOVERED_AS.get(self._history.run.status, Outcome.WAITING)
        has_fallen_back = any(one.output and one.output.is_degraded for one in recoveries)
        return Outcome.FELL_BACK if has_fallen_back else Outcome.RECOVERED

    def _fallbacks(self, marks: list[PastFailure]) -> Iterator[str]:
        affected = {path for one in marks for path in (one.path, *step_paths.ancestors(one.path))}
        used = (one for one in self._history.fallbacks if one.path in affected)
        return (f"fallback:{one.agent} {one.rule}" for one in used)


def _is_within(failure: PastFailure, path: str) -> bool:
    return not path or step_paths.is_within(failure.path, path)


def _scopes(drill_id: int, outcome: Outcome) -> str:
    return f"{drill_scope(drill_id)} {drill_scope(drill_id, outcome)}"


def _timings(recoveries: list[Recovery], drill_end: datetime | None) -> list[str]:
    """Return the histogram buckets of a task's slowest recovery, and of its lateness."""
    spans = [(one.began_at, one.ended_at) for one in recoveries if one.ended_at]
    if not spans or len(spans) < len(recoveries):
        return ["unrecovered"]
    found = [f"recovery:{bucket_of(max((end - start).total_seconds() for start, end in spans))}"]
    if drill_end and (last := max(end for _, end in spans)) > drill_end:
        found.append(f"late:{bucket_of((last - drill_end).total_seconds())}")
    return found
