"""The board of agents, and an agent's page with its level, parameters and history."""

import json
from typing import Any

from django import forms
from django.http import HttpResponse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.fallback_rules.agent_forms import AgentForm, CandidateForm
from console.pages.forms import Done, OperatorForm, hidden, page_path, reason
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.authoring.json_schemas import parse_json
from resilience.db.config import config
from resilience.errors import InvalidValue
from resilience.fallback_rules import agent_list, experiments, rule_editing
from resilience.fallback_rules.agent_list import AgentDetail, Parameter
from resilience.fallback_rules.setting_differences import summarize

_LEVELS = {
    "auto": "Auto: use a fallback when a call fails",
    "off": "Off: never use a fallback",
    "input": "Input: the input fallbacks answer every call",
    "path": "Path: the path fallbacks answer every call",
    "output": "Output: give a reduced output for every call",
    "capability": "Capability: use the lightest model or agent for every call",
}
_KEEP_END, _PERMANENT = "keep", "permanent"
_DURATIONS = {
    _KEEP_END: "Keep the present end",
    _PERMANENT: "Until it is changed",
    "900": "15 minutes",
    "3600": "1 hour",
    "14400": "4 hours",
    "86400": "1 day",
}


class Slider(forms.NumberInput):
    input_type = "range"


class LevelForm(AgentForm):
    """The form that sets an agent's level and fidelity, for good or for a time."""

    level = forms.ChoiceField(label="Level", choices=_LEVELS, widget=forms.RadioSelect)
    duration = forms.ChoiceField(label="For", choices=_DURATIONS)
    reason = reason()
    # The agent's number of levels of fidelity.
    full = 0

    @classmethod
    def initial_for(cls, subject: AgentDetail) -> dict[str, Any]:
        return {
            "detail": subject,
            "agent": subject.name,
            "based_on": subject.level_version,
            "level": subject.chosen_level,
            "fidelity": subject.fidelity or subject.chosen_fidelity or subject.fidelity_levels,
            "duration": _KEEP_END if subject.override else _PERMANENT,
        }

    def fit_to(self, agent: AgentDetail) -> None:
        level, duration = (self.fields[name].widget for name in ("level", "duration"))
        assert isinstance(level, forms.RadioSelect)
        assert isinstance(duration, forms.Select)
        level.choices = [one for one in _LEVELS.items() if one[0] in ("auto", "off", *agent.layers)]
        if not agent.override:
            duration.choices = [one for one in _DURATIONS.items() if one[0] != _KEEP_END]
        if agent.fidelity_levels:
            self.full = agent.fidelity_levels
            self.fields["fidelity"] = forms.IntegerField(
                label="Fidelity", min_value=1, max_value=self.full, widget=Slider
            )

    def apply(self) -> Done:
        given = self.cleaned_data
        fidelity = None if given.get("fidelity") == self.full else given.get("fidelity")
        if given["level"] == "output" and self.full and not fidelity:
            message = "The level Output reduces every output. Move the slider down, or choose Auto."
            raise InvalidValue(message).at("fidelity")
        rule_editing.set_level(
            *(self.actor, given["agent"], given["level"], given["reason"]),
            fidelity=fidelity,
            seconds=int(given["duration"]) if given["duration"].isdigit() else None,
            keep_end=given["duration"] == _KEEP_END,
            based_on=given["based_on"],
        )
        return _confirm_level(self.read_agent())


class EndOverrideForm(AgentForm):
    """The button that ends an agent's temporary level early."""

    @classmethod
    def initial_for(cls, subject: AgentDetail) -> dict[str, Any]:
        return {"detail": subject, "agent": subject.name, "based_on": subject.level_version}

    def apply(self) -> Done:
        rule_editing.end_override(self.actor, **self.cleaned_data)
        return _confirm_level(self.read_agent())


class ParametersForm(CandidateForm):
    """The form that sets an agent's tunable parameters, with one field for each."""

    reason = reason()

    @classmethod
    def initial_for(cls, subject: AgentDetail) -> dict[str, Any]:
        values = {f"parameter-{one.name}": _as_text(one, one.value) for one in subject.parameters}
        version = subject.parameters_version
        return {"detail": subject, "agent": subject.name, "based_on": version, **values}

    def fit_to(self, agent: AgentDetail) -> None:
        for one in agent.parameters:
            self.fields[f"parameter-{one.name}"] = _ParameterField(one)

    def parameter_fields(self) -> list[forms.BoundField]:
        return [one for one in self if isinstance(one.field, _ParameterField)]

    def apply(self) -> Done:
        given = self.cleaned_data
        values = {str(one.label): given[one.name] for one in self.parameter_fields()}
        if self.pressed == "experiment":
            return self.start_experiment({"parameters": values}, "New parameters")
        rule_editing.set_parameters(
            self.actor, given["agent"], values, given["reason"], based_on=given["based_on"]
        )
        return Done(f"The parameters of `{given['agent']}` are saved, and apply to its next calls.")


