"""The endpoints for dependencies' circuit breakers and limits."""

from pydantic import Field

from console.api.routes import Listing, ReasonBody, Tag, VersionedBody, route
from resilience.access.actors import Actor
from resilience.dependencies import operator_controls
from resilience.dependencies.operator_controls import DependencyView


class BreakerBody(ReasonBody):
    mode: str = Field(
        description="`open` pauses all calls, `closed` allows them, and `auto` is automatic."
    )


class LimitsBody(VersionedBody):
    rate: float | None = Field(None, description="The most calls each second, across all workers.")
    concurrency: int | None = Field(
        None, description="The most calls at the same time, across all workers."
    )


@route(Tag.FAILURES, "GET dependencies/")
def list_dependencies(actor: Actor) -> Listing[DependencyView]:
    """List the dependencies, with their circuit breakers and limits."""
    return Listing(operator_controls.list_dependencies(actor))


@route(Tag.FAILURES, "POST dependencies/<path:name>/breaker/")
def force_breaker(actor: Actor, name: str, body: BreakerBody) -> DependencyView:
    """Force a dependency's circuit breaker open or closed, or return it to automatic."""
    return operator_controls.force_breaker(actor, name, body.mode, body.reason)


@route(Tag.FAILURES, "POST dependencies/<path:name>/limits/")
def set_limits(actor: Actor, name: str, body: LimitsBody) -> DependencyView:
    """Set a dependency's limits. A limit that you leave out returns to its value in the code."""
    return operator_controls.set_limits(actor, name, **dict(body))
