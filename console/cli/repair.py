"""The commands that edit checkpoints, and rewind or fork a task."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click
from pydantic_core import to_json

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
from resilience.monitoring.filters import TaskFilter

if TYPE_CHECKING:
    from resilience.access.actors import Actor
    from resilience.repair.bulk_actions import DryRun
    from resilience.repair.bulk_jobs import JobDetail
    from resilience.repair.downstream_steps import Downstream


step_argument = click.argument("step")
hold_option = click.option(
    "--hold", is_flag=True, help="Hold the task afterwards, in place of running it."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say what would run again, and change nothing."
)


@click.command()
@task_argument
@step_argument
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="FIELD=JSON",
    help="Such as score=7, items[0].name='\"tea\"', or .=JSON for the whole output.",
)
@click.option("--restore", type=int, metavar="REVISION", help="Bring back this revision's output.")
@click.option(
    "--reason", default="", help="Why. It is required, and is signed into the new revision."
)
@hold_option
@click.option("--record-only", is_flag=True, help="Correct a task that has ended, and run nothing.")
@click.option("--revision", type=int, help="Refuse if this is no longer the latest revision.")
@click.option("--app", "apps", multiple=True, help="Load this code, to run its own validators too.")
@dry_run_option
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
) -> None:
    """Edit a step's output, or with @input the task's input. Only what that changes runs again."""
    if (settings and restore is not None) or (hold and record_only):
        raise click.UsageError(
            "Give only one of --set and --restore, and one of --hold and --record-only."
        )
    if not (reason or dry_run):
        raise click.UsageError("Say why, with --reason.")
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
            as_json, preview, "\n".join([*lines, _in_words(preview.reach, "may run again")])
        )
    if restore is None:
        saved = editing.edit_checkpoint(
            actor, task, step, changes, reason, then=then, revision=revision
        )
    else:
        saved = editing.restore_revision(
            actor, task, step, restore, reason, then=then, latest=revision
        )
    if saved.proposal:
        return report(
            as_json,
            saved,
            f"It waits for a second person: resilience edits --approve {saved.proposal}",
        )
    outcome = {"record": "as it was", "hold": "held", "resume": "resumed"}[then]
    return report(
        as_json,
        saved,
        f"Saved revision {saved.revision} of `{saved.path}`. Task {task} is {outcome}.",
    )


@click.command()
@click.option("--approve", metavar="ID", help="Approve someone else's edit.")
@click.option("--reject", metavar="ID", help="Reject an edit, or withdraw your own.")
@reason_option
@json_option
def edits(approve: str | None, reject: str | None, reason: str, as_json: bool) -> None:
    """List the edits that wait for a second person; or decide on one."""
    if approve and reject:
        raise click.UsageError("Give --approve or --reject, not both.")
    actor = connect()
    from resilience.repair import proposals

    if approve:
        saved = proposals.approve_proposal(actor, approve, reason)
        outcome = f"Proposal {approve} is approved and carried out."
        if saved.revision:
            outcome = f"Saved revision {saved.revision} of `{saved.path}`."
        elif saved.proposal:
            outcome = "Your approval is saved. It now waits for a second person."
        return report(as_json, saved, outcome)
    if reject:
        proposals.reject_proposal(actor, reject, reason)
        return report(as_json, {"rejected": reject}, f"Edit {reject} is rejected.")
    page = proposals.list_proposals(actor)
    rows = [
        (one.id, one.action, one.task, one.path, one.author, one.after, one.reason)
        for one in page.results
    ]
    headings = ("ID", "ACTION", "TASK", "STEP", "BY", "SETS", "REASON")
    return report_rows(as_json, page, headings, rows)


@click.command()
@task_argument
@step_argument
@reason_option
@hold_option
@dry_run_option
@json_option
def rewind(task: str, step: str, reason: str, hold: bool, dry_run: bool, as_json: bool) -> None:
    """Run a task again from a step, or from @input. No side effect is sent twice."""
    actor = connect()
    from resilience.repair.rewind import preview_rewind, rewind_task

    if dry_run:
        reach = preview_rewind(actor, task, step)
        return report(as_json, reach, _in_words(reach, "would run again"))
    rewind_task(actor, task, step, reason, hold=hold)
    return report_task(actor, task, as_json, f"Task {task} is rewound.")


@click.command()
@task_argument
@step_argument
@reason_option
@hold_option
@click.option(
    "--repeat-effects", is_flag=True, help="Send the effects from that step on again, unasked."
)
@click.option("--key", help="The command, repeated with it, gives the same fork.")
@json_option
def fork(task: str, step: str, as_json: bool, **options: Any) -> None:
    """Start a task that has this one's checkpoints up to a step, and print its id."""
    actor = connect()
    from resilience.repair.fork import fork_task

    forked = fork_task(actor, task, step, **options)
    report_task(actor, forked, as_json, str(forked))


def _in_words(reach: Downstream, verb: str) -> str:
    steps, effects = (
        ", ".join(one.path for one in some) or "none" for some in (reach.steps, reach.effects)
    )
    sent = f"{reach.effect_count:,} effect(s) already sent: {effects}"
    return f"{reach.step_count:,} step(s) {verb}: {steps}\n{sent}"


