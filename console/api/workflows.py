"""The endpoints for workflows and their schedules."""

from typing import Any

from pydantic import Field

from console.api.routes import Listing, RequestModel, Tag, VersionedBody, route
from resilience.access.actors import Actor
from resilience.workflows import schedules, workflow_actions
from resilience.workflows.schedules import ScheduleView
from resilience.workflows.workflow_actions import WorkflowSummary


class ScheduleQuery(RequestModel):
    workflow: str = ""


class ScheduleBody(VersionedBody):
    workflow: str
    cron: str = Field(description="A cron expression of five fields, such as `0 9 * * MON-FRI`.")
    zone: str = "UTC"
    input: Any = {}
    subject: str | None = None
    overlaps: bool = Field(
        False, description="Start a task even if the schedule's previous task has not ended."
    )
    enabled: bool = True


class SwitchBody(VersionedBody):
    enabled: bool


@route(Tag.WORKFLOWS, "GET workflows/")
def list_workflows(actor: Actor) -> Listing[WorkflowSummary]:
    """List the workflows, with their JSON Schemas."""
    return Listing(workflow_actions.list_workflows(actor))


@route(Tag.WORKFLOWS, "GET workflows/<name>/")
def show_workflow(actor: Actor, name: str) -> WorkflowSummary:
    """Get a workflow."""
    return workflow_actions.show_workflow(actor, name)


@route(Tag.WORKFLOWS, "POST workflows/<name>/pause/")
def pause_workflow(actor: Actor, name: str, body: VersionedBody) -> WorkflowSummary:
    """Pause a workflow. All its tasks stop between steps until you release it."""
    workflow_actions.pause_workflow(actor, name, body.reason, body.based_on)
    return workflow_actions.show_workflow(actor, name)


@route(Tag.WORKFLOWS, "POST workflows/<name>/release/")
def release_workflow(actor: Actor, name: str, body: VersionedBody) -> WorkflowSummary:
    """Release a paused workflow, so that its tasks continue."""
    workflow_actions.release_workflow(actor, name, body.reason, body.based_on)
    return workflow_actions.show_workflow(actor, name)


@route(Tag.WORKFLOWS, "GET schedules/")
def list_schedules(actor: Actor, query: ScheduleQuery) -> Listing[ScheduleView]:
    """List the schedules."""
    return Listing(schedules.list_schedules(actor, query.workflow))


@route(Tag.WORKFLOWS, "GET schedules/<name>/")
def show_schedule(actor: Actor, name: str) -> ScheduleView:
    """Get a schedule."""
    return schedules.show_schedule(actor, name)


@route(Tag.WORKFLOWS, "PUT schedules/<name>/")
def save_schedule(actor: Actor, name: str, body: ScheduleBody) -> ScheduleView:
    """Create or replace a schedule."""
    schedules.save_schedule(actor, name, **dict(body))
    return schedules.show_schedule(actor, name)


@route(Tag.WORKFLOWS, "PATCH schedules/<name>/")
def switch_schedule(actor: Actor, name: str, body: SwitchBody) -> ScheduleView:
    """Turn a schedule on or off."""
    schedules.switch_schedule(actor, name, body.enabled, body.reason, body.based_on)
    return schedules.show_schedule(actor, name)


@route(Tag.WORKFLOWS, "DELETE schedules/<name>/")
def remove_schedule(actor: Actor, name: str, body: VersionedBody) -> None:
    """Remove a schedule. The tasks that it started are kept."""
    schedules.remove_schedule(actor, name, body.reason, body.based_on)
