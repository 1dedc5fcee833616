"""The ledger's rules: what is known about a side effect, and what may be done next."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, StrEnum, auto

from resilience.policy.diagnosis import Symptoms


class EffectState(StrEnum):
    # The intent is committed, and no outcome is: the call is in flight, or its worker died.
    SENT = "sent"
    UNKNOWN = "unknown"
    DONE = "done"
    NOT_DONE = "not_done"


UNSETTLED = (EffectState.SENT, EffectState.UNKNOWN)


class Fate(StrEnum):
    """What became of an effect that happened."""

    STANDING = "standing"
    # Accounted for, although no step claims it.
    KEPT = "kept"
    UNDOING = "undoing"
    UNDONE = "undone"


class QuestionKind(StrEnum):
    ASK = "ask"
    APPROVAL = "approval"
    REVIEW = "review"
    UNKNOWN = "unknown"
    UNREADABLE = "unreadable"
    BYPASSED = "bypassed"
    UNDO_FAILED = "undo_failed"


class QuestionState(StrEnum):
    OPEN = "open"
    ANSWERED = "answered"
    EXPIRED = "expired"
    VOID = "void"


# Errors that can only arise before a request leaves, by class name.
_NEVER_LEFT = frozenset(
    {"NotDone", "ConnectionRefusedError", "gaierror", "SSLCertVerificationError"}
    | {"ConnectError", "ConnectTimeout", "PoolTimeout", "NewConnectionError"}
    | {"ClientConnectorError", "UnsupportedProtocol", "InvalidURL"}
)
_ALWAYS_DOUBTFUL = frozenset({"OutcomeUnknown", "BaseExceptionGroup"})
# With these, the request may have been read, or may still be in progress.
_DOUBTFUL_STATUSES = (408, 409, 499)


def surely_not_done(symptoms: Symptoms, *, landed: bool = False) -> bool:
    """Anything else, a plain bug included, may have struck after the effect landed.

    `landed` says that a request of this call is known to have succeeded.
    """
    if symptoms.classes & _ALWAYS_DOUBTFUL or (landed and "NotDone" not in symptoms.classes):
        return False
    if symptoms.classes & _NEVER_LEFT:
        return True
    status = symptoms.status
    return status is not None and 400 <= status < 500 and status not in _DOUBTFUL_STATUSES


def state_after_error(*, refused: bool, doubted: bool) -> EffectState:
    """Unknown is sticky: this send's refusal says nothing about an earlier, `doubted` one."""
    return EffectState.NOT_DONE if refused and not doubted else EffectState.UNKNOWN


@dataclass(frozen=True, slots=True)
class Doubt:
    """An effect whose outcome is unknown."""

    idempotent: bool
    has_lookup: bool
    # A step asks for this very call now, and has attempts left.
    wanted: bool
    # A live worker is still waiting for the answer.
    in_flight: bool
    key_expires_at: datetime


class Remedy(Enum):
    WAIT = auto()
    RESEND = auto()
    LOOK_UP = auto()
    ASK = auto()


def remedy(doubt: Doubt, lands_by_if_resent: datetime) -> Remedy:
    if doubt.in_flight:
        return Remedy.WAIT
    if doubt.idempotent and doubt.wanted and lands_by_if_resent < doubt.key_expires_at:
        return Remedy.RESEND
    return Remedy.LOOK_UP if doubt.has_lookup else Remedy.ASK


def trusts_not_found(looked_at: datetime, lands_by: datetime) -> bool:
    return looked_at >= lands_by
