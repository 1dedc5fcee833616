"""`@agent` and `@tool`: functions whose every finished call is a checkpoint."""

import asyncio
import copy
from collections.abc import Callable, Coroutine
from typing import Any, Literal, Protocol, Self, TypedDict, Unpack, cast, overload

from resilience.authoring.durable import Durable, P, R
from resilience.authoring.registry import registry
from resilience.authoring.runtime import Args, Kwargs
from resilience.policy.checks import Duration, check_count, check_role, check_seconds
from resilience.policy.retries import Backoff, Budget

DEFAULT_TIMEOUT = 600.0


class StepOptions(TypedDict, total=False):
    name: str
    version: str
    schema_version: int
    timeout: Duration | None
    attempts: int
    backoff: Backoff


class Step(Durable[P, R]):
    """A function that the engine attempts, with a timeout and a budget of retries."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        version: str = "1",
        schema_version: int = 1,
        timeout: Duration | None = DEFAULT_TIMEOUT,
        attempts: int = 3,
        backoff: Backoff | None = None,
    ) -> None:
        super().__init__(function, name, version, schema_version)
        self.timeout = None if timeout is None else check_seconds("timeout", timeout)
        self.budget = Budget(check_count("attempts", attempts, 1, 10_000), backoff or Backoff())

    def options(self, *, key: str | int) -> Self:
        """Name the step `name[key]`, in place of its count within its parent."""
        keyed = copy.copy(self)
        keyed.step_key = key
        return keyed

    def _call_outside(self, args: Args, kwargs: Kwargs) -> R:
        result = self.function(*args, **kwargs)
        return cast(R, asyncio.run(result) if self.is_async else result)

    async def _call_outside_async(self, args: Args, kwargs: Kwargs) -> R:
        if self.is_async:
            return cast(R, await self.function(*args, **kwargs))
        return await super()._call_outside_async(args, kwargs)


class AgentOptions(StepOptions, total=False):
    review: bool | Callable[[Any], bool]
    reviewer: Literal["operator", "admin"]


class Agent(Step[P, R]):
    kind = "agent"

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        review: bool | Callable[[Any], bool] = False,
        reviewer: str = "operator",
        **options: Unpack[StepOptions],
    ) -> None:
        super().__init__(function, **options)
        self.review = review
        self.reviewer = check_role(reviewer)


class AgentDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Agent[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Agent[P, R]: ...


def define(kind: Callable[..., Any], function: Callable[..., Any] | None, options: Kwargs) -> Any:
    """The body of a decorator that works both bare and with options."""

    def decorate(function: Callable[..., Any]) -> Any:
        definition = kind(function, **options)
        registry.add(definition)
        return definition

    return decorate if function is None else decorate(function)


@overload
def agent(function: Callable[P, Coroutine[Any, Any, R]], /) -> Agent[P, R]: ...
@overload
def agent(function: Callable[P, R], /) -> Agent[P, R]: ...
@overload
def agent(**options: Unpack[AgentOptions]) -> AgentDecorator: ...
def agent(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function an agent. Outside a task it stays a plain function."""
    return define(Agent, function, options)
