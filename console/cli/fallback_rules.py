"""The commands for agents' levels, fallback rules and parameters, experiments and drills."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from console.cli.shared import (
    connect,
    json_option,
    parse_settings,
    reason_option,
    report,
    report_rows,
    say,
    say_json,
)
from resilience.percentages import exact_percent
from resilience.validation import parse_duration

if TYPE_CHECKING:
    from resilience.access.actors import Actor

set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    required=True,
    metavar="FIELD=JSON",
    help="A field and its new value as JSON, such as share=0.5. May be repeated.",
)


@click.command()
@click.argument("agent", required=False)
@json_option
def agents(agent: str | None, as_json: bool) -> None:
    """List agents and their levels, or show one.

    With AGENT, it shows that agent's fallbacks, parameters and recent changes.
    """
    actor = connect()
    from resilience.fallback_rules.agent_list import list_agents, show_agent

    if agent is None:
        listed = list_agents(actor)
        rows = [
            (
                a.name,
                a.level,
                " ".join(a.layers),
                a.calls,
                a.fired,
                a.degraded,
                "alert" * bool(a.alerts),
            )
            for a in listed
        ]
        return report_rows(
            as_json,
            {"results": listed},
            ("AGENT", "LEVEL", "LAYERS", "CALLS", "FIRED", "DEGRADED", ""),
            rows,
        )
    detail = show_agent(actor, agent)
    if as_json:
        return say_json(detail)
    say(f"{detail.name} is at {detail.level}. {detail.in_effect} {detail.not_in_effect}".strip())
    for alert in detail.alerts:
        say(alert.message)
    for one in detail.rules:
        state = "paused" if one.settings.paused else "on" if one.settings.enabled else "off"
        say(f"  {one.layer} fallback {one.name}: {state}, fired {one.fired:,} times")
    for parameter in detail.parameters:
        say(f"  parameter {parameter.name}: {json.dumps(parameter.value)}")
    for change in detail.history[:5]:
        say(f"  change {change.id}: {change.actor}, {change.action} {change.rule}")
        for difference in change.differences:
            say(f"    {difference}")
    return None


@click.command()
@click.argument("agent")
@click.argument("chosen", metavar="auto|off|input|path|output|capability")
@click.option(
    "--fidelity",
    type=int,
    help="Reduce the agent's outputs to this fidelity level. [default: full]",
)
@click.option(
    "--for",
    "length",
    metavar="DURATION",
    help="End the change automatically after this long, such as 30m or 2h.",
)
@reason_option
@json_option
def level(
    as_json: bool, agent: str, chosen: str, fidelity: int | None, length: str | None, reason: str
) -> None:
    """Set when an agent falls back.

    With `auto` it falls back when needed, and with `off` it never does. With the name of a layer,
    it always uses that layer's fallback.
    """
    actor = connect()
    from resilience.fallback_rules.agent_list import show_agent
    from resilience.fallback_rules.rule_editing import set_level

    set_level(
        actor,
        agent,
        chosen,
        reason,
        fidelity=fidelity,
        seconds=parse_duration(length) if length else None,
    )
    detail = show_agent(actor, agent)
    said = f"{agent} is at {detail.chosen_level}{f' for {length}' if length else ''}."
    report(as_json, detail, f"{said} {detail.in_effect} {detail.not_in_effect}".strip())


@click.command()
@click.argument("agent")
@click.argument("name", metavar="RULE")
@set_option
@reason_option
@json_option
def rule(as_json: bool, agent: str, name: str, settings: Sequence[str], reason: str) -> None:
    """Change when one of an agent's fallbacks is used.

    RULE is the fallback's name, as `resilience agents AGENT` lists it.
    """
    actor = connect()
    from resilience.fallback_rules.rule_editing import change_rule

    change_rule(actor, agent, name, parse_settings(settings), reason)
    _report_agent(actor, agent, as_json, f"The rule {name} is changed.")


@click.command()
@click.argument("agent")
@set_option
@reason_option
@json_option
def tune(as_json: bool, agent: str, settings: Sequence[str], reason: str) -> None:
    """Set an agent's tunable parameters."""
    actor = connect()
    from resilience.fallback_rules.rule_editing import set_parameters

    set_parameters(actor, agent, parse_settings(settings), reason)
    _report_agent(actor, agent, as_json, f"{agent} is tuned.")


