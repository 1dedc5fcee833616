"""The base class of agents, tools and workflows, and the registry of those that are defined."""

from __future__ import annotations

import asyncio
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Mapping
from itertools import islice
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeVar,
    overload,
)

from resilience import limits
from resilience.authoring.contracts import Contract
from resilience.authoring.runtime import Args, Kwargs, step_scope
from resilience.errors import InvalidValue, StepFailed, UsageError
from resilience.validation import check_count, check_label, check_name

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
Item_contra = TypeVar("Item_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)

DEFAULT_LIMIT = 16


class _TakesItem(Protocol[Item_contra, R_co]):
    """Lets a type checker match `map`'s items to the function's first parameter."""

    def __call__(self, item: Item_contra, /, *args: Any, **kwargs: Any) -> R_co: ...


class Durable(ABC, Generic[P, R]):
    """The base class of agents, tools and workflows. Inside a task, each call is a step."""

    kind: ClassVar[str]

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        version: str,
        schema_version: int,
        team: str | None,
    ) -> None:
        if not inspect.isroutine(function):
            raise UsageError(f"@{self.kind} goes on a function, and takes keyword options only.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"`{function.__name__}` is a generator. Return a list instead.")
        functools.update_wrapper(self, function, updated=())
        self.function: Callable[..., Any] = function
        try:
            self.name = check_name(name or function.__name__)
        except InvalidValue as error:
            raise InvalidValue(f"{error} Set the name with @{self.kind}(name=...).") from None
        self.origin = f"{function.__module__}.{function.__qualname__}"
        self.version = check_label("version", version, limits.NAME_LENGTH)
        self.schema_version = check_count("schema version", schema_version, 1, 1_000_000)
        self.team = "" if team is None else check_name(team)
        self.is_async = inspect.iscoroutinefunction(function)
        self.contract = self._contract_of(function)
        self.step_key: str | int | None = None

    def _contract_of(self, function: Callable[..., Any]) -> Contract:
        return Contract(function, self.name)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.is_async and _inside_coroutine():
            return self.aio(*args, **kwargs)  # type: ignore[return-value]
        return self._call(args, kwargs)

    def aio(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        """Make the same call with `await`. The function may be a `def` or an `async def`."""
        if scope := step_scope():
            return scope.call_async(self, args, kwargs)
        return self._call_outside_async(args, kwargs)

    @overload
    def map(
        self: _TakesItem[Item, R],
        items: Iterable[Item],
        /,
        *,
        limit: int = ...,
        key: Callable[[Item], str | int] | None = ...,
        errors: Literal["raise"] = ...,
        **shared: Any,
    ) -> list[R]: ...

    @overload
    def map(
        self: _TakesItem[Item, R],
        items: Iterable[Item],
        /,
        *,
        limit: int = ...,
        key: Callable[[Item], str | int] | None = ...,
        errors: Literal["collect"],
        **shared: Any,
    ) -> list[R | StepFailed]: ...

    def map(
        self,
        items: Iterable[Any],
        /,
        *,
        limit: int = DEFAULT_LIMIT,
        key: Callable[[Any], str | int] | None = None,
        errors: str = "raise",
        **shared: Any,
    ) -> list[Any]:
        """Call the function once for each item, concurrently, and return the results in order.

            summaries = summarise.map(documents, key=lambda one: one.id, words=50)

        - `limit`: the most calls that run at once.
        - `key`: a function that names each item's step. With it, an item keeps its checkpoint when
          its position in the list changes.
        - `errors`: with `"collect"`, a failed item's `StepFailed` is put in the list, not raised.

        Other keyword arguments are passed to every call.
        """
        check_count("limit", limit, 1, limits.BRANCHES_AT_ONCE)
        if errors not in ("raise", "collect"):
            raise InvalidValue('`errors` must be "raise" or "collect".')
        listed = list(islice(items, limits.STEPS_PER_TASK + 1))
        if len(listed) > limits.STEPS_PER_TASK:
            raise InvalidValue(
                f"`{self.name}.map` got more than {limits.STEPS_PER_TASK:,} items, the limit of "
                "steps in a task. Split the work among child workflows."
            )
        scope = step_scope()
        if scope is None:
            return [self._call_outside((item,), shared) for item in listed]
        keyed = [(key(item) if key else index, item) for index, item in enumerate(listed)]
        return scope.map(self, keyed, shared, limit, collect=errors == "collect")

    def _call(self, args: Args, kwargs: Kwargs) -> R:
        if scope := step_scope():
            return scope.call(self, args, kwargs)
        return self._call_outside(args, kwargs)

    @abstractmethod
    def _call_outside(self, args: Args, kwargs: Kwargs) -> R:
        """Make the call when no task is running."""

    async def _call_outside_async(self, args: Args, kwargs: Kwargs) -> R:
        return await asyncio.to_thread(self._call_outside, args, kwargs)


def _inside_coroutine() -> bool:
    return asyncio._get_running_loop() is not None


class Registry:
    """The agents, tools and workflows that this process has defined, by kind and name."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], Durable[..., Any]] = {}
        self._origins: dict[tuple[str, str], set[str]] = {}
        # Rises with every definition, so that a worker knows when to publish again.
        self.generation = 0

    def add(self, definition: Durable[..., Any]) -> None:
        key = (definition.kind, definition.name)
        self._latest[key] = definition
        self._origins.setdefault(key, set()).add(definition.origin)
        self.generation += 1

    def touch(self) -> None:
        """Record that a definition has changed, as when it gains a fallback."""
        self.generation += 1

    def find(self, kind: str, name: str) -> Durable[..., Any] | None:
        """Return the latest definition of that kind and name, or None."""
        return self._latest.get((kind, name))

    def all(self) -> list[Durable[..., Any]]:
        return list(self._latest.values())

    def workflow_names(self) -> list[str]:
        return sorted(name for kind, name in list(self._latest) if kind == "workflow")

    def clashes(self) -> list[str]:
        """Return an error message for each name that two different functions use."""
        return [
            f"Two {kind}s are named `{name}`: {' and '.join(sorted(origins))}. "
            f"Give one another name with @{kind}(name=...)."
            for (kind, name), origins in self._origins.items()
            if len(origins) > 1
        ]


registry = Registry()


def define(
    kind: Callable[..., Any], function: Callable[..., Any] | None, options: Mapping[str, Any]
) -> Any:
    """Create and register a definition, or return a decorator that does so.

    This lets `@agent`, `@tool` and `@workflow` work both with and without options.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        definition = kind(function, **options)
        registry.add(definition)
        return definition

    return decorate if function is None else decorate(function)
