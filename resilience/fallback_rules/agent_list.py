"""List and show agents and tools, with their fallbacks, their settings and their recent counts."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q

from resilience.access.actors import Actor, Role
from resilience.db import queries
from resilience.db.database import now
from resilience.db.models import AuditEntry, Definition, Experiment, FallbackRule, RuleWarning
from resilience.diagnosis.causes import Layer
from resilience.errors import NotFound
from resilience.fallback_rules import rules
from resilience.fallback_rules.rule_store import controls_in_force, switch_row, target_of
from resilience.fallback_rules.rule_warnings import counts_since, this_minute
from resilience.fallback_rules.rules import Controls, Counts, Override, Rule, in_order
from resilience.validation import storable

_STEPS = ("agent", "tool")
_HISTORY_SHOWN = 30


@dataclass(frozen=True)
class RuleView:
    """One fallback of an agent, with its rule and its recent counts."""

    name: str
    # `substitute`, `table`, `last_good`, `skip`, `fidelity` or `ladder`.
    kind: str
    layer: Layer
    weight: float
    # The fallback as the code declares it: its cost, its notice, and its rows, levels or models.
    declared: dict[str, Any]
    settings: Rule
    revision: int
    # Counts for the last `WINDOW_MINUTES`.
    fired: int
    failed: int


@dataclass(frozen=True)
class RuleWarningView:
    """An open warning that a fallback rule fires too often, or that its results are poor."""

    agent: str
    rule: str
    message: str
    opened_at: datetime


@dataclass(frozen=True)
class AgentView:
    """One agent or tool as a list shows it, with its fallback level and recent counts."""

    name: str
    kind: str
    version: str
    summary: str
    dependency: str | None
    layers: list[str]
    # The agents that use this one as a fallback.
    stands_in_for: list[str]
    # The level and fidelity that apply now, including any override.
    level: str
    fidelity: int | None
    override: Override | None
    # Counts for the last `WINDOW_MINUTES`. Only agents that have a fallback are counted.
    calls: int
    fired: int
    alerts: list[RuleWarningView]
    experiment: str | None


@dataclass(frozen=True)
class Parameter:
    """One of an agent's parameters that operators can set, with its default and current value."""

    name: str
    schema: dict[str, Any]
    default: Any
    value: Any


@dataclass(frozen=True)
class SettingChange:
    """One entry in the history of an agent's settings and rules."""

    id: str
    actor: str
    action: str
    # The rule that was changed. Empty for a change of the agent's level or parameters.
    rule: str
    reason: str
    before: dict[str, Any]
    after: dict[str, Any]
    created_at: datetime


@dataclass(frozen=True)
class AgentDetail(AgentView):
    """An agent or tool with its rules, parameters, history and versions."""

    revision: int
    fidelity_levels: int
    # In the order in which they are tried.
    rules: list[RuleView]
    parameters: list[Parameter]
    examples: list[dict[str, Any]]
    history: list[SettingChange]
    # Every version that a worker has published, newest first.
    versions: list[str]


def find_definition(name: str) -> Definition:
    """Return the latest published definition of an agent or tool, or raise `NotFound`."""
    named = Definition.objects.filter(kind__in=_STEPS, name=storable(name))
    if found := named.order_by("-kind", "published_at").last():
        return found
    raise NotFound(f"No worker has published an agent or a tool `{storable(name)[:200]}`.")


def declared_fallbacks(definition: Definition) -> dict[str, dict[str, Any]]:
    """Return the fallbacks that the agent's code declares, by name."""
    return {one["name"]: one for one in json.loads(definition.abilities).get("fallbacks", ())}


def list_agents(actor: Actor) -> list[AgentView]:
    """Return every published agent and tool.

    Those with a rule warning come first, then those whose level is not `auto`, then those with a
    fallback.
    """
    actor.require(Role.VIEWER)
    agents = _AgentViews()
    views = map(agents.view, agents.latest.values())
    return sorted(views, key=lambda v: (not v.alerts, v.level == "auto", not v.layers, v.name))


