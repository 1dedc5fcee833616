"""The editor of one fallback rule, with its decision table."""

import json
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.experiments import start_from_form
from console.pages.shell import page
from resilience.operations import agents, steering
from resilience.operations.actors import Role
from resilience.operations.agents import AgentDetail, RuleView
from resilience.operations.schemas import parse_json
from resilience.policy.diagnosis import Cause
from resilience.policy.errors import Conflict, InvalidValue, NotFound
from resilience.policy.retries import NEVER_DEGRADED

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


@forms.reads_or_posts
def edit(request: SignedRequest, name: str, rule_name: str) -> HttpResponse:
    agent = agents.show_agent(request.actor, name)
    rule = next((one for one in agent.rules if one.name == rule_name), None)
    if rule is None:
        raise NotFound(f"`{name}` has no such fallback.")
    context: dict[str, Any] = {"agent": agent, "rule": rule, "form": _as_form(agent, rule)}
    if request.method == "POST":
        context["form"] = form = _posted(request)
        try:
            if response := _act(request, name, rule, form, context):
                return response
        except (InvalidValue, Conflict) as error:
            context["problem"] = str(error)
            if form["revision"] != str(rule.revision):
                context["problem"] += " Save again to replace that change."
                form["revision"] = rule.revision
    causes = [cause for cause in Cause if cause not in NEVER_DEGRADED]
    return page(request, "agents", "agents/rule.html", **context, causes=causes)


def _act(
    request: SignedRequest, name: str, rule: RuleView, form: dict[str, Any], context: dict[str, Any]
) -> HttpResponse | None:
    actor, changes = request.actor, _changes(request, rule, form)
    if "experiment" in request.POST:
        return start_from_form(request, name, {"rules": {rule.name: changes}})
    if "save" in request.POST:
        revision = forms.whole_number(request, "revision")
        steering.change_rule(
            actor, name, rule.name, changes, request.POST.get("reason", ""), revision=revision
        )
        messages.success(request, f"`{rule.name}` is saved, and in force on every worker.")
        return redirect("agent", name)
    given = parse_json(form["input"], "The input")
    context["result"] = steering.try_table(
        actor, name, rule.name, given, changes.get("rows") if actor.may(Role.OPERATOR) else None
    )
    return None


def _as_form(agent: AgentDetail, rule: RuleView) -> dict[str, Any]:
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


def _posted(request: SignedRequest) -> dict[str, Any]:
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


def _changes(request: SignedRequest, rule: RuleView, form: dict[str, Any]) -> dict[str, Any]:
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
