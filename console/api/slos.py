"""Objectives, and the quarterly report."""

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from pydantic import Field

from console.api.routes import Listing, ReasonBody, Shape, route
from console.downloads import csv_headers
from resilience.access.actors import Actor
from resilience.monitoring.csv_export import BYTE_ORDER_MARK
from resilience.slos import dashboards, quarterly_report, targets


class DashboardQuery(Shape):
    scope: str = Field("all", description="Or team:NAME, workflow:NAME or agent:NAME.")
    window: str = Field("30d", description="Of the charts and figures: 1h, 24h, 7d, 30d or 90d.")


class ResetBody(ReasonBody):
    scope: str = "all"


class TargetBody(ResetBody):
    target: float | None = Field(description="A share, such as 0.95. Null turns the objective off.")
    days: int | None = None
    seconds: float | None = None


class ReportQuery(Shape):
    quarter: str = Field("", description="The last of the four, such as 2027-Q1.")
    team: str = ""


@route("GET slos/")
def show_dashboard(actor: Actor, query: DashboardQuery) -> dashboards.Dashboard:
    """Read one scope's objectives, budgets, burn rates and charts."""
    return dashboards.show_dashboard(actor, **dict(query))


@route("GET slo-scopes/")
def list_standings(actor: Actor) -> Listing[dashboards.ScopeStatus]:
    """List where every team, workflow and agent stands."""
    return Listing(dashboards.list_statuses(actor))


@route("PUT slos/<objective>/")
def set_target(actor: Actor, objective: str, body: TargetBody) -> dashboards.Dashboard:
    """Set an objective's target and window."""
    targets.set_target(actor, objective, **dict(body))
    return dashboards.show_dashboard(actor, body.scope)


@route("DELETE slos/<objective>/")
def reset_target(actor: Actor, objective: str, body: ResetBody) -> None:
    """Let a scope inherit an objective again."""
    targets.reset_target(actor, objective, **dict(body))


@route("GET slo-report/")
def show_report(actor: Actor, query: ReportQuery) -> quarterly_report.Report:
    """Read how each team did in four quarters."""
    return quarterly_report.quarterly_report(actor, **dict(query))


@route("GET slo-report.csv", name="api-report-csv", file="text/csv")
def export_report(actor: Actor, query: ReportQuery) -> HttpResponseBase:
    """Download that report."""
    text = quarterly_report.report_as_csv(quarterly_report.quarterly_report(actor, **dict(query)))
    return HttpResponse(BYTE_ORDER_MARK + text, headers=csv_headers("objectives"))
