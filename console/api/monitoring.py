"""The endpoints for the overview, incidents, workers, search, the audit log and CSV exports."""

from django.http.response import HttpResponseBase
from pydantic import Field

from console.api.routes import Listing, PageQuery, RequestModel, Tag, route
from console.responses import attachment, csv_response
from resilience.access import audit
from resilience.access.actors import Actor
from resilience.monitoring import global_search, incident_summary, incidents, overview, worker_list
from resilience.monitoring.query_parameters import FailureFilter, TaskFilter


class OverviewQuery(RequestModel):
    window: str = Field("24h", description="The period to report on: 1h, 24h, 7d, 30d or 90d.")


class IncidentQuery(PageQuery):
    state: str = Field("open", description="`open`, or `over` for the incidents that have ended.")


class SearchQuery(RequestModel):
    q: str


class AuditFilter(RequestModel):
    who: str = ""
    action: str = ""
    task: str = ""
    search: str = ""


class AuditQuery(PageQuery, AuditFilter):
    pass


@route(Tag.WATCHING, "GET overview/")
def show_overview(actor: Actor, query: OverviewQuery) -> overview.Overview:
    """Get the overview: what needs a person's attention, and how recent tasks ended."""
    return overview.show_overview(actor, query.window)


@route(Tag.WATCHING, "GET incidents/")
def list_incidents(actor: Actor, query: IncidentQuery) -> incidents.IncidentPage:
    """List the open incidents, the most harmful first, or those that are over, newest first."""
    return incidents.list_incidents(actor, **dict(query))


@route(Tag.WATCHING, "GET incidents/<incident_id>/")
def show_incident(actor: Actor, incident_id: str) -> incidents.IncidentDetail:
    """Get an incident, with its timeline, what changed before it, and the next action."""
    return incidents.show_incident(actor, incident_id)


@route(
    Tag.WATCHING,
    "GET incidents/<incident_id>/summary.md",
    name="api-incident-summary",
    file="text/markdown",
)
def export_incident(actor: Actor, incident_id: str) -> HttpResponseBase:
    """Download an incident's summary, as Markdown."""
    summary = incident_summary.export_incident(actor, incident_id).encode()
    return attachment(summary, f"incident-{incident_id}.md", "text/markdown; charset=utf-8")


@route(Tag.WATCHING, "GET workers/")
def list_workers(actor: Actor) -> Listing[worker_list.WorkerView]:
    """List the workers that are alive."""
    return Listing(worker_list.list_workers(actor))


@route(Tag.WATCHING, "GET search/")
def search(actor: Actor, query: SearchQuery) -> global_search.SearchResults:
    """Find tasks by id, trace id, subject or key, and other things by name."""
    return global_search.find(actor, query.q)


@route(Tag.WATCHING, "GET audit/")
def list_audit(actor: Actor, query: AuditQuery) -> audit.AuditPage:
    """List the audit log, newest first: who changed what, when and why."""
    return audit.list_audit(actor, **dict(query))


@route(Tag.WATCHING, "GET tasks.csv", name="api-tasks-csv", file="text/csv")
def export_tasks(actor: Actor, query: TaskFilter) -> HttpResponseBase:
    """Download all the tasks that match the filters, as CSV."""
    return csv_response(actor, "tasks", dict(query))


@route(Tag.WATCHING, "GET failures.csv", name="api-failures-csv", file="text/csv")
def export_failures(actor: Actor, query: FailureFilter) -> HttpResponseBase:
    """Download all the failures that match the filters, as CSV."""
    return csv_response(actor, "failures", dict(query))


@route(Tag.WATCHING, "GET audit.csv", name="api-audit-csv", file="text/csv")
def export_audit(actor: Actor, query: AuditFilter) -> HttpResponseBase:
    """Download all the audit log entries that match the filters, as CSV."""
    return csv_response(actor, "audit", dict(query))