@click.command()
@click.argument("action")
@filter_options(TaskFilter)
@click.option("--yes", is_flag=True, help="Do it. Without this, it is a dry run.")
@reason_option
@click.option("--pace", type=float, help="Tasks a second. [default: 20]")
@click.option(
    "--detach", is_flag=True, help="Return at once, and leave it to the running processes."
)
@json_option
def bulk(
    action: str,
    yes: bool,
    reason: str,
    pace: float | None,
    detach: bool,
    as_json: bool,
    **filters: str,
) -> None:
    """Resume, pause, cancel, rollback, redo or rerun all the tasks that match."""
    actor = connect()
    from resilience.repair import bulk_jobs
    from resilience.repair.bulk_actions import dry_run

    if not yes:
        trial = dry_run(actor, action, filters)
        return report(as_json, trial, _forecast(trial))
    started = bulk_jobs.start_job(
        actor, action, filters, reason, pace=bulk_jobs.USUAL_PACE if pace is None else pace
    )
    job = bulk_jobs.show_job(actor, started) if detach else _see_through(actor, started)
    return report(as_json, job, _progress(job))


@click.command()
@click.argument("job", required=False)
@click.option("--stop", is_flag=True, help="Stop it. What it has done stays done.")
@reason_option
@json_option
def jobs(job: str | None, stop: bool, reason: str, as_json: bool) -> None:
    """List the bulk jobs; or show or stop one."""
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
    skips = (f"\nTask {one.task}: {one.reason}" for one in detail.skips)
    return report(as_json, detail, _progress(detail) + "".join(skips))


def _see_through(actor: Actor, job_id: str) -> JobDetail:
    """This process takes part, so that the job moves even if no other is running."""
    from resilience.repair.bulk_jobs import advance_for_a_while, show_job

    try:
        while (job := show_job(actor, job_id)).state == "running":
            if sys.stderr.isatty():
                click.echo(f"{_progress(job)}\r", nl=False, err=True)
            advance_for_a_while()
    except KeyboardInterrupt:
        raise click.ClickException(
            f"Job {job_id} goes on. To stop it: resilience jobs {job_id} --stop"
        ) from None
    return job


def _progress(job: JobDetail) -> str:
    counts = f"{job.done:,} done and {job.skipped:,} skipped, of {job.total:,}"
    return f"Job {job.id} is {job.state}: {counts}."


def _forecast(trial: DryRun) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"

    return "\n".join(
        (
            f"{trial.matching:,} match, and {trial.action} applies to {trial.count:,}.",
            f"Statuses: {listed(trial.by_status)}.",
            f"Workflows: {listed(trial.by_workflow)}.",
            f"Effects already sent: {listed(trial.effects)}.",
            *[trial.about_effects] * bool(trial.effects),
            *trial.warnings,
            "This was a dry run. To do it, add --yes and --reason.",
        )
    )


_FACTS_SHOWN = 2_000


@click.command()
@click.option("--task", default="", help="Only this task's items.")
@click.option("--after", default="", metavar="ITEM", help="Only items newer than this one.")
@click.option("--limit", type=int, default=50, show_default=True)
@json_option
def inbox(task: str, after: str, limit: int, as_json: bool) -> None:
    """List what tasks need from a person."""
    actor = connect()
    from resilience.repair.inbox import list_inbox

    page = list_inbox(actor, task=task, after=after, limit=limit)
    if as_json:
        return say_json(page)
    for item in page.results:
        say(f"Item {item.id}, task {item.task} of {item.workflow}: {item.prompt}")
        sent = item.effect and {"key": item.effect.key, "arguments": item.effect.arguments}
        for label, facts in (("Sent", sent), ("Next" if sent else "Facts", item.facts)):
            if facts is not None:
                text = to_json(facts).decode()
                cut = " … (--json has it all)" if len(text) > _FACTS_SHOWN else ""
                say(f"  {label}: {text[:_FACTS_SHOWN]}{cut}")
        say(f"  resilience answer {item.id} {' | '.join(item.choices)}")
    if page.next:
        say(f"There are more: --after {page.next}")
    return None if page.results else say("Nothing needs a person.")


@click.command()
@click.argument("item")
@click.argument("choice")
@click.option("--value", metavar="JSON", help="A question's answer, or an effect's result.")
@reason_option
@json_option
def answer(as_json: bool, item: str, choice: str, value: str | None, reason: str) -> None:
    """Answer an item with one of the choices that `resilience inbox` lists."""
    actor = connect()
    from resilience.authoring.json_schemas import parse_json
    from resilience.repair.inbox import NO_VALUE, answer_item, show_item

    given = NO_VALUE if value is None else parse_json(value, "The value")
    answer_item(actor, item, choice, given, reason)
    report(as_json, show_item(actor, item), f"Item {item} is answered.")


COMMANDS = (edit, edits, rewind, fork, bulk, jobs, inbox, answer)
