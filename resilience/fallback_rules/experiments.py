"""Operators' operations on experiments: start, list, show, stop and promote them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db.database import now
from resilience.db.models import Definition, Experiment
from resilience.db.queries import by_id
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.fallback_rules import rule_editing, rule_store
from resilience.fallback_rules.agent_list import find_definition, setting_values
from resilience.fallback_rules.experiment_statistics import ExperimentResults, Metric
from resilience.fallback_rules.rules import Candidate, Controls, SettingChanges
from resilience.fallback_rules.running_experiments import end_experiment, results_of
from resilience.fallback_rules.setting_differences import SettingDifference, differences, summarize
from resilience.fallback_rules.table_differences import TableDifference
from resilience.hashing import short_digest
from resilience.validation import check_choice, check_label, check_version, storable

DEFAULT_SHARE = 0.1
_LISTED = 100


@dataclass(frozen=True)
class ExperimentView:
    """One experiment, as a list shows it. `goal` is the metric that it aims to improve."""

    id: str
    agent: str
    name: str
    state: str
    share: float
    goal: str
    # The settings that it tries. A table's `rows` are the live rows with the candidate's changes.
    candidate: dict[str, Any]
    author: str
    ended_for: str
    started_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class ExperimentDetail(ExperimentView):
    """An experiment with its results, which are final once it has ended."""

    reading: ExperimentResults
    # How the candidate differs from the live settings now, which is what a promotion would change.
    differences: list[SettingDifference]
    # The version of `differences`. A promotion that is based on an older one is refused.
    version: str
    # Empty if it can be promoted.
    why_not_promotable: str


def list_experiments(
    actor: Actor, agent: str = "", *, limit: int = _LISTED
) -> list[ExperimentView]:
    """Return the latest experiments, newest first, of one agent or of all."""
    actor.require(Role.VIEWER)
    found = Experiment.objects.filter(**({"agent": storable(agent)} if agent else {}))
    return [_view(one) for one in found.order_by("-id")[:limit]]


def show_experiment(actor: Actor, experiment_id: str | int) -> ExperimentDetail:
    actor.require(Role.VIEWER)
    experiment = _find(experiment_id)
    results, found = results_of(experiment), _Arms.of(experiment).differences()
    return ExperimentDetail(
        **vars(_view(experiment)),
        reading=results,
        differences=found,
        version=_version(found),
        why_not_promotable=_why_not_promotable(experiment, results),
    )


def candidate_differences(actor: Actor, experiment_id: str | int) -> list[SettingDifference]:
    """Return how an experiment's candidate differs from the live settings now."""
    actor.require(Role.VIEWER)
    return _Arms.of(_find(experiment_id)).differences()


def start_experiment(
    actor: Actor,
    agent: str,
    name: str,
    changes: Mapping[str, Any],
    *,
    share: float = DEFAULT_SHARE,
    goal: str = Metric.SUCCESS,
    based_on: str | None = None,
) -> str:
    """Start trying changed settings on a share of an agent's traffic, and return the experiment's
    id.

    `changes` has any of `rules` (each with the fields to change), `parameters`, `level` and
    `fidelity`. The share and the goal cannot change later, or the intervals would not be valid.
    `based_on` is the version of the one rule, or of the parameters, that `changes` was made from.
    """
    actor.require(Role.OPERATOR)
    definition, goal = find_definition(agent), check_choice("goal", goal, Metric)
    if not 0.001 <= share <= 0.9:
        raise InvalidValue("The share must be from 0.1% to 90%.").at("share")
    with rule_store.changing_controls():
        if running := Experiment.objects.filter(agent=agent, state="running").first():
            raise Conflict(f"`{agent}` is in experiment {running.pk}. Stop or promote that first.")
        asked = rule_editing.changed(SettingChanges, "{}", changes)
        live = rule_store.stored_controls(agent)
        for rule in asked.rules:
            row = rule_store.rule_row(agent, storable(rule))
            rule_editing.check_rule_version(definition, row, based_on)
        if not asked.rules:
            rule_editing.check_parameters_version(definition, live.switch, based_on)
        candidate = _as_difference(definition, live, asked)
        rules = live.with_candidate(candidate).rules
        rule_editing.check_level(definition, candidate.level, candidate.fidelity, rules)
        if not _Arms(definition, live, candidate).differences():
            raise InvalidValue("The candidate is the same as the present settings.")
        experiment = Experiment.objects.create(
            agent=agent,
            name=check_label("name", name),
            share=share,
            goal=goal,
            state="running",
            candidate=candidate.model_dump_json(exclude_defaults=True),
            author=actor.name,
            started_at=now(),
        )
        audit(actor, "start", target=f"experiment {experiment.pk}", after=experiment.candidate)
    return str(experiment.pk)


def stop_experiment(actor: Actor, experiment_id: str | int, reason: str = "") -> bool:
    """Stop an experiment, and keep the live settings. Returns False if it had already ended."""
    actor.require(Role.OPERATOR)
    results = results_of(_find(experiment_id))
    with rule_store.changing_controls():
        if (experiment := _find(experiment_id)).state != "running":
            return False
        end_experiment(experiment, "stopped", results, actor.name, check_reason(reason))
    return True


