"""The endpoints that repair tasks: edit, rewind, fork, proposals, the inbox and bulk jobs."""

from typing import Any

from pydantic import Field

from console.api.routes import Created, PageQuery, ReasonBody, RequestModel, Tag, route
from console.api.tasks import ActionBody, PlannedBody, created_task
from resilience.access.actors import Actor
from resilience.monitoring import task_list
from resilience.monitoring.query_parameters import TaskFilter
from resilience.repair import bulk_actions, bulk_jobs, editing, fork, inbox, rewind, second_approver
from resilience.repair.editing import Then


class StepBody(RequestModel):
    step: str = Field(
        description="A step's path, or a unique ending of it. `@input` is the task's input."
    )


class PreviewBody(StepBody):
    set: dict[str, Any] = Field(
        {},
        description="The new values by field, such as `items[0].price`. The field `.` is the whole "
        "output.",
    )


class SaveBody(StepBody, PlannedBody):
    reason: str
    resume: bool = Field(
        True, description="Resume the task after the edit. If false, the task is held."
    )
    record_only: bool = Field(
        False, description="Correct the record of a task that has ended, and run nothing."
    )
    revision: int | None = Field(
        None, description="Refuse the edit if this is no longer the step's latest revision."
    )
    keep_parent: bool = Field(
        False, description="Let the task's parent keep the result that it has already read."
    )

    @property
    def options(self) -> dict[str, Any]:
        return {"then": self.then, "plan_version": self.plan, "keep_parent": self.keep_parent}

    @property
    def then(self) -> Then:
        return Then.RECORD if self.record_only else Then.RESUME if self.resume else Then.HOLD


class EditBody(SaveBody, PreviewBody):
    pass


class RestoreBody(SaveBody):
    restore: int = Field(description="The earlier revision whose output to use again.")


class RewindBody(ActionBody, StepBody):
    hold: bool = Field(False, description="Hold the task afterwards, and do not run it yet.")


class ForkBody(RewindBody):
    repeat_effects: bool = Field(
        False,
        description="Send the side effects of that step and later steps again, without asking.",
    )
    key: str | None = Field(
        None, description="An idempotency key. Repeating the request with it returns the same fork."
    )


class ProposalQuery(PageQuery):
    task: str = ""


class InboxQuery(RequestModel):
    task: str = ""
    after: str = Field("", description="The `next` value of the previous page.")
    limit: int = 50


class AnswerBody(ReasonBody):
    choice: str
    value: Any = Field(default_factory=lambda: inbox.NO_VALUE)


class DryRunBody(RequestModel):
    action: str = Field(description="One of resume, pause, cancel, rollback, redo and rerun.")
    filters: TaskFilter
    include_rolled_back: bool = Field(
        False,
        description="Also restart rolled-back tasks, which send their side effects again.",
    )


class JobBody(DryRunBody, PlannedBody):
    reason: str
    pace: float = Field(bulk_jobs.DEFAULT_PACE, description="How many tasks to act on each second.")
    up_to: str = Field(
        "",
        description="A dry run's `up_to` value, to skip tasks created after that dry run.",
    )


class JobQuery(PageQuery):
    state: str = ""


@route(Tag.CHECKPOINTS, "POST tasks/<task_id>/edit/")
def edit_checkpoint(actor: Actor, task_id: str, body: EditBody) -> editing.EditResult:
    """Edit a step's output. If the edit needs a second approver, a proposal is returned."""
    return editing.edit_checkpoint(
        actor, task_id, body.step, body.set, body.reason, revision=body.revision, **body.options
    )


@route(Tag.CHECKPOINTS, "POST tasks/<task_id>/edit/preview/")
def preview_edit(actor: Actor, task_id: str, body: PreviewBody) -> editing.EditPreview:
    """Preview what an edit would change and which steps may run again. Nothing is saved."""
    return editing.preview_edit(actor, task_id, body.step, body.set)


@route(Tag.CHECKPOINTS, "POST tasks/<task_id>/restore/")
def restore_revision(actor: Actor, task_id: str, body: RestoreBody) -> editing.EditResult:
    """Restore a step's earlier output, by saving it as a new revision."""
    return editing.restore_revision(
        actor, task_id, body.step, body.restore, body.reason, latest=body.revision, **body.options
    )


@route(Tag.CHECKPOINTS, "GET tasks/<task_id>/rewind/")
def preview_rewind(actor: Actor, task_id: str, query: StepBody) -> rewind.RewindPreview:
    """Preview which steps a rewind would run again, with its plan."""
    return rewind.preview_rewind(actor, task_id, query.step)


