"""Run another framework's tools as steps. A JSON Schema describes their arguments."""

import asyncio
import contextlib
import copy
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from resilience import limits
from resilience.authoring.contracts import Arguments, Contract
from resilience.authoring.definitions import registry
from resilience.authoring.encoding.growing_values import GrowingValues
from resilience.authoring.runtime import Scope, step_scope
from resilience.authoring.steps import DEFAULT_TIMEOUT, Step
from resilience.authoring.tools import Tool, ToolOptions
from resilience.authoring.values import Codec, check_size
from resilience.errors import InvalidValue, UsageError
from resilience.hashing import digest, input_hash
from resilience.integrations.frameworks.shared_context import Snapshot
from resilience.value_notes import plain_json

JsonSchema = Mapping[str, Any]
S = TypeVar("S", bound=Step[..., Any])

_context_locks: WeakKeyDictionary[Scope, dict[object, asyncio.Lock]] = WeakKeyDictionary()


class DescribedCodec(Codec):
    """A codec that reports a given JSON Schema, instead of one made from its type."""

    def __init__(self, annotation: Any, label: str, schema: JsonSchema) -> None:
        super().__init__(annotation, label)
        self._described = schema

    def schema(self, *, with_marks: bool = False) -> dict[str, Any]:
        return dict(self._described)


class _ByName(inspect.BoundArguments):
    """Arguments that are all passed by keyword, since a schema's names need not be identifiers."""

    @property
    def args(self) -> tuple[Any, ...]:
        return ()

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(self.arguments)


