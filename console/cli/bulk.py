"""The commands that act on many tasks at once."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from console.cli.shared import (
    connect,
    filter_options,
    json_option,
    reason_option,
    report,
    report_rows,
)
from resilience.policy.filters import TaskFilter

if TYPE_CHECKING:
    from resilience.operations.actors import Actor
    from resilience.operations.bulk import JobDetail
    from resilience.operations.bulk_actions import DryRun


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
    from resilience.operations import bulk as jobs
    from resilience.operations.bulk_actions import dry_run

    if not yes:
        trial = dry_run(actor, action, filters)
        return report(as_json, trial, _forecast(trial))
    started = jobs.start_job(
        actor, action, filters, reason, pace=jobs.USUAL_PACE if pace is None else pace
    )
    job = jobs.show_job(actor, started) if detach else _see_through(actor, started)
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
    from resilience.operations.bulk import list_jobs, show_job, stop_job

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
    from resilience.operations.bulk import show_job
    from resilience.operations.bulk_progress import advance_for_a_while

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


COMMANDS = (bulk, jobs)
