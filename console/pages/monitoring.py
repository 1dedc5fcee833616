"""The overview, incidents, workers, audit log and search pages, the health check and metrics."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.page_refresh import shared_read
from console.pages import forms
from console.pages.charts import chart
from console.pages.forms import page_path
from console.pages.shell import page
from resilience.access import audit
from resilience.alerts.grouping import PAGE
from resilience.monitoring import global_search, incidents, overview
from resilience.monitoring.incident_history import JUST_BEFORE
from resilience.monitoring.preflight import ping_database
from resilience.monitoring.worker_list import describe_queue, list_workers
from resilience.slos.prometheus import show_metrics
from resilience.time_windows import WINDOWS

_QUEUES_SHOWN = 8


@require_safe
def overview_page(request: SignedRequest) -> HttpResponse:
    window = request.GET.get("window", "1h").strip().lower()
    state = shared_read(request, lambda: overview.show_overview(request.actor, window))
    history, alerts = state.history, state.current_alerts
    ended_since = f"{history.start:%Y-%m-%dT%H:%MZ}"
    return page(
        request,
        "overview",
        "overview.html",
        state=state,
        window=window,
        windows=WINDOWS,
        window_words=WINDOWS[window].words,
        ended_since=ended_since,
        task_links={
            name: reverse("tasks", query={**filters, "ended_since": ended_since})
            for name, filters in overview.ENDINGS.items()
        },
        failure_links={
            name: reverse("failures", query={"state": "all", "window": window, "impact": name})
            for name in history.failures
        },
        paging_alerts=[one for one in alerts if one.alert.severity == PAGE],
        lesser_alerts=sum(one.alert.severity != PAGE for one in alerts),
        sparklines={one.group.id: one.group.hourly for one in state.outages},
        queues_shown=state.queue[:_QUEUES_SHOWN],
        more_queues=len(state.queue[_QUEUES_SHOWN:]),
        queued=sum(one.queued for one in state.queue),
        failure_count=sum(map(sum, history.failures.values())),
        task_chart=chart(history.tasks, history.start, history.seconds),
        failure_chart=chart(history.failures, history.start, history.seconds),
    )


@require_safe
def incident_list(request: SignedRequest) -> HttpResponse:
    state, before = request.GET.get("state", "open").strip().lower(), request.GET.get("before", "")
    listed = shared_read(
        request, lambda: incidents.list_incidents(request.actor, state=state, before=before)
    )
    context = {"page": listed, "state": state, "states": incidents.STATES}
    return page(request, "incidents", "incidents/list.html", **context)


@require_safe
def incident_page(request: SignedRequest, incident_id: str) -> HttpResponse:
    incident = shared_read(request, lambda: incidents.show_incident(request.actor, incident_id))
    context = {
        "incident": incident,
        "affected": sum(incident.affected.values()),
        "just_before": JUST_BEFORE,
    }
    return page(request, "incidents", "incidents/incident.html", **context)


@require_safe
def worker_list(request: SignedRequest) -> HttpResponse:
    listed, queue = list_workers(request.actor), describe_queue(request.actor)
    return page(request, "workers", "workers.html", workers=listed, queue=queue)


@require_safe
def audit_log(request: SignedRequest) -> HttpResponse:
    filters = forms.filters_in(request, ("who", "action", "task", "search"))
    entries = audit.list_audit(
        request.actor, before=request.GET.get("before", ""), limit=50, **filters
    )
    return page(request, "audit", "audit.html", page=entries, filters=filters)


@require_safe
def search_page(request: SignedRequest) -> HttpResponse:
    """Show the search box's results, or redirect to the task if it is the only result."""
    if not (text := request.GET.get("q", "").strip()):
        return redirect("tasks")
    found = global_search.find(request.actor, text)
    if len(found.tasks) == 1 and not any(one.name == text for one in found.names):
        return redirect("task", found.tasks[0].id)
    return page(request, "", "search.html", found=found, searched=text)


def healthz(request: HttpRequest) -> JsonResponse:
    """Answer with status 200 if the database is reachable. It needs no sign-in."""
    ping_database()
    return JsonResponse({"status": "ok"})


@require_safe
def metrics(request: SignedRequest) -> HttpResponse:
    """Return the metrics in Prometheus's text format."""
    return HttpResponse(
        show_metrics(request.actor), content_type="text/plain; version=0.0.4; charset=utf-8"
    )


urlpatterns = [
    page_path("", overview_page, name="overview"),
    page_path("incidents/", incident_list, name="incidents"),
    page_path("incidents/<incident_id>/", incident_page, name="incident"),
    page_path("search/", search_page, name="search"),
    page_path("workers/", worker_list, name="workers"),
    page_path("audit/", audit_log, name="audit"),
]
