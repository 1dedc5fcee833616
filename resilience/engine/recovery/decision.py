"""Decide which action follows a failed attempt."""

from dataclasses import dataclass

from resilience.diagnosis.causes import OUTAGES, Action, Cause
from resilience.errors import StepFailed

# A fallback must not paper over a bug, make do with a bad input, or get round a refusal.
NEVER_DEGRADED = frozenset(
    {Cause.BUG, Cause.BAD_INPUT, Cause.CONFLICT, Cause.CORRUPT_STATE, Cause.UNKNOWN_OUTCOME}
)
# What may have passed by the time that a failed task resumes by itself.
TEMPORARY = OUTAGES | {Cause.QUOTA, Cause.AUTH, Cause.MODEL_UNAVAILABLE, Cause.BAD_OUTPUT}


@dataclass(frozen=True, slots=True)
class Options:
    """What is open to a step that has failed."""

    retry: bool = False
    repair: bool = False
    replay_upstream: bool = False
    fallback: bool = False
    skip: bool = False
    # A bad answer that has not come twice in a row may well be better when it is asked for again.
    may_ask_again: bool = False


def rules_out_fallback(failure: StepFailed) -> bool:
    """For the steps around the one that failed."""
    return failure.final or failure.cause in NEVER_DEGRADED


def decide(wanted: Action, options: Options) -> Action:
    """The pattern's action if it is possible, and otherwise the next best."""
    possible = {
        Action.RETRY: options.retry,
        Action.REPAIR: options.repair and options.retry,
        Action.REPLAY_UPSTREAM: options.replay_upstream,
        Action.FALLBACK: options.fallback,
        Action.SKIP: options.skip,
    }
    instead = () if wanted is Action.REPLAY_UPSTREAM else (Action.FALLBACK, Action.SKIP)
    last = Action.RETRY if options.may_ask_again and options.retry else Action.FAIL
    return next((one for one in (wanted, *instead) if possible.get(one, True)), last)