@click.command()
@click.argument("agent")
@click.argument("change")
@reason_option
@json_option
def revert(as_json: bool, agent: str, change: str, reason: str) -> None:
    """Undo one change to an agent's settings.

    CHANGE is one of the ids that `resilience agents AGENT` lists.
    """
    actor = connect()
    from resilience.fallback_rules.rule_editing import revert_change

    undone = revert_change(actor, agent, change, reason)
    said = f"Change {change} is reverted." if undone else f"Change {change} was already undone."
    _report_agent(actor, agent, as_json, _with_differences(said, undone))


@click.command()
@click.argument("experiment", required=False)
@click.option(
    "--stop",
    "ending",
    flag_value="stop",
    help="Stop the experiment, and leave the agent's settings unchanged.",
)
@click.option(
    "--promote",
    "ending",
    flag_value="promote",
    help="End the experiment, and apply its candidate settings to all traffic. "
    "In a terminal, it shows the differences and asks first.",
)
@reason_option
@json_option
def experiments(experiment: str | None, ending: str | None, reason: str, as_json: bool) -> None:
    """List experiments, or show, stop or promote one."""
    if ending and not experiment:
        raise click.UsageError("Name the experiment.")
    actor = connect()
    from resilience.fallback_rules.experiments import (
        list_experiments,
        promote_experiment,
        show_experiment,
        stop_experiment,
    )

    if experiment is None:
        listed = list_experiments(actor)
        rows = [
            (one.id, one.agent, one.state, exact_percent(one.share), one.name) for one in listed
        ]
        return report_rows(
            as_json, {"results": listed}, ("ID", "AGENT", "STATE", "SHARE", "NAME"), rows
        )
    changed = None
    if ending == "stop":
        stop_experiment(actor, experiment, reason)
    elif ending:
        seen = show_experiment(actor, experiment)
        if sys.stdin.isatty() and not (as_json or seen.why_not_promotable):
            say(_with_differences(f"This changes {seen.agent} for all traffic:", seen.differences))
            click.confirm("Promote the candidate?", abort=True)
        changed = promote_experiment(actor, experiment, reason, based_on=seen.version)
    detail = show_experiment(actor, experiment)
    said = f"Experiment {detail.id} is {detail.state}. {detail.reading.verdict}"
    return report(as_json, detail, _with_differences(said, changed or detail.differences))


@click.command()
@click.argument("agent")
@click.option(
    "--unrated", is_flag=True, help="Also include tasks that nobody has accepted or rejected."
)
@click.option(
    "--chat",
    is_flag=True,
    help="Print each example as `messages`, the format that most fine-tuning services take.",
)
def export(agent: str, unrated: bool, chat: bool) -> None:
    """Export an agent's examples for fine-tuning.

    It prints the agent's inputs and outputs from accepted tasks, as JSON lines.
    """
    actor = connect()
    from resilience.archive.fine_tuning_export import export_examples

    after: str | None = ""
    while after is not None:
        page = export_examples(actor, agent, after=after, unrated=unrated)
        for example in page.results:
            click.echo(json.dumps(_as_chat(vars(example)) if chat else vars(example)))
        after = page.next


def _report_agent(actor: "Actor", agent: str, as_json: bool, text: str) -> None:
    from resilience.fallback_rules.agent_list import show_agent

    report(as_json, show_agent(actor, agent), text)


def _with_differences(heading: str, differences: Sequence[object]) -> str:
    return "\n  ".join([heading, *map(str, differences)])


def _as_chat(example: dict[str, Any]) -> dict[str, Any]:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    contents = (("user", example["input"]), ("assistant", example["output"]))
    return {"messages": [{"role": role, "content": text(value)} for role, value in contents]}


COMMANDS = (agents, level, rule, tune, revert, experiments, export)
