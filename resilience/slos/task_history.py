"""What happened in a task and when, without its values."""

import json
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from resilience import step_paths
from resilience.diagnosis.causes import NOT_CALLED, WORKER_LOST
from resilience.statuses import CheckpointState, Status


class Run(NamedTuple):
    """The task itself."""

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


class Output(NamedTuple):
    """A revision of a checkpoint, or an effect that happened."""

    path: str
    kind: str
    name: str
    state: str
    is_degraded: bool
    is_by_a_person: bool
    started_at: datetime
    created_at: datetime


class PastFailure(NamedTuple):
    """A failure."""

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


class Use(NamedTuple):
    """A call to a model."""

    path: str
    name: str
    provider: str
    model: str
    input_tokens: int
    output_tokens: int
    started_at: datetime
    created_at: datetime


class Rating(NamedTuple):
    """Of a degraded result, which may have been redone since."""

    ended_at: datetime
    accepted: bool


@dataclass
class TaskHistory:
    run: Run
    # Each oldest first.
    outputs: list[Output] = field(default_factory=list)
    mishaps: list[PastFailure] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    # When a person set it going again after it had failed.
    restarts: list[datetime] = field(default_factory=list)
    rating: Rating | None = None


# The record of a task that resumes by itself. Its step's failure has a record too.
_RESUMES = "TaskFailed"
STEPS = ("agent", "tool")
_WORK = (*STEPS, "model", "workflow")


@dataclass
class Episode:
    """From a step's first failure, or a worker's death, to the next good output."""

    began_at: datetime
    ended_at: datetime | None
    agents: set[str]
    retries: int = 0


class Restart(NamedTuple):
    at: datetime
    agents: set[str]
    # The finished work that it did not have to do again.
    reused: list[Output]


def episodes(chronicle: TaskHistory) -> list[Episode]:
    good: dict[str, list[Output]] = defaultdict(list)
    for one in filter(_is_good, chronicle.outputs):
        good[one.path].append(one)
        good[""].append(one)
    run, found, latest = chronicle.run, [], dict[str, Episode]()
    # By each step around one that has given up: the name that it lies under, and its episode.
    given_up: dict[str, tuple[str, Episode]] = {}
    retried = _called_again(chronicle.mishaps, good)
    for mishap in (one for one in chronicle.mishaps if one.error_type != _RESUMES):
        places = (mishap.path, *step_paths.ancestors(mishap.path))
        inside = {outer: step_paths.name_of(inner) for inner, outer in pairwise(places)}
        # A fallback that fails is part of the recovery that it was meant to be.
        rescued = (
            given_up[p][1] for p, name in inside.items() if given_up.get(p, (name,))[0] != name
        )
        ongoing = (
            one
            for one in (*map(latest.get, places), *rescued)
            if one and not (one.ended_at and one.ended_at < mishap.created_at)
        )
        if (episode := next(ongoing, None)) is None:
            # A step around it may have answered for it, with a fallback.
            nexts = (_first_from(good[place], mishap.created_at) for place in places)
            output = min(filter(None, nexts), key=lambda one: one.created_at, default=None)
            whole = run.ended_at if run.status == Status.SUCCEEDED and not mishap.path else None
            episode = latest[mishap.path] = Episode(
                mishap.started_at if mishap.error_type == WORKER_LOST else mishap.created_at,
                output.created_at if output else whole,
                _agents_of(mishap, output),
            )
            found.append(episode)
        episode.retries += mishap in retried
        if not mishap.wants_retry:
            given_up |= {outer: (name, episode) for outer, name in inside.items()}
    return found


def restarts(chronicle: TaskHistory) -> list[Restart]:
    """Takeovers, and resumes after a failure. Waking from a timer or a backoff is not one."""
    by_itself = (one for one in chronicle.mishaps if one.error_type in (WORKER_LOST, _RESUMES))
    moments = sorted([*chronicle.restarts, *(one.created_at for one in by_itself)])
    unused = set(json.loads(chronicle.run.unreached))
    troubles, found = episodes(chronicle), []
    for moment, until in pairwise([*moments, None]):
        assert moment is not None
        # A checkpoint that was refused, or whose input changed, has got a newer revision.
        standing = {
            one.path: one for one in chronicle.outputs if until is None or one.created_at < until
        }
        kept = {
            p: one
            for p, one in standing.items()
            if _is_good(one) and one.created_at <= moment and p not in unused
        }
        reused = [
            one for path, one in kept.items() if kept.keys().isdisjoint(step_paths.ancestors(path))
        ]
        # It is counted for the agents that it was waiting for.
        unsolved = (one for one in troubles if one.began_at <= moment <= (one.ended_at or moment))
        found.append(Restart(moment, {name for one in unsolved for name in one.agents}, reused))
    return found


def _called_again(mishaps: list[PastFailure], good: dict[str, list[Output]]) -> set[PastFailure]:
    """A lookup may settle what was to be retried, and so may a fallback once a breaker opens."""
    found, called, turned_away = set(), set[str](), set[str]()
    for one in reversed([one for one in mishaps if one.attempt]):
        output = _first_from(good[one.path], one.created_at)
        has_answered = (
            output is not None
            and output.started_at >= one.created_at
            and not (output.is_degraded and one.path in turned_away)
        )
        if one.wants_retry and (has_answered or one.path in called):
            found.add(one)
        (turned_away if one.error_type == NOT_CALLED else called).add(one.path)
    return found


def _is_good(output: Output) -> bool:
    return output.state == CheckpointState.DONE and output.kind in _WORK


def _first_from(outputs: list[Output], moment: datetime) -> Output | None:
    index = bisect_left(outputs, moment, key=lambda one: one.created_at)
    return outputs[index] if index < len(outputs) else None


def _agents_of(mishap: PastFailure, following: Output | None) -> set[str]:
    """A worker's death names no step, so it goes to the one that was next to finish."""
    if not mishap.path and following and following.kind in STEPS:
        return {following.name}
    return {mishap.agent, mishap.tool} - {""}