class DescribedContract(Contract):
    """A contract whose parameters come from a JSON Schema, not from annotations."""

    def __init__(self, function: Callable[..., Any], name: str, schema: JsonSchema) -> None:
        super().__init__(function, name)
        self._fields = dict(schema.get("properties", {}))
        self._argument = Codec(Any, f"An argument of `{name}`")
        self.input = DescribedCodec(dict[str, Any], f"The input of `{name}`", schema)

    @property
    def parameter_names(self) -> list[str]:
        return list(self._fields)

    def bind(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], growing: GrowingValues | None = None
    ) -> Arguments:
        given = dict(zip(self._fields, args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs.keys():
            raise InvalidValue(f"`{self._name}` takes, once each: {', '.join(self._fields)}.")
        texts = {name: self._argument.encode(v).text for name, v in {**given, **kwargs}.items()}
        check_size(self.input.label, sum(map(len, texts.values())))
        return Arguments(texts, self.reread(texts), input_hash(texts), self)

    def reread(self, texts: Mapping[str, str]) -> dict[str, Any]:
        return {name: self._argument.decode(text) for name, text in texts.items()}

    def as_today(self, stored: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        defaults = self.with_defaults({}).kwargs
        return {name: defaults[name] for name in names if name in defaults} | dict(stored)

    def as_json(self, arguments: Arguments) -> dict[str, Any]:
        return self.with_defaults({n: plain_json(t) for n, t in arguments.texts.items()}).kwargs

    def invoke(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        return function(**values)

    def as_given(self, values: Mapping[str, Any]) -> inspect.BoundArguments:
        return _ByName(self._signature, dict(values))

    def with_defaults(self, values: Mapping[str, Any]) -> inspect.BoundArguments:
        defaults = {
            name: field.get("default") if isinstance(field, Mapping) else None
            for name, field in self._fields.items()
        }
        return self.as_given(defaults | {n: v for n, v in values.items() if not n.startswith("@")})


class DescribedTool(Tool[..., Any]):
    """A tool whose input is described by a JSON Schema."""

    def __init__(self, function: Callable[..., Any], schema: JsonSchema, **options: Any) -> None:
        self.described = schema
        super().__init__(function, **options)

    def _contract_of(self, function: Callable[..., Any]) -> Contract:
        return DescribedContract(function, self.name, self.described)

    def described_as(self, schema: JsonSchema) -> Self:
        """Return a copy with another input schema, and the same hooks and fallbacks."""
        other = copy.copy(self)
        other.described = schema
        other.contract = other._contract_of(self.function)
        return other


class Toolbox:
    """Creates and caches the `Tool` for each of a framework's tools, with the user's options."""

    def __init__(
        self, read_only: Iterable[str] = (), tools: Mapping[str, ToolOptions] | None = None
    ) -> None:
        names = [read_only] if isinstance(read_only, str) else read_only
        self._options: dict[str, dict[str, Any]] = {name: {"read_only": True} for name in names}
        for name, options in (tools or {}).items():
            for unknown in options.keys() - ToolOptions.__annotations__.keys():
                raise UsageError(f"A tool has no option `{unknown}`. It was given for `{name}`.")
            self._options[name] = {**self._options.get(name, {}), **options}
        self._made: dict[tuple[str, str, bool], DescribedTool] = {}

    def check_names(self, known: Collection[str]) -> None:
        """Raise `UsageError` if the user gave options for a tool that is not in `known`.

        A misspelt name could leave a tool without the approval that was meant for it.
        """
        # A capability's operations and hosted servers have a dot, and are not known beforehand.
        for name in {name for name in self._options if "." not in name} - set(known):
            raise UsageError(f"There is no tool `{name}`. There are: {', '.join(sorted(known))}.")

    def is_read_only(self, name: str) -> bool:
        return bool(self._options.get(name, {}).get("read_only"))

    def tool(
        self,
        owner: str,
        name: str,
        function: Callable[..., Any],
        schema: JsonSchema,
        **defaults: Any,
    ) -> DescribedTool:
        """Return the tool named `owner.name`, and create and register it if it is new.

        The user's options override `defaults`.
        """
        # Code that was written for another framework expects no short timeout.
        options = {"name": usable_name(f"{owner}.{name}"), "timeout": DEFAULT_TIMEOUT, **defaults}
        options |= self._options.get(name, {})
        place = (owner, name, bool(options.get("read_only")))
        known = self._made.get(place)
        if known and known.described == schema:
            return known
        made = known.described_as(schema) if known else DescribedTool(function, schema, **options)
        self._made[place] = made
        registry.add(made)
        return made


def with_function(step: S, function: Callable[..., Any]) -> S:
    """Return a copy of a step that runs `function`, for one call.

    The function can be a closure over objects that a checkpoint could not store.
    """
    once = copy.copy(step)
    once.function = function
    return once


def usable_name(name: str) -> str:
    """Convert any text to a valid name for a step or a workflow."""
    usable = re.sub(r"^(?=[\d.-])|[^\w.-]", "_", name)
    if len(usable) <= limits.NAME_LENGTH:
        return usable
    return f"{usable[: limits.NAME_LENGTH - 9]}-{digest(name)[:8]}"


class Outcome(BaseModel):
    """A call's checkpoint."""

    result: Any = None
    # What else the framework needs to read the result.
    details: dict[str, Any] = {}
    # The fields of the shared context that the call changed.
    context: dict[str, Any] = {}
    unstorable: list[str] = []


async def framework_tool_stub(**_: Any) -> Outcome:
    """Runs in an agent of another framework."""
    raise UsageError("Only its framework's agent can call this tool.")


async def call_tool(
    tool: Tool[..., Any],
    arguments: Mapping[str, Any],
    shared: Any,
    body: Callable[[], Awaitable[Outcome]],
) -> Outcome:
    """Run `body` as a step of `tool`, and return its outcome.

    The state of the shared context, `shared`, is part of the step's input. The changes that the
    call makes to the context are part of the step's output.
    """

    async def run(**_: Any) -> Outcome:
        try:
            outcome = await body()
        except BaseException:
            before.restore()
            raise
        outcome.context, outcome.unstorable = before.changes()
        return outcome

    async with _context_lock() if Snapshot(shared).can_change else contextlib.nullcontext():
        before = Snapshot(shared)
        seen = {"@context": before.digest} if before.digest else {}
        scope = step_scope()
        assert scope is not None
        outcome: Outcome = await scope.call_async(
            with_function(tool, run), (), {**arguments, **seen}
        )
        if outcome.context:
            before.apply(outcome.context)
    if outcome.unstorable:
        raise UsageError(
            f"`{tool.name}` changed `{outcome.unstorable[0]}` of the shared context in a way that "
            "no checkpoint can hold, so a replay would miss it. Keep plain values there, or "
            "begin the field's name with an underscore."
        )
    return outcome


def _context_lock() -> asyncio.Lock:
    """Return the lock that makes calls with a shared context run one at a time.

    Otherwise nobody could tell which call made a change.
    """
    scope = step_scope()
    assert scope is not None
    return _context_locks.setdefault(scope, {}).setdefault(
        asyncio.get_running_loop(), asyncio.Lock()
    )
