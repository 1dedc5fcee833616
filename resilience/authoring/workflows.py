"""`@workflow`, the options for starting a task, and the handle of a started task."""

from __future__ import annotations

import copy
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypedDict, Unpack, overload

from resilience import limits
from resilience.authoring.definitions import ClassMethod, Durable, Method, P, R, R_co, Rest, define
from resilience.authoring.degradations import Degradation
from resilience.authoring.functions.awaitables import WithAio
from resilience.authoring.retries import Budget
from resilience.authoring.runtime import Args, Kwargs, Runtime, runtime, step_scope
from resilience.authoring.sent_requests import note_write
from resilience.authoring.values import Codec
from resilience.errors import UsageError
from resilience.trace_context import Parent, parse_parent
from resilience.validation import Duration, check_count, check_label, check_name, check_seconds

_STATUS = Codec(str, "A task's status")
DEFAULT_QUEUE = "default"


class _Result(Protocol[R_co]):
    def __call__(self, timeout: Duration | None = None) -> R_co: ...
    def aio(self, timeout: Duration | None = None) -> Coroutine[Any, Any, R_co]: ...


class TaskHandle(Generic[R]):
    """A reference to a task, with which you wait for its result or control it.

    Get one from `workflow.start(...)` or `workflow.task(id)`. `id` is the task's id.
    """

    def __init__(self, workflow: Workflow[..., R], task_id: str) -> None:
        self._workflow = workflow
        self.id = task_id

    def __repr__(self) -> str:
        return f"<task {self.id} of {self._workflow.name}>"

    def status(self) -> str:
        """Return the task's status.

        It is `queued`, `running`, `waiting`, `held`, `succeeded`, `failed` or `cancelled`.
        """
        if scope := step_scope():
            return scope.record("status", lambda: runtime().status(self.id), _STATUS)
        return runtime().status(self.id)

    @property
    def result(self) -> _Result[R]:
        """Wait for the task to finish, and return its output: `result(timeout=None)`.

        Raises `TaskFailed`, `TaskHeld` or `TaskCancelled` if the task has that status,
        `ResultTimeout` if `timeout` ends first, and `NoWorker` if no worker serves the workflow.
        Inside another task, the wait survives restarts and cannot have a timeout.
        In a coroutine, write `await handle.result.aio()`.
        """
        return WithAio(self._result)

    def _result(self, timeout: Duration | None = None) -> R:
        if scope := step_scope():
            if timeout is not None:
                raise UsageError(
                    "Inside a task, `result` waits durably and takes no timeout. "
                    "Start the child with .options(deadline=...) instead."
                )
            return scope.await_child(self._workflow, self.id)
        seconds = None if timeout is None else check_seconds("timeout", timeout, allow_zero=True)
        return runtime().result(self._workflow, self.id, seconds)

    def degradations(self) -> list[Degradation]:
        """Return a record of each step that a fallback answered, with the rule and the cause."""
        return self._outside("degradations").degradations(self.id)

    def redo(self, reason: str = "") -> None:
        """Run the task's degraded steps again, and each later step whose input then changes."""
        self._outside("redo").redo(self.id, reason)

    def pause(self, reason: str = "") -> None:
        """Hold the task as soon as its running steps have finished."""
        self._outside("pause").pause(self.id, reason)

    def resume(self, reason: str = "") -> None:
        """Continue a held or failed task. Its finished steps do not run again."""
        self._outside("resume").resume(self.id, reason)

    def cancel(self, reason: str = "") -> None:
        """Cancel the task and its child tasks. A cancelled task cannot be resumed."""
        self._outside("cancel").cancel(self.id, reason)

    def roll_back(self, reason: str = "") -> None:
        """Undo the side effects of a failed or cancelled task, the latest first."""
        self._outside("roll_back").roll_back(self.id, reason)

    def _outside(self, action: str) -> Runtime:
        if step_scope():
            raise UsageError(
                f"`{action}` cannot be called inside a task: a replay would repeat it."
            )
        return runtime()


@dataclass(frozen=True, slots=True)
class StartOptions:
    """The validated options for starting one task. `Workflow.options` describes them."""

    key: str | None = None
    subject: str | None = None
    concurrency_key: str | None = None
    priority: int | None = None
    delay: float = 0.0
    deadline: float | None = None
    traceparent: Parent | None = None

    def with_changes(self, **given: Any) -> StartOptions:
        """Return a copy with the given options validated and set. None changes nothing."""
        checks: dict[str, Callable[[Any], Any]] = {
            "key": lambda value: check_label("key", value),
            "subject": lambda value: check_label("subject", value),
            "concurrency_key": lambda value: check_label("concurrency key", value),
            "priority": lambda n: check_count("priority", n, -limits.PRIORITY, limits.PRIORITY),
            "delay": lambda value: check_seconds("delay", value, allow_zero=True),
            "deadline": lambda value: check_seconds("deadline", value),
            "traceparent": parse_parent,
        }
        return replace(self, **{k: checks[k](v) for k, v in given.items() if v is not None})


class WorkflowOptions(TypedDict, total=False):
    """The keyword options of `@workflow`."""

    name: str
    version: str
    team: str
    queue: str
    deadline: Duration | None
    max_steps: int
    saga: bool
    budget: Budget
    resume_after: Duration | Sequence[Duration]


