"""The board of agents, and the page of one."""

import json
from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.experiments import start_from_form
from console.pages.shell import page
from resilience.engine.degrading.drills import FAULTS
from resilience.operations import agents, drills, experiments, steering
from resilience.operations.actors import Role
from resilience.operations.agents import Parameter
from resilience.operations.schemas import parse_json
from resilience.policy.controls import LEVELS
from resilience.policy.errors import InvalidValue
from resilience.store.config import config

_VALUE_SHOWN = 60


@dataclass(frozen=True)
class Field:
    name: str
    # `slider`, `choice`, `text` or `json`.
    widget: str
    text: str
    default: str
    schema: dict[str, Any]
    choices: list[str]


@require_safe
def board(request: SignedRequest) -> HttpResponse:
    listed = agents.list_agents(request.actor)
    context = {
        "steerable": [one for one in listed if one.layers],
        "others": [one for one in listed if not one.layers and not one.stands_in_for],
        "levels": LEVELS,
    }
    return page(request, "agents", "agents/board.html", **context)


@require_safe
def agent_page(request: SignedRequest, name: str) -> HttpResponse:
    agent = agents.show_agent(request.actor, name)
    context = {
        "agent": agent,
        "levels": LEVELS,
        "fidelities": range(agent.fidelity_levels - 1, 0, -1),
        "fields": [_field(parameter) for parameter in agent.parameters],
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
def act(request: SignedRequest, name: str) -> HttpResponse:
    actor, form = request.actor, request.POST
    with forms.refusals_as_messages(request):
        if "experiment" in form:
            return start_from_form(request, name, {"parameters": _parameters(request, name)})
        if "level" in form:
            minutes, fidelity = (
                forms.number(request, "minutes"),
                forms.whole_number(request, "fidelity"),
            )
            seconds = None if minutes is None else minutes * 60
            steering.set_level(
                actor,
                name,
                form["level"],
                form.get("reason", ""),
                fidelity=fidelity,
                seconds=seconds,
            )
        elif "tune" in form:
            steering.set_parameters(actor, name, _parameters(request, name))
        elif "turn_on" in form:
            steering.change_rule(actor, name, form["turn_on"], {"enabled": True})
        elif "turn_off" in form:
            steering.change_rule(actor, name, form["turn_off"], {"enabled": False})
        else:
            steering.revert_change(actor, name, form.get("revert", ""))
    return forms.back(request, reverse("agent", args=[name]))


@require_POST
def drill(request: SignedRequest) -> HttpResponse:
    form = request.POST
    kind, _, target = form.get("target", "").partition(" ")
    with forms.refusals_as_messages(request):
        if "stop" in form:
            drills.stop_drill(request.actor, form["stop"])
        else:
            seconds, share = (
                (forms.number(request, "minutes") or 0) * 60,
                forms.share(request, "share", 1),
            )
            drills.start_drill(
                request.actor, kind, target, form.get("fault", ""), share=share, seconds=seconds
            )
    if kind == "agent" and target:
        return redirect("agent", agents.find_definition(target).name)
    return redirect("dependencies" if kind == "dependency" else "agents")


def _field(parameter: Parameter) -> Field:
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
    return Field(
        parameter.name,
        widget,
        text,
        default,
        schema,
        [json.dumps(one, ensure_ascii=False) for one in options],
    )


def _parameters(request: SignedRequest, name: str) -> dict[str, Any]:
    fields = map(_field, agents.show_agent(request.actor, name).parameters)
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
