"""The endpoints for service level objectives and the quarterly report."""

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from pydantic import Field

from console.api.routes import Listing, RequestModel, Tag, VersionedBody, route
from console.responses import csv_headers
from resilience.access.actors import Actor
from resilience.monitoring.csv_export import BYTE_ORDER_MARK
from resilience.slos import dashboards, quarterly_report, targets


class DashboardQuery(RequestModel):
    scope: str = Field("all", description="One of all, team:NAME, workflow:NAME and agent:NAME.")
    window: str = Field(
        "30d", description="The period of the charts and figures: 1h, 24h, 7d, 30d or 90d."
    )


class ResetBody(VersionedBody):
    scope: str = "all"


class TargetBody(ResetBody):
    target: float | None = Field(
        description="The target as a share, such as 0.95. Null turns the objective off."
    )
    days: int | None = Field(None, description="The objective's window, in days.")
    seconds: float | None = Field(
        None, description="For recovery and latency, the longest time that counts as good."
    )


class ReportQuery(RequestModel):
    quarter: str = Field("", description="The last of the report's four quarters, such as 2027-Q1.")
    team: str = ""


@route(Tag.SLOS, "GET slos/")
def show_dashboard(actor: Actor, query: DashboardQuery) -> dashboards.Dashboard:
    """Get one scope's objectives, error budgets, burn rates and charts."""
    return dashboards.show_dashboard(actor, **dict(query))


@route(Tag.SLOS, "GET slo-scopes/")
def list_standings(actor: Actor) -> Listing[dashboards.ScopeStatus]:
    """List the status of the objectives of every team, workflow and agent."""
    return Listing(dashboards.list_statuses(actor))


@route(Tag.SLOS, "PUT slos/<objective>/")
def set_target(actor: Actor, objective: str, body: TargetBody) -> dashboards.Dashboard:
    """Set an objective's target and window."""
    targets.set_target(actor, objective, **dict(body))
    return dashboards.show_dashboard(actor, body.scope)


@route(Tag.SLOS, "DELETE slos/<objective>/")
def reset_target(actor: Actor, objective: str, body: ResetBody) -> None:
    """Remove a scope's own target for an objective, so that it inherits the target again."""
    targets.reset_target(actor, objective, **dict(body))


@route(Tag.SLOS, "GET slo-report/")
def show_report(actor: Actor, query: ReportQuery) -> quarterly_report.Report:
    """Get the quarterly report: each team's results for its objectives in four quarters."""
    return quarterly_report.quarterly_report(actor, **dict(query))


@route(Tag.SLOS, "GET slo-report.csv", name="api-report-csv", file="text/csv")
def export_report(actor: Actor, query: ReportQuery) -> HttpResponseBase:
    """Download the quarterly report as CSV."""
    text = quarterly_report.report_as_csv(quarterly_report.quarterly_report(actor, **dict(query)))
    return HttpResponse(BYTE_ORDER_MARK + text, headers=csv_headers("objectives"))