class RevertForm(OperatorForm):
    """The button that undoes one change in an agent's history."""

    identified_by = ("change_id",)
    agent = hidden()
    change_id = hidden()

    @classmethod
    def initial_for(cls, subject: tuple[str, str]) -> dict[str, Any]:
        return dict(zip(("agent", "change_id"), subject, strict=True))

    def apply(self) -> Done:
        if undone := rule_editing.revert_change(self.actor, **self.cleaned_data):
            return Done(f"The change is reverted: {summarize(undone)}.")
        return Done("That change had already been undone, so nothing has changed.")


class _ParameterField(forms.Field):
    """A slider, a choice or a text box for one parameter, whose cleaned value is JSON."""

    def __init__(self, parameter: Parameter) -> None:
        schema = parameter.schema
        widget: forms.Widget | None = None
        self.parameter, kind = parameter, schema.get("type")
        if options := [True, False] if kind == "boolean" else schema.get("enum"):
            widget = forms.Select(choices=[(_as_text(parameter, one),) * 2 for one in options])
        elif kind in ("integer", "number") and {"minimum", "maximum"} <= schema.keys():
            step = 1 if kind == "integer" else "any"
            widget = Slider({"min": schema["minimum"], "max": schema["maximum"], "step": step})
        elif "\n" in _as_text(parameter, parameter.value):
            widget = forms.Textarea()
        default = f"The default is {json.dumps(parameter.default, ensure_ascii=False)}."
        help_text = f"{schema.get('description', '')} {default}".strip()
        super().__init__(label=parameter.name, required=False, widget=widget, help_text=help_text)

    def to_python(self, value: Any) -> Any:
        if value is None:
            return self.parameter.value
        if self.parameter.schema.get("type") == "string":
            return value.replace("\r\n", "\n")
        try:
            return parse_json(value, "This")
        except InvalidValue as error:
            raise forms.ValidationError(str(error)) from None


def _as_text(parameter: Parameter, value: Any) -> str:
    is_text = parameter.schema.get("type") == "string"
    return str(value) if is_text else json.dumps(value, ensure_ascii=False)


def _confirm_level(agent: AgentDetail) -> Done:
    until = f" until {agent.override.until:%Y-%m-%d %H:%M} UTC" if agent.override else ""
    said = f"`{agent.name}` is at the level {agent.chosen_level}{until}."
    return Done(f"{said} {agent.in_effect} {agent.not_in_effect}".strip())


def running_differences(request: SignedRequest, agent: AgentDetail) -> dict[str, Any]:
    """Return the context that shows how a running experiment's candidate differs."""
    found = agent.experiment and experiments.candidate_differences(request.actor, agent.experiment)
    return {"candidate_differences": found}


@require_safe
def agent_board(request: SignedRequest) -> HttpResponse:
    """Show all the agents, with the settings in effect for those that have fallbacks."""
    listed = agent_list.list_agents(request.actor)
    context = {
        "steerable": [one for one in listed if one.layers],
        "others": [one for one in listed if not one.layers and not one.stands_in_for],
    }
    return page(request, "agents", "agents/board.html", **context)


@require_safe
def agent_page(request: SignedRequest, name: str) -> HttpResponse:
    """Show an agent's level, fallback rules, parameters, experiments and history."""
    agent = agent_list.show_agent(request.actor, name)
    # For each field of the output, the lowest level of fidelity that keeps it.
    kept_from: dict[str, int] = {}
    for rule in agent.rules:
        for level, fields in enumerate(rule.declared.get("levels", ()), 1):
            kept_from |= {field: level for field in fields if field not in kept_from}
    context = {
        "agent": agent,
        "kept_from": list(kept_from.items()),
        "rules": [(rule, (agent, rule)) for rule in agent.rules],
        "history": [(change, (name, change.id)) for change in agent.history],
        "experiments": experiments.list_experiments(request.actor, name, limit=5),
        "may_drill": request.actor.may(Role.ADMIN),
        "allows_drills": config().allows_drills,
        **running_differences(request, agent),
    }
    return page(request, "agents", "agents/agent.html", **context)


urlpatterns = [
    page_path("agents/", agent_board, name="agents"),
    page_path("agents/<name>/", agent_page, name="agent"),
]