def show_agent(actor: Actor, name: str) -> AgentDetail:
    actor.require(Role.VIEWER)
    definition, agents = find_definition(name), _AgentViews()
    abilities, controls = json.loads(definition.abilities), agents.in_force.of(name)
    revisions = dict(FallbackRule.objects.filter(agent=name).values_list("name", "revision"))
    rules = [
        RuleView(
            *(rule, one["kind"], Layer(one["layer"]), one["weight"], one, controls.rule(rule)),
            *(revisions.get(rule, 0), *agents.counts.get((name, rule), Counts())[1:]),
        )
        for rule, one in declared_fallbacks(definition).items()
    ]
    published = Definition.objects.filter(kind=definition.kind, name=name)
    return AgentDetail(
        **vars(agents.view(definition)),
        revision=switch_row(name).revision,
        fidelity_levels=max((len(rule.declared.get("levels", ())) for rule in rules), default=0),
        rules=in_order(rules, controls, ""),
        parameters=_parameters(abilities.get("parameters", {}), controls),
        examples=abilities.get("examples", []),
        history=_history(name),
        versions=list(published.order_by("-published_at").values_list("version", flat=True)),
    )


def list_rule_warnings(actor: Actor) -> list[RuleWarningView]:
    """Return the open rule warnings, oldest first."""
    actor.require(Role.VIEWER)
    return _open_warnings()


class _AgentViews:
    """Loads the settings and counts of all agents once, and builds each agent's view from them."""

    def __init__(self) -> None:
        published = Definition.objects.filter(kind__in=_STEPS).defer(
            "input_schema", "output_schema"
        )
        self.latest = {one.name: one for one in published.order_by("-kind", "published_at")}
        self.in_force = controls_in_force().get(within=0)
        self.counts = counts_since(this_minute() - rules.WINDOW_MINUTES)
        self._warnings = _open_warnings()
        self._experiments = dict(
            Experiment.objects.filter(state="running").values_list("agent", "id")
        )
        self._substitute_for: dict[str, list[str]] = {}
        for owner in self.latest.values():
            for name, one in declared_fallbacks(owner).items():
                if one["kind"] == "substitute":
                    self._substitute_for.setdefault(name, []).append(owner.name)

    def view(self, definition: Definition) -> AgentView:
        name, declared = definition.name, declared_fallbacks(definition)
        setting = self.in_force.of(name).switch.at(now())
        return AgentView(
            name=name,
            kind=definition.kind,
            version=definition.version,
            summary=definition.summary,
            dependency=json.loads(definition.abilities).get("dependency"),
            layers=[
                layer.value
                for layer in Layer
                if any(one["layer"] == layer for one in declared.values())
            ],
            stands_in_for=self._substitute_for.get(name, []),
            level=setting.level,
            fidelity=setting.fidelity,
            override=setting if isinstance(setting, Override) else None,
            calls=self.counts.get((name, ""), Counts()).calls,
            fired=sum(self.counts.get((name, rule), Counts()).fired for rule in declared),
            alerts=[one for one in self._warnings if one.agent == name],
            experiment=str(self._experiments[name]) if name in self._experiments else None,
        )


def _open_warnings() -> list[RuleWarningView]:
    still_open = RuleWarning.objects.filter(resolved_at=None).order_by("id")
    return [
        RuleWarningView(*row) for row in still_open.values_list(*RuleWarningView.__annotations__)
    ]


def _parameters(declared: dict[str, Any], controls: Controls) -> list[Parameter]:
    values = controls.switch.parameters
    return [
        Parameter(n, p["schema"], p["default"], values.get(n, p["default"]))
        for n, p in declared.items()
    ]


def _history(name: str) -> list[SettingChange]:
    of_rules = f"rule {name} "
    about = Q(target=target_of(name)) | queries.starts_with("target", of_rules)
    entries = AuditEntry.objects.filter(about, task_id=None).order_by("-id")[:_HISTORY_SHOWN]
    return [
        SettingChange(
            *(str(one.pk), one.actor, one.action, one.target.partition(of_rules)[2], one.reason),
            *(json.loads(one.before), json.loads(one.after), one.created_at),
        )
        for one in entries
    ]
