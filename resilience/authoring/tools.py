"""`@tool`: a step that reads or changes something outside, with its lookup, guard and undo."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from enum import Enum, auto
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    Protocol,
    Self,
    Unpack,
    get_args,
    get_type_hints,
    overload,
)

from pydantic import BaseModel

from resilience.authoring.contracts import Arguments, Contract, by_name
from resilience.authoring.definitions import ClassMethod, Method, P, R, Rest, define
from resilience.authoring.encoding.same_input import Strictness
from resilience.authoring.fallback_declarations import F
from resilience.authoring.fallbacks import Fallback, Substitute
from resilience.authoring.functions.callables import completed
from resilience.authoring.functions.methods import MethodContract, takes_self
from resilience.authoring.json_schemas import Schema
from resilience.authoring.runtime import Args, Kwargs
from resilience.authoring.state_machines import Transition
from resilience.authoring.steps import Step, StepOptions
from resilience.authoring.values import Encoded
from resilience.errors import BadInput, ContractBreach, InvalidValue, UsageError
from resilience.hashing import json_object, members
from resilience.liveness import LEASE_SECONDS
from resilience.validation import Duration, check_role, check_seconds

# Short, because an unknown outcome cannot be ruled out until it has passed.
EFFECT_TIMEOUT = 30.0
KEY_WINDOW = 24 * 3600.0


class SendOptions(StepOptions, total=False):
    """The options that a side effect and its undo function share."""

    idempotent: bool
    key_window: Duration
    lands_within: Duration


class ToolOptions(SendOptions, total=False):
    """The keyword options of `@tool`."""

    read_only: bool
    input_schema: Mapping[str, Any]
    output_schema: Mapping[str, Any]
    volatile: Sequence[str]
    key: Callable[..., object]
    moves: Transition
    approval: bool | Callable[..., bool]
    approver: Literal["operator", "admin"]


class Tool(Step[P, R]):
    """A function that is decorated with `@tool`. Call it as you would call the function."""

    kind = "tool"
    validation_error = ContractBreach

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        read_only: bool = False,
        input_schema: Mapping[str, Any] | None = None,
        output_schema: Mapping[str, Any] | None = None,
        idempotent: bool = False,
        key_window: Duration = KEY_WINDOW,
        lands_within: Duration | None = None,
        volatile: Sequence[str] = (),
        key: Callable[..., object] | None = None,
        moves: Transition | None = None,
        approval: bool | Callable[..., bool] = False,
        approver: str = "operator",
        **options: Unpack[StepOptions],
    ) -> None:
        if not read_only:
            options.setdefault("timeout", EFFECT_TIMEOUT)
        super().__init__(function, **options)
        if read_only and (key or moves or approval or volatile):
            raise UsageError(f"`{self.name}` is read-only, but has options of a side effect.")
        if not read_only and self.timeout is None:
            raise UsageError(f"`{self.name}` is a side effect, and so needs a timeout.")
        if not (key is None or callable(key)):
            raise UsageError("`key` takes a function of the tool's arguments.")
        self.read_only = read_only
        self.input_schema = Schema(input_schema) if input_schema else None
        self.output_schema = Schema(output_schema) if output_schema else None
        self.idempotent = idempotent
        self.key_window = check_seconds("key window", key_window)
        timeout = self.timeout or 0
        self.lands_within = check_seconds("lands_within", lands_within or timeout + LEASE_SECONDS)
        if self.lands_within < timeout:
            raise UsageError(f"`lands_within` of `{self.name}` is shorter than its timeout.")
        self.volatile = [
            name.split(".") for name in ([volatile] if isinstance(volatile, str) else volatile)
        ]
        for name, *_ in self.volatile:
            if name not in self.contract.parameter_names:
                raise UsageError(f"`{self.name}` has no argument `{name}` to be volatile.")
        self.business_key = key
        self.moves = moves
        self.approval = approval
        self.approver = check_role(approver)
        # A dict, so that the copies that `options` makes see later declarations too.
        self.hooks: dict[str, Any] = {}

    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __get__(self: ClassMethod[Rest, R], instance: Any, owner: Any) -> "Tool[Rest, R]": ...
        @overload
        def __get__(self, instance: None, owner: Any) -> Self: ...
        @overload
        def __get__(self: Method[Rest, R], instance: Any, owner: Any) -> "Tool[Rest, R]": ...
        @overload
        def __get__(self, instance: Any, owner: Any) -> Self: ...
        def __get__(self, instance: Any, owner: Any) -> Any: ...

    def lookup(self, function: F) -> F:
        """Declare how to ask the outside service whether a call took effect.

        Use this as a decorator. The engine calls the function after an unknown outcome. The
        function takes any of the tool's arguments, and returns the call's result, or None if the
        call did not take effect.
        """
        self._add_hook("lookup", self._as_hook(function))
        return function

    def guard(self, function: F) -> F:
        """Declare a check that runs before every send of the side effect.

        Use this as a decorator. The function takes any of the tool's arguments, and a false result
        refuses the call.
        """
        self._add_hook("guard", self._as_hook(function))
        return function

    @overload
    def undo(self, function: Callable[..., Any], /) -> "Undo": ...
    @overload
    def undo(self, /, **options: Unpack[SendOptions]) -> Callable[[Callable[..., Any]], "Undo"]: ...
    def undo(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Declare how to reverse the side effect, for a saga or a rollback.

        Use this as a decorator. The function takes the tool's result, and then any of the tool's
        arguments by name. It is a side effect too, and has its own options, such as `idempotent`.
        """

        def declare(function: Callable[..., Any]) -> Undo:
            return self._add_hook(
                "undo", Undo(self._as_hook(function, result=True), self, **options)
            )

        return declare if function is None else declare(function)

    def needs_a_person(self, *, resent: bool) -> bool:
        """Whether only a person can reconcile an unknown outcome of this tool.

        `resent` says whether the engine is going to send the call again.
        """
        return not ("lookup" in self.hooks or (resent and self.idempotent))

    def can_serve(self, frozen: str) -> bool:
        """Whether this process has what the hooks need for a call with these stored arguments."""
        if not (isinstance(self.contract, MethodContract) and self._why_instance_must_last()):
            return True
        return self.contract.has_instance(json.loads(frozen).get(self.contract.self_name, ""))

    def _why_instance_must_last(self) -> str:
        for hook, called in (("undo", "an undo"), ("lookup", "a lookup")):
            if (function := self.hooks.get(hook)) and self._takes_instance(function):
                return f"has {called}"
        return super()._why_instance_must_last()

    def _takes_instance(self, hook: Callable[..., Any]) -> bool:
        return self.contract.parameter_names[0] in inspect.signature(hook).parameters

    def check_input(self, arguments: Arguments) -> None:
        if self.input_schema and (
            problem := self.input_schema.problem(json_object(arguments.texts))
        ):
            raise BadInput(f"The input of `{self.name}` does not fit its schema: {problem}.")
        super().check_input(arguments)

    def _check_output(self, output: Encoded, arguments: Arguments) -> None:
        if self.output_schema and (problem := self.output_schema.problem(output.text)):
            raise ContractBreach(f"The output of `{self.name}` does not fit its schema: {problem}.")
        super()._check_output(output, arguments)

    def check_fallbacks(self) -> None:
        if self.contract.tunables and not self.read_only:
            raise UsageError(
                f"`{self.name}` is a side effect, so its parameters cannot be `Tunable`."
            )
        super().check_fallbacks()

    def _check_may_declare(self, fallback: Fallback) -> None:
        if not self.read_only and (not isinstance(fallback, Substitute) or fallback.refresh_after):
            raise UsageError(
                f"`{self.name}` is a side effect. Its fallback must be another tool or agent, "
                "without `refresh_after`."
            )
        if self.business_key or self.moves:
            raise UsageError(
                f"A fallback would not hold the key or the transition of `{self.name}`, so another "
                "task could repeat it. Catch `StepFailed` in the workflow instead."
            )

    def _as_substitute(self, function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
        if not self.read_only and not isinstance(function, Step):
            raise UsageError(
                f"`{self.name}` is a side effect, so its fallback needs a @tool or @agent of its "
                "own: the ledger does not see what a plain function does."
            )
        return super()._as_substitute(function, options)

    def comparable(self, arguments: Arguments) -> Arguments:
        """Return the same arguments, with a hash that ignores the volatile ones."""
        return arguments.ignoring(self.volatile) if self.volatile else arguments

    def differing_fields(
        self, first: str, second: str, strictness: Strictness = Strictness.CLASSES
    ) -> list[str]:
        """Return the fields in which two calls' stored arguments differ.

        Default values are compared, and volatile fields are not.
        """
        later = self.comparable(self.contract.stored(second))
        return [one.field for one in later.differences(members(first), strictness)]

    def apply(self, function: Callable[..., Any], frozen: str) -> Any:
        """Call the tool's function, or a hook such as its guard, with stored JSON arguments."""
        values = self.contract.input.decode(frozen)
        if function is self.function:
            result = self.contract.invoke(function, values)
            # A coroutine that nobody awaits would be recorded as sent, and do nothing.
            return result if self.is_async else completed(result)
        call = self.contract.with_defaults(values)
        if (named := by_name(function, call.arguments, skip=0)) is not None:
            return function(**named)
        return function(*call.args[self._is_method and not takes_self(function) :], **call.kwargs)

    def _add_hook(self, hook: str, function: F) -> F:
        if self.read_only:
            raise UsageError(f"`{self.name}` is read-only, so it needs no {hook} function.")
        self.hooks[hook] = function
        return function

    def _call_outside(self, args: Args, kwargs: Kwargs) -> R:
        self._check_may_run_outside()
        return super()._call_outside(args, kwargs)

    async def _call_outside_async(self, args: Args, kwargs: Kwargs) -> R:
        self._check_may_run_outside()
        return await super()._call_outside_async(args, kwargs)

    def _check_may_run_outside(self) -> None:
        if not self.read_only:
            raise UsageError(
                f"`{self.name}` is a side effect, and no ledger would record it here. Call it "
                "from a workflow or an agent, not from another side effect."
            )


class Undo(Tool[..., None]):
    """The side effect that reverses a call of another tool.

    Its stored arguments are `{"result": ..., "arguments": ...}` of the call to reverse.
    """

    def __init__(self, function: Callable[..., Any], of: Tool[..., Any], **options: Any) -> None:
        inherited = {"name": f"{of.name}.undo", "dependency": of.dependency}
        super().__init__(function, **{**inherited, **options})
        self._of = of
        if by_name(function, dict.fromkeys(of.contract.parameter_names), skip=1) is None:
            raise UsageError(
                f"The undo of `{of.name}` takes its result, then only arguments of `{of.name}`."
            )

    def apply(self, function: Callable[..., Any], frozen: str) -> Any:
        parts, contract = json.loads(frozen), self._of.contract
        result = contract.output.decode(json.dumps(parts["result"]))
        call = contract.with_defaults(contract.input.decode(json.dumps(parts["arguments"])))
        undone = function(result, **by_name(function, call.arguments, skip=1) or {})
        return undone if self.is_async else completed(undone)


class ToolDecorator(Protocol):
    """The decorator that `tool(...)` returns when it is given options."""

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool(function: Callable[P, Coroutine[Any, Any, R]], /) -> Tool[P, R]: ...
@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> ToolDecorator: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a typed function a tool: a step that reads or changes something outside the task.

        @tool(idempotent=True, dependency="payments")
        def pay(order_id: str, cents: int) -> Receipt: ...

    Unless the tool is `read_only`, each call is a side effect. The task's ledger records it before
    and after it is sent, so a task that resumes does not repeat it. If its outcome is unknown, the
    engine uses the tool's `lookup`, resends an idempotent call, or asks a person.

    - `read_only`: whether the tool changes nothing, and so is safe to run again.
    - `timeout`: the time limit for one attempt. The default is 30 s, or 600 s if read-only.
    - `idempotent`: your promise that the service acts only once for each
      `current().idempotency_key`. `key_window` is how long the service remembers a key.
    - `lands_within`: how long after it was sent a request could still take effect.
    - `key`: a function of the arguments that returns a business key, such as an order's id. The
      side effect happens only once for each key, across all tasks.
    - `moves`: the move that the call makes in a `StateMachine`.
    - `approval`: True, or a function of the arguments, to make a person approve the call.
      `approver` is the role that the person needs.
    - `volatile`: arguments or fields to ignore when two calls are compared.
    - `input_schema`, `output_schema`: JSON Schemas that the input and the output must fit.

    `attempts`, `budget`, `backoff`, `dependency`, `name` and the rest are as for `agent`.
    """
    return define(Tool, function, options)


class Found(Enum):
    """What a lookup's answer says about whether a side effect happened."""

    YES = auto()
    NO = auto()
    UNCLEAR = auto()


def was_found(answer: Any, tool: Contract, lookup: Callable[..., Any]) -> Found:
    """Interpret a lookup's answer: did the tool's call take effect?"""
    if answer is None:
        return Found.NO
    if isinstance(answer, Iterator):
        # An iterator is true even when it is empty, and reading it would consume it.
        return Found.UNCLEAR
    could_be_result = False
    with suppress(InvalidValue):
        could_be_result = not tool.returns_nothing and bool(tool.output.encode(answer))
    if could_be_result and isinstance(answer, int | float | str) and _declares_none(lookup):
        return Found.YES
    if _is_empty(answer):
        # `[]` may be a list of no matches, or the very result of a tool that returns a list.
        return Found.UNCLEAR if could_be_result else Found.NO
    return Found.YES if could_be_result or _is_a_match(answer) else Found.UNCLEAR


def _declares_none(lookup: Callable[..., Any]) -> bool:
    """Whether a lookup's return type includes None.

    With `-> int | None`, None means "not found", so 0 is a real result.
    """
    with suppress(NameError, TypeError):
        return type(None) in get_args(get_type_hints(lookup).get("return"))
    return False


def _is_empty(value: Any) -> bool:
    if isinstance(value, Sized):
        return len(value) == 0
    return value is None or (isinstance(value, int | float) and not value)


def _is_a_match(answer: Any) -> bool:
    """Whether an answer clearly holds something that the lookup found.

    Truthiness is not enough: an HTTP response and `{"data": []}` are true even when empty.
    """
    if isinstance(answer, BaseModel):
        answer = dict(answer)
    elif dataclasses.is_dataclass(answer) and not isinstance(answer, type):
        answer = dataclasses.asdict(answer)
    if isinstance(answer, Mapping):
        return not any(map(_is_empty, answer.values()))
    if isinstance(answer, list | tuple | set):
        return not all(map(_is_empty, answer))
    return isinstance(answer, int | str)
