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
from resilience.fallback_rules.setting_differences import (
    SettingDifference,
    differences,
    rule_values,
    switch_values,
)
from resilience.fallback_rules.settings_in_effect import SettingsInEffect, settings_in_effect
from resilience.percentages import exact_percent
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
    forced: int
    drilled: int

    @property
    def fidelity_levels(self) -> int:
        return len(self.declared.get("levels", ()))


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
    # The level and the fidelity that calls get now, and a description of that.
    level: str
    fidelity: int | None
    in_effect: str
    usable_fallbacks: list[str]
    # The level and the fidelity that an operator chose, including any override.
    chosen_level: str
    chosen_fidelity: int | None
    # Why calls do not get what was chosen. Empty if they do.
    not_in_effect: str
    override: Override | None
    # Counts for the last `WINDOW_MINUTES`. Only agents that have a fallback are counted.
    calls: int
    fired: int
    # The calls that a fallback answered or reduced, after a failure, by force or in a drill.
    degraded: int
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
    differences: list[SettingDifference]
    created_at: datetime


@dataclass(frozen=True)
class AgentDetail(AgentView):
    """An agent or tool with its rules, parameters, history and versions."""

    revision: int
    # Give these as `based_on` when you set the level or the parameters.
    level_version: str
    parameters_version: str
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


def parameter_defaults(definition: Definition) -> dict[str, Any]:
    """Return the default of each parameter that the agent's code declares."""
    declared = json.loads(definition.abilities).get("parameters", {})
    return {name: one["default"] for name, one in declared.items()}


def setting_values(definition: Definition | None, rule: str, stored: str) -> dict[str, Any]:
    """Return a rule's stored JSON, or for no name a switch's, with the code's defaults added."""
    if rule:
        declared = declared_fallbacks(definition) if definition else {}
        return rule_values(json.loads(stored), declared.get(rule, {}))
    return switch_values(json.loads(stored), parameter_defaults(definition) if definition else {})


def list_agents(actor: Actor) -> list[AgentView]:
    """Return every published agent and tool, by name. Those with a fallback come first."""
    actor.require(Role.VIEWER)
    agents = _AgentViews()
    return sorted(map(agents.view, agents.latest.values()), key=lambda v: (not v.layers, v.name))


def show_agent(actor: Actor, name: str) -> AgentDetail:
    actor.require(Role.VIEWER)
    definition, agents = find_definition(name), _AgentViews()
    abilities, controls = json.loads(definition.abilities), agents.in_force.of(name)
    rules = agents.rules(definition)
    published = Definition.objects.filter(kind=definition.kind, name=name)
    return AgentDetail(
        **vars(agents.view(definition)),
        revision=switch_row(name).revision,
        level_version=controls.switch.level_version,
        parameters_version=controls.switch.parameters_version,
        fidelity_levels=max((rule.fidelity_levels for rule in rules), default=0),
        rules=in_order(rules, controls, ""),
        parameters=_parameters(abilities.get("parameters", {}), controls),
        examples=abilities.get("examples", []),
        history=_history(definition),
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
        # Read before the settings, so that a form never has a newer revision than its values.
        stored = FallbackRule.objects.values_list("agent", "name", "revision")
        self._revisions = {(agent, name): revision for agent, name, revision in stored}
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

    def rules(self, definition: Definition) -> list[RuleView]:
        agent, controls = definition.name, self.in_force.of(definition.name)
        return [
            RuleView(
                *(name, one["kind"], Layer(one["layer"]), one["weight"], one, controls.rule(name)),
                self._revisions.get((agent, name), 0),
                *self.counts.get((agent, name), Counts())[1:],
            )
            for name, one in declared_fallbacks(definition).items()
        ]

    def view(self, definition: Definition) -> AgentView:
        name, rules, moment = definition.name, self.rules(definition), now()
        controls = self.in_force.of(name)
        chosen = controls.switch.at(moment)
        settings = settings_in_effect(rules, controls, moment, lambda _, share: share > 0)
        return AgentView(
            name=name,
            kind=definition.kind,
            version=definition.version,
            summary=definition.summary,
            dependency=json.loads(definition.abilities).get("dependency"),
            layers=[layer.value for layer in Layer if any(one.layer is layer for one in rules)],
            stands_in_for=self._substitute_for.get(name, []),
            level=settings.level,
            fidelity=settings.fidelity,
            in_effect=_describe(settings),
            usable_fallbacks=[one.name for one in settings.fallbacks],
            chosen_level=chosen.level,
            chosen_fidelity=chosen.fidelity,
            not_in_effect=_why_not(chosen.level, chosen.fidelity, settings, rules),
            override=chosen if isinstance(chosen, Override) else None,
            calls=self.counts.get((name, ""), Counts()).calls,
            fired=sum(one.fired for one in rules),
            degraded=sum(one.fired + one.forced + one.drilled for one in rules),
            alerts=[one for one in self._warnings if one.agent == name],
            experiment=str(self._experiments[name]) if name in self._experiments else None,
        )


def _describe(settings: SettingsInEffect[RuleView]) -> str:
    """Say in words what happens to a call."""
    if settings.skips_own_code:
        return f"The {settings.level} fallbacks answer every call, and its own code does not run."
    if not settings.fallbacks:
        return "Its own code answers every call, and no fallback is used."
    said = "Its own code answers, and a fallback is used if that fails."
    if settings.uses_lightest_model:
        said = "Its own code answers every call, on the lightest model."
    for rule in settings.fallbacks:
        if settings.fidelity and rule.fidelity_levels:
            kept = ", ".join(f"`{one}`" for one in rule.declared["levels"][settings.fidelity - 1])
            is_all = rule.settings.share == 1 or settings.level == rule.layer
            part = "" if is_all else f" on {exact_percent(rule.settings.share)} of traffic"
            said += f" Outputs keep only {kept}{part}."
    return said


def _why_not(
    level: str, fidelity: int | None, settings: SettingsInEffect[RuleView], rules: list[RuleView]
) -> str:
    """Say why the level or the fidelity that an operator chose is not the one in effect."""
    if level != settings.level and not any(one.layer == level for one in settings.fallbacks):
        return f"The level is set to {level}, but every {level} fallback is off or paused."
    is_cut = fidelity and any(fidelity < one.fidelity_levels for one in rules)
    if not is_cut or settings.fidelity:
        return ""
    if settings.level == "off" or settings.skips_own_code:
        return f"Fidelity {fidelity} is set, but it does not apply at the level {settings.level}."
    return f"Fidelity {fidelity} is set, but the rule `fidelity` is off, paused or gets no traffic."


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


def _history(definition: Definition) -> list[SettingChange]:
    of_rules = f"rule {definition.name} "
    about = Q(target=target_of(definition.name)) | queries.starts_with("target", of_rules)
    entries = AuditEntry.objects.filter(about, task_id=None).order_by("-id")[:_HISTORY_SHOWN]

    def change(entry: AuditEntry) -> SettingChange:
        rule, sides = entry.target.partition(of_rules)[2], (entry.before, entry.after)
        return SettingChange(
            *(str(entry.pk), entry.actor, entry.action, rule, entry.reason),
            *(json.loads(entry.before), json.loads(entry.after)),
            differences(*(setting_values(definition, rule, text) for text in sides)),
            entry.created_at,
        )

    return list(map(change, entries))
