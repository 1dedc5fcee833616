"""The engine's side of what users' code calls in a task: steps, `map`, `sleep`, `ask`, `saga`."""

from __future__ import annotations

import asyncio
import json
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar, cast

import greenback

from resilience.authoring import field_annotations
from resilience.authoring.contracts import Arguments
from resilience.authoring.control_flow import AskRequest
from resilience.authoring.definitions import Durable
from resilience.authoring.degradations import Degradation
from resilience.authoring.runtime import Args, Kwargs
from resilience.authoring.steps import Agent, Step
from resilience.authoring.tools import Tool
from resilience.authoring.values import Codec, field_name
from resilience.authoring.workflows import Workflow
from resilience.db.database import now
from resilience.db.records.events import NewEvent
from resilience.engine import human_input
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.effects import undo
from resilience.engine.event_loop import can_yield, on_thread
from resilience.engine.instrumentation.thread_pools import PoolScope
from resilience.engine.replay import child_workflows
from resilience.engine.replay.agent_steps import run_step
from resilience.engine.replay.effect_steps import run_effect
from resilience.engine.replay.fan_out import Branch, FanOut
from resilience.engine.replay.step_names import StepNames
from resilience.engine.signals import Hold, Unwind
from resilience.engine.state.ledger import Saga, open_sagas
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import digest

T = TypeVar("T")

_WAKE_TIME = Codec(datetime, "The wake-up time")
_EMITTING = threading.Lock()


class TaskScope(PoolScope):
    """The scope that users' code sees. It names each call, and hands it to what runs it."""

    # The number of its last event, and a hash of all its events so far.
    _emitted: tuple[int, str] | None = None

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._names = StepNames(self.path, self.history)

    @property
    def trace_id(self) -> str:
        return self.task.claim.trace_id

    @property
    def model(self) -> str:
        return self.inherited.plan.model

    @property
    def wanted_fields(self) -> frozenset[str] | None:
        return self.inherited.plan.wanted_fields

    def call(self, step: Durable[..., T], args: Args, kwargs: Kwargs) -> T:
        self.check()
        arguments, concurrent = _bind(step, args, kwargs), self._runs_elsewhere()
        self.has_concurrent_calls |= concurrent
        # Code that reads its jobs as they finish calls its own steps in no fixed order.
        if self._pool_jobs and self._pool_jobs.have_called_steps:
            concurrent = True
        path = self._names.for_call(step, arguments, concurrent=concurrent)
        return cast(T, self._perform(lambda scope: _dispatch(scope, step, path, arguments), path))

    def call_async(
        self, step: Durable[..., T], args: Args, kwargs: Kwargs
    ) -> Coroutine[Any, Any, T]:
        self.check()
        arguments = _bind(step, args, kwargs)
        path = self._names.for_call(step, arguments, concurrent=True)
        return self._perform_async(
            lambda scope: cast(T, _dispatch(scope, step, path, arguments)), path
        )

    def map(
        self,
        step: Durable[..., Any],
        items: Sequence[tuple[str | int, Any]],
        shared: Kwargs,
        limit: int,
        collect: bool,
    ) -> list[Any]:
        def run_item(path: str, item: Any, scope: StepScope) -> Any:
            scope.check()
            return _dispatch(scope, step, path, _bind(step, (item,), shared))

        self.check()
        paths = self._names.for_group(step.name, [key for key, _ in items])
        branches: list[Branch] = [
            (self.path, partial(run_item, path, item))
            for path, (_, item) in zip(paths, items, strict=True)
        ]
        return self._perform(lambda scope: FanOut(scope, branches, limit).run(collect=collect))

    def parallel(self, branches: Sequence[Callable[[], Any]], limit: int) -> list[Any]:
        def run_branch(function: Callable[[], Any], scope: StepScope) -> Any:
            scope.check()
            return self.task.run_workflow_code(function)

        self.check()
        paths = self._names.for_group("parallel", range(len(branches)))
        named: list[Branch] = [
            (path, partial(run_branch, function))
            for path, function in zip(paths, branches, strict=True)
        ]
        return self._perform(lambda scope: FanOut(scope, named, limit).run(collect=False))

    def sleep(self, seconds: float) -> None:
        def wait(scope: StepScope) -> None:
            # The time is recorded, not the duration: a replay may compute another duration.
            checkpoint = StepCheckpoint(scope, path, "sleep", "sleep")
            until = _recorded(checkpoint, lambda: now() + timedelta(seconds=seconds), _WAKE_TIME)
            scope.wait_until(until, "Sleeping.", path)

        path = self._next("sleep")
        self._perform(wait)

    def now(self) -> datetime:
        return now()

    def record(self, name: str, make: Callable[[], T], codec: Codec) -> T:
        path = self._next(name)
        return self._perform(
            lambda scope: _recorded(StepCheckpoint(scope, path, "value", name), make, codec)
        )

    def ask(self, inquiry: AskRequest) -> Any:
        path = self._next("ask")
        return self._perform(lambda scope: human_input.ask(scope, path, inquiry))

    def emit(self, text: str) -> None:
        # No signal, which would cut a side effect off in the middle.
        if self.revoked:
            return
        with _EMITTING:
            before = self.history.latest.get(self.path)
            place = (
                f"{self.path} {before and before.revision} {self.attempt} {self.idempotency_key}"
            )
            number, mark = self._emitted or (-1, place)
            self._emitted = number, mark = number + 1, digest(f"{mark} {text}")
            self.task.emit(NewEvent(self.path, self.attempt, number, mark, text, now()))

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
            self._perform(lambda scope: undo.abort_saga(scope, block))
            raise
        else:
            self.check()
            self._perform(lambda scope: undo.complete_saga(scope, block, outermost=not outer))
        finally:
            open_sagas.set(outer)

    def start_child(self, workflow: Workflow[..., Any], args: Args, kwargs: Kwargs) -> str:
        arguments = workflow.contract.bind(args, kwargs)
        path = self._next(f"{workflow.name}.start")
        return self._perform(
            lambda scope: child_workflows.start_child(scope, workflow, path, arguments)
        )

    def await_child(self, workflow: Workflow[..., T], task_id: str) -> T:
        path = self._next(f"{workflow.name}.result")
        return cast(
            T, self._perform(lambda s: child_workflows.await_child(s, workflow, path, task_id))
        )

    def degradations(self) -> list[Degradation]:
        return self.history.degradations()

    def _next(self, name: str) -> str:
        self.check()
        return self._names.counted(name)

    def _runs_elsewhere(self) -> bool:
        """Whether the caller is a coroutine, or a thread that users' code started."""
        return self._thread != threading.get_ident() or asyncio._get_running_loop() is not None

    def _perform(self, work: Callable[[StepScope], T], path: str = "") -> T:
        if can_yield():
            return greenback.await_(self._perform_async(work, path))
        if self.pool_job:
            work = self.pool_job.counting(work)
        try:
            return work(self)
        except Unwind as signal:
            self.remember(signal)
            raise

    async def _perform_async(self, work: Callable[[StepScope], T], path: str) -> T:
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
                self.ledger.release(self, path)
            raise


