"""The pages for agents, their fallback rules and parameters, experiments and drills."""

import json
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.authoring.json_schemas import parse_json
from resilience.db.config import config
from resilience.diagnosis.causes import Cause
from resilience.engine.recovery.decision import NEVER_DEGRADED
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.fallback_rules import agent_list, experiments, rule_editing
from resilience.fallback_rules.agent_list import AgentDetail, Parameter, RuleView
from resilience.fallback_rules.drill_faults import FAULTS
from resilience.fallback_rules.experiment_statistics import Comparison, format_metric
from resilience.fallback_rules.rules import LEVELS

_TONES = {1: "succeeded", 0: "", -1: "failed"}
_HALF_WIDTH = 95
_VALUE_SHOWN = 60
_TEXTS = (
    "order",
    "share",
    "patterns",
    "on_guard",
    "guard_share",
    "guard_minimum",
    "input",
    "revision",
)
_CELLS = ("name", "when", "then")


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


@dataclass(frozen=True)
class ParameterField:
    """The form field for one of an agent's tunable parameters."""

    name: str
    # `slider`, `choice`, `text` or `json`.
    widget: str
    text: str
    default: str
    schema: dict[str, Any]
    choices: list[str]


@require_safe
def agent_board(request: SignedRequest) -> HttpResponse:
    """Show all the agents, with level controls for those that have fallbacks."""
    listed = agent_list.list_agents(request.actor)
    context = {
        "steerable": [one for one in listed if one.layers],
        "others": [one for one in listed if not one.layers and not one.stands_in_for],
        "levels": LEVELS,
    }
    return page(request, "agents", "agents/board.html", **context)


@require_safe
def agent_page(request: SignedRequest, name: str) -> HttpResponse:
    """Show an agent's level, fallback rules, parameters, experiments and history."""
    agent = agent_list.show_agent(request.actor, name)
    context = {
        "agent": agent,
        "levels": LEVELS,
        "fidelities": range(agent.fidelity_levels - 1, 0, -1),
        "fields": [_parameter_field(parameter) for parameter in agent.parameters],
        "history": [
            (change, _differences(change.before, change.after)) for change in agent.history
        ],
        "experiments": experiments.list_experiments(request.actor, name)[:5],
        "faults": FAULTS,
        "may_drill": request.actor.may(Role.ADMIN),
        "allows_drills": config().allows_drills,
    }
    return page(request, "agents", "agents/agent.html", **context)


@require_POST
def change_agent(request: SignedRequest, name: str) -> HttpResponse:
    """Apply a form of the agent page.

    It starts an experiment, sets the level or the parameters, turns a rule on or off, or reverts a
    change.
    """
    actor, form = request.actor, request.POST
    with forms.refusals_as_messages(request):
        if "experiment" in form:
            return _start_experiment(
                request, name, {"parameters": _posted_parameters(request, name)}
            )
        if "level" in form:
            minutes, fidelity = (
                forms.number(request, "minutes"),
                forms.whole_number(request, "fidelity"),
            )
            seconds = None if minutes is None else minutes * 60
            rule_editing.set_level(
                actor,
                name,
                form["level"],
                form.get("reason", ""),
                fidelity=fidelity,
                seconds=seconds,
            )
        elif "tune" in form:
            rule_editing.set_parameters(actor, name, _posted_parameters(request, name))
        elif "turn_on" in form:
            rule_editing.change_rule(actor, name, form["turn_on"], {"enabled": True})
        elif "turn_off" in form:
            rule_editing.change_rule(actor, name, form["turn_off"], {"enabled": False})
        else:
            rule_editing.revert_change(actor, name, form.get("revert", ""))
    return forms.back(request, reverse("agent", args=[name]))


def _parameter_field(parameter: Parameter) -> ParameterField:
    schema = parameter.schema
    options = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
    is_text = schema.get("type") == "string" and not options
    has_range = (
        schema.get("type") in ("integer", "number") and {"minimum", "maximum"} <= schema.keys()
    )
    widget = "choice" if options else "slider" if has_range else "text" if is_text else "json"
    text, default = (
        v if is_text else json.dumps(v, ensure_ascii=False)
        for v in (parameter.value, parameter.default)
    )
    return ParameterField(
        parameter.name,
        widget,
        text,
        default,
        schema,
        [json.dumps(one, ensure_ascii=False) for one in options],
    )


def _posted_parameters(request: SignedRequest, name: str) -> dict[str, Any]:
    fields = map(_parameter_field, agent_list.show_agent(request.actor, name).parameters)
    given = [(field, request.POST.get(f"parameter-{field.name}")) for field in fields]
    if not given:
        raise InvalidValue(f"`{name}` has no parameters.")
    return {
        field.name: text
        if field.widget == "text"
        else parse_json(text, f"The parameter `{field.name}`")
        for field, text in given
        if text is not None
    }


