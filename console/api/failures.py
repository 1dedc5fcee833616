"""Failures, their groups, and the dependencies that they come from."""

from typing import Any

from pydantic import Field

from console.api.routes import Listing, Paged, ReasonBody, route
from resilience.access.actors import Actor
from resilience.dependencies import operator_controls
from resilience.dependencies.operator_controls import DependencyView
from resilience.diagnosis import failure_groups, failure_list, pattern_dry_runs
from resilience.monitoring.filters import FailureFilter


class FailureQuery(Paged, FailureFilter):
    task: str = ""
    group: str = ""
    action: str = ""
    pattern: str = ""


class GroupQuery(Paged, FailureFilter):
    state: str = Field("open", description="Or unmatched, muted, resolved or all.")


class StateBody(ReasonBody):
    state: str = Field(description="open, muted or resolved.")


class BreakerBody(ReasonBody):
    mode: str = Field(description="auto, open (a pause) or closed.")


class LimitsBody(ReasonBody):
    rate: float | None = None
    concurrency: int | None = None


@route("GET failures/")
def list_failures(actor: Actor, query: FailureQuery) -> failure_list.FailurePage:
    """List failures, newest first."""
    return failure_list.list_failures(actor, **dict(query))


@route("GET failures/<failure_id>/")
def show_failure(actor: Actor, failure_id: str) -> failure_list.FailureView:
    """Read a failure and its diagnosis."""
    return failure_list.show_failure(actor, failure_id)


@route("GET failures/<failure_id>/pattern/")
def draft_pattern(actor: Actor, failure_id: str) -> dict[str, Any]:
    """Draft a pattern that fits a failure."""
    return pattern_dry_runs.draft_pattern(actor, failure_id)


@route("GET failure-facets/")
def list_facets(actor: Actor, query: FailureFilter) -> dict[str, list[failure_list.FacetValue]]:
    """Count failures by cause, category, impact, agent, tool and model."""
    return failure_list.list_facets(actor, **dict(query))


@route("GET failure-groups/")
def list_groups(actor: Actor, query: GroupQuery) -> failure_groups.GroupPage:
    """List groups of failures, the most recently seen first."""
    return failure_groups.list_groups(actor, **dict(query))


@route("GET failure-groups/<group_id>/")
def show_group(actor: Actor, group_id: str) -> failure_groups.GroupDetail:
    """Read a group, with samples and why its pattern matched."""
    return failure_groups.show_group(actor, group_id)


@route("PATCH failure-groups/<group_id>/")
def set_group_state(actor: Actor, group_id: str, body: StateBody) -> failure_groups.GroupDetail:
    """Mute, resolve or reopen a group."""
    failure_groups.set_group_state(actor, group_id, body.state, body.reason)
    return failure_groups.show_group(actor, group_id)


@route("GET dependencies/")
def list_dependencies(actor: Actor) -> Listing[DependencyView]:
    """List the dependencies, with their breakers and limits."""
    return Listing(operator_controls.list_dependencies(actor))


@route("POST dependencies/<path:name>/breaker/")
def force_breaker(actor: Actor, name: str, body: BreakerBody) -> DependencyView:
    """Pause a dependency by forcing its breaker open; force it closed; or release it."""
    return operator_controls.force_breaker(actor, name, body.mode, body.reason)


@route("POST dependencies/<path:name>/limits/")
def set_limits(actor: Actor, name: str, body: LimitsBody) -> DependencyView:
    """Set a dependency's limits. One that is left out goes back to the code's."""
    return operator_controls.set_limits(actor, name, **dict(body))
