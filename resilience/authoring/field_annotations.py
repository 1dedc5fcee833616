"""The field annotations `Locked`, `SecondApprover`, `Sensitive` and `Holds`.

Each annotation becomes a mark: an `x-` keyword in the JSON Schema that a worker publishes. The
functions here find the marked parts of a value from that schema alone.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from pydantic import GetJsonSchemaHandler
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from resilience.errors import UsageError
from resilience.json_diff import JsonPath

LOCKED = "x-locked"
SECOND_APPROVER = "x-second-approver"
SENSITIVE = "x-sensitive"
HOLDS = "x-holds"
MARKS = (LOCKED, SECOND_APPROVER, SENSITIVE, HOLDS)

Schema = Mapping[str, Any]
_CHOICES = ("anyOf", "oneOf", "allOf")


class Marked(NamedTuple):
    """A part of a value whose schema has a mark, with the path to that part."""

    place: JsonPath
    value: Any
    # The mark's value in the schema: true, or for `Holds` the values that hold the task.
    setting: Any


def alternatives(schema: Any, root: Schema) -> list[Schema]:
    """Return a schema, the schemas that it refers to, and all their alternatives."""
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
    """Return the schema of one field or item, or None if `schema` does not give one."""
    if isinstance(key, int):
        leading = schema.get("prefixItems", ())
        return leading[key] if key < len(leading) else schema.get("items")
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def parts_of(value: Any) -> list[tuple[Any, Any]]:
    """Return the (key, value) pairs of a dict, the (index, item) pairs of a list, or else []."""
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


def find_marked(root: Schema, value: Any, mark: str) -> Iterator[Marked]:
    """Yield the parts of a value that have the mark. In a union, any alternative's mark counts."""

    def walk(schemas: list[Any], value: Any, place: JsonPath) -> Iterator[Marked]:
        here = [one for schema in schemas for one in alternatives(schema, root)]
        yield from (Marked(place, value, one[mark]) for one in here if mark in one)
        for key, part in parts_of(value) if here else ():
            yield from walk([member(one, key) for one in here], part, (*place, key))

    return walk([root], value, ())


def find_holding_value(root: Schema, value: Any) -> Marked | None:
    """Return the first part of a value that holds the task because of `Holds`, or None."""
    return next((one for one in find_marked(root, value, HOLDS) if one.value in one.setting), None)


def marked_names(root: Schema, mark: str) -> set[str]:
    """Return the names of the fields that have the mark, or whose items have it.

    The name "" means the whole value.
    """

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
    """A schema generator that includes the marks.

    Other generators omit them, because a model's provider may refuse a keyword that it does not
    know.
    """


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
    """An annotation for a field that no operator can edit.

    score: Annotated[int, Locked]
    """

    key = LOCKED


class SecondApprover(_Flag):
    """An annotation for a field whose edits a second person must approve.

    cents: Annotated[int, SecondApprover]
    """

    key = SECOND_APPROVER


class Sensitive(_Flag):
    """An annotation for a field that is masked for users with the viewer role.

    ssn: Annotated[str, Sensitive]
    """

    key = SENSITIVE


class Holds:
    """An annotation that holds the task when a field of a step's output has one of these values.

        status: Annotated[str, Holds("in_review")]

    The task stays held until someone changes the value.
    """

    def __init__(self, *values: object) -> None:
        if not values:
            raise UsageError('Name the values that hold the task, as in Holds("in_review").')
        self._values = to_jsonable_python(values)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        return _marked(schema, handler, HOLDS, self._values)
