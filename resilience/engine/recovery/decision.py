"""Decide which action follows a failed attempt."""

from dataclasses import dataclass

from resilience.diagnosis.causes import OUTAGES, Action, Cause
from resilience.errors import StepFailed

# A fallback must not paper over a bug, make do with a bad input, or get round a refusal.
NEVER_DEGRADED = frozenset(
    {Cause.BUG, Cause.BAD_INPUT, Cause.CONFLICT, Cause.CORRUPT_STATE, Cause.UNKNOWN_OUTCOME}
)
# What may have passed by the time that a failed task resumes by itself.
MAY_PASS = OUTAGES | {Cause.QUOTA, Cause.AUTH, Cause.MODEL_UNAVAILABLE, Cause.BAD_OUTPUT}


@dataclass(frozen=True, slots=True)
class Means:
    """What is open to a step that has failed."""

    retry: bool = False
    repair: bool = False
    replay_upstream: bool = False
    fallback: bool = False
    skip: bool = False
    # A bad answer that has not come twice in a row may well be better when it is asked for again.
    second_thought: bool = False


def rules_out_fallback(failure: StepFailed) -> bool:
    """For the steps around the one that failed."""
    return failure.final or failure.cause in NEVER_DEGRADED


def decide(wanted: Action, means: Means) -> Action:
    """The pattern's action if it is possible, and otherwise the next best."""
    possible = {
        Action.RETRY: means.retry,
        Action.REPAIR: means.repair and means.retry,
        Action.REPLAY_UPSTREAM: means.replay_upstream,
        Action.FALLBACK: means.fallback,
        Action.SKIP: means.skip,
    }
    instead = () if wanted is Action.REPLAY_UPSTREAM else (Action.FALLBACK, Action.SKIP)
    last = Action.RETRY if means.second_thought and means.retry else Action.FAIL
    return next((one for one in (wanted, *instead) if possible.get(one, True)), last)
