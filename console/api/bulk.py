"""One action on all the tasks that match a filter."""

from pydantic import Field

from console.api.routes import Made, Paged, ReasonBody, Shape, route
from resilience.access.actors import Actor
from resilience.monitoring.filters import TaskFilter
from resilience.repair import bulk_actions, bulk_jobs


class DryRunBody(Shape):
    action: str = Field(description="resume, pause, cancel, rollback, redo or rerun.")
    filters: TaskFilter


class JobBody(DryRunBody):
    reason: str
    pace: float = Field(bulk_jobs.USUAL_PACE, description="Tasks a second.")
    up_to: str = Field("", description="From a dry run, to take no task created since.")


class JobQuery(Paged):
    state: str = ""


@route("POST bulk-dry-run/")
def dry_run(actor: Actor, body: DryRunBody) -> bulk_actions.DryRun:
    """Count the tasks and side effects that a job would touch."""
    return bulk_actions.dry_run(actor, body.action, dict(body.filters))


@route("GET bulk/")
def list_jobs(actor: Actor, query: JobQuery) -> bulk_jobs.JobPage:
    """List bulk jobs, newest first."""
    return bulk_jobs.list_jobs(actor, **dict(query))


@route("POST bulk/")
def start_job(actor: Actor, body: JobBody) -> Made[bulk_jobs.JobDetail]:
    """Start a bulk job."""
    started = bulk_jobs.start_job(
        actor, body.action, dict(body.filters), body.reason, pace=body.pace, up_to=body.up_to
    )
    return Made(bulk_jobs.show_job(actor, started))


@route("GET bulk/<job_id>/")
def show_job(actor: Actor, job_id: str) -> bulk_jobs.JobDetail:
    """Read a job's progress."""
    return bulk_jobs.show_job(actor, job_id)


@route("POST bulk/<job_id>/stop/")
def stop_job(actor: Actor, job_id: str, body: ReasonBody) -> bulk_jobs.JobDetail:
    """Stop a job. What it has done stays done."""
    bulk_jobs.stop_job(actor, job_id, body.reason)
    return bulk_jobs.show_job(actor, job_id)
