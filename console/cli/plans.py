"""The options and the output with which commands show a plan, and confirm one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from pydantic_core import to_json

from console.cli.shared import report

if TYPE_CHECKING:
    from resilience.access.actors import Actor
    from resilience.repair.plans import EffectGroup, Plan

_ARGUMENTS_SHOWN = 160

dry_run_option = click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
plan_option = click.option(
    "--plan",
    "plan_version",
    metavar="VERSION",
    help="The version that a dry run printed. If the plan has changed since, nothing is done.",
)


def report_plan(
    actor: Actor,
    task: str,
    as_json: bool,
    action: str,
    steps: Sequence[str] = (),
    *,
    repeat_effects: bool = False,
) -> None:
    """Print the plan of an action on a task."""
    from resilience.repair.previews import preview

    plan = preview(actor, task, action, steps, repeat_effects=repeat_effects)
    report(as_json, plan, describe_plan(plan))


def describe_plan(plan: Plan) -> str:
    """Return a plan as lines of text."""
    lines = [f"Refused: {plan.refusal}"] if plan.refusal else []
    lines += [
        f"It needs a second person, because it could discard the approved edit of `{one.path}` in "
        f"task {one.task}."
        for one in plan.approved_edits
    ]
    if plan.steps:
        lines.append(f"Steps to run again: {plan.step_count:,}")
    for step in plan.steps:
        condition = "" if step.is_certain else ", if its input changes"
        lines.append(f"  {step.path} in task {step.task}{condition}")
    if plan.tasks:
        lines.append(f"Other tasks: {plan.task_count:,}")
    lines += [f"  Task {one.task} of {one.workflow}. {one.what}" for one in plan.tasks]
    lines += [*describe_outcomes(plan.outcomes), *plan.notes]
    if not plan.refusal:
        lines.append(f"This was a dry run. To do it, replace --dry-run with --plan {plan.version}")
    return "\n".join(lines)


def describe_outcomes(groups: Sequence[EffectGroup]) -> list[str]:
    """Return the lines that say what happens to side effects."""
    lines = [] if groups else ["No side effect is undone or sent again."]
    for group in groups:
        lines.append(f"{group.title}: {group.count:,}")
        for one in group.effects:
            arguments = to_json(one.arguments).decode()[:_ARGUMENTS_SHOWN]
            lines.append(f"  {one.path} in task {one.task}: {arguments} {one.why}".rstrip())
    return lines
