"""The handle that `start` returns."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypedDict, Unpack, overload

from resilience import limits
from resilience.authoring.degradations import Degradation
from resilience.authoring.durable import Durable, P, R, define
from resilience.authoring.retries import Budget
from resilience.authoring.runtime import Args, Kwargs, Runtime, runtime, step_scope
from resilience.authoring.sent_requests import note_write
from resilience.authoring.values import Codec
from resilience.errors import UsageError
from resilience.trace_context import Parent, parse_parent
from resilience.validation import Duration, check_count, check_label, check_name, check_seconds

_STATUS = Codec(str, "A task's status")


class TaskHandle(Generic[R]):
    def __init__(self, workflow: Workflow[..., R], task_id: str) -> None:
        self._workflow = workflow
        self.id = task_id

    def __repr__(self) -> str:
        return f"<task {self.id} of {self._workflow.name}>"

    def status(self) -> str:
        if scope := step_scope():
            return scope.record("status", lambda: runtime().status(self.id), _STATUS)
        return runtime().status(self.id)

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the output. Raises a `TaskError` that says why there is none."""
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
        """Which of its results came from a fallback, by which rule, and why."""
        return self._outside("degradations").degradations(self.id)

    def redo(self, reason: str = "") -> None:
        """Run its degraded steps again, and whatever then gets a new input."""
        self._outside("redo").redo(self.id, reason)

    def pause(self, reason: str = "") -> None:
        """Hold the task once the steps in flight have finished."""
        self._outside("pause").pause(self.id, reason)

    def resume(self, reason: str = "") -> None:
        self._outside("resume").resume(self.id, reason)

    def cancel(self, reason: str = "") -> None:
        """End the task and its children for good."""
        self._outside("cancel").cancel(self.id, reason)

    def roll_back(self, reason: str = "") -> None:
        """Undo the effects of a failed or cancelled task, the latest first."""
        self._outside("roll_back").roll_back(self.id, reason)

    def _outside(self, action: str) -> Runtime:
        if step_scope():
            raise UsageError(
                f"`{action}` cannot be called inside a task: a replay would repeat it."
            )
        return runtime()


DEFAULT_QUEUE = "default"


@dataclass(frozen=True, slots=True)
class StartOptions:
    key: str | None = None
    subject: str | None = None
    concurrency_key: str | None = None
    priority: int | None = None
    delay: float = 0.0
    deadline: float | None = None
    traceparent: Parent | None = None

    def with_changes(self, **given: Any) -> StartOptions:
        """A checked copy. `None` leaves an option as it is."""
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
    kind = "workflow"
    # It fetches a fresh value for a degraded one: with no fallback, and no side effect.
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
        if self.is_async:
            raise UsageError(
                f"Workflow `{self.name}` must be a plain `def`. It can call `async def` agents "
                "without `await`, and run them together with `parallel` or `map`."
            )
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
        """The same workflow, with options for the task that `run` or `start` creates."""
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

    def run(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run durably in this process and return the output. Inside a task, run a child."""
        return self._call(args, kwargs)

    def start(self, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[R]:
        """Queue a task for the workers, and return at once."""
        if scope := step_scope():
            return self.task(scope.start_child(self, args, kwargs))
        self._note_start()
        return self.task(runtime().start(self, args, kwargs))

    def task(self, task_id: str | int) -> TaskHandle[R]:
        """The handle of a task that was started earlier."""
        return TaskHandle(self, str(task_id))

    def _call_outside(self, args: Args, kwargs: Kwargs) -> R:
        self._note_start()
        return runtime().run(self, args, kwargs)

    def _note_start(self) -> None:
        """A side effect that starts a task has done something, unless a key makes that harmless."""
        if self.start_options.key is None:
            note_write()


class WorkflowDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Workflow[P, R]: ...


@overload
def workflow(function: Callable[P, R], /) -> Workflow[P, R]: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> WorkflowDecorator: ...
def workflow(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a workflow. It is replayed from the top whenever its task resumes."""
    return define(Workflow, function, options)
