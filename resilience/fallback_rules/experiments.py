"""Operators' operations on experiments: start, list, show, stop and promote them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.db.database import now
from resilience.db.models import Experiment
from resilience.db.queries import by_id
from resilience.errors import Conflict, InvalidValue
from resilience.fallback_rules import rule_editing, rule_store
from resilience.fallback_rules.agent_list import find_definition
from resilience.fallback_rules.experiment_statistics import (
    ExperimentOutcome,
    ExperimentResults,
    Metric,
)
from resilience.fallback_rules.rules import Candidate
from resilience.fallback_rules.running_experiments import end_experiment, measure
from resilience.validation import check_choice, check_label, storable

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
    candidate: dict[str, Any]
    author: str
    ended_for: str
    started_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class ExperimentDetail(ExperimentView):
    """An experiment with its results so far."""

    reading: ExperimentResults


def list_experiments(actor: Actor, agent: str = "") -> list[ExperimentView]:
    """Return the latest experiments, newest first, of one agent or of all."""
    actor.require(Role.VIEWER)
    found = Experiment.objects.filter(**({"agent": storable(agent)} if agent else {}))
    return [_view(one) for one in found.order_by("-id")[:_LISTED]]


def show_experiment(actor: Actor, experiment_id: str | int) -> ExperimentDetail:
    actor.require(Role.VIEWER)
    experiment = _find(experiment_id)
    return ExperimentDetail(**vars(_view(experiment)), reading=measure(experiment))


def start_experiment(
    actor: Actor,
    agent: str,
    name: str,
    changes: Mapping[str, Any],
    *,
    share: float = DEFAULT_SHARE,
    goal: str = Metric.SUCCESS,
) -> str:
    """Start trying changed settings on a share of an agent's traffic, and return the experiment's
    id.

    `changes` has any of `rules` (each with the fields to change), `parameters`, `level` and
    `fidelity`. The share and the goal cannot change later, or the intervals would not be valid.
    """
    actor.require(Role.OPERATOR)
    definition, goal = find_definition(agent), check_choice("goal", goal, Metric)
    if not 0.001 <= share <= 0.9:
        raise InvalidValue("The share must be from 0.1% to 90%.")
    with rule_store.changing_controls():
        if running := Experiment.objects.filter(agent=agent, state="running").first():
            raise Conflict(f"`{agent}` is in experiment {running.pk}. Stop or promote that first.")
        asked = rule_editing.changed(Candidate, "{}", changes)
        current, rules = rule_store.stored_controls(agent), {}
        for rule, fields in asked.rules.items():
            old = current.rule(rule).model_dump(mode="json")
            new = rule_editing.checked_rule(
                definition, rule_store.rule_row(agent, storable(rule)), fields
            )
            rules[rule] = {
                k: v
                for k, v in new.model_dump(mode="json").items()
                if v != old[k] and k != "paused"
            }
        candidate = asked.model_copy(update={"rules": rules})
        other = current.with_candidate(candidate)
        rule_editing.check_level(definition, candidate.level, candidate.fidelity, other.rules)
        defaults = rule_editing.check_parameters(definition, candidate.parameters)
        if other.means_the_same(current, defaults):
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


def stop_experiment(actor: Actor, experiment_id: str | int, reason: str = "") -> None:
    """Stop a running experiment, so that all traffic uses the agent's current settings."""
    actor.require(Role.OPERATOR)
    with rule_store.changing_controls():
        if (experiment := _find(experiment_id)).state == "running":
            end_experiment(experiment, "stopped", actor.name, check_reason(reason))


def promote_experiment(actor: Actor, experiment_id: str | int, reason: str = "") -> None:
    """End an experiment, and make its candidate the agent's settings.

    Each of the resulting changes can be reverted like any other.
    """
    actor.require(Role.OPERATOR)
    reading = measure(_find(experiment_id))
    if reading.outcome is ExperimentOutcome.HARMFUL:
        raise Conflict(f"This experiment cannot be promoted. {reading.verdict}")
    with rule_store.changing_controls():
        experiment = _find(experiment_id)
        if experiment.state == "promoted":
            raise Conflict(f"Experiment {experiment.pk} has been promoted already.")
        agent, candidate = experiment.agent, Candidate.model_validate_json(experiment.candidate)
        settings, why = (
            rule_store.stored_controls(agent).with_candidate(candidate),
            f"Experiment {experiment.pk}.",
        )
        for name in candidate.rules:
            rule_store.write(
                rule_store.rule_row(agent, name), settings.rule(name), actor.name, "promote", why
            )
        rule_store.write(rule_store.switch_row(agent), settings.switch, actor.name, "promote", why)
        end_experiment(experiment, "promoted", actor.name, check_reason(reason) or reading.verdict)


def _find(experiment_id: str | int) -> Experiment:
    return by_id(Experiment.objects.all(), "experiment", experiment_id)


def _view(one: Experiment) -> ExperimentView:
    fields = {
        name: value for name, value in vars(one).items() if name in ExperimentView.__annotations__
    }
    candidate = Candidate.model_validate_json(one.candidate).model_dump(
        mode="json", exclude_defaults=True
    )
    fields.update(id=str(one.pk), candidate=candidate)
    return ExperimentView(**fields)
