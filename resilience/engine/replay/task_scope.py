"""The engine's side of what users' code calls in a task: steps, `map`, `sleep`, `ask`, `saga`."""

from __future__ import annotations

import asyncio
import json
import logging
import math
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, NoReturn, TypeVar, cast

import greenback

from resilience import step_paths, value_notes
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
from resilience.db import host_project
from resilience.db.database import now
from resilience.db.records.events import NewEvent
from resilience.engine import human_input
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.effects import undo
from resilience.engine.event_loop import can_yield, on_thread
from resilience.engine.instrumentation.coroutines import Caller, job_of, job_on_this_thread
from resilience.engine.instrumentation.thread_pools import QUIET_SECONDS, PoolScope
from resilience.engine.replay import child_workflows, next_run
from resilience.engine.replay.agent_steps import run_step
from resilience.engine.replay.call_sites import CallSite
from resilience.engine.replay.effect_steps import run_effect
from resilience.engine.replay.fan_out import Branch, FanOut
from resilience.engine.replay.job_order import JobOrder
from resilience.engine.replay.kept_turns import Turn
from resilience.engine.replay.recorded_names import RecordedNames, details_of
from resilience.engine.replay.scheduler import Request, Scheduler
from resilience.engine.replay.scope_logs import ScopeLogs
from resilience.engine.replay.step_names import StepNames
from resilience.engine.signals import Hold, Unwind
from resilience.engine.state.held_locks import holds_lock
from resilience.engine.state.ledger import Saga, open_sagas
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import digest

T = TypeVar("T")

logger = logging.getLogger(__name__)

_WAKE_TIME = Codec(datetime, "The wake-up time")
_EMITTING = threading.Lock()


