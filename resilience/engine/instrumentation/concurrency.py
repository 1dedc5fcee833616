"""Keep track of the work that a task's code hands to other threads and processes.

A job for a pool of threads runs as part of the task that submitted it. A thread or a process
may go on to serve other tasks, so it belongs to none, and a step that it calls is refused.
"""

import contextvars
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, NoReturn, cast

from resilience.authoring.definitions import Durable
from resilience.authoring.runtime import active_scope, run_refusing_steps, step_refusal
from resilience.authoring.sent_requests import note_write, watched_writes
from resilience.diagnosis.causes import Cause
from resilience.engine.instrumentation import completion
from resilience.engine.instrumentation.coroutines import watch_coroutines
from resilience.engine.instrumentation.patching import (
    Function,
    callers,
    is_called_by_store,
    once,
    patch,
    when_imported,
)
from resilience.engine.instrumentation.thread_pools import Submitter
from resilience.engine.signals import Abort, Unwind
from resilience.engine.state.step_scope import StepScope
from resilience.errors import UsageError

_INSTEAD = (
    "so a replay would repeat it. Use `step.map(items)`, `parallel(...)` or a "
    "`ThreadPoolExecutor`, whose jobs are part of the task."
)
_IN_A_THREAD = f"A step was called in a thread that is no part of the task, {_INSTEAD}"
_IN_A_CALLBACK = f"A step was called in a callback on a pool's thread, {_INSTEAD}"
_IN_A_PROCESS = f"A step was called in another process, which is no part of the task, {_INSTEAD}"

# The pass that has made each pool. A job may keep a thread of that pool while the pass is parked.
_makers: weakref.WeakKeyDictionary[object, Callable[[], object]] = weakref.WeakKeyDictionary()


@once
def watch_threads() -> None:
    """Patch the classes of threads, processes, pools and event loops, existing ones included."""
    patch(threading.Thread, "start", _start_thread)
    patch(BaseProcess, "start", _start_process)
    patch(ThreadPoolExecutor, "__init__", _make_thread_pool)
    patch(ThreadPoolExecutor, "submit", _submit_to_threads)
    patch(Future, "add_done_callback", _add_done_callback)
    completion.watch_waits()
    watch_coroutines()
    when_imported("concurrent.futures.process", _watch_process_executor)
    when_imported("multiprocessing.pool", _watch_pools)


def _is_task_code() -> bool:
    """Whether the caller is users' code in a task, or in a thread that such code started."""
    if active_scope.get() is None and step_refusal.get() is None and watched_writes.get() is None:
        return False
    # The engine starts threads of its own, on first use, for all tasks.
    return not next(callers()).startswith("resilience.") and not is_called_by_store()


def _takes_steps() -> bool:
    """Whether a call here would be a step. In a side effect, an agent is a plain function."""
    scope = active_scope.get()
    return scope.idempotency_key is None if scope else step_refusal.get() is not None


