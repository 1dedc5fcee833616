"""Marks for `Annotated`, which say how operators may see and change a value."""

from typing import Any, ClassVar

from pydantic import GetJsonSchemaHandler
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from resilience.policy import marks
from resilience.policy.errors import UsageError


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

    key = marks.LOCKED


class SecondApprover(_Flag):
    """`cents: Annotated[int, SecondApprover]`: an edit of it waits for a second person."""

    key = marks.SECOND_APPROVER


class Sensitive(_Flag):
    """`ssn: Annotated[str, Sensitive]`: viewers see it masked."""

    key = marks.SENSITIVE


class Holds:
    """`status: Annotated[str, Holds("in_review")]`: with that value in a step's output, the task
    is held until someone changes it."""

    def __init__(self, *values: object) -> None:
        if not values:
            raise UsageError('Name the values that hold the task, as in Holds("in_review").')
        self._values = to_jsonable_python(values)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        return _marked(schema, handler, marks.HOLDS, self._values)
