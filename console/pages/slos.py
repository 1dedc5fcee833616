"""The pages for service level objectives: dashboard, wall display, scopes and quarterly report."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.page_refresh import shared_read
from console.pages.charts import Plot
from console.pages.forms import Done, OperatorForm, filters_in, hidden, page_path, reason
from console.pages.shell import page
from resilience.alerts import acknowledging
from resilience.errors import InvalidValue
from resilience.slos import dashboards, quarterly_report, targets
from resilience.slos.objectives import FEWEST_EVENTS, LONGEST_DAYS, OBJECTIVES
from resilience.time_windows import DAY, WINDOWS, window_named


class TargetForm(OperatorForm):
    """The form that sets a scope's target for an objective, or lets the scope inherit it again."""

    identified_by = ("scope", "objective")
    scope = hidden()
    objective = hidden()
    based_on = hidden()
    target = forms.FloatField(
        label="Target, %", required=False, widget=forms.NumberInput({"placeholder": "None"})
    )
    days = forms.IntegerField(required=False, min_value=1, max_value=LONGEST_DAYS)
    seconds = forms.FloatField(required=False)
    reason = reason()

    @classmethod
    def initial_for(cls, subject: dict[str, Any]) -> dict[str, Any]:
        status: dashboards.ObjectiveStatus = subject["status"]
        return {
            "scope": subject["scope"],
            "objective": status.objective,
            "based_on": status.version,
            "target": status.target and f"{status.target * 100:.10g}",
            "days": status.days,
            "seconds": status.seconds and f"{status.seconds:.10g}",
        }

    def apply(self) -> Done:
        given = dict(self.cleaned_data)
        percent, days, seconds = (given.pop(name) for name in ("target", "days", "seconds"))
        if self.pressed == "inherit":
            spec = targets.reset_target(self.actor, **given)
        else:
            share = None if percent is None else round(percent / 100, 10)
            spec = targets.set_target(self.actor, target=share, days=days, seconds=seconds, **given)
        objective, scope = given["objective"], given["scope"]
        return Done(f"The objective `{objective}` of `{scope}` now has {spec.describe()}.")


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
    filters, problem = filters_in(request, ("quarter", "team")), ""
    try:
        report = quarterly_report.quarterly_report(request.actor, **filters)
    except InvalidValue as error:
        if error.field != "quarter":
            raise
        problem = f"{error} This page shows the latest quarters."
        del filters["quarter"]
        report = quarterly_report.quarterly_report(request.actor, **filters)
    return page(
        request, "slos", "slos/report.html", report=report, filters=filters, problem=problem
    )


def _dashboard(
    request: SignedRequest, template: str, default_window: str, **more: object
) -> HttpResponse:
    scope, window = request.GET.get("scope", ""), request.GET.get("window", default_window)
    board = shared_read(request, lambda: dashboards.show_dashboard(request.actor, scope, window))
    chosen = window_named(window)
    cards = [
        {
            "status": one,
            "events": OBJECTIVES[one.objective].events,
            "scope": board.scope,
            "total": None
            if chosen.seconds == DAY and chosen.periods == one.days
            else board.totals[one.objective],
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
        window_words=chosen.words,
        fewest=FEWEST_EVENTS,
        **more,
    )


urlpatterns = [
    page_path("slos/", dashboard, name="slos"),
    page_path("slos/scopes/", scope_list, name="slo-scopes"),
    page_path("slos/wall/", wall_dashboard, name="wall"),
    page_path("slos/report/", report_page, name="report"),
]
