"""A task's history, which says what happened and when, and the recoveries and restarts in it.

The history holds none of the task's inputs or outputs.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from heapq import merge
from itertools import pairwise
from typing import NamedTuple

from resilience import step_paths
from resilience.diagnosis.causes import NOT_CALLED, WORKER_LOST
from resilience.statuses import CheckpointState, Status

# The error type that is recorded when a task resumes automatically. The failure of its step has its
# own record.
_RESUMES = "TaskFailed"
STEPS = ("agent", "tool")
_WORK = (*STEPS, "model", "workflow")


class TaskRow(NamedTuple):
    """The fields of a task's own row that measuring needs."""

    id: int
    workflow: str
    status: str
    is_degraded: bool
    unreached: str
    trace_id: str
    traceparent: str
    created_at: datetime
    due_at: datetime
    ended_at: datetime | None
    # The step at which it failed or waits, if any.
    step: str = ""


class Output(NamedTuple):
    """One revision of a step's checkpoint, or one side effect that happened."""

    path: str
    kind: str
    name: str
    state: str
    is_degraded: bool
    is_by_a_person: bool
    started_at: datetime
    created_at: datetime


class PastFailure(NamedTuple):
    """One recorded failure of a task or of one of its steps."""

    path: str
    name: str
    agent: str
    tool: str
    model: str
    error_type: str
    cause: str
    attempt: int
    wants_retry: bool
    started_at: datetime
    created_at: datetime
    drill_id: int | None = None


class UsedFallback(NamedTuple):
    """A fallback that answered in place of the step at `path`."""

    path: str
    agent: str
    rule: str


class ModelUsage(NamedTuple):
    """One call to a model, with the tokens that it used."""

    path: str
    name: str
    provider: str
    model: str
    input_tokens: int
    output_tokens: int
    started_at: datetime
    created_at: datetime


class Rating(NamedTuple):
    """A person's rating of a degraded result. The task may have been redone since."""

    ended_at: datetime
    accepted: bool


@dataclass
class TaskHistory:
    """Everything that happened in one task, without its values."""

    run: TaskRow
    # Each list has the oldest entry first.
    outputs: list[Output] = field(default_factory=list)
    failures: list[PastFailure] = field(default_factory=list)
    model_calls: list[ModelUsage] = field(default_factory=list)
    # The times at which a person resumed the task after it had failed.
    restarts: list[datetime] = field(default_factory=list)
    rating: Rating | None = None
    # Each wait for a breaker that a drill had opened, as a failure that used no attempt.
    drill_waits: list[PastFailure] = field(default_factory=list)
    # The rest is read only for a task that a drill has affected.
    fallbacks: list[UsedFallback] = field(default_factory=list)
    drilled_children: list["TaskHistory"] = field(default_factory=list)

    @property
    def drill_marks(self) -> list[PastFailure]:
        """The task's own failures and waits that drills caused."""
        return [*(one for one in self.failures if one.drill_id), *self.drill_waits]


@dataclass
class Recovery:
    """The time from a step's first failure, or a worker's death, to the next good output."""

    began_at: datetime
    ended_at: datetime | None
    agents: set[str]
    retries: int = 0
    # The failures that belong to it, the oldest first, and the output that ended it.
    failures: list[PastFailure] = field(default_factory=list)
    output: Output | None = None

    @property
    def drill_id(self) -> int | None:
        """The drill that caused the step's latest failed attempt or wait, if any."""
        own = (one for one in reversed(self.failures) if one.path == self.failures[0].path)
        return next((one.drill_id for one in own if one.attempt or one.drill_id), None)


class Restart(NamedTuple):
    """One takeover or resume of a task, with the work that its checkpoints saved."""

    at: datetime
    agents: set[str]
    # The finished steps that did not have to run again.
    reused: list[Output]
    # Whether only a drill's faults made it necessary.
    is_from_drill: bool


