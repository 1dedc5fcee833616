"""The commands that repair tasks: edit, rewind, fork, second approvals, bulk jobs and the inbox."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click
from pydantic_core import to_json

from console.cli.inbox_items import say_inbox_item
from console.cli.plans import (
    describe_outcomes,
    describe_plan,
    dry_run_option,
    plan_option,
    report_plan,
)
from console.cli.shared import (
    connect,
    filter_options,
    json_option,
    parse_settings,
    reason_option,
    report,
    report_rows,
    report_task,
    say,
    say_json,
    task_argument,
)
from resilience.monitoring.query_parameters import TaskFilter

if TYPE_CHECKING:
    from resilience.access.actors import Actor
    from resilience.repair.bulk_actions import DryRun
    from resilience.repair.bulk_jobs import JobDetail
    from resilience.repair.second_approver import ProposalView

step_argument = click.argument("step")
hold_option = click.option(
    "--hold", is_flag=True, help="Hold the task afterwards, and do not run it yet."
)


@click.command()
@task_argument
@step_argument
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="FIELD=JSON",
    help="A field and its new value, such as score=7 or items[0].name='\"tea\"'. Use .=JSON for "
    "the whole output. May be repeated.",
)
@click.option(
    "--restore", type=int, metavar="REVISION", help="Use this earlier revision's output again."
)
@click.option(
    "--reason",
    default="",
    help="Why you are making the edit. It is required, and is signed with the new revision.",
)
@hold_option
@click.option(
    "--record-only",
    is_flag=True,
    help="Correct the record of a task that has ended, and run nothing.",
)
@click.option(
    "--revision", type=int, help="Refuse the edit if this is no longer the step's latest revision."
)
@click.option(
    "--app",
    "apps",
    multiple=True,
    help="Load the agents at this path, so that their own validators check the edit too.",
)
@click.option(
    "--keep-parent",
    is_flag=True,
    help="Let the task's parent keep the result that it has already read.",
)
@dry_run_option
@plan_option
@json_option
def edit(
    task: str,
    step: str,
    settings: Sequence[str],
    restore: int | None,
    reason: str,
    hold: bool,
    record_only: bool,
    revision: int | None,
    apps: Sequence[str],
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Edit a step's output or a task's input.

    STEP is the step's path, or @input for the task's input. Only the steps that the edit affects
    run again.
    """
    if (settings and restore is not None) or (hold and record_only):
        raise click.UsageError(
            "Give only one of --set and --restore, and one of --hold and --record-only."
        )
    if not (reason or dry_run):
        raise click.UsageError("Say why you are making the edit, with --reason.")
    actor = connect()
    from resilience.repair import editing
    from resilience.worker.loading import load_apps

    changes, then = (
        parse_settings(settings),
        "record" if record_only else "hold" if hold else "resume",
    )
    if apps:
        load_apps(apps)
    if dry_run:
        if restore is not None:
            changes = {".": editing.earlier_output(actor, task, step, restore)}
        preview = editing.preview_edit(actor, task, step, changes)
        lines = [f"{one.field}: {one.before} -> {one.after}" for one in preview.changes]
        lines += [f"Refused: {one.message}" for one in preview.problems]
        lines += ["It needs a second approver."] * preview.needs_approval
        return report(
            as_json,
            preview,
            "\n".join([*lines, describe_plan(preview.plan)]),
        )
    if restore is None:
        saved = editing.edit_checkpoint(
            actor, task, step, changes, reason, then=then, revision=revision, **options
        )
    else:
        saved = editing.restore_revision(
            actor, task, step, restore, reason, then=then, latest=revision, **options
        )
    if saved.proposal:
        return report(
            as_json,
            saved,
            f"It waits for a second person: resilience edits --approve {saved.proposal} --dry-run",
        )
    outcome = {"record": "as it was", "hold": "held", "resume": "resumed"}[then]
    return report(
        as_json,
        saved,
        f"Saved revision {saved.revision} of `{saved.path}`. Task {task} is {outcome}.",
    )


