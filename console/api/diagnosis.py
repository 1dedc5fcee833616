"""The endpoints for failures, failure groups and failure patterns."""

from typing import Any

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from pydantic import Field
from rest_framework.request import Request

from console.api.routes import (
    Created,
    Listing,
    PageQuery,
    ReasonBody,
    RequestModel,
    Tag,
    VersionedBody,
    route,
)
from resilience.access.actors import Actor, Role
from resilience.diagnosis import failure_groups, failure_list, pattern_dry_runs, pattern_editing
from resilience.diagnosis.matching import Classification
from resilience.monitoring.query_parameters import FailureFilter

_YAML = "application/yaml"


class FailureQuery(PageQuery, FailureFilter):
    task: str = ""
    group: str = ""
    action: str = ""


class GroupQuery(PageQuery, FailureFilter):
    state: str = Field(
        "open", description="Which groups to list: open, unmatched, muted, resolved or all."
    )


class StateBody(VersionedBody):
    state: str = Field(description="The group's new state: open, muted or resolved.")


class PatternQuery(RequestModel):
    search: str = ""
    cause: str = ""
    origin: str = ""


class ExportQuery(RequestModel):
    changes_only: bool = False


class ImportQuery(ReasonBody):
    dry_run: bool = False
    later_changes: str = Field(
        "refuse",
        description="What to do about changes that others made after the file was exported: "
        "refuse, keep or replace.",
    )


class SaveBody(ReasonBody):
    dry_run: bool = False
    pattern: Any
    revision: int | None = Field(
        None,
        description="Refuse the change unless this is the latest revision (0 if new).",
    )


class MoveBody(VersionedBody):
    before: str | None = Field(
        description="The pattern to place this one before, or null to place it last."
    )


@route(Tag.FAILURES, "GET failures/")
def list_failures(actor: Actor, query: FailureQuery) -> failure_list.FailurePage:
    """List failures, newest first."""
    return failure_list.list_failures(actor, **dict(query))


@route(Tag.FAILURES, "GET failures/<failure_id>/")
def show_failure(actor: Actor, failure_id: str) -> failure_list.FailureView:
    """Get a failure and its diagnosis."""
    return failure_list.show_failure(actor, failure_id)


@route(Tag.FAILURES, "GET failures/<failure_id>/pattern/")
def draft_pattern(actor: Actor, failure_id: str) -> dict[str, Any]:
    """Draft a pattern that matches a failure. Nothing is saved."""
    return pattern_dry_runs.draft_pattern(actor, failure_id)


@route(Tag.FAILURES, "GET failure-facets/")
def list_facets(actor: Actor, query: FailureFilter) -> dict[str, list[failure_list.FacetValue]]:
    """Count failures by cause, category, impact, dependency, agent, tool, model and pattern."""
    return failure_list.list_facets(actor, **dict(query))


@route(Tag.FAILURES, "GET failure-groups/")
def list_groups(actor: Actor, query: GroupQuery) -> failure_groups.GroupPage:
    """List failure groups, the most recently seen first."""
    return failure_groups.list_groups(actor, **dict(query))


@route(Tag.FAILURES, "GET failure-groups/<group_id>/")
def show_group(actor: Actor, group_id: str) -> failure_groups.GroupDetail:
    """Get a failure group, with sample failures and the reasons why its pattern matched."""
    return failure_groups.show_group(actor, group_id)


@route(Tag.FAILURES, "PATCH failure-groups/<group_id>/")
def set_group_state(actor: Actor, group_id: str, body: StateBody) -> failure_groups.GroupDetail:
    """Mute, resolve or reopen a failure group."""
    failure_groups.set_group_state(actor, group_id, body.state, body.reason, based_on=body.based_on)
    return failure_groups.show_group(actor, group_id)


@route(Tag.PATTERNS, "GET patterns/")
def list_patterns(actor: Actor, query: PatternQuery) -> Listing[pattern_editing.PatternView]:
    """List the failure patterns, in the order in which they are tried."""
    return Listing(pattern_editing.list_patterns(actor, **dict(query)))


@route(Tag.PATTERNS, "POST patterns/")
def save_pattern(actor: Actor, body: SaveBody) -> Created[pattern_editing.SavedPatterns]:
    """Add or change a pattern. Send `revision` to avoid overwriting someone else's change."""
    saved = pattern_editing.save_pattern(
        actor, body.pattern, body.reason, revision=body.revision, dry_run=body.dry_run
    )
    return Created(saved, bool(saved.added) and not body.dry_run)


@route(Tag.PATTERNS, "GET patterns/<name>/")
def show_pattern(actor: Actor, name: str) -> pattern_editing.PatternDetail:
    """Get a pattern and its history of changes."""
    return pattern_editing.show_pattern(actor, name)


@route(Tag.PATTERNS, "DELETE patterns/<name>/")
def remove_pattern(actor: Actor, name: str, body: VersionedBody) -> None:
    """Delete one of your own patterns, or reset a shipped pattern that you changed."""
    pattern_editing.remove_pattern(actor, name, body.reason, based_on=body.based_on)


@route(Tag.PATTERNS, "POST patterns/<name>/move/")
def move_pattern(actor: Actor, name: str, body: MoveBody) -> pattern_editing.PatternDetail:
    """Change a pattern's position in the order in which patterns are tried."""
    pattern_editing.move_pattern(actor, name, body.before, body.reason, based_on=body.based_on)
    return pattern_editing.show_pattern(actor, name)


@route(Tag.PATTERNS, "GET patterns.yaml", name="api-pattern-file", file=_YAML)
def export_patterns(actor: Actor, query: ExportQuery) -> HttpResponseBase:
    """Download the patterns as a YAML file."""
    return HttpResponse(
        pattern_editing.export_patterns(actor, changes_only=query.changes_only),
        content_type=f"{_YAML}; charset=utf-8",
        headers={"Content-Disposition": 'attachment; filename="patterns.yaml"'},
    )


@route(Tag.PATTERNS, "POST patterns.yaml", file=_YAML)
def import_patterns(
    actor: Actor, query: ImportQuery, request: Request
) -> pattern_editing.SavedPatterns:
    """Import patterns from a YAML file, which you send as the request's body."""
    return pattern_editing.import_patterns(actor, request.body, **dict(query))


@route(Tag.PATTERNS, "POST classify/", role=Role.VIEWER, file="application/json")
def classify(actor: Actor, request: Request) -> Classification:
    """Diagnose a failure, sent as an object with any of `exception`, `status`, `message` and
    `provider`.
    """
    return pattern_dry_runs.classify_failure(actor, request.data)
