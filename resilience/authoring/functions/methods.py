"""Lets a method be a step. Its input holds a label in place of `self`, which is never stored."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Any, NoReturn

from resilience.authoring.contracts import Arguments, Contract
from resilience.authoring.encoding.growing_values import GrowingValues
from resilience.authoring.field_annotations import Locked
from resilience.authoring.functions.callables import Function, like
from resilience.authoring.functions.instances import instance_of, lasting_instances, qualified_name
from resilience.errors import InvalidValue, UsageError

# By label: the instances whose methods the running code is inside.
_in_use: ContextVar[Mapping[str, Any]] = ContextVar("resilience_instances")
_AT_MODULE_LEVEL = "Create it at the top level of a module, so that every worker has it."


def class_of(function: Function) -> str:
    """Return the qualified name of the class in whose body a function is written, or ""."""
    outer = function.__qualname__.rpartition(".")[0]
    return "" if outer.endswith("<locals>") else outer


def takes_self(function: Function) -> bool:
    """Whether a function's first parameter is an instance or a class, by the usual names."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None or first.kind is first.KEYWORD_ONLY:
        return False
    is_class = first.annotation is first.empty or "type" in str(first.annotation).lower()
    return first.name == "self" or (first.name == "cls" and is_class)


def is_method(function: Function) -> bool:
    return bool(class_of(function)) and takes_self(function)


def with_self_second(hook: Function) -> Function:
    """Turn the method `hook(self, result, ...)` into a function that takes the result first."""
    parameters = list(inspect.signature(hook).parameters.values())
    if not takes_self(hook) or len(parameters) < 2:
        return hook
    own, result, *others = parameters

    def call(result: Any, /, **arguments: Any) -> Any:
        return hook(arguments.pop(own.name), result, **arguments)

    swapped = like(hook, call)
    own = own.replace(kind=own.POSITIONAL_OR_KEYWORD)
    result = result.replace(kind=result.POSITIONAL_ONLY, default=result.empty)
    swapped.__signature__ = inspect.signature(hook).replace(parameters=[result, own, *others])
    return swapped  # type: ignore[no-any-return]


