"""The endpoints for agents' levels, fallback rules and parameters, experiments and drills."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from console.api.routes import Created, Listing, ReasonBody, RequestModel, Tag, VersionedBody, route
from resilience.access.actors import Actor, Role
from resilience.archive import fine_tuning_export
from resilience.fallback_rules import agent_list, experiments, rule_editing
from resilience.fallback_rules.agent_list import AgentDetail
from resilience.fallback_rules.experiments import ExperimentDetail


class LevelBody(VersionedBody):
    level: str = Field(description="One of auto, off, input, path, output and capability.")
    fidelity: int | None = None
    seconds: float | None = Field(None, description="Seconds until the level ends by itself.")


class ParametersBody(VersionedBody):
    set: dict[str, Any]


class RuleBody(ParametersBody):
    revision: int | None = Field(
        None, description="The rule's revision that you read. It is `based_on` as a number."
    )


class TryBody(RequestModel):
    input: Any
    rows: Any = None


class ExamplesQuery(RequestModel):
    after: str = ""
    limit: int = fine_tuning_export.LARGEST_EXPORT
    unrated: bool = False


class ExperimentQuery(RequestModel):
    agent: str = ""


class ExperimentBody(RequestModel):
    agent: str
    name: str
    candidate: dict[str, Any] = Field(
        description="The settings to test: `rules`, `parameters`, `level` or `fidelity`."
    )
    share: float = Field(
        experiments.DEFAULT_SHARE,
        description="The share of traffic that gets the candidate, from 0 to 1.",
    )
    goal: str = Field(
        "success", description="What to improve: success, satisfaction, latency or cost."
    )
    based_on: str | None = Field(
        None, description="The version of the rule, or of the parameters, that you read."
    )


@dataclass(frozen=True)
class Started:
    """The id of a drill that has started."""

    id: str


@route(Tag.AGENTS, "GET agents/")
def list_agents(actor: Actor) -> Listing[agent_list.AgentView]:
    """List the agents and tools."""
    return Listing(agent_list.list_agents(actor))


@route(Tag.AGENTS, "GET agents/<name>/")
def show_agent(actor: Actor, name: str) -> AgentDetail:
    """Get an agent's fallback rules, parameters and history of changes."""
    return agent_list.show_agent(actor, name)


@route(Tag.AGENTS, "POST agents/<name>/level/")
def set_level(actor: Actor, name: str, body: LevelBody) -> AgentDetail:
    """Set an agent's level: fall back when needed (auto), never (off), or always to one layer."""
    rule_editing.set_level(actor, name, **dict(body))
    return agent_list.show_agent(actor, name)


@route(Tag.AGENTS, "POST agents/<name>/end-override/")
def end_override(actor: Actor, name: str, body: VersionedBody) -> AgentDetail:
    """End an agent's temporary level now, so that its own level and fidelity apply again."""
    rule_editing.end_override(actor, name, **dict(body))
    return agent_list.show_agent(actor, name)


@route(Tag.AGENTS, "POST agents/<name>/parameters/")
def set_parameters(actor: Actor, name: str, body: ParametersBody) -> AgentDetail:
    """Set an agent's tunable parameters."""
    rule_editing.set_parameters(actor, name, body.set, body.reason, based_on=body.based_on)
    return agent_list.show_agent(actor, name)


@route(Tag.AGENTS, "POST agents/<name>/rules/<rule>/")
def change_rule(actor: Actor, name: str, rule: str, body: RuleBody) -> AgentDetail:
    """Change a fallback rule, which decides when one of an agent's fallbacks is used."""
    based_on = body.based_on if body.revision is None else str(body.revision)
    rule_editing.change_rule(actor, name, rule, body.set, body.reason, based_on=based_on)
    return agent_list.show_agent(actor, name)


@route(Tag.AGENTS, "POST agents/<name>/rules/<rule>/try/", role=Role.VIEWER)
def try_table(actor: Actor, name: str, rule: str, body: TryBody) -> rule_editing.TableResult:
    """Test a decision table on an input. Testing your own `rows` needs the operator role."""
    return rule_editing.try_table(actor, name, rule, body.input, body.rows)


@route(Tag.AGENTS, "POST agents/<name>/changes/<change_id>/revert/")
def revert_change(actor: Actor, name: str, change_id: str, body: ReasonBody) -> AgentDetail:
    """Undo one change to an agent's settings."""
    rule_editing.revert_change(actor, name, change_id, body.reason)
    return agent_list.show_agent(actor, name)


@route(Tag.AGENTS, "GET agents/<name>/examples/")
def export_examples(
    actor: Actor, name: str, query: ExamplesQuery
) -> fine_tuning_export.ExamplePage:
    """List an agent's accepted inputs and outputs, for fine-tuning."""
    return fine_tuning_export.export_examples(actor, name, **dict(query))


@route(Tag.AGENTS, "GET experiments/")
def list_experiments(actor: Actor, query: ExperimentQuery) -> Listing[experiments.ExperimentView]:
    """List the experiments."""
    return Listing(experiments.list_experiments(actor, query.agent))


@route(Tag.AGENTS, "POST experiments/")
def start_experiment(actor: Actor, body: ExperimentBody) -> Created[ExperimentDetail]:
    """Start an experiment that tests other settings of an agent on a share of its traffic."""
    started = experiments.start_experiment(
        actor,
        body.agent,
        body.name,
        body.candidate,
        share=body.share,
        goal=body.goal,
        based_on=body.based_on,
    )
    return Created(experiments.show_experiment(actor, started))


@route(Tag.AGENTS, "GET experiments/<experiment_id>/")
def show_experiment(actor: Actor, experiment_id: str) -> ExperimentDetail:
    """Get an experiment and its results."""
    return experiments.show_experiment(actor, experiment_id)


@route(Tag.AGENTS, "POST experiments/<experiment_id>/stop/")
def stop_experiment(actor: Actor, experiment_id: str, body: ReasonBody) -> ExperimentDetail:
    """Stop an experiment, and leave the agent's settings unchanged."""
    experiments.stop_experiment(actor, experiment_id, body.reason)
    return experiments.show_experiment(actor, experiment_id)


@route(Tag.AGENTS, "POST experiments/<experiment_id>/promote/")
def promote_experiment(actor: Actor, experiment_id: str, body: VersionedBody) -> ExperimentDetail:
    """End an experiment, and apply its `differences` to all traffic."""
    experiments.promote_experiment(actor, experiment_id, **dict(body))
    return experiments.show_experiment(actor, experiment_id)
