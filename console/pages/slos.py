"""The pages for service level objectives: dashboard, wall display, scopes and quarterly report."""

from django.http import HttpResponse
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.page_refresh import shared_read
from console.pages import forms
from console.pages.charts import Plot
from console.pages.forms import page_path
from console.pages.shell import page
from resilience.alerts import acknowledging
from resilience.slos import dashboards, quarterly_report, targets
from resilience.slos.objectives import FEWEST_EVENTS, OBJECTIVES
from resilience.time_windows import WINDOWS, window_named


@require_safe
def dashboard(request: SignedRequest) -> HttpResponse:
    """Show one scope's objectives, error budgets and charts."""
    return _dashboard(request, "slos/dashboard.html", "30d")


@require_safe
def wall_dashboard(request: SignedRequest) -> HttpResponse:
    """Show the dashboard for a wall display, with the most urgent alerts."""
    return _dashboard(
        request,
        "slos/wall.html",
        "24h",
        alerts=acknowledging.most_urgent(request.actor, 3),
    )


@require_safe
def scope_list(request: SignedRequest) -> HttpResponse:
    """Show the status of every scope's objectives in one table."""
    listed = shared_read(request, lambda: dashboards.list_statuses(request.actor))
    names = [
        name
        for name in OBJECTIVES
        if any(s.objective == name for one in listed for s in one.objectives)
    ]
    rows = [
        (one.scope, list(map({s.objective: s for s in one.objectives}.get, names)))
        for one in listed
    ]
    return page(
        request,
        "slos",
        "slos/scopes.html",
        rows=rows,
        titles=[OBJECTIVES[name].title for name in names],
    )


@require_safe
def report_page(request: SignedRequest) -> HttpResponse:
    """Show the quarterly report."""
    filters = forms.filters_in(request, ("quarter", "team"))
    return page(
        request,
        "slos",
        "slos/report.html",
        report=quarterly_report.quarterly_report(request.actor, **filters),
        filters=filters,
    )


@require_POST
def set_target(request: SignedRequest, objective: str) -> HttpResponse:
    """Set a scope's target for an objective, or let the scope inherit it again."""
    scope, reason = request.POST.get("scope", ""), request.POST.get("reason", "")
    with forms.refusals_as_messages(request):
        if "inherit" in request.POST:
            targets.reset_target(request.actor, objective, scope=scope, reason=reason)
        else:
            percent = forms.number(request, "target")
            targets.set_target(
                request.actor,
                objective,
                scope=scope,
                target=None if percent is None else round(percent / 100, 10),
                days=forms.whole_number(request, "days"),
                seconds=forms.number(request, "seconds"),
                reason=reason,
            )
    return forms.back(request, "slos")


def _dashboard(
    request: SignedRequest, template: str, default_window: str, **more: object
) -> HttpResponse:
    scope, window = request.GET.get("scope", ""), request.GET.get("window", default_window)
    board = shared_read(request, lambda: dashboards.show_dashboard(request.actor, scope, window))
    cards = [
        {
            "status": one,
            "events": OBJECTIVES[one.objective].events,
            "percent": f"{one.target * 100:.10g}" if one.target else "",
            "plots": [
                Plot(board, one, of_budget=of_budget)
                for of_budget in (False, True)[: 1 + bool(one.target)]
            ],
        }
        for one in board.objectives
    ]
    return page(
        request,
        "slos",
        template,
        board=board,
        cards=cards,
        scopes=dashboards.known_scopes(),
        window=window,
        windows=WINDOWS,
        window_words=window_named(window).words,
        fewest=FEWEST_EVENTS,
        **more,
    )


urlpatterns = [
    page_path("slos/", dashboard, name="slos"),
    page_path("slos/scopes/", scope_list, name="slo-scopes"),
    page_path("slos/wall/", wall_dashboard, name="wall"),
    page_path("slos/report/", report_page, name="report"),
    page_path("slos/targets/<objective>/", set_target, name="target"),
]
