"""The pure rules for a side effect's outcome: what an error proves, and what may be done next."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from resilience.authoring.sent_requests import is_refusal, was_never_sent
from resilience.diagnosis.causes import Symptoms
from resilience.statuses import EffectState

_NEVER_A_REFUSAL = frozenset({"OutcomeUnknown", "BaseExceptionGroup"})


def surely_not_done(symptoms: Symptoms, others_may_have_landed: Callable[[], bool]) -> bool:
    """Whether a call that ended in this error had no effect.

    A refusal speaks of one request, so it needs the rest of the call ruled out too. `NotDone`
    speaks of the whole call. Any other error, a bug included, may have come after the effect.
    """
    if symptoms.classes & _NEVER_A_REFUSAL:
        return False
    if "NotDone" in symptoms.classes:
        return True
    return (
        was_never_sent(symptoms) or is_refusal(symptoms.status)
    ) and not others_may_have_landed()


def state_after_error(*, refused: bool, doubted: bool) -> EffectState:
    """Return the effect's state after a send that raised.

    Unknown stays unknown: a refusal of this send says nothing about an earlier, `doubted` one.
    """
    return EffectState.NOT_DONE if refused and not doubted else EffectState.UNKNOWN


@dataclass(frozen=True, slots=True)
class UnknownOutcome:
    """The facts that decide how an unknown outcome is reconciled."""

    idempotent: bool
    has_lookup: bool
    # A step asks for this very call now, and has attempts left.
    wanted: bool
    # A live worker is still waiting for the answer.
    in_flight: bool
    key_expires_at: datetime


class Remedy(Enum):
    """The next thing to do about an unknown outcome."""

    WAIT = auto()
    RESEND = auto()
    LOOK_UP = auto()
    ASK = auto()


def remedy(outcome: UnknownOutcome, lands_by_if_resent: datetime) -> Remedy:
    """Choose how to reconcile an unknown outcome."""
    if outcome.in_flight:
        return Remedy.WAIT
    if outcome.idempotent and outcome.wanted and lands_by_if_resent < outcome.key_expires_at:
        return Remedy.RESEND
    return Remedy.LOOK_UP if outcome.has_lookup else Remedy.ASK


def trusts_not_found(looked_at: datetime, lands_by: datetime) -> bool:
    """Whether a lookup that found nothing was late enough to prove that nothing landed."""
    return looked_at >= lands_by
