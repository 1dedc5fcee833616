"""Build Pydantic's adapter for an annotation, also for standard types that Pydantic refuses."""

import dataclasses
import operator
import sys
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Annotated, Any, Generic, NotRequired, Required, get_args, get_origin

import typing_extensions
from pydantic import GetCoreSchemaHandler, GetPydanticSchema, PydanticUserError, TypeAdapter
from pydantic_core import CoreSchema, core_schema

# The kinds of core schema that give only dicts, lists, text and numbers, and run no user's code.
BUILTIN_KINDS = {
    *("any", "none", "bool", "int", "float", "str", "list", "dict", "tuple", "nullable"),
    *("union", "literal", "typed-dict", "typed-dict-field", "definitions", "definition-ref"),
}
_HOOK = "__get_pydantic_core_schema__"
# A user's subclass of one of these is validated as its base.
_BASES = (str, int, float, bytes, list, dict, set, frozenset, tuple)


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    """Return the adapter for an annotation. Raise Pydantic's error if there can be none."""
    try:
        return _built(annotation)
    except PydanticUserError:
        _describe_typed_dicts(annotation, set())
        return _built(supported(annotation))


def schema_parts(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield a core schema and every schema inside it."""
    if isinstance(schema, dict):
        if isinstance(schema.get("type"), str):
            yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from schema_parts(part)


def _built(annotation: Any) -> TypeAdapter[Any]:
    adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    adapter.rebuild()
    return adapter


def supported(annotation: Any) -> Any:
    """Return the annotation, with a schema attached to each class that Pydantic has none for."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return Annotated[supported(arguments[0]), *arguments[1:]]
    if origin is None or origin is typing.Literal:
        if not isinstance(annotation, type) or not issubclass(
            annotation, (*_BASES, range, bytearray)
        ):
            return annotation
        try:
            _built(annotation)
        except PydanticUserError as error:
            if error.code == "schema-for-unknown-type" and not _declares_fields(annotation):
                return Annotated[annotation, GetPydanticSchema(_schema_of_builtin)]
        return annotation
    inner = tuple(map(supported, arguments))
    if inner == arguments:
        return annotation
    if origin in (typing.Union, types.UnionType):
        return reduce(operator.or_, inner)
    return origin[inner[0] if len(inner) == 1 else inner]


def _declares_fields(kind: type) -> bool:
    return typing_extensions.is_typeddict(kind) or hasattr(kind, "_fields")


def _schema_of_builtin(kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    base: Any
    dump: Any
    if kind is range:
        base = tuple[int, int, int]
        make, dump = (lambda ends: range(*ends)), operator.attrgetter("start", "stop", "step")
    else:
        base = dump = next((one for one in _BASES if issubclass(kind, one)), bytes)
        make = kind
    inner = handler.generate_schema(base)
    converted = core_schema.no_info_after_validator_function(make, inner)
    return core_schema.json_or_python_schema(
        converted,
        core_schema.no_info_wrap_validator_function(
            lambda value, convert: value if isinstance(value, kind) else convert(value), converted
        ),
        serialization=core_schema.plain_serializer_function_ser_schema(dump, return_schema=inner),
    )


def _describe_typed_dicts(annotation: Any, seen: set[int]) -> None:
    """Give a schema to each `typing.TypedDict` in an annotation. Pydantic has none before 3.12.

    The schema is put on the class, because a dataclass's fields cannot be replaced from outside.
    """
    if sys.version_info >= (3, 12) or id(annotation) in seen:
        return
    inner = [*get_args(annotation), get_origin(annotation)]
    if isinstance(annotation, type):
        seen.add(id(annotation))
        if typing.is_typeddict(annotation) and not hasattr(annotation, _HOOK):
            _describe(annotation)
        if dataclasses.is_dataclass(annotation) or _declares_fields(annotation):
            with suppress(NameError):
                inner += _hints(annotation).values()
    elif isinstance(annotation, typing_extensions.TypeAliasType):
        seen.add(id(annotation))
        inner.append(annotation.__value__)
    for part in filter(None, inner):
        _describe_typed_dicts(part, seen)


def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)


def _describe(kind: Any) -> None:
    fields = {
        name: supported(hint)
        if get_origin(hint) in (Required, NotRequired)
        else (Required if name in kind.__required_keys__ else NotRequired)[supported(hint)]
        for name, hint in _hints(kind).items()
    }
    copied = ("__module__", "__qualname__", "__doc__", "__pydantic_config__")
    body = {name: getattr(kind, name) for name in copied if hasattr(kind, name)}
    parameters = getattr(kind, "__parameters__", ())
    bases = (typing_extensions.TypedDict, *([Generic[parameters]] if parameters else []))  # type: ignore[index]
    equivalent: Any = types.new_class(
        kind.__name__, bases, exec_body=lambda space: space.update(body, __annotations__=fields)
    )

    def schema(source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        arguments = get_args(source)
        return handler.generate_schema(equivalent[arguments] if arguments else equivalent)

    setattr(kind, _HOOK, staticmethod(schema))
