"""The `route` decorator, which makes a REST endpoint from a typed function.

The endpoint's view and its OpenAPI entry both come from the function's signature and docstring. The
function's name is the operation id, which generated clients use, so it must not change.
"""

from bisect import insort
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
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


class Tag(StrEnum):
    """The OpenAPI tags, in the order of the documentation. Generated clients use their values."""

    TASKS = auto()
    CHECKPOINTS = auto()
    INBOX = auto()
    BULK = auto()
    FAILURES = auto()
    AGENTS = auto()
    PATTERNS = auto()
    WORKFLOWS = auto()
    SLOS = auto()
    ALERTS = auto()
    STORAGE = auto()
    WATCHING = auto()
    ACCESS = auto()
    OPENAPI = auto()


class RequestModel(BaseModel):
    """The base class of request bodies and queries, which refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class ReasonBody(RequestModel):
    """A request that gives the reason for a change."""

    reason: str = Field("", description="Why you are doing this. The audit log records it.")


class VersionedBody(ReasonBody):
    """The body of a save that must not replace a change that its sender has not seen."""

    based_on: str | None = Field(
        None, description="The version that you read. If it has changed since, the answer is 409."
    )


class PageQuery(RequestModel):
    """The query parameters of a paginated list."""

    before: str = Field("", description="The `next` value of the previous page.")
    limit: int = Field(50, description=f"The most results to return, up to {LARGEST_PAGE}.")


@dataclass(frozen=True)
class Listing(Generic[T]):
    """A complete list of results, which is short enough to need no pagination."""

    results: list[T]


@dataclass(frozen=True)
class Created(Generic[T]):
    """An endpoint's result, which is sent with status 201 if it is new, and otherwise with 200."""

    value: T
    is_new: bool = True
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Route:
    """One endpoint: an HTTP method and a path, and the function that handles them."""

    tag: Tag
    method: str
    path: str
    # The function takes the actor, the path's parameters, and any of `query`, `body` and `request`.
    function: Callable[..., Any]
    name: str
    # The role that the documentation shows. The operation enforces it.
    role: Role
    # The media type of a file that the endpoint accepts or returns.
    file: str

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    def handle(self, request: Request, /, **given: Any) -> HttpResponseBase:
        """Validate the request's query and body, call the function, and return its response."""
        if model := self.hints.get("query"):
            given["query"] = _validate(model, request.query_params)
        if model := self.hints.get("body"):
            given["body"] = _validate(model, request.data)
        if "request" in self.hints:
            given["request"] = request
        # The middleware has refused every request that has no actor.
        result = self.function(cast(SignedRequest, request).actor, **given)
        if isinstance(result, HttpResponseBase):
            return result
        if isinstance(result, Created):
            return Response(
                result.value, 201 if result.is_new else 200, headers=dict(result.headers)
            )
        return Response(result, 204 if result is None else 200)


# Ordered by tag, and within a tag in the order of declaration.
ROUTES: list[Route] = []


def route(
    tag: Tag, address: str, *, name: str = "", role: Role | None = None, file: str = ""
) -> Callable[[F], F]:
    """Return a decorator that declares a function as an endpoint.

    `address` is a method and a path, such as `GET tasks/<task_id>/`. `name` is the URL's name in
    Django. The default `role` is viewer for GET, and operator for other methods.
    """
    method, path = address.split()

    def declare(function: F) -> F:
        needed = role or (Role.VIEWER if method == "GET" else Role.OPERATOR)
        declared = Route(tag, method, path, function, name, needed, file)
        insort(ROUTES, declared, key=lambda one: list(Tag).index(one.tag))
        return function

    return declare


def view_for(routes: list[Route]) -> Callable[..., HttpResponseBase]:
    """Return the Django view for routes that share one path."""
    handlers = {one.method.lower(): staticmethod(one.handle) for one in routes}
    return cast(type[APIView], type("Endpoint", (APIView,), handlers)).as_view()


def _validate(model: type[BaseModel], given: Any) -> BaseModel:
    try:
        return model.model_validate(given.dict() if hasattr(given, "getlist") else given)
    except ValidationError as error:
        problems = describe_problems(error, model.model_fields)
        raise InvalidValue(f"The request is not valid: {problems}.") from None
