"""The commands that start, read and control tasks."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import click
from pydantic_core import to_json

from console.cli.inbox_items import say_inbox_item
from console.cli.plans import dry_run_option, plan_option, report_plan
from console.cli.shared import (
    connect,
    csv_option,
    filter_options,
    json_option,
    reason_option,
    report,
    report_task,
    say,
    say_csv,
    say_json,
    say_table,
    task_argument,
)
from resilience import limits
from resilience.monitoring.query_parameters import TaskFilter
from resilience.statuses import MOVING, Status

_ITEMS_SHOWN = 5


@click.command()
@click.argument("workflow")
@click.option("--input", "text", metavar="JSON", help="The workflow's arguments, as a JSON object.")
@click.option(
    "--input-file",
    "file",
    type=click.File("rb"),
    help="Read the arguments from this file, or from standard input with -.",
)
@click.option("--key", help="An idempotency key. The same key and input return the same task.")
@click.option("--subject", help="Who or what the task is about, such as a customer's id.")
@click.option(
    "--concurrency-key", help="Tasks with the same concurrency key run one after another."
)
@click.option("--priority", type=int, help="Tasks with a higher priority run first.")
@click.option(
    "--delay", type=float, metavar="SECONDS", help="How long to wait before the task starts."
)
@click.option(
    "--deadline",
    type=float,
    metavar="SECONDS",
    help="Fail the task if it has not ended this long after it was due to start.",
)
@json_option
def start(
    workflow: str, as_json: bool, text: str | None, file: BinaryIO | None, **options: Any
) -> None:
    """Start a task of a workflow, and print its id."""
    if text is not None and file is not None:
        raise click.UsageError("Give --input or --input-file, not both.")
    actor = connect()
    from resilience.authoring.json_schemas import parse_json
    from resilience.monitoring.task_list import summarise_started
    from resilience.workflows.workflow_actions import start_task

    given = file.read(limits.VALUE_BYTES + 1) if file else text or "{}"
    task_id, _ = start_task(actor, workflow, parse_json(given, "The input"), **options)
    report(as_json, summarise_started(actor, task_id) if as_json else None, str(task_id))


@click.command("list")
@filter_options(TaskFilter)
@click.option("--before", default="", metavar="TASK", help="List only tasks older than this one.")
@click.option("--limit", type=int, default=50, show_default=True, help="The most tasks to list.")
@json_option
@csv_option
def list_(before: str, limit: int, as_json: bool, as_csv: bool, **filters: str) -> None:
    """List tasks, newest first."""
    actor = connect()
    from resilience.monitoring.task_list import list_tasks

    if as_csv:
        return say_csv(actor, "tasks", filters)
    page = list_tasks(actor, before=before, limit=limit, **filters)
    if as_json:
        return say_json(page)
    rows: list[tuple[object, ...]] = [("TASK", "WORKFLOW", "STATUS", "STEPS", "REASON")]
    rows += [(t.id, t.workflow, t.status, t.step_count, t.reason) for t in page.results]
    return say_table(rows)


@click.command()
@task_argument
@click.argument("step", required=False)
@click.option(
    "--run", type=int, help="For a task that has continued as new: this run, and not the latest."
)
@json_option
def show(task: str, step: str | None, run: int | None, as_json: bool) -> None:
    """Show a task and its steps, or one step.

    With STEP, it prints that step and its revisions as JSON.
    """
    actor = connect()
    from resilience.monitoring.task_detail import show_run, show_step
    from resilience.monitoring.task_list import find_run
    from resilience.repair.inbox import list_inbox
    from resilience.tasks.results import task_url

    if step is not None:
        return say_json(show_step(actor, find_run(actor, task, run).pk, step))
    detail = show_run(actor, task, run)
    if as_json:
        return say_json(detail)
    say(f"Task {detail.id} of {detail.workflow}: {detail.status}")
    if detail.first_run:
        say(f"It is run {detail.run:,}. The first run is task {detail.first_run}.")
    if detail.reason:
        say(detail.reason)
    if detail.failures and detail.status in (Status.FAILED, Status.HELD):
        last = detail.failures[-1]
        say(f"Cause: {last.cause}. {last.advice}")
    if detail.degraded:
        say(f"Degraded: {detail.degraded_reason}")
    say(task_url(int(detail.id)))
    items = [] if detail.continued else list_inbox(actor, task=task, limit=_ITEMS_SHOWN).results
    for item in items:
        say()
        say_inbox_item(item)
    if detail.steps:
        say()
        rows: list[tuple[object, ...]] = [("STEP", "STATUS", "ATTEMPTS", "OUTPUT")]
        for one in detail.steps:
            output = to_json(one.output).decode() if one.output is not None else ""
            rows.append((one.path, one.status, len(one.attempts), output))
        say_table(rows)
    if detail.status == Status.SUCCEEDED and not detail.continued:
        say(f"\n{to_json(detail.output, indent=2).decode()}")
    return None


@click.command()
@task_argument
@reason_option
@click.option(
    "--rerun",
    multiple=True,
    metavar="STEP",
    help="Also run this finished step again. May be repeated.",
)
@dry_run_option
@plan_option
@json_option
def resume(
    task: str,
    reason: str,
    as_json: bool,
    rerun: Sequence[str],
    dry_run: bool,
    plan_version: str | None,
) -> None:
    """Resume a failed or held task from its checkpoints."""
    actor = connect()
    from resilience.repair.task_actions import resume_task

    if dry_run:
        return report_plan(actor, task, as_json, "rerun" if rerun else "resume", rerun)
    resume_task(actor, task, reason, rerun, plan_version=plan_version)
    return report_task(actor, task, as_json, f"Task {task} is resumed.")


@click.command()
@task_argument
@click.option(
    "--follow", "-f", is_flag=True, help="Keep printing new events until the task ends or is held."
)
@json_option
def events(task: str, follow: bool, as_json: bool) -> None:
    """Print the events that a task has emitted."""
    actor, after = connect(), ""
    from resilience.monitoring.task_events import list_events

    while True:
        page = list_events(actor, task, after=after, wait=1 if follow else 0)
        for one in page.results:
            say(to_json(one).decode() if as_json else f"{one.path}  {to_json(one.data).decode()}")
        if not (page.results or (follow and page.status in MOVING)):
            return
        after = page.next


@click.command()
@task_argument
@reason_option
@json_option
def pause(task: str, reason: str, as_json: bool) -> None:
    """Hold a task after its running steps have finished."""
    actor = connect()
    from resilience.repair.task_actions import pause_task

    pause_task(actor, task, reason)
    report_task(actor, task, as_json, f"Task {task} is held.")


@click.command()
@task_argument
@reason_option
@dry_run_option
@plan_option
@json_option
def cancel(task: str, reason: str, as_json: bool, dry_run: bool, plan_version: str | None) -> None:
    """Cancel a task and its child tasks.

    This cannot be undone.
    """
    actor = connect()
    from resilience.repair.task_actions import cancel_task

    if dry_run:
        return report_plan(actor, task, as_json, "cancel")
    cancel_task(actor, task, reason, plan_version=plan_version)
    return report_task(actor, task, as_json, f"Task {task} is cancelled.")


@click.command()
@task_argument
@reason_option
@dry_run_option
@plan_option
@json_option
def rollback(
    task: str, reason: str, as_json: bool, dry_run: bool, plan_version: str | None
) -> None:
    """Undo the side effects of a failed or cancelled task.

    The latest side effect is undone first.
    """
    actor = connect()
    from resilience.repair.task_actions import roll_back_task

    if dry_run:
        return report_plan(actor, task, as_json, "rollback")
    roll_back_task(actor, task, reason, plan_version=plan_version)
    return report_task(actor, task, as_json, f"Task {task} is being rolled back.")


@click.command()
@task_argument
@reason_option
@dry_run_option
@plan_option
@json_option
def redo(task: str, reason: str, as_json: bool, dry_run: bool, plan_version: str | None) -> None:
    """Redo a degraded task at full quality.

    The steps that used a fallback run again.
    """
    actor = connect()
    from resilience.repair.redo_degraded import redo_task

    if dry_run:
        return report_plan(actor, task, as_json, "redo")
    redo_task(actor, task, reason, plan_version=plan_version)
    return report_task(actor, task, as_json, f"Task {task} is being redone.")


COMMANDS = (start, list_, show, events, resume, pause, cancel, rollback, redo)
