"""Jobs that a task's code submits to a pool of threads. Each runs as a branch of the task.

A job is named when it is submitted, by its function and a count, as in `thread[draft#2]`. So its
steps have the same paths on every pass, whichever thread runs it and whenever that finishes.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from resilience import limits, step_paths
from resilience.authoring.definitions import Durable
from resilience.authoring.runtime import active_scope, step_refusal
from resilience.authoring.sent_requests import watched_writes, write_keys
from resilience.engine.instrumentation.coroutines import Caller, ThreadJob, job_of
from resilience.engine.signals import Revoked, Unwind
from resilience.engine.state.ledger import open_sagas
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import digest

T = TypeVar("T")

logger = logging.getLogger(__name__)

# Once no job has been in a step for this long, the others are taken to be waiting too.
QUIET_SECONDS = 0.05
_POLL_SECONDS = 0.005


class PoolScope(StepScope):
    """A scope that keeps track of the jobs that its code gives to thread pools."""

    # The job that this scope belongs to, and the jobs that it has submitted.
    pool_job: PoolJob | None = None
    _pool_jobs: PoolJobs | None = None

    def pool_jobs(self) -> PoolJobs:
        """Return the group that a new job joins. A job's own jobs may outlive it."""
        if self.pool_job and self.pool_job.jobs:
            return self.pool_job.jobs
        self._pool_jobs = self._pool_jobs or PoolJobs(self)
        return self._pool_jobs

    @property
    def has_pool_jobs(self) -> bool:
        return bool(self._pool_jobs and self._pool_jobs.unfinished)

    @property
    def takes_steps(self) -> bool:
        return self.pool_job is None or self.pool_job.takes_steps

    def idle_after(self) -> float:
        # A job that is in no step may be working, or be waiting for another job.
        if self.pool_job and not self._inner:
            return limits.INLINE_WAIT_SECONDS
        return super().idle_after()

    def await_pool_jobs(self) -> None:
        """Wait for the scope's unfinished jobs.

        An agent waits only for jobs that call steps, since it may abandon slow work of its own.
        """
        if (jobs := self._pool_jobs) and jobs.unfinished:
            wait = partial(jobs.await_all, only_steps=self._in_step)
            if self._in_step:
                wait()
            else:
                self.task.run_workflow_code(wait)

    def close(self) -> None:
        if self._pool_jobs:
            self.await_pool_jobs()
        super().close()


class PoolJobs:
    """The unfinished jobs of one scope, with the jobs that those have submitted."""

    def __init__(self, owner: PoolScope) -> None:
        self.owner = owner
        self.unfinished: set[PoolJob] = set()
        self.have_called_steps = False
        # The owner's code has ended, and whatever is still unfinished is not waited for.
        self.are_left_behind = False
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._in_steps = 0
        self._active_at = 0.0

    def next_key(self, name: str) -> str:
        with self._lock:
            self._counts[name] += 1
            return step_paths.counted(name, self._counts[name])

    @contextmanager
    def in_step(self) -> Iterator[None]:
        with self._lock:
            self._in_steps += 1
            self.have_called_steps = self.owner.has_concurrent_calls = True
        try:
            yield
        finally:
            with self._lock:
                self._in_steps -= 1
                self._active_at = time.monotonic()

    def await_quiet(self) -> None:
        """Wait until no other job is in a step.

        A job that has to wait keeps its thread while the others go on, as it would in plain Python.
        If a later job overtook it, the next replay could not reach that job first.
        """
        while not self.owner.revoked and (
            self._in_steps or time.monotonic() - self._active_at < QUIET_SECONDS
        ):
            time.sleep(_POLL_SECONDS)

    def await_all(self, *, only_steps: bool) -> None:
        """Wait for the jobs that nobody has awaited, so that their steps are not lost."""

        def is_awaited(job: PoolJob) -> bool:
            return job.is_pending() and (job.takes_steps or not only_steps)

        while not self.owner.revoked and any(map(is_awaited, list(self.unfinished))):
            time.sleep(_POLL_SECONDS)
        self.are_left_behind = not self.owner.revoked


