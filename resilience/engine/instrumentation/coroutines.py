"""Name the coroutines that a task's code starts, and report their timers and jobs to its scope.

A coroutine is named when it is started, by its parent, its function and a count, as in
`/research#2`. So it has the same name on every pass, whenever it gets to run.
"""

from __future__ import annotations

import asyncio
import sys
import threading
import zlib
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, Protocol, cast

from resilience import step_paths
from resilience.authoring.runtime import active_scope
from resilience.engine.instrumentation.patching import Function, once, patch, patch_in_place
from resilience.engine.state.held_locks import holds_lock
from resilience.hashing import digest

_LONGEST_NAME = 200
_this_thread = threading.local()


class Caller:
    """A coroutine, or a job that one has given to a thread, as the source of a scope's calls."""

    def __init__(self, observer: Observer, name: str = "", parent: Caller | None = None) -> None:
        self.observer = observer
        self.name = name
        self.parent = parent
        self.task: asyncio.Task[Any] | None = None
        # How many calls it has made, and how many calls and coroutines it may be waiting for.
        self.calls = self.awaited = 0
        # What a job's thread calls when the job has ended.
        self.on_end: Function | None = None
        # Whether it was started inside a block that holds a lock.
        self.is_inside_lock: bool = parent is not None and (
            parent.is_inside_lock or holds_lock(sys._getframe())
        )
        # How many calls it and its descendants have made.
        self.all_calls = 0
        # The callback and the delay of its last timer, if that one ran out with no call made.
        self.idle_timer: tuple[object, float] | None = None
        self._counts: Counter[str] = Counter()

    def counted(self, name: str) -> str:
        """Return `name` for this caller's first use of it, then `name#2`, and so on."""
        self._counts[name] += 1
        return step_paths.counted(name, self._counts[name])

    def count_call(self) -> None:
        self.calls += 1
        caller: Caller | None = self
        while caller:
            caller.all_calls, caller.idle_timer = caller.all_calls + 1, None
            caller = caller.parent

    def counting(self, step: Function) -> Function:
        """Wrap a job's step, so that its scope knows when it runs."""

        def run(*args: Any) -> Any:
            self.observer.running.add(run)
            try:
                return step(*args)
            finally:
                self.observer.running.discard(run)

        return run

    def child(self, function: str) -> Caller:
        prefix = self.name if len(self.name) < _LONGEST_NAME else digest(self.name)[:16]
        return Caller(self.observer, f"{prefix}/{self.counted(function)}", self)


class Observer(Protocol):
    """The part of a scope that is told what its coroutines do."""

    scope: Any
    # The steps that are running on threads.
    running: set[object]

    def started(self, coroutine: Caller) -> None: ...
    def set_timer(
        self, caller: Caller, when: float, fire: partial[object]
    ) -> asyncio.TimerHandle | None: ...
    def in_order(self, job: Caller, result: asyncio.Future[Any]) -> asyncio.Future[Any]: ...


class _HasCallers(Protocol):
    def caller_on(self, loop: asyncio.AbstractEventLoop) -> Caller | None: ...


class NamedTask(asyncio.Task[Any]):
    """An asyncio task whose hash comes from its name, so that a set of them has a fixed order."""

    def __init__(self, coroutine: Any, caller: Caller, **options: Any) -> None:
        self.caller, path = caller, caller.observer.scope.path
        self._hash = zlib.crc32(f"{path} {caller.name}".encode(errors="replace"))
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._hash


def make_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, *, named_as: Any = None, **options: Any
) -> asyncio.Task[Any]:
    """A task factory. `named_as` is users' coroutine, if `coroutine` is a wrapper of it."""
    parent = _caller_on(loop)
    if parent is None:
        return asyncio.Task(coroutine, loop=loop, **options)
    caller = parent.child(getattr(named_as or coroutine, "__name__", "coroutine"))
    caller.task = NamedTask(coroutine, caller, loop=loop, **options)
    caller.observer.started(caller)
    return caller.task


def job_on_this_thread() -> Caller | None:
    """Return the job that this thread is running for a coroutine or for such a job, if any."""
    return getattr(_this_thread, "job", None)


def job_of(scope: object) -> Caller | None:
    """Return this thread's job, if its calls are those of `scope`."""
    job = job_on_this_thread()
    return job if job and job.observer.scope is scope else None


@once
def watch_coroutines() -> None:
    """Patch asyncio's own event loops, those that users' code starts included."""
    patch(asyncio.BaseEventLoop, "create_task", _create_task)
    patch(asyncio.BaseEventLoop, "call_at", _call_at)
    patch(asyncio.BaseEventLoop, "run_in_executor", _run_in_executor)
    patch_in_place(asyncio.as_completed, _as_completed)


def _caller_on(loop: asyncio.AbstractEventLoop) -> Caller | None:
    scope = cast(_HasCallers | None, active_scope.get())
    return scope.caller_on(loop) if scope else None


def _create_task(original: Function) -> Function:
    def create_task(self: asyncio.BaseEventLoop, /, *args: Any, **options: Any) -> Any:
        if self.get_task_factory() is None and _caller_on(self):
            self.set_task_factory(make_task)
        return original(self, *args, **options)

    return create_task


def _call_at(original: Function) -> Function:
    def call_at(
        self: asyncio.BaseEventLoop, when: float, callback: Function, *args: Any, **options: Any
    ) -> Any:
        # Only the timers of `sleep`, `wait_for` and the like. A library's own guard its sockets.
        is_asyncio = str(getattr(callback, "__module__", "")).startswith("asyncio.")
        if is_asyncio and (caller := _caller_on(self)):
            handle = caller.observer.set_timer(caller, when, partial(callback, *args))
            if handle is not None:
                return handle
        return original(self, when, callback, *args, **options)

    return call_at


class ThreadJob(partial[Any]):
    """A function for another thread. As a `partial`, it keeps its name for the thread's pool."""

    caller: Caller

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _this_thread.job = self.caller
        try:
            return super().__call__(*args, **kwargs)
        finally:
            _this_thread.job = None
            if self.caller.on_end:
                self.caller.on_end()


def _run_in_executor(original: Function) -> Function:
    def run_in_executor(
        self: asyncio.BaseEventLoop, executor: Any, func: Function, *args: Any
    ) -> Any:
        is_for_threads = executor is None or hasattr(executor, "_threads")
        if not is_for_threads or (parent := _caller_on(self)) is None:
            return original(self, executor, func, *args)
        job = ThreadJob(func)
        # Counted by function, since libraries submit jobs on some passes only.
        target = next(iter(job.args), job.func)
        job.caller = parent.child(f"thread {getattr(target, '__name__', '')}")
        return parent.observer.in_order(job.caller, original(self, executor, job, *args))

    return run_in_executor


def _as_completed(original: Function) -> Function:
    def as_completed(fs: Iterable[Any], **options: Any) -> Any:
        loop = asyncio._get_running_loop()
        if loop and isinstance(fs, Iterable) and not asyncio.isfuture(fs) and _caller_on(loop):
            # asyncio would start them in the order of their addresses in memory.
            fs = [asyncio.ensure_future(one) for one in dict.fromkeys(fs)]
        return original(fs, **options)

    return as_completed
