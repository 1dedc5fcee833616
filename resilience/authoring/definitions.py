"""The base class of agents, tools and workflows."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import islice
from types import MethodType
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from resilience import limits
from resilience.authoring.contracts import Contract
from resilience.authoring.functions.callables import as_function
from resilience.authoring.functions.methods import MethodContract, class_of, is_method
from resilience.authoring.functions.registry import Source
from resilience.authoring.functions.registry import registry as registry
from resilience.authoring.runtime import Args, Kwargs, step_scope
from resilience.errors import InvalidValue, StepFailed, UsageError
from resilience.validation import check_count, check_label, check_name

P = ParamSpec("P")
R = TypeVar("R")
# A method's parameters after `self`.
Rest = ParamSpec("Rest")
Item = TypeVar("Item")
Item_contra = TypeVar("Item_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)

DEFAULT_LIMIT = 16


class _TakesItem(Protocol[Item_contra, R_co]):
    """Lets a type checker match `map`'s items to the function's first parameter."""

    def __call__(self, item: Item_contra, /, *args: Any, **kwargs: Any) -> R_co: ...


class Method(Protocol[Rest, R_co]):
    """Lets a type checker tell a method from a static method, by its first parameter's name."""

    def __call__(step, /, self: Any, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...


class ClassMethod(Protocol[Rest, R_co]):
    """The same as `Method`, for a class method."""

    def __call__(self, /, cls: Any, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...


class Durable(ABC, Generic[P, R]):
    """The base class of agents, tools and workflows. Inside a task, each call is a step."""

    kind: ClassVar[str]
    _unbound: Durable[..., R] | None = None

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        version: str,
        schema_version: int,
        team: str | None,
    ) -> None:
        self._binds_class = isinstance(function, classmethod)
        is_static = isinstance(function, staticmethod)
        if isinstance(function, classmethod | staticmethod):
            function = function.__func__
        if not callable(function) or isinstance(function, type | Durable):
            raise UsageError(f"@{self.kind} goes on a function, and takes keyword options only.")
        function = as_function(function)
        self._is_method = self._binds_class or (not is_static and is_method(function))
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"`{function.__name__}` is a generator. Return a list instead.")
        functools.update_wrapper(self, function, updated=())
        self.function: Callable[..., Any] = function
        # With its class, so that an override can call the method that it overrides.
        prefix = f"{class_of(function).rpartition('.')[2]}." if self._is_method else ""
        try:
            self.name = check_name(name or prefix + function.__name__)
        except InvalidValue as error:
            raise InvalidValue(f"{error} Set the name with @{self.kind}(name=...).") from None
        self.source = Source(function)
        self.version = check_label("version", version, limits.NAME_LENGTH)
        self.schema_version = check_count("schema version", schema_version, 1, 1_000_000)
        self.team = "" if team is None else check_name(team)
        self.is_async = inspect.iscoroutinefunction(function)
        self.contract = self._contract_of(function)
        self.step_key: str | int | None = None

    def _contract_of(self, function: Callable[..., Any]) -> Contract:
        if self._is_method:
            return MethodContract(function, self.name, self._why_instance_must_last)
        return Contract(function, self.name)

    def _why_instance_must_last(self) -> str:
        """Say what needs a method's instance without replaying the code that made it, or ""."""
        return "is a workflow" if self.kind == "workflow" else ""

    def __get__(self, instance: Any, owner: type | None = None) -> Self:
        """Bind a method to its instance, or a class method to its class."""
        if self._binds_class:
            instance = owner or type(instance)
        contract = self.contract
        if instance is None or not isinstance(contract, MethodContract) or contract.bound:
            return self
        bound = copy.copy(self)
        bound.contract, bound._unbound = contract.bound_to(instance), self
        vars(bound)["__wrapped__"] = MethodType(self.function, instance)
        return bound

    @property
    def unbound(self) -> Durable[..., R]:
        """The definition itself, or for a bound method the one that its class holds."""
        return self._unbound or self

    def check_name_is_its_own(self) -> None:
        """Raise `UsageError` if the name means another function, which would run in its place."""
        if self.source.clash:
            raise UsageError(self.source.clash)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.is_async and _inside_coroutine():
            return self.aio(*args, **kwargs)  # type: ignore[return-value]
        return self._call(args, kwargs)

    def aio(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        """Make the same call with `await`. The function may be a `def` or an `async def`."""
        if not (scope := step_scope()):
            return self._call_outside_async(args, kwargs)
        self.check_name_is_its_own()
        if not isinstance(self.contract, MethodContract):
            return scope.call_async(self, args, kwargs)
        use = self.contract.using(args, kwargs)
        return _within(use.lent(), scope.call_async(self, args, kwargs))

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
        with ExitStack() as stack:
            # `Class.method.map(instances)` has an instance in each item.
            is_unbound = isinstance(self.contract, MethodContract) and not self.contract.bound
            for args in [(item,) for item in listed] if is_unbound else [()]:
                stack.enter_context(self._in_task(args, shared))
            return scope.map(self, keyed, shared, limit, collect=errors == "collect")

    def _call(self, args: Args, kwargs: Kwargs) -> R:
        if not (scope := step_scope()):
            return self._call_outside(args, kwargs)
        if not (self._is_method or self.source.clash):
            return scope.call(self, args, kwargs)
        with self._in_task(args, kwargs):
            return scope.call(self, args, kwargs)

    def _in_task(self, args: Args, kwargs: Kwargs) -> AbstractContextManager[None]:
        self.check_name_is_its_own()
        if isinstance(self.contract, MethodContract):
            return self.contract.using(args, kwargs).lent()
        return nullcontext()

    @abstractmethod
    def _call_outside(self, args: Args, kwargs: Kwargs) -> R:
        """Make the call when no task is running."""

    async def _call_outside_async(self, args: Args, kwargs: Kwargs) -> R:
        return await asyncio.to_thread(self._call_outside, args, kwargs)


async def _within(context: AbstractContextManager[None], call: Coroutine[Any, Any, R]) -> R:
    with context:
        return await call


def _inside_coroutine() -> bool:
    return asyncio._get_running_loop() is not None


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
