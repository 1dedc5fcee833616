"""The commands that start, read and repair tasks."""

import pkgutil
from collections.abc import Sequence
from typing import Any, BinaryIO

import click
from pydantic_core import to_json

from console.cli.shared import (
    connect,
    csv_option,
    filter_options,
    json_option,
    reason_option,
    report_task,
    say,
    say_csv,
    say_json,
    say_table,
    task_argument,
)
from resilience.policy import limits
from resilience.policy.filters import TaskFilter
from resilience.policy.statuses import MOVING, Status


@click.command()
@click.argument("workflow")
@click.option("--input", "text", metavar="JSON", help="The arguments, as a JSON object.")
@click.option("--input-file", "file", type=click.File("rb"), help="The same from a file, or -.")
@click.option("--key", help="The same key and input return the same task.")
@click.option("--subject", help="Whom or what the task is about.")
@click.option("--concurrency-key", help="Tasks that share one run one after another.")
@click.option("--priority", type=int, help="Higher runs first.")
@click.option("--delay", type=float, metavar="SECONDS")
@click.option("--deadline", type=float, metavar="SECONDS")
@json_option
def start(
    workflow: str, as_json: bool, text: str | None, file: BinaryIO | None, **options: Any
) -> None:
    """Queue a task, and print its id."""
    if text is not None and file is not None:
        raise click.UsageError("Give --input or --input-file, not both.")
    actor = connect()
    from resilience.operations.schemas import parse_json
    from resilience.operations.starting import start_task

    given = file.read(limits.VALUE_BYTES + 1) if file else text or "{}"
    task_id, _ = start_task(actor, workflow, parse_json(given, "The input"), **options)
    report_task(actor, task_id, as_json, str(task_id))


@click.command("list")
@filter_options(TaskFilter)
@click.option("--before", default="", metavar="TASK", help="Only tasks older than this one.")
@click.option("--limit", type=int, default=50, show_default=True)
@json_option
@csv_option
def list_(before: str, limit: int, as_json: bool, as_csv: bool, **filters: str) -> None:
    """List tasks, newest first."""
    actor = connect()
    from resilience.operations.tasks import list_tasks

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
@json_option
def show(task: str, step: str | None, as_json: bool) -> None:
    """Show a task and its steps; or one step, as JSON, with all its revisions."""
    actor = connect()
    from resilience.engine.outcomes import task_url
    from resilience.operations.steps import show_step
    from resilience.operations.timeline import show_task

    if step is not None:
        return say_json(show_step(actor, task, step))
    detail = show_task(actor, task)
    if as_json:
        return say_json(detail)
    say(f"Task {detail.id} of {detail.workflow}: {detail.status}")
    if detail.reason:
        say(detail.reason)
    if detail.failures and detail.status in (Status.FAILED, Status.HELD):
        last = detail.failures[-1]
        say(f"Cause: {last.cause}. {last.advice}")
    if detail.degraded:
        say(f"Degraded: {detail.degraded_reason}")
    say(task_url(int(detail.id)))
    if detail.steps:
        say()
        rows: list[tuple[object, ...]] = [("STEP", "STATUS", "ATTEMPTS", "OUTPUT")]
        for one in detail.steps:
            output = to_json(one.output).decode() if one.output is not None else ""
            rows.append((one.path, one.status, len(one.attempts), output))
        say_table(rows)
    if detail.status == Status.SUCCEEDED:
        say(f"\n{to_json(detail.output, indent=2).decode()}")
    return None


@click.command()
@task_argument
@reason_option
@click.option("--rerun", multiple=True, metavar="STEP", help="Also run this step afresh.")
@json_option
def resume(task: str, reason: str, as_json: bool, rerun: Sequence[str]) -> None:
    """Resume a failed or held task from its checkpoints."""
    actor = connect()
    from resilience.operations.control import resume_task

    resume_task(actor, task, reason, rerun)
    report_task(actor, task, as_json, f"Task {task} is resumed.")


@click.command()
@task_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the task has ended or is held.")
@json_option
def events(task: str, follow: bool, as_json: bool) -> None:
    """Print what a task has emitted, a line each."""
    actor, after = connect(), ""
    from resilience.operations.following import list_events

    while True:
        page = list_events(actor, task, after=after, wait=1 if follow else 0)
        for one in page.results:
            say(to_json(one).decode() if as_json else f"{one.path}  {to_json(one.data).decode()}")
        if not (page.results or (follow and page.status in MOVING)):
            return
        after = page.next


def _repair(name: str, operation: str, outcome: str, summary: str) -> click.Command:
    @click.command(name, help=summary)
    @task_argument
    @reason_option
    @json_option
    def repair(task: str, reason: str, as_json: bool) -> None:
        actor = connect()
        pkgutil.resolve_name(f"resilience.operations.{operation}")(actor, task, reason)
        report_task(actor, task, as_json, f"Task {task} is {outcome}.")

    return repair


_REPAIRS = (
    ("pause", "control:pause_task", "held", "Hold a task once its steps in flight have finished."),
    ("cancel", "control:cancel_task", "cancelled", "End a task and its children for good."),
    (
        "rollback",
        "control:roll_back_task",
        "being rolled back",
        "Undo the effects of a failed or cancelled task, the latest first.",
    ),
    (
        "redo",
        "redoing:redo_task",
        "being redone",
        "Run a degraded task's fallen-back steps again, at full quality.",
    ),
)
COMMANDS = (start, list_, show, events, resume, *(_repair(*one) for one in _REPAIRS))
