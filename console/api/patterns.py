"""The failure patterns."""

from typing import Any

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from rest_framework.request import Request

from console.api.routes import Listing, Made, ReasonBody, Shape, route
from resilience.operations import patterns, trials
from resilience.operations.actors import Actor, Role
from resilience.operations.classifying import Verdict

_YAML = "application/yaml"


class PatternQuery(Shape):
    search: str = ""
    cause: str = ""
    origin: str = ""


class ExportQuery(Shape):
    changes_only: bool = False


class ImportQuery(ReasonBody):
    dry_run: bool = False


class SaveBody(ImportQuery):
    pattern: Any
    revision: int | None = None


class MoveBody(ReasonBody):
    before: str | None


@route("GET patterns/")
def list_patterns(actor: Actor, query: PatternQuery) -> Listing[patterns.PatternView]:
    """List the patterns, in the order in which they are tried."""
    return Listing(patterns.list_patterns(actor, **dict(query)))


@route("POST patterns/")
def save_pattern(actor: Actor, body: SaveBody) -> Made[patterns.Saved]:
    """Add or change a pattern. With `revision` (0 for a new one), a stale edit is refused."""
    saved = patterns.save_pattern(
        actor, body.pattern, body.reason, revision=body.revision, dry_run=body.dry_run
    )
    return Made(saved, bool(saved.added) and not body.dry_run)


@route("GET patterns/<name>/")
def show_pattern(actor: Actor, name: str) -> patterns.PatternDetail:
    """Read a pattern and its history."""
    return patterns.show_pattern(actor, name)


@route("DELETE patterns/<name>/")
def remove_pattern(actor: Actor, name: str, body: ReasonBody) -> None:
    """Remove a pattern of your own, or put a shipped one back as it was."""
    patterns.remove_pattern(actor, name, body.reason)


@route("POST patterns/<name>/move/")
def move_pattern(actor: Actor, name: str, body: MoveBody) -> patterns.PatternDetail:
    """Move a pattern before another, or with null to the end."""
    patterns.move_pattern(actor, name, body.before, body.reason)
    return patterns.show_pattern(actor, name)


@route("GET patterns.yaml", name="api-pattern-file", file=_YAML)
def export_patterns(actor: Actor, query: ExportQuery) -> HttpResponseBase:
    """Download the patterns."""
    return HttpResponse(
        patterns.export_patterns(actor, changes_only=query.changes_only),
        content_type=f"{_YAML}; charset=utf-8",
        headers={"Content-Disposition": 'attachment; filename="patterns.yaml"'},
    )


@route("POST patterns.yaml", file=_YAML)
def import_patterns(actor: Actor, query: ImportQuery, request: Request) -> patterns.Saved:
    """Import a file of patterns, which is the request's body."""
    return patterns.import_patterns(actor, request.body, **dict(query))


@route("POST classify/", role=Role.VIEWER, file="application/json")
def classify(actor: Actor, request: Request) -> Verdict:
    """Diagnose an object with any of `exception`, `status`, `message` and `provider`."""
    return trials.classify_failure(actor, request.data)
