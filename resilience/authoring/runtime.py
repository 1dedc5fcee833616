"""The interfaces through which the authoring API calls the engine, inside and outside a task."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from resilience.errors import UsageError

if TYPE_CHECKING:
    from resilience.authoring.control_flow import AskRequest
    from resilience.authoring.definitions import Durable
    from resilience.authoring.degradations import Degradation
    from resilience.authoring.values import Codec
    from resilience.authoring.workflows import Workflow

T = TypeVar("T")
Args = tuple[Any, ...]
Kwargs = Mapping[str, Any]


@dataclass
class ModelUse:
    """The usage record of one request to a model. The counts are filled in if it answers."""

    name: str
    provider: str
    # The requested model, until the answer names the model that was really used.
    model: str
    prompt_hash: str
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


class Scope(Protocol):
    """The engine, as code in a running task sees it.

    A scope belongs to the task's workflow function, to a branch, or to one attempt of a step.
    """

    path: str
    attempt: int
    revoked: bool
    # Set in a side effect, its guard and its lookup. Nothing called there is a step.
    idempotency_key: str | None
    # Why the previous output was rejected, if that is the reason for this attempt.
    feedback: str
    # The calls to models that this attempt has made.
    model_uses: list[ModelUse]

    @property
    def task_id(self) -> str: ...
    @property
    def trace_id(self) -> str: ...
    @property
    def traceparent(self) -> str: ...
    @property
    def subject(self) -> str | None: ...

    @property
    def model(self) -> str: ...
    @property
    def wanted_fields(self) -> frozenset[str] | None: ...

    def degradations(self) -> list[Degradation]: ...
    def call(self, step: Durable[..., T], args: Args, kwargs: Kwargs) -> T: ...
    def call_async(
        self, step: Durable[..., T], args: Args, kwargs: Kwargs
    ) -> Coroutine[Any, Any, T]: ...
    def map(
        self,
        step: Durable[..., Any],
        items: Sequence[tuple[str | int, Any]],
        shared: Kwargs,
        limit: int,
        collect: bool,
    ) -> list[Any]: ...
    def parallel(self, branches: Sequence[Callable[[], Any]], limit: int) -> list[Any]: ...
    def sleep(self, seconds: float) -> None: ...
    def now(self) -> datetime: ...
    def record(self, name: str, make: Callable[[], T], codec: Codec) -> T:
        """Return `make()`, and save the value so that a replay returns the same one."""

    def ask(self, inquiry: AskRequest) -> Any: ...
    def emit(self, text: str) -> None: ...
    def saga(self) -> AbstractContextManager[None]: ...
    def continue_as_new(self, args: Args, kwargs: Kwargs) -> NoReturn: ...
    def start_child(self, workflow: Workflow[..., Any], args: Args, kwargs: Kwargs) -> str: ...
    def await_child(self, workflow: Workflow[..., T], task_id: str) -> T: ...


class Runtime(Protocol):
    """The operations on tasks and files that code can use from outside a task."""

    def start(self, workflow: Workflow[..., Any], args: Args, kwargs: Kwargs) -> str: ...
    def run(self, workflow: Workflow[..., T], args: Args, kwargs: Kwargs) -> T: ...
    def status(self, task_id: str) -> str: ...
    def result(self, workflow: Workflow[..., T], task_id: str, timeout: float | None) -> T: ...
    def degradations(self, task_id: str) -> list[Degradation]: ...
    def redo(self, task_id: str, reason: str) -> None: ...
    def entity_state(self, entity: str) -> str | None: ...
    def fingerprint(self, text: str) -> str:
        """Return a hash of the text, against which nobody without the keys can test a guess."""

    def put_file(self, content: bytes, task_id: str | None) -> str: ...
    def read_file(self, digest: str) -> bytes: ...
    def roll_back(self, task_id: str, reason: str) -> None: ...
    def pause(self, task_id: str, reason: str) -> None: ...
    def resume(self, task_id: str, reason: str) -> None: ...
    def cancel(self, task_id: str, reason: str) -> None: ...


active_scope: ContextVar[Scope | None] = ContextVar("resilience_scope", default=None)
# Set in a thread or process that a task's code started, where no step can run. It raises the error.
step_refusal: ContextVar[Callable[[], NoReturn] | None] = ContextVar(
    "resilience_step_refusal", default=None
)

_provider: Callable[[], Runtime]


def step_scope() -> Scope | None:
    """Return the scope in which a call would be a step.

    Return None outside a task, and inside a side effect.
    """
    if scope := active_scope.get():
        return scope if scope.idempotency_key is None else None
    if refuse := step_refusal.get():
        refuse()
    return None


def run_refusing_steps(reason: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a function, and make any step inside it raise `UsageError(reason)`.

    This runs in a process that a task started. It is in this module so that the process does not
    import Django.
    """

    def refuse() -> NoReturn:
        raise UsageError(reason)

    token = step_refusal.set(refuse)
    try:
        return function(*args, **kwargs)
    finally:
        step_refusal.reset(token)


def provide_runtime(provider: Callable[[], Runtime]) -> None:
    """Set the function from which `runtime()` gets the `Runtime`."""
    global _provider
    _provider = provider


def runtime() -> Runtime:
    """Return the `Runtime`. The first call opens the database."""
    return _provider()
