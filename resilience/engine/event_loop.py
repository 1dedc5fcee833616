"""The one event loop that runs all async agents, so that they can share clients."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import greenback

from resilience import limits
from resilience.authoring.functions import awaitables
from resilience.authoring.runtime import active_scope
from resilience.db.per_process import per_process
from resilience.engine.blocked_loop import Watchdog
from resilience.engine.instrumentation.clients import follow
from resilience.engine.instrumentation.coroutines import make_task
from resilience.engine.state.step_scope import StepScope
from resilience.engine.threads import threads

T = TypeVar("T")

# The attribute of a coroutine's task that holds its scope. The scope refers to the task, so a
# dictionary would keep both for ever, even with weak keys.
_OWNER = "resilience_scope"


class SharedLoop:
    """An event loop on a thread of its own, which knows the scope of each coroutine."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        """Start a loop, which takes the place of any that is blocked for good."""
        loop = asyncio.new_event_loop()
        loop.set_task_factory(self._make_task)
        # The default of a few threads would queue the `to_thread` calls of unrelated tasks.
        loop.set_default_executor(ThreadPoolExecutor(limits.BRANCHES_AT_ONCE))
        thread = threading.Thread(target=_serve, args=[loop], name="resilience async", daemon=True)
        thread.start()
        self.watchdog = Watchdog(loop, thread.ident or 0, _owner_of, self._start)

    def adopt(self, scope: StepScope) -> None:
        """Give the running coroutine, and those that it starts, to `scope`."""
        scope.set_active()
        if task := asyncio.current_task():
            setattr(task, _OWNER, scope)

    def _make_task(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        # The portal lets a coroutine call a synchronous step without blocking the loop.
        task = make_task(loop, greenback.with_portal_run(lambda: coro), named_as=coro, **options)
        task.add_done_callback(lambda _: coro.close())
        setattr(task, _OWNER, active_scope.get())
        follow(task)
        return task


def _owner_of(task: asyncio.Task[Any]) -> StepScope | None:
    return getattr(task, _OWNER, None)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets a task's SystemExit end the whole loop.
        with contextlib.suppress(BaseException):
            loop.run_forever()


@per_process
def shared_loop() -> SharedLoop:
    return SharedLoop()


async def on_thread(work: Callable[[], T]) -> T:
    """Run blocking work on one of the engine's threads, and await its result."""
    return await awaitables.on_thread(work, threads().spawn)


def can_yield() -> bool:
    """Whether the calling synchronous code runs inside a coroutine that it can suspend."""
    return asyncio._get_running_loop() is not None and greenback.has_portal()
