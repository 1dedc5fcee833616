"""`@agent`, and `Step`, the base class of agents and tools."""

import asyncio
import contextlib
import copy
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    Protocol,
    Self,
    TypedDict,
    Unpack,
    cast,
    overload,
)

from resilience.authoring.contracts import Arguments, InputCheck, Migrations, OutputCheck
from resilience.authoring.definitions import ClassMethod, Method, P, R, Rest, define
from resilience.authoring.dependencies import Dependency, dependency_named
from resilience.authoring.encoding.growing_values import GrowingValues
from resilience.authoring.fallback_declarations import Degradable, F
from resilience.authoring.fallbacks import Fallback, LadderModel, Skip
from resilience.authoring.functions.callables import as_function
from resilience.authoring.functions.methods import MethodContract, with_self_second
from resilience.authoring.functions.registry import registry
from resilience.authoring.retries import Backoff, Budget
from resilience.authoring.runtime import Args, Kwargs
from resilience.authoring.sent_requests import only_reading
from resilience.authoring.values import Encoded
from resilience.diagnosis.causes import Layer
from resilience.errors import BadAnswer, InvalidValue, UsageError, ValidationFailure
from resilience.validation import Duration, check_count, check_role, check_seconds

DEFAULT_TIMEOUT = 600.0
DEFAULT_ATTEMPTS = 3


class StepOptions(TypedDict, total=False):
    """The options that `@agent` and `@tool` share. `agent` describes them."""

    name: str
    version: str
    team: str
    schema_version: int
    timeout: Duration | None
    attempts: int
    budget: Budget
    backoff: Backoff
    dependency: str | Dependency
    examples: Sequence[Mapping[str, Any]]


