"""The Django REST framework classes that parse requests and render responses as JSON."""

from collections.abc import Iterable, Mapping
from typing import IO, Any

from pydantic_core import to_json
from rest_framework.exceptions import APIException
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from console.responses import problem
from resilience.authoring.json_schemas import parse_json


class JsonParser(BaseParser):
    """A parser that reads a request's body with the product's own JSON checks and messages."""

    media_type = "application/json"

    def parse(self, stream: IO[Any], *_: Any, **__: Any) -> Any:
        return parse_json(stream.read(), "The request's body")


class JsonRenderer(BaseRenderer):
    """A renderer that writes dataclasses and Pydantic models as JSON."""

    media_type = "application/json"
    charset = None

    def render(self, data: Any, *_: Any, **__: Any) -> bytes:
        return b"" if data is None else to_json(data, inf_nan_mode="strings")


class AlwaysJson(BaseContentNegotiation):
    """Content negotiation that always picks JSON, because `curl -d` labels its JSON as a form."""

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        return next(iter(parsers))

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], *_: Any, **__: Any
    ) -> tuple[BaseRenderer, str]:
        return next(iter(renderers)), JsonRenderer.media_type


def handle_exception(error: Exception, context: Mapping[str, Any]) -> Response | None:
    """Return the error response for one of Django REST framework's own exceptions.

    For any other exception it returns None, which leaves it to the middleware that pages use too.
    """
    if isinstance(error, APIException):
        return Response(problem(error.default_code, str(error.detail)), error.status_code)
    return None