@click.command()
@click.option("--approve", metavar="ID", help="Approve an edit that someone else proposed.")
@click.option("--reject", metavar="ID", help="Reject a proposed edit, or withdraw your own.")
@reason_option
@dry_run_option
@plan_option
@json_option
def edits(
    approve: str | None,
    reject: str | None,
    reason: str,
    dry_run: bool,
    plan_version: str | None,
    as_json: bool,
) -> None:
    """List, approve or reject proposed edits.

    A proposed edit is one that is waiting for a second approver. With --approve and --dry-run,
    the command shows what the approval would do.
    """
    if (dry_run or plan_version) and not approve:
        raise click.UsageError("--dry-run and --plan go with --approve.")
    if approve and reject:
        raise click.UsageError("Give --approve or --reject, not both.")
    actor = connect()
    from resilience.repair import second_approver

    if approve and dry_run:
        proposal = second_approver.show_proposal(actor, approve)
        return report(as_json, proposal, _describe_proposal(proposal))
    if approve:
        saved = second_approver.approve_proposal(actor, approve, reason, plan_version=plan_version)
        outcome = f"Proposal {approve} is approved and carried out."
        if saved.revision:
            outcome = f"Saved revision {saved.revision} of `{saved.path}`."
        elif saved.proposal:
            outcome = "Your approval is saved. It now waits for a second person."
        return report(as_json, saved, outcome)
    if reject:
        second_approver.reject_proposal(actor, reject, reason)
        return report(as_json, {"rejected": reject}, f"Edit {reject} is rejected.")
    page = second_approver.list_proposals(actor)
    rows = [
        (one.id, one.action, one.task, one.path, one.author, one.after, one.reason)
        for one in page.results
    ]
    columns = ("ID", "ACTION", "TASK", "STEP", "BY", "SETS", "REASON")
    return report_rows(as_json, page, columns, rows)


def _describe_proposal(one: ProposalView) -> str:
    lines = [f"{one.author} proposed to {one.action} `{one.path}` in task {one.task}: {one.reason}"]
    if one.action == "edit":
        lines += [
            f"Before: {to_json(one.before).decode()}",
            f"After: {to_json(one.after).decode()}",
        ]
    if one.plan:
        lines.append(describe_plan(one.plan))
    elif one.is_outdated:
        lines.append(f"It is out of date. {one.why_outdated}")
    elif one.state == "open":
        lines.append("It has no plan until a parent or a child is restored from deep storage.")
    else:
        lines.append(f"It is already {one.state}. {one.decided_by} decided it.")
    return "\n".join(lines)