def _recorded(checkpoint: StepCheckpoint, make: Callable[[], T], codec: Codec) -> T:
    saved = checkpoint.replay(codec)
    return cast(T, checkpoint.save(codec.encode(make())) if saved is None else saved.value)


def _bind(step: Durable[..., Any], args: Args, kwargs: Kwargs) -> Arguments:
    arguments = step.contract.bind(args, kwargs)
    return step.comparable(arguments) if isinstance(step, Tool) else arguments


def _dispatch(scope: StepScope, step: Durable[..., Any], path: str, arguments: Arguments) -> Any:
    """Run a call by its kind: as attempts, through the ledger, or as a child task."""
    if isinstance(step, Tool) and not step.read_only:
        return run_effect(scope, step, path, arguments)
    if not isinstance(step, Step):
        return child_workflows.call_child(scope, cast(Workflow[..., Any], step), path, arguments)
    output = run_step(scope, step, path, arguments)
    if schema := step.contract.holding_schema:
        _hold_if_marked(schema, path, output.text)
    if (
        isinstance(step, Agent)
        and not step.ladder_model
        and (step.review(output.value) if callable(step.review) else step.review)
    ):
        human_input.review(scope, step, path, output)
    return output.value


def _hold_if_marked(schema: field_annotations.Schema, path: str, output: str) -> None:
    if found := field_annotations.find_holding_value(schema, json.loads(output)):
        value = json.dumps(found.value, ensure_ascii=False)
        raise Hold(
            f"In the output of `{path}`, {field_name(found.place)} is {value}. "
            "The task goes on once someone edits that.",
            path,
        )
