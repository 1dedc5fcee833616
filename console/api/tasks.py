"""Start, read and steer tasks."""

from typing import Any

from pydantic import Field, StrictBool
from rest_framework.request import Request

from console.api.routes import Made, Paged, ReasonBody, Shape, route
from resilience import limits
from resilience.access.actors import Actor
from resilience.archive import verification
from resilience.errors import InvalidValue
from resilience.monitoring import (
    feedback,
    step_detail,
    task_detail,
    task_events,
    task_graph,
    task_list,
)
from resilience.monitoring.filters import TaskFilter
from resilience.monitoring.task_list import TaskSummary
from resilience.repair import redo_degraded, task_actions
from resilience.workflows import published


class StartBody(Shape):
    workflow: str
    input: Any = Field({}, description="An object with a member for each argument.")
    key: str | None = Field(None, description="Or send it as the Idempotency-Key header.")
    subject: str | None = None
    concurrency_key: str | None = None
    priority: int | None = None
    delay: float | None = Field(None, description="In seconds.")
    deadline: float | None = Field(None, description="In seconds.")
    traceparent: str | None = Field(None, description="Or send it as that header.")


class TaskQuery(Paged, TaskFilter):
    pass


class WaitQuery(Shape):
    wait: float = Field(0, description=f"Seconds to wait for news, up to {limits.WAIT_SECONDS}.")


class EventQuery(WaitQuery):
    after: str = Field("", description="The `next` of the answer before.")
    status: str = Field("", description="The `status` of the answer before.")


class StepQuery(Shape):
    path: str


class ResumeBody(ReasonBody):
    rerun: list[str] = Field([], description="Steps to run afresh.")


class FeedbackBody(Shape):
    accepted: StrictBool
    score: float | None = None
    comment: str = ""


@route("GET tasks/")
def list_tasks(actor: Actor, query: TaskQuery) -> task_list.TaskPage:
    """List tasks, newest first."""
    return task_list.list_tasks(actor, **dict(query))


@route("POST tasks/")
def start_task(actor: Actor, body: StartBody, request: Request) -> Made[TaskSummary]:
    """Start a task. A known key returns its task, with 200."""
    options = dict(body)
    header = request.headers.get("Idempotency-Key", "").strip('"') or None
    if header and body.key not in (None, header):
        raise InvalidValue("`key` and the Idempotency-Key header differ. Send one of them.")
    options["key"] = header or body.key
    options["traceparent"] = body.traceparent or request.headers.get("traceparent")
    workflow, arguments = options.pop("workflow"), options.pop("input")
    return made_task(actor, *published.start_task(actor, workflow, arguments, **options))


def made_task(actor: Actor, task_id: int, is_new: bool = True) -> Made[TaskSummary]:
    return Made(
        task_list.summarise_task(actor, task_id), is_new, {"Location": f"/api/v1/tasks/{task_id}/"}
    )


@route("GET tasks/<task_id>/", name="api-task")
def show_task(actor: Actor, task_id: str) -> task_detail.TaskDetail:
    """Read a task, with its steps and its last 200 failures. An output over 64 KiB is left out."""
    return task_detail.show_task(actor, task_id)


@route("GET tasks/<task_id>/result/")
def await_result(actor: Actor, task_id: str, query: WaitQuery) -> task_events.Result:
    """Read a task's status and output, once it has ended or is held, or the wait is over."""
    return task_events.await_result(actor, task_id, query.wait)


@route("GET tasks/<task_id>/events/", name="api-events")
def list_events(actor: Actor, task_id: str, query: EventQuery) -> task_events.EventPage:
    """List what a task has emitted, oldest first."""
    return task_events.list_events(actor, task_id, **dict(query))


@route("GET tasks/<task_id>/step/", name="api-step")
def show_step(actor: Actor, task_id: str, query: StepQuery) -> step_detail.StepDetail:
    """Read a step's last 20 revisions, whole."""
    return step_detail.show_step(actor, task_id, query.path)


@route("GET tasks/<task_id>/graph/")
def show_graph(actor: Actor, task_id: str) -> task_graph.Graph:
    """Read which steps fed which."""
    return task_graph.show_graph(actor, task_id)


@route("GET tasks/<task_id>/signatures/")
def verify_task(actor: Actor, task_id: str) -> verification.Verification:
    """Check the signature of each of a task's checkpoints and effects."""
    return verification.verify_checkpoints(actor, task_id)


@route("POST tasks/<task_id>/resume/")
def resume_task(actor: Actor, task_id: str, body: ResumeBody) -> TaskSummary:
    """Resume a failed or held task from its checkpoints."""
    task_actions.resume_task(actor, task_id, body.reason, body.rerun)
    return task_list.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/pause/")
def pause_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """Hold a task once its steps in flight have finished."""
    task_actions.pause_task(actor, task_id, body.reason)
    return task_list.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/cancel/")
def cancel_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """End a task and its children for good."""
    task_actions.cancel_task(actor, task_id, body.reason)
    return task_list.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/rollback/")
def roll_back_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """Undo the effects of a failed or cancelled task."""
    task_actions.roll_back_task(actor, task_id, body.reason)
    return task_list.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/redo/")
def redo_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """Run a degraded task's fallen-back steps again."""
    redo_degraded.redo_task(actor, task_id, body.reason)
    return task_list.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/feedback/")
def give_feedback(actor: Actor, task_id: str, body: FeedbackBody) -> FeedbackBody:
    """Accept or reject a task's result."""
    feedback.give_feedback(actor, task_id, **dict(body))
    return body
