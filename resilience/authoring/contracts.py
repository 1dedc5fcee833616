"""A function's contract: its types, the checks on them, and migrations of old outputs."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, NotRequired, get_type_hints

from pydantic import ConfigDict, with_config
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from resilience import value_notes
from resilience.authoring import field_annotations
from resilience.authoring.degradations import Tunable
from resilience.authoring.encoding.exact_values import VALIDATOR_FAULTS
from resilience.authoring.encoding.growing_values import GrowingValues
from resilience.authoring.encoding.same_input import (
    Fields,
    Strictness,
    fields_that_differ,
    hash_without,
)
from resilience.authoring.encoding.type_adapters import supported
from resilience.authoring.values import Codec, Encoded, check_size
from resilience.errors import BadInput, InvalidValue, UsageError
from resilience.hashing import input_hash, json_object
from resilience.json_diff import Difference


class Arguments(NamedTuple):
    """One call's input: JSON text by parameter name, the values read back, and the hash."""

    texts: Mapping[str, str]
    values: Mapping[str, Any]
    hash: str
    # The function's types, with which an earlier input is read. None if it declares none.
    contract: "Contract | None" = None
    volatile: Fields = ()
    # What the calling task remembers of its long values, if the call is made in a task.
    growing: GrowingValues | None = None

    @classmethod
    def of(cls, texts: Mapping[str, str]) -> "Arguments":
        """Build the arguments from JSON text alone, without reading the values back."""
        return cls(texts, {}, input_hash(texts))

    def ignoring(self, volatile: Fields) -> "Arguments":
        """Return the same arguments, of which these fields are neither hashed nor compared."""
        return self._replace(hash=hash_without(self.texts, volatile), volatile=volatile)

    def hashes_of(self, stored: Mapping[str, str]) -> set[str]:
        """Return the hashes that an earlier input of the same function may be signed under."""
        return {hash_without(stored, self.volatile), input_hash(stored)}

    def difference(
        self, stored: Mapping[str, str], strictness: Strictness = Strictness.EXACT
    ) -> Difference | None:
        """Return the first field in which an earlier input differs, or None if it is the same."""
        return next(iter(self.differences(stored, strictness)), None)

    def plain_hash(self, stored: Mapping[str, str]) -> str:
        """Return a hash of an input that is equal for most inputs that are the same."""
        trees = {name: value_notes.parse(text) for name, text in stored.items()}
        if self.contract:
            trees = self.contract.as_today(trees, self.contract.parameter_names)
        texts = {name: value_notes.to_text(value_notes.plain(one)) for name, one in trees.items()}
        return hash_without(texts, self.volatile)

    def differences(self, stored: Mapping[str, str], strictness: Strictness) -> list[Difference]:
        """Return the fields in which an earlier input differs.

        `stored` has the text of each earlier argument. It is read with today's types.
        """
        raw = {name: value_notes.parse(text) for name, text in stored.items()}
        given = {name: value_notes.parse(text) for name, text in self.texts.items()}
        if (contract := self.contract) is None:
            return fields_that_differ(raw, raw, given, strictness, self.volatile)
        names = raw.keys() | given.keys()
        today = contract.as_today(raw, names)
        given = contract.as_today({}, names - given.keys()) | given
        found = fields_that_differ(raw, today, given, strictness, self.volatile)
        if found and strictness is Strictness.JSON:
            # Release 0.3.0 stored only what the declared types made of the arguments.
            given = value_notes.plain(given) | contract.as_declared(self.values)
            given = contract.as_today(given, names)
            return fields_that_differ(raw, today, given, strictness, self.volatile) and found
        return found


NO_ARGUMENTS = Arguments.of({})


