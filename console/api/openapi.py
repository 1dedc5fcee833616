"""The API's OpenAPI document, generated from its routes."""

import functools
import inspect
import re
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, get_args, get_origin

from django.http.response import HttpResponseBase
from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from console.api.routes import ROUTES, Created, Route, Tag, route
from resilience.access.actors import Actor, Role

_PARAMETER = re.compile(r"<(?:\w+:)?(\w+)>")
_ABOUT = (
    "Send `Authorization: Bearer TOKEN`. If a list's response has a value in `next`, there are "
    "more pages: pass that value as `before` or `after`, whichever the endpoint takes. "
    'Every error has the form `{"error": {"code", "message"}}`.'
)

Key = tuple[Route | None, JsonSchemaMode]


@dataclass(frozen=True)
class Problem:
    """An error's code, for programs, and its message, for people."""

    code: str
    message: str


@dataclass(frozen=True)
class Error:
    """The body of every error response."""

    error: Problem


@route(Tag.OPENAPI, "GET openapi.json", name="api-schema")
def show_schema(actor: Actor) -> dict[str, Any]:
    """Get the OpenAPI document of this API."""
    actor.require_role(Role.VIEWER)
    return describe_api()


@functools.cache
def describe_api() -> dict[str, Any]:
    """Return the OpenAPI 3.1 document of all the declared routes."""
    types: dict[Key, Any] = {(None, "serialization"): Error}
    for one in ROUTES:
        if "body" in one.hints:
            types[one, "validation"] = one.hints["body"]
        if (result := one.hints["return"]) not in (type(None), HttpResponseBase):
            types[one, "serialization"] = (
                get_args(result)[0] if get_origin(result) is Created else result
            )
    schemas, shared = TypeAdapter.json_schemas(
        [(one, mode, TypeAdapter(kind)) for (one, mode), kind in types.items()],
        ref_template="#/components/schemas/{model}",
    )
    # The document lists its own path first.
    paths: dict[str, dict[str, Any]] = {"/api/v1/openapi.json": {}}
    for one in ROUTES:
        address = "/api/v1/" + _PARAMETER.sub(r"{\1}", one.path)
        paths.setdefault(address, {})[one.method.lower()] = _operation(one, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Resilience Console",
            "version": version("resilience-console"),
            "description": _ABOUT,
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(one: Route, schemas: dict[Key, Any]) -> dict[str, Any]:
    error = {"description": "An error.", **_content(schemas[None, "serialization"])}
    described = {
        "operationId": one.function.__name__,
        "tags": [one.tag.value],
        "summary": " ".join((inspect.getdoc(one.function) or "").split()),
        "description": f"This endpoint needs the {one.role} role.",
        "parameters": _parameters(one),
        "responses": {**_success_responses(one, schemas), "4XX": error, "503": error},
    }
    if body := schemas.get((one, "validation")):
        is_required = any(field.is_required() for field in one.hints["body"].model_fields.values())
        described["requestBody"] = {"required": is_required, **_content(body)}
    elif one.file and one.method != "GET":
        described["requestBody"] = {"required": True, **_content({}, one.file)}
    return described


def _parameters(one: Route) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in _PARAMETER.findall(one.path)
    ]
    query = one.hints["query"].model_json_schema() if "query" in one.hints else {}
    for name, schema in query.get("properties", {}).items():
        found.append(
            {
                "name": name,
                "in": "query",
                "required": name in query.get("required", ()),
                "schema": schema,
            }
        )
    return found


def _success_responses(one: Route, schemas: dict[Key, Any]) -> dict[str, Any]:
    result = one.hints["return"]
    if result is type(None):
        return {"204": {"description": "The request succeeded."}}
    if result is HttpResponseBase:
        return {"200": {"description": "A file.", **_content({}, one.file)}}
    content = _content(schemas[one, "serialization"])
    created = (
        {"201": {"description": "The resource was created.", **content}}
        if get_origin(result) is Created
        else {}
    )
    return {"200": {"description": "The result.", **content}, **created}


def _content(schema: dict[str, Any], media_type: str = "application/json") -> dict[str, Any]:
    return {"content": {media_type: {"schema": schema}}}