class Submitter:
    """The context and the name that code passes to the jobs that it submits."""

    def __init__(self, function: Callable[..., Any]) -> None:
        variables = (active_scope, step_refusal, watched_writes, open_sagas)
        # Only ours. A job sees none of its submitter's other context, as in plain Python.
        self.context: dict[Any, Any] = {variable: variable.get() for variable in variables}
        self.jobs: PoolJobs | None = None
        # The coroutine's job that submits them, if that is who does.
        self._parent: Caller | None = None
        self.key = ""
        self.has_failed = False
        # Whether other tasks may need the pool's threads.
        self.shares_pool = True
        while isinstance(function, partial):
            function = function.func
        self.is_step = isinstance(getattr(function, "__self__", function), Durable)
        name = str(getattr(function, "__name__", type(function).__name__))[: limits.NAME_LENGTH]
        self.write_keys = keys.for_job(name) if (keys := write_keys.get()) else None
        scope = cast(PoolScope | None, active_scope.get())
        # Several coroutines submit in no fixed order. Their jobs share the scope, which then
        # finds each step by its input.
        if scope and scope.idempotency_key is None and scope.is_in_sequence():
            if scope.pool_job:
                name += f"@{digest(scope.path)[:8]}"
            self.jobs = scope.pool_jobs()
            self.key = self.jobs.next_key(name)
        elif (parent := job_of(scope)) and asyncio._get_running_loop() is None:
            self._parent, self.key = parent, parent.child(f"thread {name}").name

    def job(self, function: Callable[..., Any], item: int | None = None) -> PoolJob:
        key = self.key if item is None else f"{self.key}-{item}"
        if self._parent:
            function = named = ThreadJob(function)
            named.caller = Caller(self._parent.observer, key, self._parent)
        return PoolJob(self, function, key)


class PoolJob:
    """The function that the pool gets in place of the submitted one."""

    def __init__(self, submitter: Submitter, function: Callable[..., Any], key: str) -> None:
        self.jobs = submitter.jobs
        self.takes_steps = submitter.is_step
        # Whether the pool will never run it. Whoever knows the pool replaces this.
        self.is_dropped: Callable[[], bool] = lambda: False
        keys = submitter.write_keys and submitter.write_keys.for_job(key)
        self._context = {**submitter.context, write_keys: keys}
        self._function = function
        self._key = key
        self._submitter = submitter
        self._has_started = self._is_finished = False
        if self.jobs:
            self.jobs.unfinished.add(self)
        if (writes := self._context[watched_writes]) is not None:
            writes.follow(lambda: not self.is_pending())

    def is_pending(self) -> bool:
        """Whether the job is running, or will run. A `ThreadPool` drops a failed chunk's rest."""
        if self._has_started or self._is_finished:
            return not self._is_finished
        return not (self.is_dropped() or self._submitter.has_failed)

    @contextmanager
    def submitting(self) -> Iterator[None]:
        """Mark the job as finished if the pool refuses it, as one that is shut down does."""
        try:
            yield
        except BaseException:
            self._finish()
            raise

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._has_started = True
        with ExitStack() as stack:
            stack.callback(self._finish)
            for variable, value in self._context.items():
                stack.callback(variable.reset, variable.set(value))
            if self.jobs:
                stack.enter_context(self._as_branch(self.jobs))
            try:
                return self._function(*args, **kwargs)
            except BaseException:
                self._submitter.has_failed = True
                raise

    def counting(self, step: Callable[[StepScope, str], T]) -> Callable[[StepScope, str], T]:
        """Wrap a step so that the other jobs can see that it is running."""
        self.takes_steps = True

        def run(scope: StepScope, path: str) -> T:
            with cast(PoolJobs, self.jobs).in_step():
                return step(scope, path)

        return run

    @contextmanager
    def _as_branch(self, jobs: PoolJobs) -> Iterator[None]:
        owner = jobs.owner
        branch = owner.branch(step_paths.join(owner.path, step_paths.keyed("thread", self._key)))
        branch.pool_job, branch.has_concurrent_calls, branch.signal = self, True, owner.signal
        branch.quiet_seconds = QUIET_SECONDS
        branch.holder = owner if self._submitter.shares_pool else None
        branch.activate()
        try:
            yield
        except Unwind as signal:
            branch.remember(signal)
            if isinstance(signal, Revoked) and jobs.are_left_behind:
                logger.error(
                    "Task %s did not run a step of `%s`, because the agent that submitted it had "
                    "returned. Wait for the job's result.",
                    owner.task_id,
                    branch.path,
                )
            raise
        finally:
            if branch.signal and not branch.revoked:
                owner.waits.unwind_when_idle(owner)
                jobs.await_quiet()
                # It reaches the task even if nobody reads the job's result.
                owner.remember(branch.signal)
            branch.close()

    def _finish(self) -> None:
        self._is_finished = True
        if self.jobs:
            self.jobs.unfinished.discard(self)
