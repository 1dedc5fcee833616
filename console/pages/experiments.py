"""The page of an experiment."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations import experiments
from resilience.policy.experiments import Comparison, show

_TONES = {1: "succeeded", 0: "", -1: "failed"}
_HALF_WIDTH = 95


@dataclass(frozen=True)
class Line:
    of: Comparison
    control: str
    candidate: str
    interval: str
    tone: str
    # The interval's bar, on a scale from 0 to 200 with no difference in the middle.
    x: int
    width: int


def start_from_form(request: SignedRequest, agent: str, candidate: dict[str, Any]) -> HttpResponse:
    name = request.POST.get("experiment_name", "").strip() or f"New {next(iter(candidate))}"
    share = forms.share(request, "experiment_share", experiments.USUAL_SHARE)
    goal = request.POST.get("goal", "success")
    return redirect(
        "experiment",
        experiments.start_experiment(request.actor, agent, name, candidate, share=share, goal=goal),
    )


@require_safe
def experiment_page(request: SignedRequest, experiment_id: str) -> HttpResponse:
    experiment = experiments.show_experiment(request.actor, experiment_id)
    lines = [_line(one) for one in experiment.reading.comparisons]
    return page(request, "agents", "agents/experiment.html", experiment=experiment, lines=lines)


@require_POST
def end(request: SignedRequest, experiment_id: str) -> HttpResponse:
    with forms.refusals_as_messages(request):
        operation = (
            experiments.promote_experiment
            if "promote" in request.POST
            else experiments.stop_experiment
        )
        operation(request.actor, experiment_id)
    return redirect("experiment", experiment_id)


def _line(one: Comparison) -> Line:
    arms = (show(one.metric, one.control), show(one.metric, one.candidate))
    if one.low is None or one.high is None:
        return Line(one, *arms, "too little to go on", "", 0, 0)
    scale = _HALF_WIDTH / max(-one.low, one.high)
    interval = " to ".join(show(one.metric, end, signed=True) for end in (one.low, one.high))
    return Line(
        one,
        *arms,
        interval,
        _TONES[one.lean],
        round(100 + one.low * scale),
        max(round((one.high - one.low) * scale), 2),
    )
