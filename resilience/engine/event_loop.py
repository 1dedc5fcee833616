"""The one event loop that runs all async agents, so that they can share clients."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import greenback

from resilience import limits
from resilience.authoring import awaitables
from resilience.authoring.runtime import Scope, active_scope
from resilience.db.per_process import per_process
from resilience.engine.instrumentation.clients import follow
from resilience.engine.instrumentation.coroutines import make_task
from resilience.engine.state.step_scope import StepScope
from resilience.engine.threads import INTERRUPT_AFTER_SECONDS, interrupt, threads

T = TypeVar("T")


class SharedLoop:
    """An event loop on a thread of its own, which knows the scope of each coroutine."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._make_task)
        # The default of a few threads would queue the `to_thread` calls of unrelated tasks.
        self._loop.set_default_executor(ThreadPoolExecutor(limits.BRANCHES_AT_ONCE))
        self._owners: WeakKeyDictionary[asyncio.Task[Any], Scope | StepScope | None] = (
            WeakKeyDictionary()
        )
        self._asked_at: float | None = None
        self._thread = threading.Thread(target=self._serve, name="resilience async", daemon=True)
        self._thread.start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def adopt(self, scope: StepScope) -> None:
        """Give the running coroutine, and those that it starts, to `scope`."""
        scope.set_active()
        if task := asyncio.current_task():
            self._owners[task] = scope

    def interrupt_if_stuck(self) -> None:
        """Interrupt an abandoned coroutine that blocks the loop, and so every other async agent."""
        asked_at = self._asked_at
        if asked_at is None:
            self._asked_at = time.monotonic()
            self._loop.call_soon_threadsafe(setattr, self, "_asked_at", None)
        elif time.monotonic() - asked_at > INTERRUPT_AFTER_SECONDS:
            task = asyncio.current_task(self._loop)
            owner = task and self._owners.get(task)
            if owner and owner.revoked and self._thread.ident:
                interrupt(self._thread.ident)

    def _make_task(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        # The portal lets a coroutine call a synchronous step without blocking the loop.
        task = make_task(loop, greenback.with_portal_run(lambda: coro), named_as=coro, **options)
        task.add_done_callback(lambda _: coro.close())
        self._owners[task] = active_scope.get()
        follow(task)
        return task

    def _serve(self) -> None:
        while True:
            # asyncio lets a task's SystemExit end the whole loop.
            with contextlib.suppress(BaseException):
                self._loop.run_forever()


@per_process
def shared_loop() -> SharedLoop:
    return SharedLoop()


async def on_thread(work: Callable[[], T]) -> T:
    """Run blocking work on one of the engine's threads, and await its result."""
    return await awaitables.on_thread(work, threads().spawn)


def can_yield() -> bool:
    """Whether the calling synchronous code runs inside a coroutine that it can suspend."""
    return asyncio._get_running_loop() is not None and greenback.has_portal()
