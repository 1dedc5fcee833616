"""The commands that start, read and repair tasks."""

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
from resilience import limits
from resilience.monitoring.filters import TaskFilter
from resilience.statuses import MOVING, Status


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
    from resilience.authoring.json_schemas import parse_json
    from resilience.workflows.published import start_task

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
@json_option
def show(task: str, step: str | None, as_json: bool) -> None:
    """Show a task and its steps; or one step, as JSON, with all its revisions."""
    actor = connect()
    from resilience.monitoring.step_detail import show_step
    from resilience.monitoring.task_detail import show_task
    from resilience.tasks.results import task_url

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
    from resilience.repair.task_actions import resume_task

    resume_task(actor, task, reason, rerun)
    report_task(actor, task, as_json, f"Task {task} is resumed.")


@click.command()
@task_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the task has ended or is held.")
@json_option
def events(task: str, follow: bool, as_json: bool) -> None:
    """Print what a task has emitted, a line each."""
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
    """Hold a task once its steps in flight have finished."""
    actor = connect()
    from resilience.repair.task_actions import pause_task

    pause_task(actor, task, reason)
    report_task(actor, task, as_json, f"Task {task} is held.")


@click.command()
@task_argument
@reason_option
@json_option
def cancel(task: str, reason: str, as_json: bool) -> None:
    """End a task and its children for good."""
    actor = connect()
    from resilience.repair.task_actions import cancel_task

    cancel_task(actor, task, reason)
    report_task(actor, task, as_json, f"Task {task} is cancelled.")


@click.command()
@task_argument
@reason_option
@json_option
def rollback(task: str, reason: str, as_json: bool) -> None:
    """Undo the effects of a failed or cancelled task, the latest first."""
    actor = connect()
    from resilience.repair.task_actions import roll_back_task

    roll_back_task(actor, task, reason)
    report_task(actor, task, as_json, f"Task {task} is being rolled back.")


@click.command()
@task_argument
@reason_option
@json_option
def redo(task: str, reason: str, as_json: bool) -> None:
    """Run a degraded task's fallen-back steps again, at full quality."""
    actor = connect()
    from resilience.repair.redo_degraded import redo_task

    redo_task(actor, task, reason)
    report_task(actor, task, as_json, f"Task {task} is being redone.")


COMMANDS = (start, list_, show, events, resume, pause, cancel, rollback, redo)