class Workflow(Durable[P, R]):
    """A function that is decorated with `@workflow`. Use `run` or `start` to create a task."""

    kind = "workflow"
    # Whether this workflow refreshes a degraded result. If so, it uses no fallback or side effect.
    is_refresh = False

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        version: str = "1",
        team: str | None = None,
        queue: str = DEFAULT_QUEUE,
        deadline: Duration | None = None,
        max_steps: int = limits.STEPS_PER_TASK,
        saga: bool = False,
        budget: Budget | None = None,
        resume_after: Duration | Sequence[Duration] = (),
    ) -> None:
        super().__init__(function, name, version, schema_version=1, team=team)
        self.queue = check_name(queue)
        self.max_steps = check_count("max_steps", max_steps, 1, 1_000_000)
        self.is_saga = saga
        self.budget = budget or Budget()
        delays = resume_after if isinstance(resume_after, Sequence) else [resume_after]
        self.resume_after = [check_seconds("delay of a resume", delay) for delay in delays]
        self.start_options = StartOptions().with_changes(deadline=deadline)

    def options(
        self,
        *,
        key: str | None = None,
        subject: str | None = None,
        concurrency_key: str | None = None,
        priority: int | None = None,
        delay: Duration | None = None,
        deadline: Duration | None = None,
        traceparent: str | None = None,
    ) -> Self:
        """Return a copy of the workflow with options for the task that `run` or `start` creates.

            handle = refund.options(key="order-17", subject="customer-4").start(order)

        - `key`: prevents duplicates. A start with the same key and input finds the existing task,
          and a start with another input raises `KeyConflict`.
        - `subject`: the person or thing that the task is about, for search and erasure.
        - `concurrency_key`: tasks with the same concurrency key run one after another.
        - `priority`: workers take tasks with a higher priority first. The default is 0.
        - `delay`: how long the task waits before it is queued.
        - `deadline`: the task fails if it has not ended this long after it was due to start.
        - `traceparent`: the W3C header of the trace that the task continues.
        """
        changed = copy.copy(self)
        changed.start_options = self.start_options.with_changes(
            key=key,
            subject=subject,
            concurrency_key=concurrency_key,
            priority=priority,
            delay=delay,
            deadline=deadline,
            traceparent=traceparent,
        )
        return changed

    @property
    def run(self) -> WithAio[P, R]:
        """Run the workflow as a task in this process, and return its output.

        Inside a task, this runs a child task and waits for it. In a coroutine, write
        `await workflow.run.aio(...)`.
        """
        return WithAio(self._run)

    @property
    def start(self) -> WithAio[P, TaskHandle[R]]:
        """Queue a task for the workers, and return its handle at once.

        Inside a task, this starts a child task. In a coroutine, write
        `await workflow.start.aio(...)`.
        """
        return WithAio(self._start)

    def _run(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(args, kwargs)

    def _start(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[R]:
        if scope := step_scope():
            return self.task(scope.start_child(self, args, kwargs))
        self._note_start()
        return self.task(runtime().start(self, args, kwargs))

    def task(self, task_id: str | int) -> TaskHandle[R]:
        """Return the handle of a task that was started earlier."""
        return TaskHandle(self, str(task_id))

    def _call_outside(self, args: Args, kwargs: Kwargs) -> R:
        self._note_start()
        return runtime().run(self, args, kwargs)

    async def _call_outside_async(self, args: Args, kwargs: Kwargs) -> R:
        return await self.run.aio(*args, **kwargs)

    def _note_start(self) -> None:
        """Count a start inside a side effect as a write, unless a key makes it safe to repeat."""
        if self.start_options.key is None:
            note_write()

    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __get__(self: ClassMethod[Rest, R], instance: Any, owner: Any) -> Workflow[Rest, R]: ...
        @overload
        def __get__(self, instance: None, owner: Any) -> Self: ...
        @overload
        def __get__(self: Method[Rest, R], instance: Any, owner: Any) -> Workflow[Rest, R]: ...
        @overload
        def __get__(self, instance: Any, owner: Any) -> Self: ...
        def __get__(self, instance: Any, owner: Any) -> Any: ...


class WorkflowDecorator(Protocol):
    """The decorator that `workflow(...)` returns when it is given options."""

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Workflow[P, R]: ...


@overload
def workflow(function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...
@overload
def workflow(function: Callable[P, R], /) -> Workflow[P, R]: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> WorkflowDecorator: ...
def workflow(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a typed function a workflow, which calls agents and tools and survives failures.

        @workflow
        def refund(order_id: str) -> Receipt:
            return pay(order_id, price(find_order(order_id)))

    `refund.run(...)` runs a task in this process, and `refund.start(...)` queues one for the
    workers. Whenever the task resumes, the function runs again from the top, and finished steps
    return their checkpoints. So put slow or unrepeatable work in agents and tools, and get the time
    and random ids from `current()`. The function may be an `async def`.

    - `queue`: the queue from which workers take its tasks.
    - `deadline`: the default time limit for each task.
    - `budget`: the limits on a whole task's attempts, time, tokens and cost.
    - `resume_after`: the delays after which a task that failed for a temporary reason resumes by
      itself.
    - `saga`: whether to undo a task's side effects if it fails or is cancelled.
    - `max_steps`: the most steps in one task. The default is 50,000.
    - `name`, `version`, `team`: as for `agent`.
    """
    return define(Workflow, function, options)
