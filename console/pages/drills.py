"""The pages and forms for drills."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, hidden, page_path, reason
from console.pages.shell import page
from resilience.fallback_rules import drills
from resilience.fallback_rules.drill_faults import FAULTS
from resilience.slos import drill_reports
from resilience.slos.drill_counts import Outcome

# Each outcome's label, and the class that gives it its colour.
_OUTCOMES = {
    Outcome.RECOVERED: ("Recovered", "succeeded"),
    Outcome.FELL_BACK: ("Fell back", "degraded"),
    Outcome.CAUGHT: ("Caught", "degraded"),
    Outcome.WAITING: ("Waiting", "waiting"),
    Outcome.HELD: ("Held", "held"),
    Outcome.FAILED: ("Failed", "failed"),
    Outcome.CANCELLED: ("Cancelled", "cancelled"),
}


class StartDrillForm(OperatorForm):
    """The form that starts a drill. Its subject is a text such as `agent:assess`."""

    identified_by = ("subject",)
    subject = hidden()
    fault = forms.ChoiceField(
        choices=[(one.value, one.replace("_", " ")) for one in FAULTS], initial="timeout"
    )
    share = forms.FloatField(label="Percent of calls", min_value=0.1, max_value=100, initial=100)
    minutes = forms.FloatField(min_value=0.1, max_value=drills.LONGEST_SECONDS // 60, initial=5)
    reason = reason()

    @classmethod
    def initial_for(cls, subject: str) -> dict[str, Any]:
        return {"subject": subject}

    def apply(self) -> Done:
        given = self.cleaned_data
        kind, _, target = given["subject"].partition(":")
        drill_id = drills.start_drill(
            self.actor,
            kind,
            target,
            given["fault"],
            share=round(given["share"] / 100, 10),
            seconds=given["minutes"] * 60,
            reason=given["reason"],
        )
        return Done(f"Drill {drill_id} has started on `{target}`.")


class StopDrillForm(OperatorForm):
    """The button that stops a drill, in the banner on every page."""

    identified_by = ("drill",)
    drill = hidden()

    @classmethod
    def initial_for(cls, subject: drills.DrillView) -> dict[str, Any]:
        return {"drill": subject.id}

    def apply(self) -> Done:
        drill_id = self.cleaned_data["drill"]
        did = "has stopped" if drills.stop_drill(self.actor, drill_id) else "had already ended"
        return Done(f"Drill {drill_id} {did}. Its report is under Objectives, on the Drills tab.")


@require_safe
def drill_list(request: SignedRequest) -> HttpResponse:
    """Show all drills, the newest first."""
    before = request.GET.get("before", "")
    listed = drill_reports.list_summaries(request.actor, before=before, limit=25)
    return page(request, "slos", "drills/list.html", page=listed)


@require_safe
def drill_report(request: SignedRequest, drill_id: str) -> HttpResponse:
    """Show what one drill did."""
    report = drill_reports.show_report(request.actor, drill_id)
    tiles = [
        (label, tone, report.drill.outcomes[outcome], report.stored_tasks[outcome])
        for outcome, (label, tone) in _OUTCOMES.items()
    ]
    return page(request, "slos", "drills/report.html", report=report, tiles=tiles)


urlpatterns = [
    page_path("drills/", drill_list, name="drills"),
    page_path("drills/<drill_id>/", drill_report, name="drill"),
]