@route(Tag.CHECKPOINTS, "POST tasks/<task_id>/rewind/")
def rewind_task(actor: Actor, task_id: str, body: RewindBody) -> task_list.TaskSummary:
    """Run a task again from a step. A side effect that is in effect is not sent again."""
    rewind.rewind_task(actor, task_id, plan_version=body.plan, **body.model_dump(exclude={"plan"}))
    return task_list.summarise_task(actor, task_id)


@route(Tag.CHECKPOINTS, "POST tasks/<task_id>/fork/")
def fork_task(actor: Actor, task_id: str, body: ForkBody) -> Created[task_list.TaskSummary]:
    """Start a new task from a copy of this task's checkpoints up to a step."""
    options = body.model_dump(exclude={"plan"})
    return created_task(actor, fork.fork_task(actor, task_id, plan_version=body.plan, **options))


@route(Tag.CHECKPOINTS, "GET proposals/")
def list_proposals(actor: Actor, query: ProposalQuery) -> second_approver.ProposalPage:
    """List the proposed edits that are waiting for a second approver."""
    return second_approver.list_proposals(actor, **dict(query))


@route(Tag.CHECKPOINTS, "GET proposals/<proposal_id>/")
def show_proposal(actor: Actor, proposal_id: str) -> second_approver.ProposalView:
    """Get a proposal, with the plan that approving it would apply now."""
    return second_approver.show_proposal(actor, proposal_id)


@route(Tag.CHECKPOINTS, "POST proposals/<proposal_id>/approve/")
def approve_proposal(actor: Actor, proposal_id: str, body: ActionBody) -> editing.EditResult:
    """Approve an edit that someone else proposed."""
    return second_approver.approve_proposal(actor, proposal_id, body.reason, plan_version=body.plan)


@route(Tag.CHECKPOINTS, "POST proposals/<proposal_id>/reject/")
def reject_proposal(actor: Actor, proposal_id: str, body: ReasonBody) -> None:
    """Reject a proposed edit, or withdraw your own."""
    second_approver.reject_proposal(actor, proposal_id, body.reason)


@route(Tag.INBOX, "GET inbox/")
def list_inbox(actor: Actor, query: InboxQuery) -> inbox.InboxPage:
    """List the open inbox items, oldest first."""
    return inbox.list_inbox(actor, **dict(query))


@route(Tag.INBOX, "GET inbox/<item_id>/", name="api-item")
def show_item(actor: Actor, item_id: str) -> inbox.Item:
    """Get an inbox item."""
    return inbox.show_item(actor, item_id)


@route(Tag.INBOX, "POST inbox/<item_id>/answer/")
def answer_item(actor: Actor, item_id: str, body: AnswerBody) -> inbox.Item:
    """Answer an inbox item with one of its choices."""
    inbox.answer_item(actor, item_id, body.choice, body.value, body.reason)
    return inbox.show_item(actor, item_id)


@route(Tag.BULK, "POST bulk-dry-run/")
def dry_run(actor: Actor, body: DryRunBody) -> bulk_actions.DryRun:
    """Count the tasks and side effects that a bulk job would affect. Nothing is changed."""
    return bulk_actions.dry_run(
        actor, body.action, dict(body.filters), include_rolled_back=body.include_rolled_back
    )


@route(Tag.BULK, "GET bulk/")
def list_jobs(actor: Actor, query: JobQuery) -> bulk_jobs.JobPage:
    """List bulk jobs, newest first."""
    return bulk_jobs.list_jobs(actor, **dict(query))


@route(Tag.BULK, "POST bulk/")
def start_job(actor: Actor, body: JobBody) -> Created[bulk_jobs.JobDetail]:
    """Start a bulk job, which applies one action to all the tasks that match the filters."""
    started = bulk_jobs.start_job(
        actor,
        body.action,
        dict(body.filters),
        body.reason,
        pace=body.pace,
        up_to=body.up_to,
        plan_version=body.plan,
        include_rolled_back=body.include_rolled_back,
    )
    return Created(bulk_jobs.show_job(actor, started))


@route(Tag.BULK, "GET bulk/<job_id>/")
def show_job(actor: Actor, job_id: str) -> bulk_jobs.JobDetail:
    """Get a bulk job's progress."""
    return bulk_jobs.show_job(actor, job_id)


@route(Tag.BULK, "POST bulk/<job_id>/stop/")
def stop_job(actor: Actor, job_id: str, body: ReasonBody) -> bulk_jobs.JobDetail:
    """Stop a bulk job. What it has already done is not undone."""
    bulk_jobs.stop_job(actor, job_id, body.reason)
    return bulk_jobs.show_job(actor, job_id)