class InputCodec(Codec):
    """The codec of all of a function's arguments, each of which was encoded on its own."""

    def __init__(self, annotation: Any, label: str, parameters: Mapping[str, Codec]) -> None:
        super().__init__(annotation, label)
        self._parameters = parameters

    def write(self, value: Any) -> Encoded:
        parts = {name: self._parameters[name].write(part) for name, part in value.items()}
        text = json_object({name: part.text for name, part in parts.items()})
        return Encoded(text, {name: part.value for name, part in parts.items()})

    def read(self, tree: Any) -> Any:
        is_known = isinstance(tree, dict) and tree.keys() <= self._parameters.keys()
        if is_known and tree.keys() >= self._annotation.__required_keys__:
            with suppress(InvalidValue):
                return {name: self._parameters[name].read(part) for name, part in tree.items()}
        # This raises the error, with each field named from the top.
        return super().read(tree)


class Contract:
    """Encodes and decodes a function's arguments and output, as its annotations declare.

    The codecs are built lazily, so that annotations may name types defined later in the module.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self._name = name
        self._signature = inspect.signature(function)

    @cached_property
    def output(self) -> Codec:
        return Codec(self.output_type, f"The output of `{self._name}`")

    @property
    def output_type(self) -> Any:
        return self._hints.get("return", Any)

    @cached_property
    def tunables(self) -> dict[str, Any]:
        """The parameters that operators may set, with their defaults."""
        marked = [
            n
            for n, hint in self._annotations.items()
            if Tunable in getattr(hint, "__metadata__", ())
        ]
        for name in filter(self._is_required, marked):
            raise UsageError(f"`{name}` of `{self._name}` is tunable, and so needs a default.")
        return {name: self._signature.parameters[name].default for name in marked}

    def codec_of(self, name: str) -> Codec:
        """Return the codec of one parameter."""
        return self._parameters[name]

    def for_substitute(
        self, arguments: Arguments, other: "Contract"
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the `args` and `kwargs` with which to make the same call on a fallback.

        The fallback's contract, `other`, has the same parameters or omits the tunable ones.
        """
        given = self.with_defaults(self.reread(arguments.texts))
        if len(other.parameter_names) < len(self.parameter_names):
            return (), {name: given.arguments[name] for name in other.parameter_names}
        return given.args, given.kwargs

    def as_json(self, arguments: Arguments) -> dict[str, Any]:
        """Return every argument as plain JSON values, including those left at their default."""
        left_out = {
            n: p.default for n, p in self._signature.parameters.items() if p.default is not p.empty
        }
        texts = {n: self._parameters[n].for_display(v) for n, v in left_out.items()} | dict(
            arguments.texts
        )
        return {name: value_notes.plain_json(text) for name, text in texts.items()}

    def as_declared(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return, as parsed JSON, only what the declared types make of each argument."""
        found = {}
        for name in self._parameters.keys() & values.keys():
            with suppress(Exception):
                found[name] = value_notes.parse(self._parameters[name].as_declared(values[name]))
        return found

    def stored(self, frozen: str) -> Arguments:
        """Return the arguments in a stored JSON object, as today's types would store them."""
        trees = value_notes.parse(frozen)
        today = self.as_today(trees, trees.keys())
        return Arguments.of({n: value_notes.to_text(one) for n, one in today.items()})._replace(
            contract=self
        )

    def as_today(self, stored: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        """Return parsed arguments as today's types would store them.

        Those of `names` that are missing get their defaults. One that no longer fits stays as is.
        """
        found = dict(stored)
        for name in self._parameters.keys() & names:
            codec, default = self._parameters[name], self._signature.parameters[name].default
            with suppress(InvalidValue, *VALIDATOR_FAULTS):
                if name in stored:
                    found[name] = value_notes.parse(codec.write(codec.read(stored[name])).text)
                elif default is not inspect.Parameter.empty:
                    found[name] = value_notes.parse(codec.encode(default).text)
        return {name: found[name] for name in (*self._parameters, *found) if name in found}

    @cached_property
    def input(self) -> Codec:
        """The codec for all the arguments together, as one JSON object."""
        fields = {
            name: supported(hint) if self._is_required(name) else NotRequired[supported(hint)]
            for name, hint in self._annotations.items()
        }
        shape = TypedDict(self._name, fields)  # type: ignore[misc]
        closed = with_config(ConfigDict(extra="forbid"))(shape)
        return InputCodec(closed, f"The input of `{self._name}`", self._parameters)

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        return self.input.schema()

    @cached_property
    def holding_schema(self) -> dict[str, Any] | None:
        """The output's schema if any of its fields is marked `Holds`, or else None."""
        try:
            schema = self.output.schema(with_marks=True)
        except UsageError:
            # A type with no schema can still be stored, and has no marks.
            return None
        return schema if field_annotations.marked_names(schema, field_annotations.HOLDS) else None

    def bind(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], growing: GrowingValues | None = None
    ) -> Arguments:
        """Validate and encode a call's arguments. Raise `InvalidValue` if they do not fit."""
        given: Mapping[str, Any]
        try:
            # A fast path for the usual call: `inspect` would take about 3% of a step's time.
            if not kwargs and (names := self._positional) and len(args) == len(names):
                given = dict(zip(names, args, strict=True))
            else:
                given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidValue(f"`{self._name}` was called wrongly: {error}.") from None
        texts, values, found_hash = (growing or GrowingValues()).arguments(self._parameters, given)
        if len(texts) > 1:
            check_size(f"The input of `{self._name}`", sum(map(len, texts.values())))
        return Arguments(texts, values, found_hash, self, (), growing)

    def reread(self, texts: Mapping[str, str]) -> dict[str, Any]:
        """Decode new copies of the arguments, free of any change that an earlier attempt made."""
        return {name: self._parameters[name].decode(text) for name, text in texts.items()}

    def invoke(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        """Call `function` with arguments that are given by parameter name."""
        if self._takes_keywords_only:
            return function(**values)
        call = self.with_defaults(values)
        return function(*call.args, **call.kwargs)

    def as_given(self, values: Mapping[str, Any]) -> inspect.BoundArguments:
        """Bind values to the function's parameters, without filling in defaults."""
        call = self._signature.bind_partial()
        call.arguments.update(values)
        return call

    def with_defaults(self, values: Mapping[str, Any]) -> inspect.BoundArguments:
        """Bind values to the function's parameters, and fill in the defaults."""
        call = self.as_given(values)
        call.apply_defaults()
        return call

    @property
    def parameter_names(self) -> list[str]:
        return list(self._signature.parameters)

    @property
    def returns_nothing(self) -> bool:
        return self._hints.get("return") is type(None)

    @cached_property
    def _positional(self) -> list[str]:
        """The parameter names if all can be given by position or by keyword, or else []."""
        parameters = self._signature.parameters
        is_plain = all(one.kind is one.POSITIONAL_OR_KEYWORD for one in parameters.values())
        return list(parameters) if is_plain else []

    @cached_property
    def _takes_keywords_only(self) -> bool:
        return not hasattr(self._function, "__wrapped__") and all(
            parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            for parameter in self._signature.parameters.values()
        )

    @cached_property
    def _parameters(self) -> dict[str, Codec]:
        return {
            name: Codec(annotation, f"Argument `{name}` of `{self._name}`")
            for name, annotation in self._annotations.items()
        }

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        found = {}
        for name, parameter in self._signature.parameters.items():
            hint = self._hints.get(name, Any)
            if parameter.kind is parameter.VAR_POSITIONAL:
                hint = tuple[hint, ...]  # type: ignore[valid-type]
            elif parameter.kind is parameter.VAR_KEYWORD:
                hint = dict[str, hint]  # type: ignore[valid-type]
            found[name] = hint
        return found

    @cached_property
    def _hints(self) -> dict[str, Any]:
        try:
            return get_type_hints(self._function, include_extras=True)
        except NameError as error:
            raise UsageError(
                f"The annotations of `{self._name}` cannot be read: {error}. "
                "Define or import that type at module level."
            ) from None

    def _is_required(self, name: str) -> bool:
        parameter = self._signature.parameters[name]
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        return parameter.default is parameter.empty and not variadic


def by_name(
    function: Callable[..., Any], given: Mapping[str, Any], skip: int
) -> Mapping[str, Any] | None:
    """Select from `given` the arguments that `function` declares after its first `skip`.

    Return None if the function has a parameter that `given` cannot fill by name.
    """
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    named = [one for one in parameters if one.kind is not one.VAR_KEYWORD]
    by_keyword = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    if not all(one.name in given and one.kind in by_keyword for one in named):
        return None
    return given if len(named) < len(parameters) else {one.name: given[one.name] for one in named}


class _Check:
    """A user's function that checks a step's input or output.

    The function gets its own copies of the values, so it cannot change what the step sees.
    """

    def __init__(self, function: Callable[..., Any], contract: Contract, skip: int) -> None:
        self._function = function
        self._contract = contract
        self._skip = skip
        names = contract.parameter_names
        if inspect.iscoroutinefunction(function):
            raise UsageError(f"The check `{function.__name__}` must be a plain `def`.")
        if by_name(function, dict.fromkeys(names), skip) is None:
            takes = "the output, then " * skip
            raise UsageError(
                f"The check `{function.__name__}` takes {takes}any of: {', '.join(names)}."
            )

    def _problem(self, arguments: Arguments, *first: Any) -> str:
        values = self._contract.with_defaults(self._contract.reread(arguments.texts)).arguments
        try:
            verdict = self._function(*first, **by_name(self._function, values, self._skip) or {})
        except (AssertionError, ValueError) as refusal:
            if isinstance(refusal, BadInput) and refusal.replay:
                raise
            return str(refusal) or self._rule
        return "" if verdict is None or verdict else self._rule

    @property
    def _rule(self) -> str:
        rule = (inspect.getdoc(self._function) or "").partition("\n\n")[0]
        return rule or f"The check `{self._function.__name__}` failed."


class InputCheck(_Check):
    """A check on a step's input, declared with `@step.requires`."""

    def __init__(self, function: Callable[..., Any], contract: Contract, replay: object) -> None:
        super().__init__(function, contract, skip=0)
        self.replay = BadInput("", replay).replay

    def run(self, arguments: Arguments) -> None:
        """Raise `BadInput` if the arguments fail the check."""
        if problem := self._problem(arguments):
            raise BadInput(problem, self.replay)


class OutputCheck(_Check):
    """A check on a step's output, declared with `@step.ensures`."""

    def __init__(self, function: Callable[..., Any], contract: Contract) -> None:
        super().__init__(function, contract, skip=1)

    def problem(self, output: Encoded, arguments: Arguments) -> str:
        """Return why the output fails the check, or "" if it passes."""
        return self._problem(arguments, self._contract.output.decode(output.text))


class Migrations:
    """A step's migration functions, each of which converts an output to the next version."""

    def __init__(self, name: str, latest: int) -> None:
        self._name = name
        self._latest = latest
        # Keyed by the version that each function reads.
        self._functions: dict[int, Callable[[Any], Any]] = {}

    def add(self, version: int, function: Callable[[Any], Any]) -> None:
        if version >= self._latest:
            raise UsageError(
                f"`{self._name}` has schema_version={self._latest}, so there is nothing to migrate "
                f"from version {version}. Raise its schema_version."
            )
        if version in self._functions:
            raise UsageError(f"`{self._name}` has two migrations from version {version}.")
        self._functions[version] = function

    def load(self, text: str, version: int, codec: Codec) -> Encoded:
        """Decode an output that was stored with schema `version`, and migrate it if it is old.

        Raise `InvalidValue` with the reason if it cannot be read as the current type.
        """
        if version == self._latest:
            return Encoded(text, codec.decode(text))
        stored = f"Its checkpoint has schema version {version}, and `{self._name}` {self._latest}"
        if version > self._latest:
            raise InvalidValue(f"{stored}: this code is the older.")
        tree = value_notes.parse(text)
        for step in range(version, self._latest):
            if step not in self._functions:
                raise InvalidValue(f"{stored}, with no migration from {step}.")
            try:
                migrated = self._functions[step](value_notes.plain(tree))
                tree = value_notes.carried_over(tree, from_json(to_json(migrated, by_alias=False)))
            except Exception as error:
                raise InvalidValue(
                    f"{stored}. The migration from {step} raised {type(error).__name__}."
                ) from error
        return codec.write(codec.read(tree))
