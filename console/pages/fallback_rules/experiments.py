"""The pages that show an experiment's results, and that promote its candidate."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse, QueryDict
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, hidden, page_path, reason
from console.pages.shell import page
from resilience.errors import StaleRevision
from resilience.fallback_rules import experiments
from resilience.fallback_rules.experiment_statistics import Comparison, format_metric
from resilience.fallback_rules.experiments import ExperimentDetail
from resilience.fallback_rules.setting_differences import summarize

_TONES = {1: "succeeded", 0: "", -1: "failed"}
_HALF_WIDTH = 95


@dataclass(frozen=True)
class ComparisonRow:
    """One row of an experiment's results: a metric in both arms, and their difference."""

    of: Comparison
    control: str
    candidate: str
    interval: str
    tone: str
    # The interval's bar, on a scale from 0 to 200 with no difference in the middle.
    x: int
    width: int


class StopExperimentForm(OperatorForm):
    """The button that stops an experiment."""

    experiment_id = hidden()

    @classmethod
    def initial_for(cls, subject: ExperimentDetail) -> dict[str, Any]:
        return {"experiment_id": subject.id}

    def apply(self) -> Done:
        if experiments.stop_experiment(self.actor, **self.cleaned_data):
            return Done("The experiment is stopped, and all traffic uses the live settings.")
        return Done("The experiment had already ended, so nothing has changed.")


class PromoteForm(OperatorForm):
    """The form that applies the differences that its page shows to all traffic."""

    experiment_id = hidden()
    based_on = hidden()
    reason = reason()

    @classmethod
    def initial_for(cls, subject: ExperimentDetail) -> dict[str, Any]:
        return {"experiment_id": subject.id, "based_on": subject.version}

    def apply(self) -> Done:
        changed = experiments.promote_experiment(self.actor, **self.cleaned_data)
        said = f"The candidate is promoted, which changed {summarize(changed) or 'nothing'}."
        return Done(said, reverse("experiment", args=[int(self.cleaned_data["experiment_id"])]))

    def refuse(self, error: Exception) -> None:
        if isinstance(error, StaleRevision) and isinstance(self.data, QueryDict):
            self.data["based_on"] = error.current
            said = "The live settings have changed, so nothing was promoted."
            self.add_error(None, f"{said} Check the differences again, and then confirm.")
        else:
            super().refuse(error)


@require_safe
def experiment_page(request: SignedRequest, experiment_id: str) -> HttpResponse:
    experiment = experiments.show_experiment(request.actor, experiment_id)
    lines = [_comparison_row(one) for one in experiment.reading.comparisons]
    return page(request, "agents", "agents/experiment.html", experiment=experiment, lines=lines)


@require_safe
def promote_page(request: SignedRequest, experiment_id: str) -> HttpResponse:
    """Show what a promotion would change, and ask for a confirmation."""
    experiment = experiments.show_experiment(request.actor, experiment_id)
    return page(request, "agents", "agents/promote.html", experiment=experiment)


def _comparison_row(one: Comparison) -> ComparisonRow:
    arms = (format_metric(one.metric, one.control), format_metric(one.metric, one.candidate))
    if one.low is None or one.high is None:
        return ComparisonRow(one, *arms, "too little to go on", "", 0, 0)
    scale = _HALF_WIDTH / max(-one.low, one.high)
    interval = " to ".join(
        format_metric(one.metric, end, signed=True) for end in (one.low, one.high)
    )
    return ComparisonRow(
        one,
        *arms,
        interval,
        _TONES[one.direction],
        round(100 + one.low * scale),
        max(round((one.high - one.low) * scale), 2),
    )


urlpatterns = [
    page_path("experiments/<experiment_id>/", experiment_page, name="experiment"),
    page_path("experiments/<experiment_id>/promote/", promote_page, name="promote"),
]
