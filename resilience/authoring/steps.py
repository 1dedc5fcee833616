"""`@agent` and `@tool`: functions whose every finished call is a checkpoint."""

import asyncio
import contextlib
import copy
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import (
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

from resilience.authoring.contracts import Arguments, InputCheck, OutputCheck
from resilience.authoring.dependencies import Dependency, dependency_named
from resilience.authoring.durable import P, R, define
from resilience.authoring.fallback_options import Degradable, F
from resilience.authoring.fallbacks import Fallback, Rung, Skip
from resilience.authoring.retries import Backoff, Budget
from resilience.authoring.runtime import Args, Kwargs
from resilience.authoring.schema_migrations import Migrations
from resilience.authoring.sent_requests import only_reading
from resilience.authoring.values import Encoded
from resilience.diagnosis.causes import Layer
from resilience.errors import BadAnswer, InvalidValue, UsageError, ValidationFailure
from resilience.validation import Duration, check_count, check_role, check_seconds

DEFAULT_TIMEOUT = 600.0
DEFAULT_ATTEMPTS = 3


class StepOptions(TypedDict, total=False):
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
    """A function that the engine attempts, with a timeout and a budget of retries."""

    # What it raises when its output does not meet its contract.
    misfit: ClassVar[type[ValidationFailure]] = BadAnswer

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
        """Declare a check on the input. It takes any of the arguments, by name.

        It refuses with `assert`, a `ValueError` or a false answer. `replay` names the agent
        that is then run again, and told why.
        """

        def declare(function: F) -> F:
            self.input_checks.append(InputCheck(function, self.contract, replay))
            return function

        return declare if function is None else declare(function)

    def ensures(self, function: F) -> F:
        """Declare a check on the output. It takes the output, then any arguments by name."""
        self.output_checks.append(OutputCheck(function, self.contract))
        return function

    def migration(self, from_version: int, /) -> Callable[[F], F]:
        """Declare how an output of that schema version, as plain JSON, becomes one of the next."""
        if not getattr(self, "read_only", True):
            raise UsageError(f"`{self.name}` is a side effect, whose results are never migrated.")
        check_count("schema version", from_version, 1, 1_000_000)

        def declare(function: F) -> F:
            self.migrations.add(from_version, function)
            return function

        return declare

    def check_input(self, arguments: Arguments) -> None:
        for check in self.input_checks:
            check.run(arguments)

    def accept(self, value: Any, arguments: Arguments) -> Encoded:
        """Encode an output that meets the whole contract."""
        try:
            output = self.contract.output.encode(value, self.misfit)
            self._check_output(output, arguments)
        except ValidationFailure as misfit:
            with contextlib.suppress(InvalidValue):
                misfit.response = misfit.response or self.contract.output.for_display(value)
                misfit.partial = misfit.response
            raise
        return output

    def _check_output(self, output: Encoded, arguments: Arguments) -> None:
        for check in self.output_checks:
            if problem := check.problem(output, arguments):
                raise self.misfit(f"The output of `{self.name}` was refused: {problem}")

    def as_output(self, answer: Any) -> Any:
        """What it would have returned, had it come by this answer itself."""
        return answer

    def on_rung(self, rung: Rung) -> Self:
        """A copy that runs on another model, as a step inside the original."""
        other = self.options(key=rung.model)
        other.rung, other.fallbacks = rung, []
        return other

    def _as_substitute(self, function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
        if function is self:
            raise UsageError(f"`{self.name}` cannot be its own fallback.")
        return function if isinstance(function, Step) else define(Agent, function, options)

    def _check_may_declare(self, fallback: Fallback) -> None:
        """An agent may declare any."""

    def options(self, *, key: str | int) -> Self:
        """Name the step `name[key]`, in place of its count within its parent."""
        keyed = copy.copy(self)
        keyed.step_key = key
        return keyed

    def _call_outside(self, args: Args, kwargs: Kwargs) -> R:
        with self._as_plain_function():
            result = self.function(*args, **kwargs)
            return cast(R, asyncio.run(result) if self.is_async else result)

    async def _call_outside_async(self, args: Args, kwargs: Kwargs) -> R:
        if self.is_async:
            with self._as_plain_function():
                return cast(R, await self.function(*args, **kwargs))
        return await super()._call_outside_async(args, kwargs)

    def _as_plain_function(self) -> contextlib.AbstractContextManager[None]:
        """Inside a side effect, a model or a read-only tool changes nothing, even with a POST."""
        return contextlib.nullcontext() if self.kind == "agent" else only_reading()


def _with_attempts(budget: Budget, attempts: int | None) -> Budget:
    if attempts is not None and budget.attempts is not None:
        raise UsageError("Give `attempts` once: by itself, or in the budget.")
    if attempts is None:
        attempts = budget.attempts or DEFAULT_ATTEMPTS
    return Budget(attempts=attempts, seconds=budget.seconds, tokens=budget.tokens, cost=budget.cost)


class AgentOptions(StepOptions, total=False):
    optional: bool
    review: bool | Callable[[Any], bool]
    reviewer: Literal["operator", "admin"]


class Agent(Step[P, R]):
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


class AgentDecorator(Protocol):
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
    """Make a function an agent. Outside a task it stays a plain function."""
    return define(Agent, function, options)
