"""Agents and their fallbacks, experiments and drills."""

from dataclasses import dataclass
from typing import Any

from console.api.routes import Listing, Made, ReasonBody, Shape, route
from resilience.access.actors import Actor, Role
from resilience.archive import fine_tuning_export
from resilience.fallback_rules import agent_list, drills, experiments, rule_editing
from resilience.fallback_rules.agent_list import AgentDetail
from resilience.fallback_rules.experiments import ExperimentDetail


class LevelBody(ReasonBody):
    level: str
    fidelity: int | None = None
    seconds: float | None = None


class ParametersBody(ReasonBody):
    set: dict[str, Any]


class RuleBody(ParametersBody):
    revision: int | None = None


class TryBody(Shape):
    input: Any
    rows: Any = None


class ExamplesQuery(Shape):
    after: str = ""
    limit: int = fine_tuning_export.LARGEST_EXPORT
    unrated: bool = False


class ExperimentQuery(Shape):
    agent: str = ""


class ExperimentBody(Shape):
    agent: str
    name: str
    candidate: dict[str, Any]
    share: float = experiments.USUAL_SHARE
    goal: str = "success"


class DrillBody(ReasonBody):
    kind: str = "agent"
    target: str
    fault: str
    share: float = 1.0
    seconds: float = 300


@dataclass(frozen=True)
class Started:
    id: str


@route("GET agents/")
def list_agents(actor: Actor) -> Listing[agent_list.AgentView]:
    """List the agents and tools."""
    return Listing(agent_list.list_agents(actor))


@route("GET agents/<name>/")
def show_agent(actor: Actor, name: str) -> AgentDetail:
    """Read an agent's rules, parameters and history."""
    return agent_list.show_agent(actor, name)


@route("POST agents/<name>/level/")
def set_level(actor: Actor, name: str, body: LevelBody) -> AgentDetail:
    """Set whether an agent falls back: auto, off, or always to one layer."""
    rule_editing.set_level(actor, name, **dict(body))
    return agent_list.show_agent(actor, name)


@route("POST agents/<name>/parameters/")
def set_parameters(actor: Actor, name: str, body: ParametersBody) -> AgentDetail:
    """Set an agent's tunable parameters."""
    rule_editing.set_parameters(actor, name, body.set, body.reason)
    return agent_list.show_agent(actor, name)


@route("POST agents/<name>/rules/<rule>/")
def change_rule(actor: Actor, name: str, rule: str, body: RuleBody) -> AgentDetail:
    """Change when a fallback is used."""
    rule_editing.change_rule(actor, name, rule, body.set, body.reason, revision=body.revision)
    return agent_list.show_agent(actor, name)


@route("POST agents/<name>/rules/<rule>/try/", role=Role.VIEWER)
def try_table(actor: Actor, name: str, rule: str, body: TryBody) -> rule_editing.TableResult:
    """Try a decision table on an input. Other rows in place of its own need an operator."""
    return rule_editing.try_table(actor, name, rule, body.input, body.rows)


@route("POST agents/<name>/changes/<change_id>/revert/")
def revert_change(actor: Actor, name: str, change_id: str, body: ReasonBody) -> AgentDetail:
    """Undo one change to an agent's settings."""
    rule_editing.revert_change(actor, name, change_id, body.reason)
    return agent_list.show_agent(actor, name)


@route("GET agents/<name>/examples/")
def export_examples(
    actor: Actor, name: str, query: ExamplesQuery
) -> fine_tuning_export.ExamplePage:
    """List an agent's accepted inputs and outputs, for fine-tuning."""
    return fine_tuning_export.export_examples(actor, name, **dict(query))


@route("GET experiments/")
def list_experiments(actor: Actor, query: ExperimentQuery) -> Listing[experiments.ExperimentView]:
    """List the experiments."""
    return Listing(experiments.list_experiments(actor, query.agent))


@route("POST experiments/")
def start_experiment(actor: Actor, body: ExperimentBody) -> Made[ExperimentDetail]:
    """Try other `rules`, `parameters`, `level` or `fidelity` on a share of traffic."""
    started = experiments.start_experiment(
        actor, body.agent, body.name, body.candidate, share=body.share, goal=body.goal
    )
    return Made(experiments.show_experiment(actor, started))


@route("GET experiments/<experiment_id>/")
def show_experiment(actor: Actor, experiment_id: str) -> ExperimentDetail:
    """Read an experiment's results."""
    return experiments.show_experiment(actor, experiment_id)


@route("POST experiments/<experiment_id>/stop/")
def stop_experiment(actor: Actor, experiment_id: str, body: ReasonBody) -> ExperimentDetail:
    """End an experiment, and keep the settings as they were."""
    experiments.stop_experiment(actor, experiment_id, body.reason)
    return experiments.show_experiment(actor, experiment_id)


@route("POST experiments/<experiment_id>/promote/")
def promote_experiment(actor: Actor, experiment_id: str, body: ReasonBody) -> ExperimentDetail:
    """Give all traffic to an experiment's candidate."""
    experiments.promote_experiment(actor, experiment_id, body.reason)
    return experiments.show_experiment(actor, experiment_id)


@route("GET drills/")
def list_drills(actor: Actor) -> Listing[drills.DrillView]:
    """List the drills that are running."""
    return Listing(drills.list_drills(actor))


@route("POST drills/", role=Role.ADMIN)
def start_drill(actor: Actor, body: DrillBody) -> Made[Started]:
    """Put a fault in place of some calls to an agent or a dependency."""
    return Made(Started(drills.start_drill(actor, **dict(body))))


@route("DELETE drills/<drill_id>/")
def stop_drill(actor: Actor, drill_id: str) -> None:
    """Stop a drill."""
    drills.stop_drill(actor, drill_id)
