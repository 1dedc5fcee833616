"""`parallel`, `sleep` and `saga`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from resilience import limits
from resilience.authoring.durable import DEFAULT_LIMIT
from resilience.authoring.runtime import active_scope, step_scope
from resilience.authoring.values import Codec, Encoded
from resilience.errors import InvalidValue, UsageError
from resilience.validation import Duration, check_count, check_label, check_role, check_seconds

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
Branch = Callable[[], A]


@overload
def parallel(a: Branch[A], b: Branch[B], /, *, limit: int = ...) -> tuple[A, B]: ...
@overload
def parallel(
    a: Branch[A], b: Branch[B], c: Branch[C], /, *, limit: int = ...
) -> tuple[A, B, C]: ...
@overload
def parallel(
    a: Branch[A], b: Branch[B], c: Branch[C], d: Branch[D], /, *, limit: int = ...
) -> tuple[A, B, C, D]: ...
@overload
def parallel(*branches: Branch[A], limit: int = ...) -> tuple[A, ...]: ...
def parallel(*branches: Branch[Any], limit: int = DEFAULT_LIMIT) -> tuple[Any, ...]:
    """Run functions of no arguments together, and return their results in order.

    Every branch runs to its end. Then the first one's error, if any failed, is raised.
    """
    check_count("limit", limit, 1, limits.BRANCHES_AT_ONCE)
    if not all(map(callable, branches)):
        raise UsageError(
            "`parallel` takes functions, not results: parallel(lambda: a(x), lambda: b(x))."
        )
    scope = step_scope()
    if scope is None:
        return tuple(branch() for branch in branches)
    return tuple(scope.parallel(branches, limit))


def sleep(duration: Duration) -> None:
    """Wait durably. The wake-up time survives restarts, and a long wait holds no worker."""
    seconds = check_seconds("sleep", duration, allow_zero=True)
    if scope := step_scope():
        scope.sleep(seconds)
    else:
        time.sleep(seconds)


async def sleep_async(duration: Duration) -> None:
    """For a coroutine on any event loop."""
    await asyncio.to_thread(sleep, duration)


def saga() -> AbstractContextManager[None]:
    """`with saga():` undoes the block's effects, the latest first, if it fails or is cancelled."""
    scope = step_scope()
    if scope is None:
        raise UsageError("`saga` works in a workflow or an agent, where effects are recorded.")
    return scope.saga()


_EVENT = Codec(Any, "An event")


def emit(data: object) -> None:
    """It returns at once, and a replay does not send it again. Outside a task it does nothing."""
    text = _EVENT.for_display(data)
    if len(text.encode()) > limits.EVENT_BYTES:
        raise InvalidValue(f"An event may have up to {limits.EVENT_BYTES // 1024} KiB of JSON.")
    if scope := active_scope.get():
        scope.emit(text)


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
