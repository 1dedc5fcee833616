"""The scope in which a step runs, and the context that it inherits from the steps around it."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple, Self, TypeVar, cast

from resilience import limits, trace_context
from resilience.authoring.contracts import Arguments
from resilience.authoring.definitions import Durable
from resilience.authoring.retries import Budget
from resilience.authoring.runtime import Args, Kwargs, ModelUse, Scope, active_scope
from resilience.authoring.steps import Step
from resilience.db import host_project
from resilience.db.database import now
from resilience.diagnosis.causes import Cause
from resilience.engine.interruption import current_frames
from resilience.engine.signals import Abort
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.engine.state.fallback_plan import NO_PLAN, FallbackPlan
from resilience.engine.state.held_locks import holds_lock
from resilience.engine.state.history import History
from resilience.engine.state.ledger import Ledger, new_key
from resilience.engine.state.waits import WaitingScope

T = TypeVar("T")


class InheritedContext(NamedTuple):
    """The fallbacks, budgets and permits that enclosing steps pass to a call."""

    agent: Step[..., Any] | None = None
    # The plan of the nearest step that is not a call to a model.
    plan: FallbackPlan = NO_PLAN
    # The path of the nearest step that has a fallback.
    degradable: str = ""
    budgets: tuple[tuple[str, Budget], ...] = ()
    # By dependency: the lock by which nested calls share their caller's concurrency permit.
    permits: Mapping[str, threading.Lock] = {}
    # The calls to dependencies that unwinding the outermost attempt would make again.
    calls_made: list[str] | None = None
    # The path of a side effect whose fallback may adopt what it has done, but do no more.
    refused_at: str = ""

    def inside(self, step: Step[..., Any], path: str, plan: FallbackPlan) -> InheritedContext:
        """Return the context for the calls that one attempt of `step` makes."""
        permit_lock = {step.dependency.name: threading.Lock()} if step.dependency else None
        return InheritedContext(
            step if step.kind == "agent" else self.agent,
            self.plan if step.kind == "model" else plan,
            path if plan.fallbacks and plan.covers_outages else self.degradable,
            (*self.budgets, (path, step.budget)) if step.budget.limits_models else self.budgets,
            {**self.permits, **permit_lock} if permit_lock else self.permits,
            [] if self.calls_made is None else self.calls_made,
            self.refused_at,
        )


NOTHING_INHERITED = InheritedContext()


class StepScope(WaitingScope, ABC):
    """A place in a running task: its workflow function, a branch, or one attempt of a step."""

    # Whether its thread had a connection to the project's own database at its last call.
    has_connection = False
    # The asyncio task of an async step.
    _coroutine: asyncio.Task[Any] | None = None
    # The arguments that its code has given to `continue_as_new`.
    next_arguments: Arguments | None = None

    def __init__(
        self,
        task: ClaimedTask,
        history: History,
        ledger: Ledger,
        parent: Self | None = None,
        path: str = "",
        attempt: int = 1,
    ) -> None:
        super().__init__(task, parent)
        self.history = history
        self.ledger = ledger
        self.path = path
        self.attempt = attempt
        # By path: the failed or degraded steps that this scope's code has seen.
        self.degraded_steps: dict[str, str] = {}
        self.idempotency_key: str | None = None
        self.has_concurrent_calls: bool = parent.has_concurrent_calls if parent else False
        self.feedback = ""
        self.model_uses: list[ModelUse] = []
        self.inherited: InheritedContext = parent.inherited if parent else NOTHING_INHERITED
        self.began_at: datetime | None = None
        self._thread: int | None = None

    @abstractmethod
    def call(self, step: Durable[..., T], args: Args, kwargs: Kwargs) -> T:
        """Run a step inside this scope."""

    @property
    @abstractmethod
    def has_pool_jobs(self) -> bool:
        """Whether jobs that this scope's code gave to a thread pool are unfinished."""

    @abstractmethod
    def await_pool_jobs(self) -> None:
        """Wait for the jobs that this scope's code gave to a thread pool."""

    @abstractmethod
    def prepare_for_coroutines(self) -> None:
        """Read what the scope's coroutines will need, so that no read blocks their event loop."""

    @abstractmethod
    async def await_coroutines(self) -> None:
        """Wait for the steps that this scope's coroutines have left running."""

    @property
    def task_id(self) -> str:
        return str(self.task.claim.id)

    @property
    def traceparent(self) -> str:
        """The W3C header that names the nearest attempt as the parent span."""
        claim, scope = self.task.claim, self
        while scope.began_at is None and scope._parent:
            scope = scope._parent
        place = (scope.path, scope.began_at) if scope.began_at else ()
        return str(
            trace_context.Parent(
                claim.trace_id,
                trace_context.span_id(claim.id, *place),
                trace_context.is_sampled(claim.traceparent),
            )
        )

    @property
    def subject(self) -> str | None:
        return self.task.claim.subject

    def activate(self) -> None:
        """Make this the scope of the code that runs next on this thread."""
        self.run_here()
        self.set_active()

    def set_active(self) -> None:
        """Make this the scope that calls from the present context belong to."""
        active_scope.set(cast(Scope, self))

    def run_here(self) -> None:
        """Make the calling thread this scope's own."""
        self._thread = threading.get_ident()

    def run_in_this_coroutine(self) -> None:
        """Make the running coroutine this scope's own."""
        self._coroutine = asyncio.current_task()

    def is_in_sequence(self) -> bool:
        """Whether the caller is this scope's own thread or coroutine, whose order is fixed."""
        if asyncio._get_running_loop() is None:
            return self._thread == threading.get_ident()
        return self._coroutine is not None and self._coroutine is asyncio.current_task()

    def enter(self, path: str, attempt: int) -> Self:
        """Return a new scope for one attempt of a step."""
        inner = self._nest(path, attempt)
        inner._in_step = True
        return inner

    def enter_step(
        self, path: str, attempt: int, inherited: InheritedContext, feedback: str
    ) -> Self:
        """Return a new scope for one attempt of an agent, a read-only tool or a model."""
        inner = self.enter(path, attempt)
        inner.inherited, inner.feedback = inherited, feedback
        return inner

    def detached(self, path: str) -> Self:
        """Return a scope for code that serves other tasks too. It is never revoked."""
        inner = type(self)(self.task, self.history, self.ledger, None, path)
        inner.idempotency_key = new_key()
        return inner

    def enter_effect(self, path: str, attempt: int, key: str) -> Self:
        """Return a new scope for a side effect or its hooks. Nothing in it is a step."""
        inner = self.enter(path, attempt)
        inner.idempotency_key = key
        return inner

    def as_attempt(self, started_at: datetime) -> Self:
        """For a `with` block: show the scope's step as in flight, and close the scope after it."""
        self.began_at = started_at
        self.task.in_flight[self.path] = (self.attempt, started_at)
        return self

    # `contextmanager` would add 2% to the work of a step.
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.task.in_flight.pop(self.path, None)
        self.task.last_step_at = time.monotonic()
        self.close()

    def branch(self, path: str) -> Self:
        """Return a new scope that can be stopped alone, and reports to this one."""
        inner = self._nest(path, self.attempt)
        inner.degraded_steps, inner.model_uses, inner.feedback = (
            self.degraded_steps,
            self.model_uses,
            self.feedback,
        )
        return inner

    def could_do_without(self, plan: FallbackPlan = NO_PLAN, path: str = "") -> bool:
        """Whether a fallback could answer now, without leaving an effect for a person to judge."""
        covered = (path if plan.covers_outages else "", self.inherited.degradable)
        return any(place and not self.ledger.begun_inside(place) for place in covered)

    def concurrent_branch(self) -> Self:
        """Return a new scope for one call, beside which this scope's code may go on."""
        inner = self.branch(self.path)
        inner.has_concurrent_calls = True
        return inner

    def restart_clock(self) -> None:
        super().restart_clock()
        if self.began_at and self.path in self.task.in_flight:
            self.began_at = now()
            self.task.in_flight[self.path] = (self.attempt, self.began_at)

    def holders(self) -> Iterator[WaitingScope]:
        yield from super().holders()
        threads = {scope._thread for scope in self.lineage()} - {None, threading.get_ident()}
        frames = current_frames() if threads else {threading.get_ident(): sys._getframe()}
        for scope in self.lineage():
            if scope.has_connection and scope._thread == threading.get_ident():
                host_project.close_unused_connections()
                scope.has_connection = host_project.has_open_connection()
            if scope.has_connection or holds_lock(frames.get(scope._thread or 0)):
                yield scope

    def seconds_left(self) -> float | None:
        """Return the seconds until the task's deadline or an enclosing step's timeout."""
        left = (self.task.seconds_left(), (ends := self.ends) and ends - time.monotonic())
        return min((seconds for seconds in left if seconds is not None), default=None)

    def degradation(self) -> str:
        """Say in a sentence which of this scope's steps failed or were degraded, if any."""
        if not self.degraded_steps:
            return ""
        others = len(self.degraded_steps) - 1
        return self.degraded_steps[min(self.degraded_steps)] + (
            f" (and {others:,} more)" if others else ""
        )

    def _nest(self, path: str, attempt: int) -> Self:
        if path.count("/") >= limits.STEP_NESTING:
            reason = f"Steps are nested more than {limits.STEP_NESTING} deep. Is it a recursion?"
            raise Abort(Cause.LOOP_LIMIT, reason, path)
        return type(self)(self.task, self.history, self.ledger, self, path, attempt)


class Call(NamedTuple):
    """One call of a step, with its caller's scope and the fallbacks that apply to it."""

    scope: StepScope
    step: Step[..., Any]
    path: str
    arguments: Arguments
    plan: FallbackPlan
