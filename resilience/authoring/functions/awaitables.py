"""The awaitable forms of the calls that block, such as `sleep.aio` and `workflow.run.aio`."""

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, Generic, ParamSpec, TypeVar

from resilience.authoring.runtime import step_scope

P = ParamSpec("P")
T = TypeVar("T")


class WithAio(Generic[P, T]):
    """A function that blocks. In a coroutine, write `await function.aio(...)`."""

    def __init__(self, function: Callable[P, T]) -> None:
        self.__doc__, self.__wrapped__ = function.__doc__, function
        self._function = function

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._function(*args, **kwargs)

    async def aio(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make the same call without blocking the event loop."""
        return await without_blocking(functools.partial(self._function, *args, **kwargs))


async def without_blocking(call: Callable[[], T]) -> T:
    """Await a blocking call of this package."""
    if step_scope() is None:
        return await on_thread(call)
    # Imported here, so that defining agents stays quick. It lets the call yield to the loop.
    import greenback

    return await greenback.with_portal_run_sync(call)


def _on_new_thread(work: Callable[[], object]) -> None:
    # Not on the loop's executor, whose few threads would limit how many tasks can be awaited.
    threading.Thread(target=work, daemon=True).start()


async def on_thread(
    work: Callable[[], T], spawn: Callable[[Callable[[], Any]], object] = _on_new_thread
) -> T:
    """Run blocking work on a thread, in the caller's context, and await its result."""
    result: Future[T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        # The caller may have been cancelled in the meantime.
        with contextlib.suppress(InvalidStateError):
            try:
                value = context.run(work)
            except BaseException as error:
                result.set_exception(error)
            else:
                result.set_result(value)

    spawn(run)
    return await asyncio.wrap_future(result)
