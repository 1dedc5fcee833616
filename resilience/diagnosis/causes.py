"""The words of a diagnosis, and what follows from each cause."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    RATE_LIMIT = "rate_limit"
    OVERLOADED = "overloaded"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    QUOTA = "quota"
    AUTH = "auth"
    CONTEXT_OVERFLOW = "context_overflow"
    CONTENT_FILTER = "content_filter"
    MODEL_UNAVAILABLE = "model_unavailable"
    BAD_OUTPUT = "bad_output"
    CONTRACT = "contract"
    BAD_REQUEST = "bad_request"
    CONFLICT = "conflict"
    LOOP_LIMIT = "loop_limit"
    BUG = "bug"
    BAD_INPUT = "bad_input"
    CORRUPT_STATE = "corrupt_state"
    UNKNOWN_OUTCOME = "unknown_outcome"
    UNKNOWN = "unknown"


class Kind(StrEnum):
    TRANSIENT = "transient"
    STATE = "state"
    SIDE_EFFECT = "side_effect"
    LOGIC = "logic"
    UNKNOWN = "unknown"


class Category(StrEnum):
    NETWORK = "network"
    MODEL = "model"
    TOOL = "tool"
    DATA = "data"
    LOGIC = "logic"


class Impact(StrEnum):
    BLOCKING = "blocking"
    DEGRADED = "degraded"
    UNNOTICED = "unnoticed"


class Action(StrEnum):
    RETRY = "retry"
    FALLBACK = "fallback"
    REPLAY_UPSTREAM = "replay_upstream"
    REPAIR = "repair"
    SKIP = "skip"
    HOLD = "hold"
    FAIL = "fail"


# A diagnosis that asks for one of these rules out a fallback.
FINAL = (Action.FAIL, Action.REPLAY_UPSTREAM)


class Layer(StrEnum):
    """Of a fallback."""

    INPUT = "input"
    PATH = "path"
    OUTPUT = "output"
    CAPABILITY = "capability"


class Reach(StrEnum):
    """A pattern's scope: one call, its workflow, or everyone who calls the same dependency."""

    AGENT = "agent"
    CHAIN = "chain"
    CROSS_SERVICE = "cross-service"


class Nature(NamedTuple):
    kind: Kind
    # None where it depends on what was called.
    category: Category | None
    action: Action
    scope: Reach
    advice: str


_SHARED, _OWN = Reach.CROSS_SERVICE, Reach.AGENT

