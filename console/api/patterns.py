"""The failure patterns."""

from typing import Any

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from rest_framework.request import Request

from console.api.routes import Listing, Made, ReasonBody, Shape, route
from resilience.access.actors import Actor, Role
from resilience.diagnosis import pattern_dry_runs, pattern_editing
from resilience.diagnosis.classify_log import Verdict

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
def list_patterns(actor: Actor, query: PatternQuery) -> Listing[pattern_editing.PatternView]:
    """List the patterns, in the order in which they are tried."""
    return Listing(pattern_editing.list_patterns(actor, **dict(query)))


@route("POST patterns/")
def save_pattern(actor: Actor, body: SaveBody) -> Made[pattern_editing.Saved]:
    """Add or change a pattern. With `revision` (0 for a new one), a stale edit is refused."""
    saved = pattern_editing.save_pattern(
        actor, body.pattern, body.reason, revision=body.revision, dry_run=body.dry_run
    )
    return Made(saved, bool(saved.added) and not body.dry_run)


@route("GET patterns/<name>/")
def show_pattern(actor: Actor, name: str) -> pattern_editing.PatternDetail:
    """Read a pattern and its history."""
    return pattern_editing.show_pattern(actor, name)


@route("DELETE patterns/<name>/")
def remove_pattern(actor: Actor, name: str, body: ReasonBody) -> None:
    """Remove a pattern of your own, or put a shipped one back as it was."""
    pattern_editing.remove_pattern(actor, name, body.reason)


@route("POST patterns/<name>/move/")
def move_pattern(actor: Actor, name: str, body: MoveBody) -> pattern_editing.PatternDetail:
    """Move a pattern before another, or with null to the end."""
    pattern_editing.move_pattern(actor, name, body.before, body.reason)
    return pattern_editing.show_pattern(actor, name)


@route("GET patterns.yaml", name="api-pattern-file", file=_YAML)
def export_patterns(actor: Actor, query: ExportQuery) -> HttpResponseBase:
    """Download the patterns."""
    return HttpResponse(
        pattern_editing.export_patterns(actor, changes_only=query.changes_only),
        content_type=f"{_YAML}; charset=utf-8",
        headers={"Content-Disposition": 'attachment; filename="patterns.yaml"'},
    )


@route("POST patterns.yaml", file=_YAML)
def import_patterns(actor: Actor, query: ImportQuery, request: Request) -> pattern_editing.Saved:
    """Import a file of patterns, which is the request's body."""
    return pattern_editing.import_patterns(actor, request.body, **dict(query))


@route("POST classify/", role=Role.VIEWER, file="application/json")
def classify(actor: Actor, request: Request) -> Verdict:
    """Diagnose an object with any of `exception`, `status`, `message` and `provider`."""
    return pattern_dry_runs.classify_failure(actor, request.data)