def promote_experiment(
    actor: Actor, experiment_id: str | int, reason: str = "", *, based_on: str | None = None
) -> list[SettingDifference]:
    """End an experiment, apply its candidate to the live settings, and return what that changed.

    `based_on` is the version of the differences that the operator saw. Each of the resulting
    changes can be reverted like any other.
    """
    actor.require(Role.OPERATOR)
    # Measuring can be slow, so it is done before other changes of settings have to wait.
    results = results_of(_find(experiment_id))
    with rule_store.changing_controls():
        experiment = _find(experiment_id)
        results = results if experiment.state == "running" else results_of(experiment)
        if why_not := _why_not_promotable(experiment, results):
            raise Conflict(why_not)
        arms, agent = _Arms.of(experiment), experiment.agent
        found, why = arms.differences(), f"Experiment {experiment.pk}."
        is_now = f"A promotion would now change: {summarize(found) or 'nothing'}."
        check_version(based_on, _version(found), is_now)
        definition = find_definition(agent)
        for name in arms.changed_rules:
            row = rule_store.rule_row(agent, name)
            rule = rule_editing.checked_rule(definition, row, arms.values(name)[1])
            rule_store.write(row, rule, actor.name, "promote", why)
        stored = rule_store.switch_row(agent)
        switch = rule_editing.switch_with(definition, stored.definition, arms.values("")[1])
        rule_store.write(stored, switch, actor.name, "promote", why)
        why_ended = check_reason(reason) or results.verdict
        end_experiment(experiment, "promoted", results, actor.name, why_ended)
    return found


@dataclass(frozen=True)
class _Arms:
    """An agent's live settings, beside those that a candidate makes of them."""

    # None if no worker publishes the agent any more.
    definition: Definition | None
    live: Controls
    candidate: Candidate

    @classmethod
    def of(cls, experiment: Experiment) -> "_Arms":
        try:
            definition = find_definition(experiment.agent)
        except NotFound:
            definition = None
        candidate = Candidate.model_validate_json(experiment.candidate)
        return cls(definition, rule_store.stored_controls(experiment.agent), candidate)

    @property
    def changed_rules(self) -> list[str]:
        return list(dict.fromkeys([*self.candidate.rules, *self.candidate.tables]))

    def values(self, rule: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the live and the candidate's values of a rule, or of the switch for no name."""
        arms = (self.live, self.live.with_candidate(self.candidate))
        settings = (one.rule(rule) if rule else one.switch for one in arms)
        live, tried = (setting_values(self.definition, rule, s.model_dump_json()) for s in settings)
        if table := self.candidate.tables.get(rule):
            tried["rows"] = table.apply_to(live["rows"] or ())
        return live, tried

    def differences(self) -> list[SettingDifference]:
        of_rules = [
            replace(one, place=("rules", name, *one.place), field=f"{name}: {one.field}")
            for name in self.changed_rules
            for one in differences(*self.values(name))
        ]
        return of_rules + differences(*self.values(""))


def _as_difference(definition: Definition, live: Controls, asked: SettingChanges) -> Candidate:
    """Check the settings that an operator asked for, and keep what differs from the live ones."""
    rules, tables = {}, {}
    for name, fields in asked.rules.items():
        row = rule_store.rule_row(definition.name, storable(name))
        rule = rule_editing.checked_rule(definition, row, fields)
        old, new = (
            setting_values(definition, name, text)
            for text in (row.definition, rule.model_dump_json())
        )
        table = TableDifference.between(old.pop("rows") or (), new.pop("rows") or ())
        if not table.is_empty:
            tables[name] = table
        rules[name] = {k: v for k, v in new.items() if v != old[k] and k != "paused"}
    rule_editing.check_parameters(definition, asked.parameters)
    current = setting_values(definition, "", live.switch.model_dump_json())
    return Candidate(
        rules=rules,
        tables=tables,
        parameters={k: v for k, v in asked.parameters.items() if v != current["parameters"][k]},
        level=None if asked.level == current["level"] else asked.level,
        fidelity=None if asked.fidelity == current["fidelity"] else asked.fidelity,
    )


def _version(found: list[SettingDifference]) -> str:
    return short_digest(json.dumps([vars(one) for one in found]))


def _why_not_promotable(experiment: Experiment, results: ExperimentResults) -> str:
    if experiment.state == "promoted":
        return f"Experiment {experiment.pk} has been promoted already."
    return f"This experiment cannot be promoted. {results.verdict}" * results.rules_out_promotion


def _find(experiment_id: str | int) -> Experiment:
    return by_id(Experiment.objects.all(), "experiment", experiment_id)


def _view(one: Experiment) -> ExperimentView:
    fields = {
        name: value for name, value in vars(one).items() if name in ExperimentView.__annotations__
    }
    stored = Candidate.model_validate_json(one.candidate)
    candidate = stored.model_dump(mode="json", exclude_defaults=True, exclude={"tables"})
    for name in stored.tables:
        rule = candidate.setdefault("rules", {}).setdefault(name, {})
        rule["rows"] = _Arms.of(one).values(name)[1]["rows"]
    fields.update(id=str(one.pk), candidate=candidate)
    return ExperimentView(**fields)