@click.command()
@task_argument
@step_argument
@reason_option
@hold_option
@dry_run_option
@plan_option
@json_option
def rewind(task: str, step: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Run a task again from a step.

    STEP is the step's path, or @input to run from the start. A side effect that is in effect is
    not sent again.
    """
    actor = connect()
    from resilience.repair.rewind import preview_rewind, rewind_task

    if dry_run:
        preview = preview_rewind(actor, task, step)
        return report(as_json, preview, describe_plan(preview.plan))
    rewind_task(actor, task, step, **options)
    return report_task(actor, task, as_json, f"Task {task} is rewound.")


@click.command()
@task_argument
@step_argument
@reason_option
@hold_option
@click.option(
    "--repeat-effects",
    is_flag=True,
    help="Send the side effects of that step and later steps again, without asking.",
)
@click.option(
    "--key", help="An idempotency key. Repeating the command with it returns the same fork."
)
@dry_run_option
@plan_option
@json_option
def fork(task: str, step: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Start a new task from another task's checkpoints.

    The new task has a copy of the checkpoints of TASK up to STEP. The command prints its id.
    """
    actor = connect()
    from resilience.repair.fork import fork_task

    if dry_run:
        repeats = options["repeat_effects"]
        return report_plan(actor, task, as_json, "fork", [step], repeat_effects=repeats)
    forked = fork_task(actor, task, step, **options)
    return report_task(actor, forked, as_json, str(forked))


@click.command()
@click.argument("action")
@filter_options(TaskFilter)
@click.option("--yes", is_flag=True, help="Start the job. Without this option, nothing is changed.")
@reason_option
@click.option("--pace", type=float, help="How many tasks to act on each second. [default: 20]")
@click.option(
    "--detach", is_flag=True, help="Return at once, and let a running worker or console do the job."
)
@click.option(
    "--include-rolled-back",
    is_flag=True,
    help="Also restart rolled-back tasks, which send their side effects again.",
)
@plan_option
@json_option
def bulk(
    action: str,
    yes: bool,
    reason: str,
    pace: float | None,
    detach: bool,
    include_rolled_back: bool,
    plan_version: str | None,
    as_json: bool,
    **filters: str,
) -> None:
    """Apply one action to all the tasks that match.

    ACTION is resume, pause, cancel, rollback, redo or rerun. Without --yes, the command is a dry
    run that shows the plan. With --plan, the job acts only on the tasks of that plan.
    """
    actor = connect()
    from resilience.repair import bulk_jobs
    from resilience.repair.bulk_actions import dry_run

    if not yes:
        preview = dry_run(actor, action, filters, include_rolled_back=include_rolled_back)
        return report(as_json, preview, _describe_dry_run(preview))
    started = bulk_jobs.start_job(
        actor,
        action,
        filters,
        reason,
        pace=bulk_jobs.DEFAULT_PACE if pace is None else pace,
        plan_version=plan_version,
        include_rolled_back=include_rolled_back,
    )
    job = bulk_jobs.show_job(actor, started) if detach else _run_to_end(actor, started)
    return report(as_json, job, _describe_job(job))


@click.command()
@click.argument("job", required=False)
@click.option("--stop", is_flag=True, help="Stop the job. What it has already done is not undone.")
@reason_option
@json_option
def jobs(job: str | None, stop: bool, reason: str, as_json: bool) -> None:
    """List bulk jobs, or show or stop one."""
    if stop and not job:
        raise click.UsageError("Name the job to stop.")
    actor = connect()
    from resilience.repair.bulk_jobs import list_jobs, show_job, stop_job

    if job is None:
        page = list_jobs(actor)
        rows = [
            (j.id, j.action, j.state, j.done, j.skipped, j.total, j.reason) for j in page.results
        ]
        return report_rows(
            as_json, page, ("JOB", "ACTION", "STATE", "DONE", "SKIPPED", "OF", "REASON"), rows
        )
    if stop:
        stop_job(actor, job, reason)
    detail = show_job(actor, job)
    return report(as_json, detail, _describe_job(detail))


def _run_to_end(actor: Actor, job_id: str) -> JobDetail:
    """Wait for a bulk job to end, and work on it here in case no other process is running."""
    from resilience.repair.bulk_jobs import advance_for_a_while, show_job

    try:
        while (job := show_job(actor, job_id)).state == "running":
            if sys.stderr.isatty():
                click.echo(f"{_describe_progress(job)}\r", nl=False, err=True)
            advance_for_a_while()
    except KeyboardInterrupt:
        raise click.ClickException(
            f"Job {job_id} is still running. To stop it: resilience jobs {job_id} --stop"
        ) from None
    return job


def _describe_job(job: JobDetail) -> str:
    skips = (f"Task {one.task}: {one.reason}" for one in job.skips)
    return "\n".join([_describe_progress(job), *skips])


def _describe_progress(job: JobDetail) -> str:
    counts = f"{job.done:,} done and {job.skipped:,} skipped, of {job.total:,}"
    return f"Job {job.id} is {job.state}: {counts}."


def _describe_dry_run(preview: DryRun) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"

    left_out = f"Left out: {preview.rolled_back:,} rolled back. --include-rolled-back adds them."
    return "\n".join(
        (
            f"{preview.matching:,} match, and {preview.action} applies to {preview.count:,}.",
            *[left_out] * bool(preview.rolled_back),
            *[f"Parents and children that it also affects: {preview.relatives:,}."]
            * bool(preview.relatives),
            f"Statuses: {listed(preview.by_status)}.",
            f"Workflows: {listed(preview.by_workflow)}.",
            f"Effects already sent: {listed(preview.effects)}.",
            *[preview.about_effects] * bool(preview.effects),
            *describe_outcomes(preview.outcomes),
            *preview.warnings,
            f"This was a dry run. To do it, add --yes, --reason and --plan {preview.version}",
        )
    )


@click.command()
@click.option("--task", default="", help="List only this task's items.")
@click.option("--after", default="", metavar="ITEM", help="List only items newer than this one.")
@click.option("--limit", type=int, default=50, show_default=True, help="The most items to list.")
@json_option
def inbox(task: str, after: str, limit: int, as_json: bool) -> None:
    """List what tasks need from a person, such as approvals."""
    actor = connect()
    from resilience.repair.inbox import list_inbox

    page = list_inbox(actor, task=task, after=after, limit=limit)
    if as_json:
        return say_json(page)
    for item in page.results:
        say_inbox_item(item)
    if page.next:
        say(f"There are more: --after {page.next}")
    return None if page.results else say("Nothing needs a person.")


@click.command()
@click.argument("item")
@click.argument("choice")
@click.option(
    "--value", metavar="JSON", help="The answer to a question, or the result of a side effect."
)
@reason_option
@json_option
def answer(as_json: bool, item: str, choice: str, value: str | None, reason: str) -> None:
    """Answer an inbox item.

    `resilience inbox` lists each ITEM with its choices.
    """
    actor = connect()
    from resilience.authoring.json_schemas import parse_json
    from resilience.repair.inbox import NO_VALUE, answer_item, show_item

    given = NO_VALUE if value is None else parse_json(value, "The value")
    answer_item(actor, item, choice, given, reason)
    report(as_json, show_item(actor, item), f"Item {item} is answered.")


COMMANDS = (edit, edits, rewind, fork, bulk, jobs, inbox, answer)
