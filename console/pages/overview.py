"""The overview, the workers, the audit log and the search box."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.charts import chart
from console.pages.shell import page
from console.rereads import shared
from resilience.operations import auditing, finding, overview, workers
from resilience.policy.alerting import PAGE
from resilience.policy.windows import WINDOWS


@require_safe
def overview_page(request: SignedRequest) -> HttpResponse:
    window = request.GET.get("window", "1h").strip().lower()
    state = shared(request, lambda: overview.show_overview(request.actor, window))
    history = state.history
    return page(
        request,
        "overview",
        "overview.html",
        state=state,
        window=window,
        windows=WINDOWS,
        window_words=WINDOWS[window].words,
        lesser_alerts=sum(one.severity != PAGE for one in state.alerts),
        queued=sum(line.queued for line in state.queue),
        failure_count=sum(map(sum, history.failures.values())),
        task_chart=chart(history.tasks, history.start, history.seconds),
        failure_chart=chart(history.failures, history.start, history.seconds),
    )


@require_safe
def worker_list(request: SignedRequest) -> HttpResponse:
    listed, queue = workers.list_workers(request.actor), workers.describe_queue(request.actor)
    return page(request, "workers", "workers.html", workers=listed, queue=queue)


@require_safe
def audit_log(request: SignedRequest) -> HttpResponse:
    filters = forms.filters_in(request, ("who", "action", "task", "search"))
    entries = auditing.list_audit(
        request.actor, before=request.GET.get("before", ""), limit=50, **filters
    )
    return page(request, "audit", "audit.html", page=entries, filters=filters)


@require_safe
def search(request: SignedRequest) -> HttpResponse:
    if not (text := request.GET.get("q", "").strip()):
        return redirect("tasks")
    found = finding.find(request.actor, text)
    if len(found.tasks) == 1 and not any(one.name == text for one in found.names):
        return redirect("task", found.tasks[0].id)
    return page(request, "", "search.html", found=found, searched=text)