class Step(Degradable[P, R]):
    """The base class of agents and tools: a function with a timeout, retries and checks."""

    # The exception to raise when the output does not meet the contract.
    validation_error: ClassVar[type[ValidationFailure]] = BadAnswer

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        version: str = "1",
        team: str | None = None,
        schema_version: int = 1,
        timeout: Duration | None = DEFAULT_TIMEOUT,
        attempts: int | None = None,
        budget: Budget | None = None,
        backoff: Backoff | None = None,
        dependency: str | Dependency | None = None,
        examples: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(function, name, version, schema_version, team)
        self.timeout = None if timeout is None else check_seconds("timeout", timeout)
        self.budget = _with_attempts(budget or Budget(), attempts)
        self.backoff = backoff or Backoff()
        self.dependency = dependency_named(dependency) if dependency else None
        # Lists, so that the copies that `options` makes see later declarations too.
        self.input_checks: list[InputCheck] = []
        self.output_checks: list[OutputCheck] = []
        self.fallbacks = []
        self.migrations = Migrations(self.name, self.schema_version)
        self.examples = [dict(example) for example in examples]

    @overload
    def requires(self, function: F, /) -> F: ...
    @overload
    def requires(self, /, *, replay: "Step[..., Any] | str") -> Callable[[F], F]: ...
    def requires(self, function: Any = None, /, *, replay: object = None) -> Any:
        """Declare a check on the step's input. Use this as a decorator.

            @work_out_budget.requires(replay=pick_sights)
            def has_sights(sights: list[Sight]) -> bool: ...

        The check takes any of the step's arguments, by name. It rejects the input with `assert`, a
        `ValueError` or a false result other than None. `replay` names the agent that the engine
        then runs again, and tells why.
        """

        def declare(function: F) -> F:
            self.input_checks.append(InputCheck(self._as_hook(function), self.contract, replay))
            return function

        return declare if function is None else declare(function)

    def ensures(self, function: F) -> F:
        """Declare a check on the step's output. Use this as a decorator.

        The check takes the output, and then any of the step's arguments by name. It rejects the
        output with `assert`, a `ValueError` or a false result other than None.
        """
        self.output_checks.append(OutputCheck(self._as_hook(function, result=True), self.contract))
        return function

    def _as_hook(self, function: Any, *, result: bool = False) -> Callable[..., Any]:
        """Return the function to call for a hook. With `result`, it takes the output first."""
        if isinstance(function, Step):
            return function
        function = as_function(function.__func__ if _is_descriptor(function) else function)
        return with_self_second(function) if result and self._is_method else function

    def _why_instance_must_last(self) -> str:
        refreshes = any(fallback.refresh_after for fallback in self.fallbacks)
        return "has a refresh" if refreshes else ""

    def migration(self, from_version: int, /) -> Callable[[F], F]:
        """Declare how to convert a stored output of schema version `from_version` to the next.

        Use this as a decorator. The function takes and returns plain JSON values.
        """
        if not getattr(self, "read_only", True):
            raise UsageError(f"`{self.name}` is a side effect, whose results are never migrated.")
        check_count("schema version", from_version, 1, 1_000_000)

        def declare(function: F) -> F:
            self.migrations.add(from_version, function)
            return function

        return declare

    def check_input(self, arguments: Arguments) -> None:
        """Raise `BadInput` if the arguments fail any of the step's input checks."""
        for check in self.input_checks:
            check.run(arguments)

    def accept(self, value: Any, arguments: Arguments) -> Encoded:
        """Validate an output against the step's type and checks, and return it encoded."""
        try:
            growing = arguments.growing or GrowingValues()
            output = growing.encode(self.contract.output, value, self.validation_error)
            self._check_output(output, arguments)
        except ValidationFailure as error:
            with contextlib.suppress(InvalidValue):
                error.response = error.response or self.contract.output.for_display(value)
                error.partial = error.response
            raise
        return output

    def _check_output(self, output: Encoded, arguments: Arguments) -> None:
        for check in self.output_checks:
            if problem := check.problem(output, arguments):
                raise self.validation_error(f"The output of `{self.name}` was refused: {problem}")

    def as_output(self, answer: Any) -> Any:
        """Convert an answer that came from elsewhere to the form that this step returns."""
        return answer

    def on_ladder_model(self, ladder_model: LadderModel) -> Self:
        """Return a copy that runs on another model of the ladder, nested in the original step."""
        other = self.options(key=ladder_model.model)
        other.ladder_model, other.fallbacks = ladder_model, []
        return other

    def _as_substitute(self, function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
        if function is self:
            raise UsageError(f"`{self.name}` cannot be its own fallback.")
        if isinstance(function, Step):
            return function
        substitute: Agent[..., Any] = Agent(function, **options)
        substitute.source.is_fallback = True
        registry.add(substitute)
        return substitute

    def _check_may_declare(self, fallback: Fallback) -> None:
        """Allow every kind of fallback. `Tool` is stricter."""

    def options(self, *, key: str | int) -> Self:
        """Return a copy whose call has the path `name[key]`, instead of a number as in `name#2`.

        A call with a key keeps its checkpoint when the order of the calls changes.
        """
        keyed = copy.copy(self)
        keyed.step_key = key
        return keyed

    def _call_outside(self, args: Args, kwargs: Kwargs) -> R:
        with self._as_plain_function():
            result = self.function(*self._bound, *args, **kwargs)
            return cast(R, asyncio.run(result) if self.is_async else result)

    async def _call_outside_async(self, args: Args, kwargs: Kwargs) -> R:
        if self.is_async:
            with self._as_plain_function():
                return cast(R, await self.function(*self._bound, *args, **kwargs))
        return await super()._call_outside_async(args, kwargs)

    @property
    def _bound(self) -> Args:
        return self.contract.bound if isinstance(self.contract, MethodContract) else ()

    def _as_plain_function(self) -> contextlib.AbstractContextManager[None]:
        """Return the context in which to run the function when the call is not a step.

        Inside a side effect, the requests of a model or a read-only tool do not count as writes,
        even if they use POST.
        """
        return contextlib.nullcontext() if self.kind == "agent" else only_reading()


def _is_descriptor(function: object) -> bool:
    return isinstance(function, classmethod | staticmethod)


def _with_attempts(budget: Budget, attempts: int | None) -> Budget:
    if attempts is not None and budget.attempts is not None:
        raise UsageError("Give `attempts` once: by itself, or in the budget.")
    if attempts is None:
        attempts = budget.attempts or DEFAULT_ATTEMPTS
    return Budget(attempts=attempts, seconds=budget.seconds, tokens=budget.tokens, cost=budget.cost)


class AgentOptions(StepOptions, total=False):
    """The keyword options of `@agent`."""

    optional: bool
    review: bool | Callable[[Any], bool]
    reviewer: Literal["operator", "admin"]


class Agent(Step[P, R]):
    """A function that is decorated with `@agent`. Call it as you would call the function."""

    kind = "agent"

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        optional: bool = False,
        review: bool | Callable[[Any], bool] = False,
        reviewer: str = "operator",
        **options: Unpack[StepOptions],
    ) -> None:
        super().__init__(function, **options)
        if optional:
            self.fallbacks.append(Skip(name="skip", layer=Layer.PATH, weight=0))
        self.review = review
        self.reviewer = check_role(reviewer)

    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __get__(self: ClassMethod[Rest, R], instance: Any, owner: Any) -> "Agent[Rest, R]": ...
        @overload
        def __get__(self, instance: None, owner: Any) -> Self: ...
        @overload
        def __get__(self: Method[Rest, R], instance: Any, owner: Any) -> "Agent[Rest, R]": ...
        @overload
        def __get__(self, instance: Any, owner: Any) -> Self: ...
        def __get__(self, instance: Any, owner: Any) -> Any: ...


class AgentDecorator(Protocol):
    """The decorator that `agent(...)` returns when it is given options."""

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Agent[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Agent[P, R]: ...


@overload
def agent(function: Callable[P, Coroutine[Any, Any, R]], /) -> Agent[P, R]: ...
@overload
def agent(function: Callable[P, R], /) -> Agent[P, R]: ...
@overload
def agent(**options: Unpack[AgentOptions]) -> AgentDecorator: ...
def agent(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a typed function an agent: a step of a workflow whose output is saved.

        @agent(timeout=60)
        def assess(claim: Claim) -> Assessment:
            return llm.ask(f"Assess this claim: {claim}", output=Assessment)

    In a task, each finished call is a checkpoint, so a task that resumes does not repeat it. An
    unfinished call may run again, so put side effects in a `tool`. Outside a task, the agent is a
    plain function.

    - `timeout`: the time limit for one attempt. The default is 600 s, and None is no limit.
    - `attempts`, `budget`, `backoff`: the limits on retries, and the wait between them. The default
      is 3 attempts.
    - `dependency`: the service that the agent calls, whose circuit breaker and limits apply.
    - `optional`: whether the agent may be skipped when it fails. It then returns None.
    - `review`: True, or a function of the output, to make a person review the output. `reviewer` is
      the role that the person needs.
    - `version`, `schema_version`: the versions of the code and of the output's type.
    - `examples`: sample inputs, each a dict of arguments.
    - `name`, `team`: the agent's name, by default the function's, and the team that owns it.
    """
    return define(Agent, function, options)