def find_recoveries(history: TaskHistory) -> list[Recovery]:
    """Return the task's recoveries. One that has not yet succeeded has no `ended_at`."""
    good: dict[str, list[Output]] = defaultdict(list)
    for one in filter(_is_good, history.outputs):
        good[one.path].append(one)
        good[""].append(one)
    run, found, latest = history.run, [], dict[str, Recovery]()
    # For each ancestor of a step that has given up: the name of the child that leads to that step,
    # and the step's recovery.
    given_up: dict[str, tuple[str, Recovery]] = {}
    retried = _called_again(history.failures, good)
    failures = merge(history.failures, history.drill_waits, key=lambda one: one.created_at)
    for failure in (one for one in failures if one.error_type != _RESUMES):
        paths = (failure.path, *step_paths.ancestors(failure.path))
        inside = {outer: step_paths.name_of(inner) for inner, outer in pairwise(paths)}
        # A fallback's failure belongs to the recovery that the fallback was part of.
        rescued = (
            given_up[p][1] for p, name in inside.items() if given_up.get(p, (name,))[0] != name
        )
        ongoing = (
            one
            for one in (*map(latest.get, paths), *rescued)
            if one and not (one.ended_at and one.ended_at < failure.created_at)
        )
        if (recovery := next(ongoing, None)) is None:
            # An enclosing step may have answered in its place, with a fallback.
            nexts = (_first_from(good[path], failure.created_at) for path in paths)
            output = min(filter(None, nexts), key=lambda one: one.created_at, default=None)
            whole = run.ended_at if run.status == Status.SUCCEEDED and not failure.path else None
            recovery = latest[failure.path] = Recovery(
                failure.started_at if failure.error_type == WORKER_LOST else failure.created_at,
                output.created_at if output else whole,
                _agents_of(failure, output),
                output=output,
            )
            found.append(recovery)
        recovery.failures.append(failure)
        recovery.retries += failure in retried
        if not failure.wants_retry:
            given_up |= {outer: (name, recovery) for outer, name in inside.items()}
    return found


def restarts(history: TaskHistory) -> list[Restart]:
    """Return the task's takeovers, and its resumes after a failure.

    Waking from a timer or a backoff is not a restart.
    """
    automatic = (one for one in history.failures if one.error_type in (WORKER_LOST, _RESUMES))
    moments = sorted([*history.restarts, *(one.created_at for one in automatic)])
    unused = set(json.loads(history.run.unreached))
    recoveries, found = find_recoveries(history), []
    for moment, until in pairwise([*moments, None]):
        assert moment is not None
        # A checkpoint that was refused, or whose input changed, has got a newer revision.
        latest = {
            one.path: one for one in history.outputs if until is None or one.created_at < until
        }
        kept = {
            p: one
            for p, one in latest.items()
            if _is_good(one) and one.created_at <= moment and p not in unused
        }
        reused = [
            one for path, one in kept.items() if kept.keys().isdisjoint(step_paths.ancestors(path))
        ]
        # A restart counts for the agents whose recovery was in progress.
        unsolved = [one for one in recoveries if one.began_at <= moment <= (one.ended_at or moment)]
        agents = {name for one in unsolved for name in one.agents}
        is_from_drill = bool(unsolved) and all(one.drill_id for one in unsolved)
        found.append(Restart(moment, agents, reused, is_from_drill))
    return found


def _called_again(failures: list[PastFailure], good: dict[str, list[Output]]) -> set[PastFailure]:
    """Return the failures after which the step was really called again.

    A planned retry may not happen: a lookup can reconcile it, or a fallback can answer once a
    breaker opens.
    """
    found, called, blocked = set(), set[str](), set[str]()
    for one in reversed([one for one in failures if one.attempt]):
        output = _first_from(good[one.path], one.created_at)
        has_answered = (
            output is not None
            and output.started_at >= one.created_at
            and not (output.is_degraded and one.path in blocked)
        )
        if one.wants_retry and (has_answered or one.path in called):
            found.add(one)
        (blocked if one.error_type == NOT_CALLED else called).add(one.path)
    return found


def _is_good(output: Output) -> bool:
    return output.state == CheckpointState.DONE and output.kind in _WORK


def _first_from(outputs: list[Output], moment: datetime) -> Output | None:
    index = bisect_left(outputs, moment, key=lambda one: one.created_at)
    return outputs[index] if index < len(outputs) else None


def _agents_of(failure: PastFailure, following: Output | None) -> set[str]:
    """Return the agents and tools that a failure counts against.

    A worker's death names no step, so it counts against the step that finished next.
    """
    if not failure.path and following and following.kind in STEPS:
        return {following.name}
    return {failure.agent, failure.tool} - {""}
