"""`@tool`: a step that touches the world. It is a side effect unless it is read-only."""

import inspect
import json
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar, Unpack, overload

from resilience.authoring.contracts import Arguments
from resilience.authoring.durable import P, R
from resilience.authoring.machines import Transition
from resilience.authoring.runtime import Args, Kwargs
from resilience.authoring.steps import Step, StepOptions, define
from resilience.policy.checks import Duration, check_label, check_role, check_seconds
from resilience.policy.errors import UsageError
from resilience.policy.fingerprints import input_hash
from resilience.policy.liveness import LEASE_SECONDS

F = TypeVar("F", bound=Callable[..., Any])

# Short, because an unknown outcome cannot be ruled out until it has passed.
EFFECT_TIMEOUT = 30.0
KEY_WINDOW = 24 * 3600.0


class SendOptions(StepOptions, total=False):
    idempotent: bool
    key_window: Duration
    lands_within: Duration


class ToolOptions(SendOptions, total=False):
    read_only: bool
    dependency: str
    volatile: Sequence[str]
    key: Callable[..., object]
    moves: Transition
    approval: bool | Callable[..., bool]
    approver: Literal["operator", "admin"]


class Tool(Step[P, R]):
    kind = "tool"

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        read_only: bool = False,
        dependency: str | None = None,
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
        self.dependency = dependency and check_label("dependency", dependency)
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

    def lookup(self, function: F) -> F:
        """Declare how to ask the target whether a call landed: its result, or None if not."""
        return self._declare("lookup", function)

    def guard(self, function: F) -> F:
        """Declare a check to run afresh before every send. A false answer refuses the call."""
        return self._declare("guard", function)

    @overload
    def undo(self, function: Callable[..., Any], /) -> "Undo": ...
    @overload
    def undo(self, /, **options: Unpack[SendOptions]) -> Callable[[Callable[..., Any]], "Undo"]: ...
    def undo(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Declare how to reverse it. The function takes the result, then any of the tool's
        arguments by name. It is a side effect in its own right, with options of its own."""

        def declare(function: Callable[..., Any]) -> Undo:
            return self._declare("undo", Undo(function, self, **options))

        return declare if function is None else declare(function)

    def comparable(self, arguments: Arguments) -> Arguments:
        """The same arguments, with a hash that leaves out the volatile ones."""
        if not self.volatile:
            return arguments
        values = {name: json.loads(text) for name, text in arguments.texts.items()}
        for place in self.volatile:
            _drop(values, place)
        texts = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
        return arguments._replace(hash=input_hash(texts))

    def apply(self, function: Callable[..., Any], frozen: str) -> Any:
        """Call the tool's function, or one declared beside it, with frozen arguments."""
        values = self.contract.input.decode(frozen)
        if function is self.function:
            return self.contract.invoke(function, values)
        call = self.contract.with_defaults(values)
        if (named := _by_name(function, call.arguments, skip=0)) is not None:
            return function(**named)
        return function(*call.args, **call.kwargs)

    def _declare(self, hook: str, function: F) -> F:
        if self.read_only:
            raise UsageError(f"`{self.name}` is read-only, so it has no use for a {hook}.")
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
                "from a workflow or an agent, not from another side effect. In a thread of your "
                "own, pass the context along with `contextvars.copy_context().run`."
            )


class Undo(Tool[..., None]):
    """Its frozen arguments are `{"result": ..., "arguments": ...}` of the effect to reverse."""

    def __init__(self, function: Callable[..., Any], of: Tool[..., Any], **options: Any) -> None:
        super().__init__(function, **{"name": f"{of.name}.undo", **options})
        self._of = of
        if _by_name(function, dict.fromkeys(of.contract.parameter_names), skip=1) is None:
            raise UsageError(
                f"The undo of `{of.name}` takes its result, then only arguments of `{of.name}`."
            )

    def apply(self, function: Callable[..., Any], frozen: str) -> Any:
        parts, contract = json.loads(frozen), self._of.contract
        result = contract.output.decode(json.dumps(parts["result"]))
        call = contract.with_defaults(contract.input.decode(json.dumps(parts["arguments"])))
        return function(result, **_by_name(function, call.arguments, skip=1) or {})


def _by_name(function: Callable[..., Any], given: Mapping[str, Any], skip: int) -> Kwargs | None:
    """The arguments that `function` names, or None if it has other names for them."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    named = [one for one in parameters if one.kind is not one.VAR_KEYWORD]
    by_keyword = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    if not all(one.name in given and one.kind in by_keyword for one in named):
        return None
    return given if len(named) < len(parameters) else {one.name: given[one.name] for one in named}


def _drop(value: Any, place: Sequence[str]) -> None:
    if isinstance(value, list):
        for item in value:
            _drop(item, place)
    elif isinstance(value, dict) and len(place) > 1:
        _drop(value.get(place[0]), place[1:])
    elif isinstance(value, dict):
        value.pop(place[0], None)


class ToolDecorator(Protocol):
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
    """Make a function a tool. Unless it is read-only, every call goes through the ledger."""
    return define(Tool, function, options)
