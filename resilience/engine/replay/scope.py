"""A scope names the steps called in it, and hands each to what runs it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar, cast

import greenback

from resilience import limits, trace_context
from resilience.authoring.degradations import Degradation
from resilience.authoring.durable import Durable
from resilience.authoring.flow import Inquiry
from resilience.authoring.runtime import Args, Kwargs, ModelUse, active_scope
from resilience.authoring.values import Codec
from resilience.authoring.workflows import Workflow
from resilience.db.database import now
from resilience.db.records.events import NewEvent
from resilience.diagnosis.causes import Cause
from resilience.engine.degrading.plans import NO_PLAN, Plan
from resilience.engine.effects import inbox, sagas
from resilience.engine.effects.ledger import Saga, new_key, open_sagas
from resilience.engine.eventloop import can_yield, on_thread
from resilience.engine.instrumentation.concurrency import watch_threads
from resilience.engine.replay import children, dispatch
from resilience.engine.replay.fanout import Branch, FanOut
from resilience.engine.replay.naming import Names
from resilience.engine.replay.pools import PoolJob, PoolJobs
from resilience.engine.replay.slots import Slot
from resilience.engine.replay.standing import Standing
from resilience.engine.replay.state import PassState
from resilience.engine.replay.surroundings import TOP, Surroundings
from resilience.engine.signals import Abort, Unwind
from resilience.hashing import digest

T = TypeVar("T")

_WAKE_TIME = Codec(datetime, "The wake-up time")
_EMITTING = threading.Lock()


class Scope(Standing):
    _parent: Scope | None
    # Of its last event: the number, and a hash of all so far.
    _emitted: tuple[int, str] | None = None
    # The job of a thread pool that this scope belongs to, and the jobs that it has submitted.
    pool_job: PoolJob | None = None
    _pool_jobs: PoolJobs | None = None
    # The asyncio task of an async step.
    _coroutine: asyncio.Task[Any] | None = None

    def __init__(
        self, state: PassState, parent: Scope | None = None, path: str = "", attempt: int = 1
    ) -> None:
        super().__init__(state, parent)
        if parent is None:
            watch_threads()
        self.path = path
        self.attempt = attempt
        # By path: the failed or degraded steps that this scope's code has seen.
        self.setbacks: dict[str, str] = {}
        self.idempotency_key: str | None = None
        self.has_concurrent_calls: bool = parent.has_concurrent_calls if parent else False
        self.feedback = ""
        self.model_uses: list[ModelUse] = []
        self.around: Surroundings = parent.around if parent else TOP
        self._began_at: datetime | None = None
        self._names = Names(path, state.history)
        self._thread: int | None = None

    @property
    def task_id(self) -> str:
        return str(self.state.claim.id)

    @property
    def trace_id(self) -> str:
        return self.state.claim.trace_id

    @property
    def traceparent(self) -> str:
        claim, scope = self.state.claim, self
        while scope._began_at is None and scope._parent:
            scope = scope._parent
        place = (scope.path, scope._began_at) if scope._began_at else ()
        return str(
            trace_context.Parent(
                claim.trace_id,
                trace_context.span_id(claim.id, *place),
                trace_context.is_sampled(claim.traceparent),
            )
        )

    @property
    def subject(self) -> str | None:
        return self.state.claim.subject

    @property
    def model(self) -> str:
        return self.around.plan.model

    @property
    def wanted_fields(self) -> frozenset[str] | None:
        return self.around.plan.wanted_fields

    def call(self, step: Durable[..., T], args: Args, kwargs: Kwargs) -> T:
        self.check()
        arguments, concurrent = dispatch.bind(step, args, kwargs), self._runs_elsewhere()
        self.has_concurrent_calls |= concurrent
        # Code that reads its jobs as they finish calls its own steps in no fixed order.
        if self._pool_jobs and self._pool_jobs.have_called_steps:
            concurrent = True
        path = self._names.for_call(step, arguments, concurrent=concurrent)
        return cast(
            T, self._perform(lambda scope: dispatch.run(scope, step, path, arguments), path)
        )

    def call_async(
        self, step: Durable[..., T], args: Args, kwargs: Kwargs
    ) -> Coroutine[Any, Any, T]:
        self.check()
        arguments = dispatch.bind(step, args, kwargs)
        path = self._names.for_call(step, arguments, concurrent=True)
        return self._perform_async(
            lambda scope: cast(T, dispatch.run(scope, step, path, arguments)), path
        )

    def map(
        self,
        step: Durable[..., Any],
        items: Sequence[tuple[str | int, Any]],
        shared: Kwargs,
        limit: int,
        collect: bool,
    ) -> list[Any]:
        def run_item(path: str, item: Any, scope: Scope) -> Any:
            scope.check()
            return dispatch.run(scope, step, path, dispatch.bind(step, (item,), shared))

        self.check()
        paths = self._names.for_group(step.name, [key for key, _ in items])
        branches: list[Branch] = [
            (self.path, partial(run_item, path, item))
            for path, (_, item) in zip(paths, items, strict=True)
        ]
        return self._perform(lambda scope: FanOut(scope, branches, limit).run(collect=collect))

    def parallel(self, branches: Sequence[Callable[[], Any]], limit: int) -> list[Any]:
        def run_branch(function: Callable[[], Any], scope: Scope) -> Any:
            scope.check()
            return self.state.run_workflow_code(function)

        self.check()
        paths = self._names.for_group("parallel", range(len(branches)))
        named: list[Branch] = [
            (path, partial(run_branch, function))
            for path, function in zip(paths, branches, strict=True)
        ]
        return self._perform(lambda scope: FanOut(scope, named, limit).run(collect=False))

    def sleep(self, seconds: float) -> None:
        def wait(scope: Scope) -> None:
            # The time is recorded, not the duration: a replay may compute another duration.
            slot = Slot(scope, path, "sleep", "sleep")
            until = _recorded(slot, lambda: now() + timedelta(seconds=seconds), _WAKE_TIME)
            scope.wait_until(until, "Sleeping.", path)

        path = self._next("sleep")
        self._perform(wait)

    def now(self) -> datetime:
        return now()

    def record(self, name: str, make: Callable[[], T], codec: Codec) -> T:
        path = self._next(name)
        return self._perform(lambda scope: _recorded(Slot(scope, path, "value", name), make, codec))

    def ask(self, inquiry: Inquiry) -> Any:
        path = self._next("ask")
        return self._perform(lambda scope: inbox.ask(scope, path, inquiry))

    def emit(self, text: str) -> None:
        # No signal, which would cut a side effect off in the middle.
        if self.revoked:
            return
        with _EMITTING:
            before = self.state.history.latest.get(self.path)
            place = (
                f"{self.path} {before and before.revision} {self.attempt} {self.idempotency_key}"
            )
            number, mark = self._emitted or (-1, place)
            self._emitted = number, mark = number + 1, digest(f"{mark} {text}")
            self.state.emit(NewEvent(self.path, self.attempt, number, mark, text, now()))

    @contextmanager
    def saga(self) -> Iterator[None]:
        block, outer = Saga(self._next("saga")), open_sagas.get()
        open_sagas.set((*outer, block))
        try:
            yield
        except Unwind:
            raise
        except BaseException:
            self.check()
            self._perform(lambda scope: sagas.abort(scope, block))
            raise
        else:
            self.check()
            self._perform(lambda scope: sagas.complete(scope, block, outermost=not outer))
        finally:
            open_sagas.set(outer)

    def start_child(self, workflow: Workflow[..., Any], args: Args, kwargs: Kwargs) -> str:
        arguments = workflow.contract.bind(args, kwargs)
        path = self._next(f"{workflow.name}.start")
        return self._perform(lambda scope: children.start_child(scope, workflow, path, arguments))

    def await_child(self, workflow: Workflow[..., T], task_id: str) -> T:
        path = self._next(f"{workflow.name}.result")
        return cast(T, self._perform(lambda s: children.await_child(s, workflow, path, task_id)))

    def activate(self) -> None:
        """Make this the scope of the code that runs next on this thread."""
        self.run_here()
        active_scope.set(self)

    def run_here(self) -> None:
        self._thread = threading.get_ident()

    def run_in_this_coroutine(self) -> None:
        self._coroutine = asyncio.current_task()

    def is_in_sequence(self) -> bool:
        """Whether the caller is this scope's own thread or coroutine, whose order is fixed."""
        if asyncio._get_running_loop() is None:
            return self._thread == threading.get_ident()
        return self._coroutine is not None and self._coroutine is asyncio.current_task()

    def pool_jobs(self) -> PoolJobs:
        """The jobs that a new one joins. A job's own jobs may outlive it."""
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

    def await_pool_jobs(self) -> None:
        """An agent may abandon slow work of its own. A workflow has no work but its steps."""
        if (jobs := self._pool_jobs) and jobs.unfinished:
            wait = partial(jobs.await_all, only_steps=self._in_step)
            if self._in_step:
                wait()
            else:
                self.state.run_workflow_code(wait)

    def close(self) -> None:
        if self._pool_jobs:
            self.await_pool_jobs()
        super().close()

    def enter(self, path: str, attempt: int) -> Scope:
        """The scope of one attempt of a step."""
        inner = self._nest(path, attempt)
        inner._in_step = True
        return inner

    def enter_step(self, path: str, attempt: int, around: Surroundings, feedback: str) -> Scope:
        inner = self.enter(path, attempt)
        inner.around, inner.feedback = around, feedback
        return inner

    def apart(self, path: str) -> Scope:
        """For code that serves other tasks too. Nothing revokes it, and it takes no steps."""
        inner = Scope(self.state, None, path)
        inner.idempotency_key = new_key()
        return inner

    def enter_effect(self, path: str, attempt: int, key: str) -> Scope:
        inner = self.enter(path, attempt)
        inner.idempotency_key = key
        return inner

    @contextmanager
    def as_attempt(self, started_at: datetime) -> Iterator[None]:
        """Show it as in flight, and close it afterwards."""
        self._began_at = started_at
        self.state.in_flight[self.path] = (self.attempt, started_at)
        try:
            yield
        finally:
            self.state.in_flight.pop(self.path, None)
            self.state.last_step_at = time.monotonic()
            self.close()

    def branch(self, path: str) -> Scope:
        inner = self._nest(path, self.attempt)
        inner.setbacks, inner.model_uses, inner.feedback = (
            self.setbacks,
            self.model_uses,
            self.feedback,
        )
        return inner

    def could_do_without(self, plan: Plan = NO_PLAN, path: str = "") -> bool:
        """Whether a fallback could answer now, without leaving an effect for a person to judge."""
        covered = (path if plan.covers_outages else "", self.around.degradable)
        return any(place and not self.state.ledger.begun_inside(place) for place in covered)

    def seconds_left(self) -> float | None:
        """Until the task's deadline, or the timeout of a step around it."""
        left = (self.state.seconds_left(), self.around.seconds_left)
        return min((seconds for seconds in left if seconds is not None), default=None)

    def degradations(self) -> list[Degradation]:
        return self.state.degradations()

    def degradation(self) -> str:
        if not self.setbacks:
            return ""
        others = len(self.setbacks) - 1
        return self.setbacks[min(self.setbacks)] + (f" (and {others:,} more)" if others else "")

    def _nest(self, path: str, attempt: int) -> Scope:
        if path.count("/") >= limits.STEP_NESTING:
            reason = f"Steps are nested more than {limits.STEP_NESTING} deep. Is it a recursion?"
            raise Abort(Cause.LOOP_LIMIT, reason, path)
        return Scope(self.state, self, path, attempt)

    def _next(self, name: str) -> str:
        self.check()
        return self._names.counted(name)

    def _runs_elsewhere(self) -> bool:
        """Whether the caller is a coroutine, or a thread that users' code started."""
        return self._thread != threading.get_ident() or asyncio._get_running_loop() is not None

    def _perform(self, work: Callable[[Scope], T], path: str = "") -> T:
        if can_yield():
            return greenback.await_(self._perform_async(work, path))
        if self.pool_job:
            work = self.pool_job.counting(work)
        try:
            return work(self)
        except Unwind as signal:
            self.remember(signal)
            raise

    async def _perform_async(self, work: Callable[[Scope], T], path: str) -> T:
        branch = self.branch(self.path)
        branch.has_concurrent_calls = True
        if self.pool_job:
            work = self.pool_job.counting(work)

        def run() -> T:
            try:
                return work(branch)
            except Unwind as signal:
                if not branch.revoked:
                    self.remember(signal)
                raise
            finally:
                branch.close()

        try:
            return await on_thread(run)
        except asyncio.CancelledError:
            if not self.revoked:
                branch.revoke()
                # Code that stopped waiting for a step does not answer for its effects.
                self.state.ledger.release(self, path)
            raise


def _recorded(slot: Slot, make: Callable[[], T], codec: Codec) -> T:
    saved = slot.replay(codec)
    return cast(T, slot.save(codec.encode(make())) if saved is None else saved.value)