class TaskScope(PoolScope):
    """The scope that users' code sees. It names each call, and hands it to what runs it."""

    # The number of its last event, and a hash of all its events so far.
    _emitted: tuple[int, str] | None = None
    _logs: ScopeLogs | None = None

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._names = StepNames(self.path, self.history, self.task)
        self._recorded: dict[str, RecordedNames] = {}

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
        concurrent = not self._is_on_its_thread()
        self.has_concurrent_calls |= concurrent
        # Code that reads its jobs' results through shared state calls steps in no fixed order.
        if self._pool_jobs and self._pool_jobs.have_called_steps:
            concurrent = True
        return cast(T, self._perform(self._request_for(step, args, kwargs, concurrent=concurrent)))

    def call_async(
        self, step: Durable[..., T], args: Args, kwargs: Kwargs
    ) -> Coroutine[Any, Any, T]:
        if self.revoked and self._scheduler and self._scheduler.has_finished:
            logger.error(
                "Task %s did not run `%s`, because the code that started its coroutine had "
                "returned. Await the coroutine.",
                self.task_id,
                step.name,
            )
        self.check()
        return self._perform_async(self._request_for(step, args, kwargs, concurrent=True))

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
            return _dispatch(step, _bind(scope, step, (item,), shared), scope, path)

        def branches(group: str) -> list[Branch]:
            paths = self._names.for_items(group, [key for key, _ in items])
            return [
                (self.path, partial(run_item, path, item))
                for path, (_, item) in zip(paths, items, strict=True)
            ]

        return self._fan_out(step.name, branches, limit, collect=collect)

    def parallel(self, branches: Sequence[Callable[[], Any]], limit: int) -> list[Any]:
        def run_branch(function: Callable[[], Any], scope: StepScope) -> Any:
            scope.check()
            return self.task.run_workflow_code(function)

        def named(group: str) -> list[Branch]:
            paths = self._names.for_items(group, range(len(branches)))
            return [
                (path, partial(run_branch, function))
                for path, function in zip(paths, branches, strict=True)
            ]

        return self._fan_out("parallel", named, limit, collect=False)

    def sleep(self, seconds: float) -> None:
        def wait(scope: StepScope, path: str, details: str) -> None:
            # The time is recorded, not the duration: a replay may compute another duration.
            checkpoint = StepCheckpoint(scope, path, "sleep", "sleep", details=details)
            until = _recorded(checkpoint, lambda: now() + timedelta(seconds=seconds), _WAKE_TIME)
            scope.wait_until(until, "Sleeping.", path)

        self._perform(self._by_statement("sleep", wait, only_waits=True))

    def now(self) -> datetime:
        return now()

    def record(self, name: str, make: Callable[[], T], codec: Codec) -> T:
        def work(scope: StepScope, path: str, details: str) -> T:
            checkpoint = StepCheckpoint(scope, path, "value", name, details=details)
            return _recorded(checkpoint, make, codec)

        return cast(T, self._perform(self._by_statement(name, work)))

    def ask(self, inquiry: AskRequest) -> Any:
        work = partial(human_input.ask, inquiry=inquiry)
        return self._perform(self._by_statement("ask", work, only_waits=True))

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
        def end(work: Callable[[StepScope], None]) -> None:
            self.check()
            path = f"{block.path}/@end"
            self._perform(Request(path, None, lambda: path, lambda scope, _: work(scope)))

        block, outer = Saga(self._path_for(self._counted("saga", _no_work))), open_sagas.get()
        open_sagas.set((*outer, block))
        try:
            yield
        except Unwind:
            raise
        except BaseException:
            end(lambda scope: undo.abort_saga(scope, block))
            raise
        else:
            end(lambda scope: undo.complete_saga(scope, block, outermost=not outer))
        finally:
            open_sagas.set(outer)

    def continue_as_new(self, args: Args, kwargs: Kwargs) -> NoReturn:
        next_run.request(self, args, kwargs)

    def start_child(self, workflow: Workflow[..., Any], args: Args, kwargs: Kwargs) -> str:
        def start(scope: StepScope, path: str) -> str:
            return child_workflows.start_child(scope, workflow, path, arguments)

        arguments = workflow.contract.bind(args, kwargs)
        return cast(str, self._perform(self._counted(f"{workflow.name}.start", start)))

    def await_child(self, workflow: Workflow[..., T], task_id: str) -> T:
        def wait(scope: StepScope, path: str) -> Any:
            return child_workflows.await_child(scope, workflow, path, task_id)

        request = self._counted(f"{workflow.name}.result", wait, only_waits=True)
        return cast(T, self._perform(request))

    def degradations(self) -> list[Degradation]:
        return self.history.degradations()

    def caller_on(self, loop: asyncio.AbstractEventLoop) -> Caller | None:
        """Return the running coroutine, if `loop` is the one that runs this scope's own code."""
        if self.idempotency_key is not None or self.revoked:
            return None
        job = job_of(self)
        own = None if job else self._coroutine
        if own is None:
            is_own_loop = bool(job) or self._thread == threading.get_ident()
        else:
            is_own_loop = loop is own.get_loop() is asyncio._get_running_loop()
        task = asyncio.current_task(loop) if is_own_loop else None
        # A callback has no task, and neither has the code that is about to run the loop.
        if not is_own_loop or (task is None and loop.is_running()):
            return None
        scheduler = self._opened_logs().scheduler(job)
        scheduler.run_on(loop, own)
        if task is own:
            return scheduler.root
        caller: Caller | None = getattr(task, "caller", None)
        return caller if caller and caller.observer is scheduler else scheduler.unnamed

    def job_order(self) -> JobOrder | None:
        """Return the record of the calling thread's waits for jobs, if the scope follows it."""
        if self.idempotency_key or self.revoked or self.signal or not self._is_followed_thread():
            return None
        return self._opened_logs().job_order(job_of(self))

    def prepare_for_coroutines(self) -> None:
        if self.idempotency_key is None and Scheduler.has_log(self):
            self._opened_logs().scheduler()

    async def await_coroutines(self) -> None:
        if self._scheduler:
            await self._scheduler.finish()

    def close(self) -> None:
        if self._logs and not self.revoked:
            # A pass that can no longer write has been revoked, which its caller will notice.
            with suppress(Unwind):
                if self._scheduler and self.signal:
                    self.await_inner_steps()
                self._logs.flush()
        super().close()
        if self._logs:
            self._logs.look_again()

    def idle_after(self) -> float:
        return math.inf if self._logs and self._logs.is_busy else super().idle_after()

    def on_wait(self) -> None:
        if self._logs:
            self._logs.look_again()

    def own_timer(self) -> datetime | None:
        return self._logs.first_timer if self._logs else None

    def before_parking(self) -> None:
        if self._logs:
            self._logs.flush()

    def after_parking(self) -> None:
        if self._logs:
            self._logs.look_again(was_parked=True)

    @property
    def _scheduler(self) -> Scheduler | None:
        return self._logs.schedulers.get(None) if self._logs else None

    def _opened_logs(self) -> ScopeLogs:
        self._logs = self._logs or ScopeLogs(self, self._names, self._store_order)
        return self._logs

    def _store_order(self) -> None:
        """Store all that a step may depend on. A pool's job depends on what its submitter saw."""
        if self.pool_job and self._parent:
            self._parent._store_order()
        if self._logs:
            self._logs.flush()

    def _is_followed_thread(self) -> bool:
        """Whether the caller is the scope's own thread or a coroutine's job, and no coroutine."""
        return self._is_on_its_thread() or (bool(job_of(self)) and not asyncio._get_running_loop())

    def _is_on_its_thread(self) -> bool:
        """Whether the caller is neither a coroutine, nor a thread that users' code started."""
        return self._thread == threading.get_ident() and asyncio._get_running_loop() is None

    def _request_for(
        self, step: Durable[..., Any], args: Args, kwargs: Kwargs, *, concurrent: bool
    ) -> Request:
        arguments = _bind(self, step, args, kwargs)
        new_path = partial(self._names.for_call, step, arguments, concurrent=concurrent)
        work = partial(_dispatch, step, arguments)
        if step.step_key is None:
            alone = partial(new_path, alone=True)
            known_by = cast(Turn, step).identity.conversation_hash if step.kind == "model" else ""
            return Request(step.name, known_by or arguments.hash, new_path, work, path_alone=alone)
        return Request(step_paths.keyed(step.name, step.step_key), None, new_path, work)

    def _counted(
        self, name: str, work: Callable[[StepScope, str], Any], *, only_waits: bool = False
    ) -> Request:
        self.check()
        return Request(name, "", partial(self._names.counted, name), work, only_waits)

    def _by_statement(
        self, name: str, work: Callable[[StepScope, str, str], Any], *, only_waits: bool = False
    ) -> Request:
        """Return a call that is known by the statement that makes it. `work` stores that."""

        def run(scope: StepScope, path: str) -> Any:
            names.check(path, site)
            return work(scope, path, details_of(site))

        self.check()
        site = CallSite.here()
        names = self._recorded.get(name) or self._recorded.setdefault(
            name, RecordedNames(self, name, self._names)
        )
        # The order log could not find a job's call again once its statement was edited.
        known_by = "" if job_on_this_thread() else digest(site.text)
        new_path, may_take = partial(names.take, site), partial(names.may_take, site)
        return Request(name, known_by, new_path, run, only_waits, may_take=may_take)

    def _fan_out(
        self, name: str, branches: Callable[[str], list[Branch]], limit: int, *, collect: bool
    ) -> list[Any]:
        def run(scope: StepScope, group: str) -> list[Any]:
            return FanOut(scope, named_once(group), limit).run(collect=collect)

        self.check()
        # A call that has waited beside other coroutines is run again.
        named_once = cache(branches)
        request = Request(f"{name}[]", "", partial(self._names.for_group, name), run)
        return cast(list[Any], self._perform(request))

    def _caller(self) -> Caller | None:
        """Return the coroutine that is calling, or the job that one has given to this thread."""
        loop = asyncio._get_running_loop()
        return (loop and self.caller_on(loop)) or job_on_this_thread()

    def _path_for(self, request: Request) -> str:
        if (caller := self._caller()) and caller.observer.scope is self:
            return cast(Scheduler, caller.observer).path_for(caller, request)
        return request.new_path()

    def _perform(self, request: Request) -> Any:
        """Make a call from code that does not `await` it."""
        if can_yield():
            return greenback.await_(self._perform_async(_noting_locks(request)))
        return self._perform_here(request, self._path_for(request))

    def _perform_here(self, request: Request, path: str) -> Any:
        work = request.work
        if self.pool_job:
            work = self.pool_job.counting(work)
        if job := job_on_this_thread():
            work = job.counting(work)
        is_own_thread = self._is_on_its_thread()

        def run(scope: StepScope) -> Any:
            if self._logs or self.pool_job:
                job_order = self._logs and self._logs.job_orders.get(job_of(self))
                if job_order and self._is_followed_thread():
                    job_order.flush()
                self._store_order()
            return work(scope, path)

        try:
            if is_own_thread and not (self.pool_job or self._pool_jobs):
                self.has_connection = (
                    host_project.has_a_host() and host_project.has_open_connection()
                )
                return self.run_call(partial(run, self))
            # A scope of its own shows the other threads whether this call is running or waiting.
            with closing(self.branch(self.path)) as branch:
                with self.waits.claimed(branch):
                    branch.run_here()
                branch.has_connection = (
                    host_project.has_a_host() and host_project.has_open_connection()
                )
                branch.quiet_seconds = QUIET_SECONDS
                # The threads that run a loop's jobs serve other tasks too.
                branch.holder = self if job else None
                return branch.run_call(partial(run, branch))
        except Unwind as signal:
            self.remember(signal)
            raise

    async def _perform_async(self, request: Request) -> Any:
        self.check()
        if (caller := self.caller_on(asyncio.get_running_loop())) is None:
            # The loop runs on another thread, whose order this scope cannot follow.
            self.has_concurrent_calls = True
            return await on_thread(partial(self._perform_here, request, self._path_for(request)))
        if self.pool_job:
            request = request._replace(work=self.pool_job.counting(request.work))
        return await cast(Scheduler, caller.observer).call(caller, _noting_locks(request))


def _noting_locks(request: Request) -> Request:
    """Note now whether a coroutine holds a lock, since its stack is gone once it awaits."""
    return request._replace(is_inside_lock=True) if holds_lock(sys._getframe()) else request


def _no_work(scope: StepScope, path: str) -> None:
    pass


def _recorded(checkpoint: StepCheckpoint, make: Callable[[], T], codec: Codec) -> T:
    saved = checkpoint.replay(codec)
    return cast(T, checkpoint.save(codec.encode(make())) if saved is None else saved.value)


def _bind(scope: StepScope, step: Durable[..., Any], args: Args, kwargs: Kwargs) -> Arguments:
    arguments = step.contract.bind(args, kwargs, scope.task.values.growing)
    return step.comparable(arguments) if isinstance(step, Tool) else arguments


def _dispatch(step: Durable[..., Any], arguments: Arguments, scope: StepScope, path: str) -> Any:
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
    if found := field_annotations.find_holding_value(schema, value_notes.plain_json(output)):
        value = json.dumps(found.value, ensure_ascii=False)
        raise Hold(
            f"In the output of `{path}`, {field_name(found.place)} is {value}. "
            "The task goes on once someone edits that.",
            path,
        )