# fmt: off
NATURES = {
    Cause.RATE_LIMIT: Nature(Kind.TRANSIENT, None, Action.RETRY, _SHARED,
        "Calls come faster than the service allows. If it goes on, give its dependency a rate."),
    Cause.OVERLOADED: Nature(Kind.TRANSIENT, None, Action.RETRY, _SHARED,
        "The service is in trouble. If it goes on, look at its status page."),
    Cause.TIMEOUT: Nature(Kind.TRANSIENT, Category.NETWORK, Action.RETRY, _SHARED,
        "No answer came in time. If that is usual, raise the timeout or ask for less."),
    Cause.CONNECTION: Nature(Kind.TRANSIENT, Category.NETWORK, Action.RETRY, _SHARED,
        "The connection failed or broke. If it goes on, check the address and the network."),
    Cause.QUOTA: Nature(Kind.STATE, None, Action.FALLBACK, _SHARED,
        "The account is out of money or allowance. Top it up, then resume the task."),
    Cause.AUTH: Nature(Kind.STATE, None, Action.REPAIR, _SHARED,
        "The credential was refused. Renew it or grant it access, then resume the task."),
    Cause.CONTEXT_OVERFLOW: Nature(Kind.LOGIC, Category.MODEL, Action.FALLBACK, _OWN,
        "The request will never fit. Shorten it, or use a model with a larger context."),
    Cause.CONTENT_FILTER: Nature(Kind.LOGIC, Category.MODEL, Action.FALLBACK, _OWN,
        "The provider's filter refused the text. Review the input before you resume."),
    Cause.MODEL_UNAVAILABLE: Nature(Kind.STATE, Category.MODEL, Action.FALLBACK, _SHARED,
        "The model is unknown, retired or cannot be loaded. Check its name and its server."),
    Cause.BAD_OUTPUT: Nature(Kind.TRANSIENT, Category.MODEL, Action.RETRY, _OWN,
        "The answer was unusable. If it goes on, tighten the prompt or use a stronger model."),
    Cause.CONTRACT: Nature(Kind.STATE, Category.TOOL, Action.FALLBACK, _SHARED,
        "The tool no longer answers in its declared shape. Update its contract and version."),
    Cause.BAD_REQUEST: Nature(Kind.LOGIC, None, Action.FALLBACK, _OWN,
        "The service refuses this request as it stands. Correct it, then resume the task."),
    Cause.CONFLICT: Nature(Kind.TRANSIENT, Category.DATA, Action.RETRY, _OWN,
        "Something else holds or has changed what this step needs."),
    Cause.LOOP_LIMIT: Nature(Kind.LOGIC, Category.LOGIC, Action.FALLBACK, Reach.CHAIN,
        "It ran into a limit on turns, steps or spending. Find the loop, or raise the limit."),
    Cause.BUG: Nature(Kind.LOGIC, Category.LOGIC, Action.FAIL, _OWN,
        "The code is at fault. Deploy a fix, then resume the task."),
    Cause.BAD_INPUT: Nature(Kind.STATE, Category.DATA, Action.REPLAY_UPSTREAM, Reach.CHAIN,
        "Its input is unusable. Edit the checkpoint that it came from, or run that step again."),
    Cause.CORRUPT_STATE: Nature(Kind.STATE, Category.DATA, Action.HOLD, Reach.CHAIN,
        "A stored record cannot be used. Run `resilience verify`."),
    Cause.UNKNOWN_OUTCOME: Nature(Kind.SIDE_EFFECT, Category.TOOL, Action.HOLD, Reach.CHAIN,
        "The side effect may have happened. Look at the target, and answer in the inbox."),
    Cause.UNKNOWN: Nature(Kind.UNKNOWN, None, Action.FALLBACK, _OWN,
        "No pattern knows this failure, so it is not retried. Make a pattern from it."),
}
# fmt: on

# With these, the dependency is at fault and not its caller.
OUTAGES = frozenset({Cause.RATE_LIMIT, Cause.OVERLOADED, Cause.TIMEOUT, Cause.CONNECTION})


@dataclass(frozen=True, slots=True)
class Symptoms:
    """What a pattern can match."""

    # The exception's class, its bases and its causes, each as `Name` and as `package.Name`.
    classes: frozenset[str] = frozenset()
    status: int | None = None
    message: str = ""
    # The provider's own error codes, in lower case.
    codes: frozenset[str] = frozenset()
    provider: str = ""
    tool: str = ""
    model: str = ""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    # Empty when no pattern matched, or the engine knew the cause without one.
    pattern: str
    cause: Cause
    action: Action
    layer: Layer | None
    scope: Reach
    advice: str

    @classmethod
    def of(cls, cause: Cause) -> "Diagnosis":
        nature = NATURES[cause]
        return cls("", cause, nature.action, None, nature.scope, nature.advice)

    @property
    def is_outage(self) -> bool:
        """Whether it counts against the dependency's breaker."""
        retried = self.action is Action.RETRY
        return retried and self.cause in OUTAGES and self.scope is Reach.CROSS_SERVICE


def category_of(cause: Cause, *, tool: str, model: str) -> Category:
    is_tool = tool and not model
    unplaced = Category.LOGIC if cause is Cause.UNKNOWN and not model else Category.MODEL
    return NATURES[cause].category or (Category.TOOL if is_tool else unplaced)


WORKER_LOST = "WorkerLost"
# An attempt that an open breaker kept from being made.
NOT_CALLED = "DependencyDown"
