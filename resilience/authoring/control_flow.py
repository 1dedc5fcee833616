"""The functions that control a workflow's flow, such as `parallel`, `sleep`, `saga` and `ask`."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NoReturn, TypedDict, TypeVar, Unpack, overload

from resilience import limits
from resilience.authoring.definitions import DEFAULT_LIMIT, P
from resilience.authoring.functions.awaitables import WithAio, without_blocking
from resilience.authoring.runtime import active_scope, step_scope
from resilience.authoring.values import Codec, Encoded
from resilience.errors import InvalidValue, UsageError
from resilience.validation import Duration, check_count, check_label, check_role, check_seconds

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
Branch = Callable[[], A]
T = TypeVar("T")
RoleName = Literal["operator", "admin"]

_NO_DEFAULT: Any = object()
_FACTS = Codec(Any, "The facts of a question")
_EVENT = Codec(Any, "An event")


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
    """Run functions concurrently, and return their results in order.

        order, stock = parallel(lambda: check_order(id), lambda: check_stock(id))

    Each function takes no arguments, and at most `limit` run at once. Every function runs to its
    end. If any have failed, the error of the first of them is then raised.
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


class _Sleep(WithAio[P, None]):
    async def aio(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        if step_scope():
            await super().aio(*args, **kwargs)
        else:
            await asyncio.sleep(_seconds(*args, **kwargs))


def _seconds(duration: Any, *_: Any) -> float:
    return check_seconds("sleep", duration, allow_zero=True)


@_Sleep
def sleep(duration: Duration) -> None:
    """Wait for a number of seconds or a `timedelta`.

    In a task, the wake-up time survives restarts, and a long wait uses no worker slot. In a
    coroutine, write `await sleep.aio(duration)`.
    """
    seconds = _seconds(duration)
    if scope := step_scope():
        scope.sleep(seconds)
    else:
        time.sleep(seconds)


def saga() -> AbstractContextManager[None]:
    """Return a context manager that undoes its block's side effects if the block fails.

        with saga():
            pay_refund(order_id, cents)
            make_label(order_id)

    The engine calls each tool's `undo` function, the latest effect first. It does the same if the
    task is cancelled inside the block.
    """
    scope = step_scope()
    if scope is None:
        raise UsageError("`saga` works in a workflow or an agent, where effects are recorded.")
    return scope.saga()


def continue_as_new(*args: Any, **kwargs: Any) -> NoReturn:
    """End this run of the workflow, and start the next one with these arguments.

        @workflow
        def watch(cursor: int = 0) -> None:
            cursor = handle_new_orders(cursor)
            sleep(60)
            continue_as_new(cursor)

    The next run has no checkpoints, so a loop can go on for ever. The task's handle follows it.
    The call never returns, and takes no `await`. Only the workflow function itself may make it.
    """
    scope = active_scope.get()
    if scope is None:
        raise UsageError("`continue_as_new` works only in the function of a running workflow.")
    scope.continue_as_new(args, kwargs)


def emit(data: object) -> None:
    """Publish a progress event, which clients read with `Client.events`.

    The call returns at once, and a replay does not publish the event again. Outside a task, the
    call does nothing.
    """
    text = _EVENT.for_display(data)
    if len(text.encode()) > limits.EVENT_BYTES:
        raise InvalidValue(f"An event may have up to {limits.EVENT_BYTES // 1024} KiB of JSON.")
    if scope := active_scope.get():
        scope.emit(text)


@dataclass(frozen=True)
class AskRequest:
    """The validated arguments of one call of `ask`."""

    question: str
    facts: str
    answer: Codec
    role: str
    timeout: float | None
    default: Encoded | None


class AskOptions(TypedDict, total=False):
    """The keyword options of `ask`, other than `default`."""

    facts: object
    role: RoleName
    timeout: Duration | None


class Ask:
    """The type of `ask`."""

    @overload
    def __call__(
        self, question: str, *, default: bool = ..., **options: Unpack[AskOptions]
    ) -> bool: ...
    @overload
    def __call__(
        self, question: str, answer: type[T], *, default: T = ..., **options: Unpack[AskOptions]
    ) -> T: ...
    @overload
    def __call__(
        self, question: str, answer: object, *, default: object = ..., **options: Unpack[AskOptions]
    ) -> Any: ...
    def __call__(
        self,
        question: str,
        answer: Any = bool,
        *,
        default: Any = _NO_DEFAULT,
        facts: object = None,
        role: RoleName = "operator",
        timeout: Duration | None = None,
    ) -> Any:
        """Ask a person a question in the console's inbox, and wait for the answer.

            if ask("Refund this order?", facts=order, timeout=3600, default=False): ...

        - `answer`: the type of the answer. The default is `bool`.
        - `facts`: any value to show beside the question.
        - `role`: the role that a person needs to answer.
        - `timeout`: how long to wait. Then `ask` returns `default`, or raises `StepFailed` if there
          is no default.

        In a coroutine, write `await ask.aio(...)`.
        """
        scope = step_scope()
        if scope is None:
            raise UsageError(
                "`ask` works in a workflow or an agent, where the answer can be recorded."
            )
        if default is not _NO_DEFAULT and timeout is None:
            raise UsageError(
                "`ask` has a default but no timeout, so the default would never be used."
            )
        codec = Codec(answer, "The answer")
        return scope.ask(
            AskRequest(
                check_label("question", question, 5 * limits.REASON_LENGTH),
                _FACTS.for_question(facts),
                codec,
                check_role(role),
                None if timeout is None else check_seconds("timeout", timeout),
                None if default is _NO_DEFAULT else codec.encode(default),
            )
        )

    @overload
    def aio(
        self, question: str, *, default: bool = ..., **options: Unpack[AskOptions]
    ) -> Coroutine[Any, Any, bool]: ...
    @overload
    def aio(
        self, question: str, answer: type[T], *, default: T = ..., **options: Unpack[AskOptions]
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def aio(
        self, question: str, answer: object, *, default: object = ..., **options: Unpack[AskOptions]
    ) -> Coroutine[Any, Any, Any]: ...
    async def aio(self, question: str, answer: Any = bool, **options: Any) -> Any:
        """Ask from a coroutine. The arguments and the result are those of `ask`."""
        return await without_blocking(partial(self, question, answer, **options))


ask = Ask()
