"""Decide which action follows a failed attempt."""

from dataclasses import dataclass

from resilience.diagnosis.causes import OUTAGES, Action, Cause
from resilience.errors import StepFailed

# A fallback must not hide a bug, accept a bad input, or bypass a refusal.
NEVER_DEGRADED = frozenset(
    {Cause.BUG, Cause.BAD_INPUT, Cause.CONFLICT, Cause.CORRUPT_STATE, Cause.UNKNOWN_OUTCOME}
)
# The causes that may be gone by the time that a failed task resumes by itself.
TEMPORARY = OUTAGES | {Cause.QUOTA, Cause.AUTH, Cause.MODEL_UNAVAILABLE, Cause.BAD_OUTPUT}


@dataclass(frozen=True, slots=True)
class Options:
    """The actions that are possible for a step that has failed."""

    retry: bool = False
    repair: bool = False
    replay_upstream: bool = False
    fallback: bool = False
    skip: bool = False
    # A bad answer that has not come twice in a row may well be better when it is asked for again.
    may_ask_again: bool = False


def rules_out_fallback(failure: StepFailed) -> bool:
    """Whether a failure also forbids the fallbacks of the steps around the failed one."""
    return failure.final or failure.cause in NEVER_DEGRADED


def decide(wanted: Action, options: Options) -> Action:
    """Return the action that the pattern wants if it is possible, or else the next best."""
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
