"""What authors declare about a field, as it stands in a published JSON Schema."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from pydantic import GetJsonSchemaHandler
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from resilience.errors import UsageError
from resilience.json_diff import Place

LOCKED = "x-locked"
SECOND_APPROVER = "x-second-approver"
SENSITIVE = "x-sensitive"
HOLDS = "x-holds"

Schema = Mapping[str, Any]
_CHOICES = ("anyOf", "oneOf", "allOf")


class Marked(NamedTuple):
    place: Place
    value: Any
    # What the mark says: true, or the values that hold.
    setting: Any


def alternatives(schema: Any, root: Schema) -> list[Schema]:
    """The schema, what it refers to, and each of its alternatives."""
    found, pending, followed = [], [schema], set()
    while pending:
        if isinstance(part := pending.pop(), Mapping):
            found.append(part)
            pending += reversed([option for key in _CHOICES for option in part.get(key, ())])
            if (reference := part.get("$ref")) and reference not in followed:
                followed.add(reference)
                pending.append(root.get("$defs", {}).get(reference.rpartition("/")[2]))
    return found


def member(schema: Schema, key: str | int) -> Any:
    """The schema of one field or item, if this one says."""
    if isinstance(key, int):
        leading = schema.get("prefixItems", ())
        return leading[key] if key < len(leading) else schema.get("items")
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def parts_of(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


def find_marked(root: Schema, value: Any, mark: str) -> Iterator[Marked]:
    """The parts of a value that have the mark. In a union, any alternative's mark counts."""

    def walk(schemas: list[Any], value: Any, place: Place) -> Iterator[Marked]:
        here = [one for schema in schemas for one in alternatives(schema, root)]
        yield from (Marked(place, value, one[mark]) for one in here if mark in one)
        for key, part in parts_of(value) if here else ():
            yield from walk([member(one, key) for one in here], part, (*place, key))

    return walk([root], value, ())


def holding(root: Schema, value: Any) -> Marked | None:
    return next((one for one in find_marked(root, value, HOLDS) if one.value in one.setting), None)


def marked_names(root: Schema, mark: str) -> set[str]:
    """The names of the fields that have the mark, or whose items do. "" is the value itself."""

    def has_mark(schema: Any, seen: set[int]) -> bool:
        fresh = [one for one in alternatives(schema, root) if id(one) not in seen]
        seen.update(map(id, fresh))
        return any(mark in one or any(has_mark(s, seen) for s in _unnamed(one)) for one in fresh)

    def objects(part: Any) -> Iterator[Mapping[str, Any]]:
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            yield part["properties"]
        for _, inner in parts_of(part):
            yield from objects(inner)

    named = ((name, one) for fields in objects(root) for name, one in fields.items())
    return {name for name, schema in (("", root), *named) if has_mark(schema, set())}


def _unnamed(schema: Schema) -> list[Any]:
    return [schema.get("items"), schema.get("additionalProperties"), *schema.get("prefixItems", ())]


class WithMarks(GenerateJsonSchema):
    """Only its schemas carry the marks. A model's provider may refuse a keyword that it lacks."""


def _marked(schema: Any, handler: GetJsonSchemaHandler, key: str, setting: Any) -> dict[str, Any]:
    plain = handler(schema)
    is_wanted = isinstance(getattr(handler, "generate_json_schema", None), WithMarks)
    return {**plain, key: setting} if is_wanted else plain


class _Flag:
    key: ClassVar[str]

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        return _marked(schema, handler, cls.key, True)


class Locked(_Flag):
    """`score: Annotated[int, Locked]`: no operator can change it."""

    key = LOCKED


class SecondApprover(_Flag):
    """`cents: Annotated[int, SecondApprover]`: an edit of it waits for a second person."""

    key = SECOND_APPROVER


class Sensitive(_Flag):
    """`ssn: Annotated[str, Sensitive]`: viewers see it masked."""

    key = SENSITIVE


class Holds:
    """`status: Annotated[str, Holds("in_review")]`: with that value in a step's output, the task
    is held until someone changes it."""

    def __init__(self, *values: object) -> None:
        if not values:
            raise UsageError('Name the values that hold the task, as in Holds("in_review").')
        self._values = to_jsonable_python(values)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        return _marked(schema, handler, HOLDS, self._values)
