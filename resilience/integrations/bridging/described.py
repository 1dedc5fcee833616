"""A tool whose arguments a JSON Schema describes, because it has no annotations of ours."""

import copy
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, Self

from resilience.authoring.contracts import Arguments, Contract
from resilience.authoring.tools import Tool
from resilience.authoring.values import Codec, check_size
from resilience.policy.errors import InvalidValue
from resilience.policy.fingerprints import input_hash

JsonSchema = Mapping[str, Any]


class DescribedCodec(Codec):
    def __init__(self, annotation: Any, label: str, schema: JsonSchema) -> None:
        super().__init__(annotation, label)
        self._described = schema

    def schema(self, *, with_marks: bool = False) -> dict[str, Any]:
        return dict(self._described)


class _ByName(inspect.BoundArguments):
    """A schema's names need not be Python's."""

    @property
    def args(self) -> tuple[Any, ...]:
        return ()

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(self.arguments)


class DescribedContract(Contract):
    def __init__(self, function: Callable[..., Any], name: str, schema: JsonSchema) -> None:
        super().__init__(function, name)
        self._fields = dict(schema.get("properties", {}))
        self._argument = Codec(Any, f"An argument of `{name}`")
        self.input = DescribedCodec(dict[str, Any], f"The input of `{name}`", schema)

    @property
    def parameter_names(self) -> list[str]:
        return list(self._fields)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        given = dict(zip(self._fields, args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs.keys():
            raise InvalidValue(f"`{self._name}` takes, once each: {', '.join(self._fields)}.")
        texts = {name: self._argument.encode(v).text for name, v in {**given, **kwargs}.items()}
        check_size(self.input.label, sum(map(len, texts.values())))
        return Arguments(texts, self.reread(texts), input_hash(texts))

    def reread(self, texts: Mapping[str, str]) -> dict[str, Any]:
        return {name: json.loads(text) for name, text in texts.items()}

    def as_json(self, arguments: Arguments) -> dict[str, Any]:
        return self.with_defaults(self.reread(arguments.texts)).kwargs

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
    def __init__(self, function: Callable[..., Any], schema: JsonSchema, **options: Any) -> None:
        self.described = schema
        super().__init__(function, **options)

    def _contract_of(self, function: Callable[..., Any]) -> Contract:
        return DescribedContract(function, self.name, self.described)

    def described_as(self, schema: JsonSchema) -> Self:
        """A copy with that input, which shares its hooks and fallbacks."""
        other = copy.copy(self)
        other.described = schema
        other.contract = other._contract_of(self.function)
        return other