def _differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Describe each setting that a change altered, as `name: old → new`."""

    def shown(value: Any) -> str:
        text = "the default" if value is None else json.dumps(value, ensure_ascii=False).strip('"')
        return text if len(text) <= _VALUE_SHOWN else f"{text[:_VALUE_SHOWN]}…"

    def flat(setting: dict[str, Any]) -> dict[str, Any]:
        fields = {**setting, **setting.get("parameters", {}), "parameters": None}
        if timed := setting.get("override"):
            fidelity = f", fidelity {timed['fidelity']}," if "fidelity" in timed else ""
            fields["override"] = f"{timed['level']}{fidelity} until {timed['until'][11:16]} UTC"
        return fields

    old, new = flat(before), flat(after)
    changed = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return [f"{name}: {shown(old.get(name))} → {shown(new.get(name))}" for name in changed]


@forms.reads_or_posts
def edit_rule(request: SignedRequest, name: str, rule_name: str) -> HttpResponse:
    """Show the form for a fallback rule, and save it, test its table or start an experiment."""
    agent = agent_list.show_agent(request.actor, name)
    rule = next((one for one in agent.rules if one.name == rule_name), None)
    if rule is None:
        raise NotFound(f"`{name}` has no such fallback.")
    context: dict[str, Any] = {"agent": agent, "rule": rule, "form": _rule_as_form(agent, rule)}
    if request.method == "POST":
        context["form"] = form = _posted_rule(request)
        try:
            if response := _apply_rule_form(request, name, rule, form, context):
                return response
        except (InvalidValue, Conflict) as error:
            context["problem"] = str(error)
            if form["revision"] != str(rule.revision):
                context["problem"] += " Save again to replace that change."
                form["revision"] = rule.revision
    causes = [cause for cause in Cause if cause not in NEVER_DEGRADED]
    return page(request, "agents", "agents/rule.html", **context, causes=causes)


def _apply_rule_form(
    request: SignedRequest, name: str, rule: RuleView, form: dict[str, Any], context: dict[str, Any]
) -> HttpResponse | None:
    """Do what the rule form's button asks. Return a redirect, or None after testing the table."""
    actor, changes = request.actor, _rule_changes(request, rule, form)
    if "experiment" in request.POST:
        return _start_experiment(request, name, {"rules": {rule.name: changes}})
    if "save" in request.POST:
        revision = forms.whole_number(request, "revision")
        rule_editing.change_rule(
            actor, name, rule.name, changes, request.POST.get("reason", ""), revision=revision
        )
        messages.success(request, f"`{rule.name}` is saved, and in force on every worker.")
        return redirect("agent", name)
    given = parse_json(form["input"], "The input")
    context["result"] = rule_editing.try_table(
        actor, name, rule.name, given, changes.get("rows") if actor.may(Role.OPERATOR) else None
    )
    return None


def _rule_as_form(agent: AgentDetail, rule: RuleView) -> dict[str, Any]:
    settings = rule.settings.model_dump(mode="json")
    rows = rule.declared.get("rows", ()) if settings["rows"] is None else settings["rows"]
    return settings | {
        "order": "" if settings["order"] is None else settings["order"],
        **{name: f"{settings[name] * 100:g}" for name in ("share", "guard_share")},
        "patterns": " ".join(settings["patterns"]),
        "rows": [row | {"then": json.dumps(row["then"], ensure_ascii=False)} for row in rows],
        "input": json.dumps(agent.examples[0], indent=2, ensure_ascii=False)
        if agent.examples
        else "",
        "revision": rule.revision,
    }


def _posted_rule(request: SignedRequest) -> dict[str, Any]:
    posted = request.POST
    cells = zip(*(posted.getlist(f"row-{cell}") for cell in _CELLS), strict=False)
    rows = [
        dict(zip(_CELLS, map(str.strip, row), strict=True)) for row in cells if "".join(row).strip()
    ]
    flags = {name: name in posted for name in ("enabled", "trial")}
    return {
        **{name: posted.get(name, "") for name in _TEXTS},
        **flags,
        "causes": posted.getlist("causes"),
        "rows": rows,
    }


def _rule_changes(request: SignedRequest, rule: RuleView, form: dict[str, Any]) -> dict[str, Any]:
    changes = {name: form[name] for name in ("enabled", "trial", "causes", "on_guard")} | {
        "paused": rule.settings.paused,
        "patterns": form["patterns"].replace(",", " ").split(),
        "order": forms.whole_number(request, "order"),
        "share": forms.share(request, "share", 1),
        "guard_share": forms.share(request, "guard_share", rule.settings.guard_share),
        "guard_minimum": forms.whole_number(request, "guard_minimum")
        or rule.settings.guard_minimum,
    }
    if rule.kind == "table":
        changes["rows"] = [
            row | {"then": parse_json(row["then"], f"The output of `{row['name']}`")}
            for row in form["rows"]
        ]
    return changes


def _start_experiment(
    request: SignedRequest, agent: str, candidate: dict[str, Any]
) -> HttpResponse:
    """Start an experiment on the candidate settings, and redirect to its page."""
    name = request.POST.get("experiment_name", "").strip() or f"New {next(iter(candidate))}"
    share = forms.share(request, "experiment_share", experiments.DEFAULT_SHARE)
    goal = request.POST.get("goal", "success")
    return redirect(
        "experiment",
        experiments.start_experiment(request.actor, agent, name, candidate, share=share, goal=goal),
    )


@require_safe
def experiment_page(request: SignedRequest, experiment_id: str) -> HttpResponse:
    experiment = experiments.show_experiment(request.actor, experiment_id)
    lines = [_comparison_row(one) for one in experiment.reading.comparisons]
    return page(request, "agents", "agents/experiment.html", experiment=experiment, lines=lines)


@require_POST
def end_experiment(request: SignedRequest, experiment_id: str) -> HttpResponse:
    """Promote an experiment if the form has `promote`, and otherwise stop it."""
    with forms.refusals_as_messages(request):
        operation = (
            experiments.promote_experiment
            if "promote" in request.POST
            else experiments.stop_experiment
        )
        operation(request.actor, experiment_id)
    return redirect("experiment", experiment_id)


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
    page_path("agents/", agent_board, name="agents"),
    page_path("agents/<name>/", agent_page, name="agent"),
    page_path("agents/<name>/act/", change_agent, name="agent-act"),
    page_path("agents/<name>/rules/<rule_name>/", edit_rule, name="rule"),
    page_path("experiments/<experiment_id>/", experiment_page, name="experiment"),
    page_path("experiments/<experiment_id>/end/", end_experiment, name="end-experiment"),
]