def _outside(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function outside any task, since it may start a pool's own threads or processes."""
    context = contextvars.copy_context()
    for variable in (active_scope, step_refusal, watched_writes):
        context.run(variable.set, None)
    return context.run(function, *args, **kwargs)


def _detached(function: Function, reason: str) -> Function:
    """Wrap a function for another thread, where its writes are counted and its steps refused."""
    writes, scope = watched_writes.get(), cast(StepScope | None, active_scope.get())
    refusal = step_refusal.get()
    if scope and _takes_steps():
        # Weakly, since a library's thread may outlive the task by months.
        refusal = partial(_refuse, weakref.ref(scope), reason)

    def run(*args: Any, **kwargs: Any) -> Any:
        tokens = step_refusal.set(refusal), watched_writes.set(writes)
        try:
            return function(*args, **kwargs)
        finally:
            step_refusal.reset(tokens[0])
            watched_writes.reset(tokens[1])

    return run


def _refuse(starter: Callable[[], StepScope | None], reason: str) -> NoReturn:
    # An error in a thread reaches nobody, and the task would succeed without the step.
    if (scope := starter()) and not scope.revoked:
        scope.remember(Abort(Cause.BUG, reason, scope.path))
    raise UsageError(reason)


def _check_is_no_step(function: object, reason: str) -> None:
    """Refuse at once a step that is given as the target. It could not even be pickled."""
    given = (function.func, *function.args) if isinstance(function, partial) else (function,)
    if _takes_steps() and any(isinstance(one, Durable) for one in given):
        raise UsageError(reason)


def _start_thread(original: Function) -> Function:
    def start(self: threading.Thread) -> None:
        if not _is_task_code():
            original(self)
            return
        _check_is_no_step(getattr(self, "_target", None), _IN_A_THREAD)
        body = _detached(self.run, _IN_A_THREAD)

        def run() -> None:
            # The thread must not keep itself alive through its own attribute.
            del vars(self)["run"]
            body()

        vars(self)["run"] = run
        original(self)
        # AnyIO's threads are a pool: they idle on after the work that a coroutine awaited.
        is_pooled = type(self).__module__.startswith("anyio.")
        if (writes := watched_writes.get()) is not None and not is_pooled:
            writes.follow(lambda: not self.is_alive())

    return start


def _start_process(original: Function) -> Function:
    def start(self: BaseProcess) -> None:
        if not _is_task_code():
            original(self)
            return
        vars(self)["run"] = _for_a_process(partial(type(self).run, self))
        try:
            _check_is_no_step(getattr(self, "_target", None), _IN_A_PROCESS)
            _outside(original, self)
        finally:
            del vars(self)["run"]

    return start


def _for_a_process(function: Function) -> Function:
    _check_is_no_step(function, _IN_A_PROCESS)
    note_write()
    return partial(run_refusing_steps, _IN_A_PROCESS, function) if _takes_steps() else function


def _make_thread_pool(original: Function) -> Function:
    def make(self: ThreadPoolExecutor, /, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if scope := cast(StepScope | None, active_scope.get()):
            _makers[self] = weakref.ref(scope.waits)

    return make


def _submit_to_threads(original: Function) -> Function:
    def submit(self: ThreadPoolExecutor, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_task_code():
            return original(self, function, *args, **kwargs)
        submitter = Submitter(function)
        if submitter.jobs and (maker := _makers.get(self)):
            submitter.shares_pool = maker() is not submitter.jobs.owner.waits

        def to_pool() -> Future[Any]:
            job = submitter.job(function)
            with job.submitting():
                future: Future[Any] = _outside(original, self, job, *args, **kwargs)
            job.is_dropped = future.done
            return future

        return completion.submit_named(submitter.key, to_pool)

    return submit


def _add_done_callback(original: Function) -> Function:
    def add_done_callback(self: Future[Any], fn: Function) -> None:
        # asyncio's own callback only hands the result to its loop.
        is_watched = getattr(fn, "__module__", "") != "asyncio.futures" and _is_task_code()
        original(self, _detached(fn, _IN_A_CALLBACK) if is_watched else fn)

    return add_done_callback


def _watch_process_executor(module: ModuleType) -> None:
    def submit_to_processes(original: Function) -> Function:
        def submit(self: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
            if not _is_task_code():
                return original(self, function, *args, **kwargs)
            to_pool = partial(_outside, original, self, _for_a_process(function), *args, **kwargs)
            return completion.submit_named(Submitter(function).key, to_pool)

        return submit

    patch(module.ProcessPoolExecutor, "submit", submit_to_processes)


def _watch_pools(module: ModuleType) -> None:
    """Patch `multiprocessing.pool`, whose `ThreadPool` inherits these methods from `Pool`."""

    def make(original: Function) -> Function:
        return lambda *args, **kwargs: _outside(original, *args, **kwargs)

    def apply(original: Function) -> Function:
        def apply_async(self: Any, func: Function, *args: Any, **kwargs: Any) -> Any:
            if not _is_task_code():
                return original(self, func, *args, **kwargs)
            kwargs = _with_callbacks_apart(kwargs)
            if not isinstance(self, module.ThreadPool):
                return original(self, _for_a_process(func), *args, **kwargs)
            job = Submitter(func).job(func)
            job.is_dropped = lambda: self._state == module.TERMINATE
            with job.submitting():
                return original(self, partial(_run_in_thread_pool, job), *args, **kwargs)

        return apply_async

    def each(original: Function) -> Function:
        def map_(self: Any, func: Function, iterable: Any, *args: Any, **kwargs: Any) -> Any:
            if not _is_task_code():
                return original(self, func, iterable, *args, **kwargs)
            kwargs = _with_callbacks_apart(kwargs)
            if isinstance(self, module.ThreadPool):
                is_starred = original.__name__.startswith("star")
                jobs = _jobs(func, iterable, is_starred, lambda: self._state == module.TERMINATE)
                func, iterable = _run_in_thread_pool, ((j,) for j in jobs) if is_starred else jobs
            else:
                func = _for_a_process(func)
            if original.__name__ == "imap_unordered" and (recorder := completion.recorder_here()):
                func = partial(completion.run_numbered, func)
                results = original(self, func, enumerate(iterable), *args, **kwargs)
                return completion.UnorderedResults(recorder, results)
            return original(self, func, iterable, *args, **kwargs)

        return map_

    patch(module.Pool, "__init__", make)
    patch(module.Pool, "apply_async", apply)
    patch(module.Pool, "map map_async starmap starmap_async imap imap_unordered", each)


def _with_callbacks_apart(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _detached(value, _IN_A_CALLBACK) if name.endswith("callback") and value else value
        for name, value in options.items()
    }


def _jobs(
    function: Function, items: Iterable[Any], is_starred: bool, is_dropped: Callable[[], bool]
) -> Iterable[Function]:
    # Made here, because `imap` reads its items on a thread of the pool.
    submitter, numbers = Submitter(function), itertools.count()

    def job_for(item: Any) -> Function:
        job = submitter.job(partial(function, *(item if is_starred else [item])), next(numbers))
        job.is_dropped = is_dropped
        return job

    return map(job_for, items)


def _run_in_thread_pool(job: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return job(*args, **kwargs)
    except Unwind as signal:
        # That pool's thread would die of anything but an `Exception`, and its caller would hang.
        # The task's scope has the signal, and obeys it whatever becomes of this error.
        raise RuntimeError(f"The task stops here for now. {signal.reason}") from None
