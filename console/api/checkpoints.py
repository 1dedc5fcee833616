"""Edit checkpoints, and rewind or fork a task."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from console.api.routes import Made, Paged, ReasonBody, Shape, route
from console.api.tasks import made_task
from resilience.access.actors import Actor
from resilience.archive import checkpoint_search
from resilience.monitoring import task_list
from resilience.monitoring.filters import CheckpointFilter
from resilience.repair import editing, fork, proposals, rewind
from resilience.repair.downstream_steps import Downstream
from resilience.repair.editing import Then


class CheckpointQuery(CheckpointFilter, Paged):
    pass


class RestoreFilesBody(CheckpointFilter, ReasonBody):
    pass


@dataclass(frozen=True)
class Coming:
    # How many are not readable yet.
    files: int


class StepBody(Shape):
    step: str = Field(description="A path, or an ending that only one has. `@input` is the input.")


class PreviewBody(StepBody):
    set: dict[str, Any] = Field(
        {}, description="Values by field, such as `items[0].price`, or `.` for all."
    )


class SaveBody(StepBody):
    reason: str
    resume: bool = Field(True, description="Otherwise the task is held.")
    record_only: bool = Field(False, description="Correct a task that has ended, and run nothing.")
    revision: int | None = Field(None, description="Refuse if this is no longer the latest.")

    @property
    def then(self) -> Then:
        return Then.RECORD if self.record_only else Then.RESUME if self.resume else Then.HOLD


class EditBody(SaveBody, PreviewBody):
    pass


class RestoreBody(SaveBody):
    restore: int = Field(description="The revision whose output is to stand again.")


class RewindBody(ReasonBody, StepBody):
    hold: bool = False


class ForkBody(RewindBody):
    repeat_effects: bool = Field(
        False, description="Send the effects from that step on again, unasked."
    )
    key: str | None = Field(None, description="A request repeated with it gives the same fork.")


class ProposalQuery(Paged):
    task: str = ""


@route("GET checkpoints/")
def list_checkpoints(actor: Actor, query: CheckpointQuery) -> checkpoint_search.CheckpointPage:
    """Find revisions of checkpoints in every tier, newest first."""
    return checkpoint_search.list_checkpoints(actor, **dict(query))


@route("POST checkpoints/restore/")
def restore_for_search(actor: Actor, body: RestoreFilesBody) -> Coming:
    """Ask deep storage for the files that a search needs."""
    return Coming(checkpoint_search.restore_for_search(actor, **dict(body)))


@route("POST tasks/<task_id>/edit/")
def edit_checkpoint(actor: Actor, task_id: str, body: EditBody) -> editing.Edited:
    """Edit a step's output. If that needs a second approver, it returns a proposal."""
    return editing.edit_checkpoint(
        actor, task_id, body.step, body.set, body.reason, then=body.then, revision=body.revision
    )


@route("POST tasks/<task_id>/edit/preview/")
def preview_edit(actor: Actor, task_id: str, body: PreviewBody) -> editing.EditPreview:
    """Say what an edit would change and run again. Nothing is saved."""
    return editing.preview_edit(actor, task_id, body.step, body.set)


@route("POST tasks/<task_id>/restore/")
def restore_revision(actor: Actor, task_id: str, body: RestoreBody) -> editing.Edited:
    """Add a revision with the output of an earlier one."""
    return editing.restore_revision(
        actor, task_id, body.step, body.restore, body.reason, then=body.then, latest=body.revision
    )


@route("GET tasks/<task_id>/rewind/")
def preview_rewind(actor: Actor, task_id: str, query: StepBody) -> Downstream:
    """Say what a rewind or a fork would run again."""
    return rewind.preview_rewind(actor, task_id, query.step)


@route("POST tasks/<task_id>/rewind/")
def rewind_task(actor: Actor, task_id: str, body: RewindBody) -> task_list.TaskSummary:
    """Run a task again from a step. No side effect is sent twice."""
    rewind.rewind_task(actor, task_id, **dict(body))
    return task_list.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/fork/")
def fork_task(actor: Actor, task_id: str, body: ForkBody) -> Made[task_list.TaskSummary]:
    """Start a new task that has this one's checkpoints up to a step."""
    return made_task(actor, fork.fork_task(actor, task_id, **dict(body)))


@route("GET proposals/")
def list_proposals(actor: Actor, query: ProposalQuery) -> proposals.ProposalPage:
    """List the edits that wait for a second person."""
    return proposals.list_proposals(actor, **dict(query))


@route("POST proposals/<proposal_id>/approve/")
def approve_proposal(actor: Actor, proposal_id: str, body: ReasonBody) -> editing.Edited:
    """Approve someone else's edit."""
    return proposals.approve_proposal(actor, proposal_id, body.reason)


@route("POST proposals/<proposal_id>/reject/")
def reject_proposal(actor: Actor, proposal_id: str, body: ReasonBody) -> None:
    """Reject an edit, or withdraw your own."""
    proposals.reject_proposal(actor, proposal_id, body.reason)
