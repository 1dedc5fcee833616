"""The endpoints for drills."""

from pydantic import Field

from console.api.fallback_rules import Started
from console.api.routes import Created, Listing, PageQuery, ReasonBody, Tag, route
from resilience.access.actors import Actor, Role
from resilience.fallback_rules import drills
from resilience.slos import drill_reports


class DrillBody(ReasonBody):
    kind: str = Field("agent", description="What the target is: agent or dependency.")
    target: str
    fault: str = Field(description="The cause to simulate, such as timeout or rate_limit.")
    share: float = Field(1.0, description="The share of the target's calls that fail, from 0 to 1.")
    seconds: float = 300


@route(Tag.AGENTS, "GET drills/")
def list_drills(actor: Actor) -> Listing[drills.DrillView]:
    """List the drills that are running."""
    return Listing(drills.list_drills(actor))


@route(Tag.AGENTS, "POST drills/", role=Role.ADMIN)
def start_drill(actor: Actor, body: DrillBody) -> Created[Started]:
    """Start a drill, which makes some calls to an agent or a dependency fail on purpose."""
    return Created(Started(drills.start_drill(actor, **dict(body))))


@route(Tag.AGENTS, "GET drill-reports/")
def list_drill_reports(actor: Actor, query: PageQuery) -> drill_reports.DrillPage:
    """List all drills, newest first, with the outcomes of their tasks."""
    return drill_reports.list_summaries(actor, **dict(query))


@route(Tag.AGENTS, "GET drills/<drill_id>/")
def show_drill_report(actor: Actor, drill_id: str) -> drill_reports.DrillReport:
    """Get a drill's report: what fell back, what failed or waited, and how fast it recovered."""
    return drill_reports.show_report(actor, drill_id)


@route(Tag.AGENTS, "DELETE drills/<drill_id>/")
def stop_drill(actor: Actor, drill_id: str, body: ReasonBody) -> None:
    """Stop a drill."""
    drills.stop_drill(actor, drill_id, body.reason)
