"""The causes of failures, each with its default action and advice, and the types of a diagnosis."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

# The error type that is recorded when a task's worker dies.
WORKER_LOST = "WorkerLost"
# The error type of an attempt that was not made because the breaker was open.
NOT_CALLED = "DependencyDown"


class Cause(StrEnum):
    """Why a step failed."""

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
    """The broad type of a cause, such as a transient fault or an error of logic."""

    TRANSIENT = "transient"
    STATE = "state"
    SIDE_EFFECT = "side_effect"
    LOGIC = "logic"
    UNKNOWN = "unknown"


class Category(StrEnum):
    """The part of the system in which a failure happened."""

    NETWORK = "network"
    MODEL = "model"
    TOOL = "tool"
    DATA = "data"
    LOGIC = "logic"


class Impact(StrEnum):
    """What a failure did to its task: blocked it, degraded its result, or left it unharmed."""

    BLOCKING = "blocking"
    DEGRADED = "degraded"
    UNNOTICED = "unnoticed"


class Action(StrEnum):
    """What the engine does about a failure."""

    RETRY = "retry"
    FALLBACK = "fallback"
    REPLAY_UPSTREAM = "replay_upstream"
    REPAIR = "repair"
    SKIP = "skip"
    HOLD = "hold"
    FAIL = "fail"


# No fallback is used when the diagnosis asks for one of these actions.
NO_FALLBACK_ACTIONS = (Action.FAIL, Action.REPLAY_UPSTREAM)


class Layer(StrEnum):
    """What a fallback replaces: the step's input, its path, its output or its capability."""

    INPUT = "input"
    PATH = "path"
    OUTPUT = "output"
    CAPABILITY = "capability"


class PatternScope(StrEnum):
    """How widely a failure applies: to one call, its workflow, or every caller of a dependency."""

    AGENT = "agent"
    CHAIN = "chain"
    CROSS_SERVICE = "cross-service"


class CauseDefaults(NamedTuple):
    """The kind and category of one cause, with its default action, scope and advice."""

    kind: Kind
    # None if the category depends on what was called.
    category: Category | None
    action: Action
    scope: PatternScope
    advice: str


_SHARED, _CHAIN, _OWN = PatternScope.CROSS_SERVICE, PatternScope.CHAIN, PatternScope.AGENT

