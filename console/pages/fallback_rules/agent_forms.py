"""The base classes of the forms that change an agent's settings."""

from contextlib import suppress
from typing import Any, ClassVar

from django import forms
from django.urls import reverse

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, hidden
from resilience.errors import InvalidValue, NotFound
from resilience.fallback_rules import agent_list, experiments
from resilience.fallback_rules.agent_list import AgentDetail
from resilience.fallback_rules.experiment_statistics import Metric


def share_of(percent: float) -> float:
    """Return a percentage as a share, so that 50 becomes 0.5."""
    return round(percent / 100, 10)


def percent_of(share: float) -> str:
    """Return a share as the text of a field that takes a percentage."""
    return f"{share * 100:.10g}"


class AgentForm(OperatorForm):
    """A form about one agent, whose fields may depend on what the agent declares."""

    identified_by: ClassVar[tuple[str, ...]] = ("agent",)
    agent = hidden()
    based_on = hidden()

    def __init__(self, request: SignedRequest, **options: Any) -> None:
        super().__init__(request, **options)
        # An agent that has gone is reported when the form is applied.
        with suppress(NotFound):
            self.fit_to(self.initial.get("detail") or self.read_agent())

    def read_agent(self) -> AgentDetail:
        """Return the agent that the sent form names, as it is now."""
        return agent_list.show_agent(self.actor, self.data.get("agent", ""))

    def fit_to(self, agent: AgentDetail) -> None:
        """Add the fields and the choices that depend on the agent."""


class CandidateForm(AgentForm):
    """A form whose settings can be tried in an experiment, in place of being saved."""

    experiment_name = forms.CharField(
        label="Name of the experiment", required=False, max_length=255
    )
    experiment_share = forms.FloatField(
        label="Percent of traffic for the candidate",
        required=False,
        min_value=0.1,
        max_value=90,
        initial=percent_of(experiments.DEFAULT_SHARE),
    )
    goal = forms.ChoiceField(
        label="To improve", required=False, choices=[(one.value, one.value) for one in Metric]
    )

    def start_experiment(self, changes: dict[str, Any], default_name: str) -> Done:
        """Start an experiment whose candidate is `changes`, and go to its page."""
        given = self.cleaned_data
        if given["experiment_share"] is None:
            raise InvalidValue("Say how much traffic the candidate gets.").at("experiment_share")
        started = experiments.start_experiment(
            *(self.actor, given["agent"], given["experiment_name"] or default_name, changes),
            share=share_of(given["experiment_share"]),
            goal=given["goal"] or Metric.SUCCESS,
            based_on=given["based_on"],
        )
        said = f"The experiment has started, on {given['experiment_share']:g}% of traffic."
        return Done(said, reverse("experiment", args=[started]))
