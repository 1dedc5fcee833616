"""The page that documents the REST API, generated from its OpenAPI document."""

import json
from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.views.decorators.http import require_safe

from console.api.openapi import describe_api
from console.api.routes import Tag
from console.middleware import SignedRequest
from console.pages.forms import page_path
from console.pages.shell import page

_TITLES = {
    Tag.TASKS: "Start, read and control tasks.",
    Tag.CHECKPOINTS: "Search and edit checkpoints, and rewind or fork a task.",
    Tag.INBOX: "The inbox: what tasks need from people.",
    Tag.BULK: "Bulk jobs: one action on all the tasks that match a filter.",
    Tag.FAILURES: "Failures, their groups, and the dependencies that they come from.",
    Tag.AGENTS: "Agents and their fallbacks, experiments and drills.",
    Tag.PATTERNS: "Failure patterns.",
    Tag.WORKFLOWS: "Workflows and their schedules.",
    Tag.SLOS: "Objectives, and the quarterly report.",
    Tag.ALERTS: "Alerts and their destinations.",
    Tag.STORAGE: "Storage tiers, erasure, signing keys, exports and files.",
    Tag.WATCHING: "The overview, incidents, workers, search, the audit log and CSV exports.",
    Tag.ACCESS: "Users and tokens.",
    Tag.OPENAPI: "The API's OpenAPI description.",
}


@dataclass(frozen=True)
class Member:
    """A field of a schema, or a query parameter, as the page shows it."""

    name: str
    type: str
    # The name of the component that its type refers to, if any.
    shape: str
    is_required: bool
    about: str


@require_safe
def api_docs(request: SignedRequest) -> HttpResponse:
    """Show every endpoint, grouped by tag, and the schemas that they use."""
    described, sections = describe_api(), dict[str, list[dict[str, Any]]]()
    shapes = {name: _members(one) for name, one in described["components"]["schemas"].items()}
    for path, operations in described["paths"].items():
        for method, one in operations.items():
            body, result = (
                _schema_in(one.get("requestBody", {})),
                _schema_in(one["responses"].get("200", {})),
            )
            taken = [
                _member(p["name"], p["schema"], p["required"])
                for p in one["parameters"]
                if p["in"] == "query"
            ]
            is_a_link = method == "get" and not any(p["required"] for p in one["parameters"])
            sections.setdefault(one["tags"][0], []).append(
                {
                    **one,
                    "method": method.upper(),
                    "path": path,
                    "query": taken,
                    "body": shapes.get(_member("", body, False).shape, []),
                    "result": _member("", result, False) if result else None,
                    "is_a_link": is_a_link,
                }
            )
    titled = [(_TITLES[tag], sections[tag]) for tag in Tag]
    return page(
        request, "api-docs", "api_docs.html", info=described["info"], groups=titled, shapes=shapes
    )


def _schema_in(part: dict[str, Any]) -> dict[str, Any]:
    return next((one["schema"] for one in part.get("content", {}).values()), {})


def _members(schema: dict[str, Any]) -> list[Member]:
    required = schema.get("required", ())
    listed = [
        _member(name, one, name in required) for name, one in schema.get("properties", {}).items()
    ]
    return listed or [_member("", schema, False)]


def _member(name: str, schema: dict[str, Any], is_required: bool) -> Member:
    named: list[str] = []
    words, about = _type_of(schema, named), schema.get("description", "")
    if schema.get("default") not in (None, "", [], {}):
        about = f"{about} The default is `{json.dumps(schema['default'])}`."
    return Member(name, words, named[0] if named else "", is_required, about)


def _type_of(schema: Any, named: list[str]) -> str:
    """Describe a schema's type in words, and collect the components that it uses in `named`."""
    if not isinstance(schema, dict):
        return "any"
    if "$ref" in schema:
        named.append(schema["$ref"].rpartition("/")[2])
        return named[-1]
    if "anyOf" in schema or "enum" in schema:
        options = [_type_of(one, named) for one in schema.get("anyOf", ())]
        return " or ".join(options or map(json.dumps, schema["enum"]))
    if schema.get("type") == "array":
        return f"list of {_type_of(schema.get('items'), named)}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"map of {_type_of(schema['additionalProperties'], named)}"
    return str(schema.get("format") or schema.get("type", "any"))


urlpatterns = [
    page_path("api-docs/", api_docs, name="api-docs"),
]
