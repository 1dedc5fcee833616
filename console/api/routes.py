"""Declare an endpoint as a typed function. Its view and its OpenAPI entry come from that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar, cast, get_type_hints

from django.http.response import HttpResponseBase
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from console.middleware import SignedRequest
from resilience.access.actors import Role
from resilience.authoring.values import describe_problems
from resilience.db.queries import LARGEST_PAGE
from resilience.errors import InvalidValue

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class ReasonBody(Shape):
    reason: str = Field("", description="Why, for the audit log.")


class Paged(Shape):
    before: str = Field("", description="The `next` of the page before.")
    limit: int = Field(50, description=f"Up to {LARGEST_PAGE}.")


@dataclass(frozen=True)
class Listing(Generic[T]):
    """A list that is short enough to need no pages."""

    results: list[T]


@dataclass(frozen=True)
class Made(Generic[T]):
    """Sent with 201 if it is new, and otherwise with 200."""

    value: T
    is_new: bool = True
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    # It takes the actor, the path's parameters, and any of `query`, `body` and `request`.
    function: Callable[..., Any]
    name: str
    # For the documentation. It is the operation that enforces it.
    role: Role
    # The media type of a file that it takes or gives.
    file: str

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    def answer(self, request: Request, /, **given: Any) -> HttpResponseBase:
        if shape := self.hints.get("query"):
            given["query"] = _read(shape, request.query_params)
        if shape := self.hints.get("body"):
            given["body"] = _read(shape, request.data)
        if "request" in self.hints:
            given["request"] = request
        # The middleware has refused every request that has no actor.
        result = self.function(cast(SignedRequest, request).actor, **given)
        if isinstance(result, HttpResponseBase):
            return result
        if isinstance(result, Made):
            return Response(
                result.value, 201 if result.is_new else 200, headers=dict(result.headers)
            )
        return Response(result, 204 if result is None else 200)


ROUTES: list[Route] = []


def route(
    address: str, *, name: str = "", role: Role | None = None, file: str = ""
) -> Callable[[F], F]:
    """`address` is a method and a path, such as `GET tasks/<task_id>/`."""
    method, path = address.split()

    def declare(function: F) -> F:
        needed = role or (Role.VIEWER if method == "GET" else Role.OPERATOR)
        ROUTES.append(Route(method, path, function, name, needed, file))
        return function

    return declare


def view_for(routes: list[Route]) -> Callable[..., HttpResponseBase]:
    """For the routes of one path."""
    handlers = {one.method.lower(): staticmethod(one.answer) for one in routes}
    return cast(type[APIView], type("Endpoint", (APIView,), handlers)).as_view()


def _read(shape: type[BaseModel], given: Any) -> BaseModel:
    try:
        return shape.model_validate(given.dict() if hasattr(given, "getlist") else given)
    except ValidationError as error:
        problems = describe_problems(error, shape.model_fields)
        raise InvalidValue(f"The request is not valid: {problems}.") from None