# fmt: off
CAUSE_DEFAULTS = {
    Cause.RATE_LIMIT: CauseDefaults(Kind.TRANSIENT, None, Action.RETRY, _SHARED,
        "The service is receiving more calls than it allows. "
        "If this continues, set a rate limit on the dependency."),
    Cause.OVERLOADED: CauseDefaults(Kind.TRANSIENT, None, Action.RETRY, _SHARED,
        "The service is overloaded or failing. If this continues, check its status page."),
    Cause.TIMEOUT: CauseDefaults(Kind.TRANSIENT, Category.NETWORK, Action.RETRY, _SHARED,
        "The call timed out. "
        "If this happens often, raise the timeout or send a smaller request."),
    Cause.CONNECTION: CauseDefaults(Kind.TRANSIENT, Category.NETWORK, Action.RETRY, _SHARED,
        "The connection failed or was lost. If this continues, check the address and the network."),
    Cause.QUOTA: CauseDefaults(Kind.STATE, None, Action.FALLBACK, _SHARED,
        "The account has run out of credit or quota. Add more, then resume the task."),
    Cause.AUTH: CauseDefaults(Kind.STATE, None, Action.REPAIR, _SHARED,
        "The service refused the credential. Renew it or grant it access, then resume the task."),
    Cause.CONTEXT_OVERFLOW: CauseDefaults(Kind.LOGIC, Category.MODEL, Action.FALLBACK, _OWN,
        "The request is too long for the model. Shorten it, or use a model with a larger context."),
    Cause.CONTENT_FILTER: CauseDefaults(Kind.LOGIC, Category.MODEL, Action.FALLBACK, _OWN,
        "The provider's content filter blocked the text. "
        "Review the input before you resume the task."),
    Cause.MODEL_UNAVAILABLE: CauseDefaults(Kind.STATE, Category.MODEL, Action.FALLBACK, _SHARED,
        "The model is unknown, retired or cannot be loaded. Check its name and its server."),
    Cause.BAD_OUTPUT: CauseDefaults(Kind.TRANSIENT, Category.MODEL, Action.RETRY, _OWN,
        "The model's answer could not be used. "
        "If this continues, make the prompt more specific or use a stronger model."),
    Cause.CONTRACT: CauseDefaults(Kind.STATE, Category.TOOL, Action.FALLBACK, _SHARED,
        "The tool's response no longer matches its declared type. "
        "Update the tool's contract and version."),
    Cause.BAD_REQUEST: CauseDefaults(Kind.LOGIC, None, Action.FALLBACK, _OWN,
        "The service rejected the request. Correct the request, then resume the task."),
    Cause.CONFLICT: CauseDefaults(Kind.TRANSIENT, Category.DATA, Action.RETRY, _OWN,
        "Another caller has locked or changed something that this step needs."),
    Cause.LOOP_LIMIT: CauseDefaults(Kind.LOGIC, Category.LOGIC, Action.FALLBACK, _CHAIN,
        "The task reached a limit on turns, steps or spending. "
        "Check whether it is in a loop, or raise the limit."),
    Cause.BUG: CauseDefaults(Kind.LOGIC, Category.LOGIC, Action.FAIL, _OWN,
        "The code has a bug. Deploy a fix, then resume the task."),
    Cause.BAD_INPUT: CauseDefaults(Kind.STATE, Category.DATA, Action.REPLAY_UPSTREAM, _CHAIN,
        "The step cannot use its input. "
        "Edit the checkpoint of the step that produced the input, or run that step again."),
    Cause.CORRUPT_STATE: CauseDefaults(Kind.STATE, Category.DATA, Action.HOLD, _CHAIN,
        "A stored record cannot be used. Run `resilience verify`."),
    Cause.UNKNOWN_OUTCOME: CauseDefaults(Kind.SIDE_EFFECT, Category.TOOL, Action.HOLD, _CHAIN,
        "The side effect may have happened. "
        "Check in the outside service whether it did, then answer in the inbox."),
    Cause.UNKNOWN: CauseDefaults(Kind.UNKNOWN, None, Action.FALLBACK, _OWN,
        "No pattern matches this failure, so it is not retried. Make a pattern from it."),
}
# fmt: on

# The causes for which the dependency is at fault, and not its caller.
OUTAGES = frozenset({Cause.RATE_LIMIT, Cause.OVERLOADED, Cause.TIMEOUT, Cause.CONNECTION})


@dataclass(frozen=True, slots=True)
class Symptoms:
    """The facts about a failure that a pattern can match."""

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
    """A failure's cause and the action to take, with the pattern that decided them."""

    # Empty when no pattern matched, or the engine knew the cause without one.
    pattern: str
    cause: Cause
    action: Action
    layer: Layer | None
    scope: PatternScope
    advice: str

    @classmethod
    def of(cls, cause: Cause) -> "Diagnosis":
        """Return the default diagnosis for a cause, with no pattern."""
        defaults = CAUSE_DEFAULTS[cause]
        return cls("", cause, defaults.action, None, defaults.scope, defaults.advice)

    @property
    def is_outage(self) -> bool:
        """Whether the failure counts against the dependency's breaker."""
        retried = self.action is Action.RETRY
        return retried and self.cause in OUTAGES and self.scope is PatternScope.CROSS_SERVICE


def category_of(cause: Cause, *, tool: str, model: str) -> Category:
    """Return a failure's category, from its cause or else from whether a tool or a model failed."""
    is_tool = tool and not model
    otherwise = Category.LOGIC if cause is Cause.UNKNOWN and not model else Category.MODEL
    return CAUSE_DEFAULTS[cause].category or (Category.TOOL if is_tool else otherwise)
