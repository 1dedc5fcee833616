"""`ask`: put a question to a person, and wait for the answer without holding a worker."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from resilience.authoring.runtime import step_scope
from resilience.authoring.values import Codec, Encoded
from resilience.policy import limits
from resilience.policy.checks import Duration, check_label, check_role, check_seconds
from resilience.policy.errors import UsageError

T = TypeVar("T")
RoleName = Literal["operator", "admin"]

_NO_DEFAULT: Any = object()
_FACTS = Codec(Any, "The facts of a question")


@dataclass(frozen=True)
class Inquiry:
    question: str
    facts: str
    answer: Codec
    role: str
    timeout: float | None
    default: Encoded | None


@overload
def ask(
    question: str,
    *,
    facts: object = ...,
    role: RoleName = ...,
    timeout: Duration | None = ...,
    default: bool = ...,
) -> bool: ...
@overload
def ask(
    question: str,
    answer: type[T],
    *,
    facts: object = ...,
    role: RoleName = ...,
    timeout: Duration | None = ...,
    default: T = ...,
) -> T: ...
@overload
def ask(
    question: str,
    answer: object,
    *,
    facts: object = ...,
    role: RoleName = ...,
    timeout: Duration | None = ...,
    default: object = ...,
) -> Any: ...
def ask(
    question: str,
    answer: Any = bool,
    *,
    facts: object = None,
    role: RoleName = "operator",
    timeout: Duration | None = None,
    default: Any = _NO_DEFAULT,
) -> Any:
    """`answer` is the answer's type, and `facts` are shown beside the question.

    After `timeout` it returns `default`, or raises `StepFailed` if there is none.
    """
    scope = step_scope()
    if scope is None:
        raise UsageError("`ask` works in a workflow or an agent, where the answer can be recorded.")
    if default is not _NO_DEFAULT and timeout is None:
        raise UsageError("`ask` has a default but no timeout, so the default would never be used.")
    codec = Codec(answer, "The answer")
    return scope.ask(
        Inquiry(
            check_label("question", question, 5 * limits.REASON_LENGTH),
            _FACTS.for_display(facts),
            codec,
            check_role(role),
            None if timeout is None else check_seconds("timeout", timeout),
            None if default is _NO_DEFAULT else codec.encode(default),
        )
    )
