"""The overview, workers, search, the audit log and exports."""

from django.http.response import HttpResponseBase
from pydantic import Field

from console.api.routes import Listing, Paged, Shape, route
from console.downloads import csv_response
from resilience.access import audit
from resilience.access.actors import Actor
from resilience.monitoring import overview, worker_list
from resilience.monitoring.filters import FailureFilter, TaskFilter


class OverviewQuery(Shape):
    window: str = Field("24h", description="1h, 24h, 7d, 30d or 90d.")


class SearchQuery(Shape):
    q: str


class AuditFilter(Shape):
    who: str = ""
    action: str = ""
    task: str = ""
    search: str = ""


class AuditQuery(Paged, AuditFilter):
    pass


@route("GET overview/")
def show_overview(actor: Actor, query: OverviewQuery) -> overview.Overview:
    """Read what needs a person, and how tasks have fared."""
    return overview.show_overview(actor, query.window)


@route("GET workers/")
def list_workers(actor: Actor) -> Listing[worker_list.WorkerView]:
    """List the workers that are alive."""
    return Listing(worker_list.list_workers(actor))


@route("GET search/")
def search(actor: Actor, query: SearchQuery) -> overview.Found:
    """Find tasks by id, trace id, subject or key, and other things by name."""
    return overview.find(actor, query.q)


@route("GET audit/")
def list_audit(actor: Actor, query: AuditQuery) -> audit.AuditPage:
    """List who changed what, when and why, newest first."""
    return audit.list_audit(actor, **dict(query))


@route("GET tasks.csv", name="api-tasks-csv", file="text/csv")
def export_tasks(actor: Actor, query: TaskFilter) -> HttpResponseBase:
    """Download all the tasks that match."""
    return csv_response(actor, "tasks", dict(query))


@route("GET failures.csv", name="api-failures-csv", file="text/csv")
def export_failures(actor: Actor, query: FailureFilter) -> HttpResponseBase:
    """Download all the failures that match."""
    return csv_response(actor, "failures", dict(query))


@route("GET audit.csv", name="api-audit-csv", file="text/csv")
def export_audit(actor: Actor, query: AuditFilter) -> HttpResponseBase:
    """Download all the entries of the audit log that match."""
    return csv_response(actor, "audit", dict(query))