class MethodContract(Contract):
    """The contract of a method. It turns the instance into a label, and a label into the instance.

    `why_lasting` says what may need the instance when no code has made it, or returns "".
    """

    # The instance of a bound method.
    bound: tuple[Any, ...] = ()

    def __init__(self, function: Function, name: str, why_lasting: Callable[[], str]) -> None:
        self.self_name = next(iter(inspect.signature(function).parameters))
        labelled = like(function, function)
        labelled.__annotations__ = labelled.__annotations__ | {
            self.self_name: Annotated[str, Locked]
        }
        super().__init__(labelled, name)
        self._class_name = qualified_name(function.__module__, class_of(function))
        self._why_lasting = why_lasting
        self._unbound = self

    def bound_to(self, instance: Any) -> "MethodContract":
        """Return the contract of the method as it is called on `instance`."""
        other = copy.copy(self._unbound)
        other.bound = (instance,)
        return other

    @functools.cached_property
    def input_schema(self) -> dict[str, Any]:
        """The schema of the arguments that a caller, such as a model, chooses."""
        schema = dict(self.input.schema())
        schema["properties"] = {
            name: field for name, field in schema["properties"].items() if name != self.self_name
        }
        return schema

    def bind(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], growing: GrowingValues | None = None
    ) -> Arguments:
        # Built once, on the contract that all instances share.
        bind = functools.partial(super(MethodContract, self._unbound).bind, growing=growing)
        if self.self_name in kwargs:
            return bind(args, {**kwargs, self.self_name: self._label(kwargs[self.self_name])})
        instance, *others = (*self.bound, *args) or ("",)
        return bind((self._label(instance), *others), kwargs)

    def invoke(self, function: Function, values: Mapping[str, Any]) -> Any:
        call = self.with_defaults(values)
        if isinstance(missing := call.arguments[self.self_name], _Missing):
            missing.refuse()
        return function(*call.args, **call.kwargs)

    def with_defaults(self, values: Mapping[str, Any]) -> inspect.BoundArguments:
        instance = self._find(values.get(self.self_name, ""))
        return super().with_defaults({**values, self.self_name: instance})

    def for_substitute(
        self, arguments: Arguments, other: Contract
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if isinstance(other, MethodContract) and not other.bound:
            return super().for_substitute(arguments, other)
        given = self.with_defaults(self.reread(arguments.texts))
        wanted = other.parameter_names[isinstance(other, MethodContract) :]
        if len(wanted) < len(self.parameter_names) - 1:
            return (), {name: given.arguments[name] for name in wanted}
        return given.args[1:], given.kwargs

    def has_instance(self, label: str) -> bool:
        """Whether this process has the instance that a stored label stands for."""
        return not isinstance(self._find(label), _Missing)

    def using(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Use":
        """Return the use of the instance by one call."""
        if self.bound and self.self_name in kwargs:
            raise InvalidValue(
                f"`{self._name}` was called wrongly: it takes no `{self.self_name}`."
            )
        instance, *_ = (*self.bound, *args, kwargs.get(self.self_name, ""))
        return Use(self._name, self._label(instance), instance)

    def _is_required(self, name: str) -> bool:
        return name != self.self_name and super()._is_required(name)

    def _label(self, instance: Any) -> str:
        if type(instance) is str:
            return instance
        known = instance_of(instance)
        in_use = (label for label, one in _in_use.get({}).items() if one is instance)
        label = next(in_use, None) or known.label(instance)
        if (why := self._why_lasting()) and not self._is_found_later(instance, label):
            raise UsageError(
                f"`{self._name}` {why}, which a later pass or another worker may run. They could "
                f"not find this {self._short_name}. {_AT_MODULE_LEVEL} If several look alike, "
                "give each an `instance_key`."
            )
        return label

    def _is_found_later(self, instance: Any, label: str) -> bool:
        known = instance_of(instance)
        if not known.is_found:
            found = self._lasting(label)
            known.is_found = len(found) == 1 and found[0] is instance
        return known.is_found

    def _lasting(self, label: str) -> list[Any]:
        """Return the lasting instances with this label, or all of them if it is empty."""
        found = lasting_instances(self._class_name, classes=self.self_name == "cls")
        return [one for one in found if not label or instance_of(one).label(one) == label]

    def _find(self, label: Any) -> Any:
        if type(label) is not str:
            return label
        if label in (in_use := _in_use.get({})):
            return in_use[label]
        if len(found := self._lasting(label)) == 1:
            return found[0]
        if label or not found:
            which = f"the {self._short_name} `{label}`" if label else f"a {self._short_name}"
            return _Missing(f"`{self._name}` needs {which}. {_AT_MODULE_LEVEL}")
        labels = ", ".join(instance_of(one).label(one) for one in found)
        return _Missing(f"`{self._name}` needs `{self.self_name}` in its input, one of: {labels}.")

    @property
    def _short_name(self) -> str:
        return self._class_name.rpartition(".")[2]


class Use:
    """One call's use of an instance."""

    def __init__(self, step: str, label: str, instance: Any) -> None:
        self._step = step
        self._label = label
        self._instance = instance

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let the step and its hooks find the instance, and refuse any change to it."""
        instance, outer = self._instance, _in_use.get({})
        if type(instance) is str:
            yield
            return
        known = instance_of(instance)
        before = known.watched_state(instance)
        _in_use.set({**outer, self._label: instance})
        try:
            with known.in_call(instance):
                yield
        finally:
            _in_use.set(outer)
        for name, _ in sorted(before.items() ^ known.watched_state(instance).items()):
            raise UsageError(
                f"`{self._step}` changed `self.{name}`. A replay does not run a finished step, so "
                "it would miss that change. Return the new value, or begin the attribute's name "
                "with an underscore if no result depends on it."
            )


class _Missing:
    """Stands for an instance that this process lacks, so that a hook without `self` still runs."""

    def __init__(self, why: str) -> None:
        self._why = why

    def refuse(self) -> NoReturn:
        raise UsageError(self._why)

    def __getattr__(self, name: str) -> NoReturn:
        self.refuse()
