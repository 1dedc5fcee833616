"""`parallel`, `sleep` and `saga`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, overload

from resilience.authoring.durable import DEFAULT_LIMIT
from resilience.authoring.runtime import step_scope
from resilience.policy import limits
from resilience.policy.checks import Duration, check_count, check_seconds
from resilience.policy.errors import UsageError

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
