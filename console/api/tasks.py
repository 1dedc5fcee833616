"""Start, read and steer tasks."""

from typing import Any

from pydantic import Field, StrictBool
from rest_framework.request import Request

from console.api.routes import Made, Paged, ReasonBody, Shape, route
from resilience.operations import (
    control,
    feedback,
    following,
    graphs,
    redoing,
    starting,
    steps,
    tasks,
    timeline,
    verifying,
)
from resilience.operations.actors import Actor
from resilience.operations.tasks import TaskSummary
from resilience.policy import limits
from resilience.policy.errors import InvalidValue
from resilience.policy.filters import TaskFilter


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
def list_tasks(actor: Actor, query: TaskQuery) -> tasks.TaskPage:
    """List tasks, newest first."""
    return tasks.list_tasks(actor, **dict(query))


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
    return made_task(actor, *starting.start_task(actor, workflow, arguments, **options))


def made_task(actor: Actor, task_id: int, is_new: bool = True) -> Made[TaskSummary]:
    return Made(
        tasks.summarise_task(actor, task_id), is_new, {"Location": f"/api/v1/tasks/{task_id}/"}
    )


@route("GET tasks/<task_id>/", name="api-task")
def show_task(actor: Actor, task_id: str) -> timeline.TaskDetail:
    """Read a task, with its steps and its last 200 failures. An output over 64 KiB is left out."""
    return timeline.show_task(actor, task_id)


@route("GET tasks/<task_id>/result/")
def await_result(actor: Actor, task_id: str, query: WaitQuery) -> following.Result:
    """Read a task's status and output, once it has ended or is held, or the wait is over."""
    return following.await_result(actor, task_id, query.wait)


@route("GET tasks/<task_id>/events/", name="api-events")
def list_events(actor: Actor, task_id: str, query: EventQuery) -> following.EventPage:
    """List what a task has emitted, oldest first."""
    return following.list_events(actor, task_id, **dict(query))


@route("GET tasks/<task_id>/step/", name="api-step")
def show_step(actor: Actor, task_id: str, query: StepQuery) -> steps.StepDetail:
    """Read a step's last 20 revisions, whole."""
    return steps.show_step(actor, task_id, query.path)


@route("GET tasks/<task_id>/graph/")
def show_graph(actor: Actor, task_id: str) -> graphs.Graph:
    """Read which steps fed which."""
    return graphs.show_graph(actor, task_id)


@route("GET tasks/<task_id>/signatures/")
def verify_task(actor: Actor, task_id: str) -> verifying.Verification:
    """Check the signature of each of a task's checkpoints and effects."""
    return verifying.verify_checkpoints(actor, task_id)


@route("POST tasks/<task_id>/resume/")
def resume_task(actor: Actor, task_id: str, body: ResumeBody) -> TaskSummary:
    """Resume a failed or held task from its checkpoints."""
    control.resume_task(actor, task_id, body.reason, body.rerun)
    return tasks.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/pause/")
def pause_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """Hold a task once its steps in flight have finished."""
    control.pause_task(actor, task_id, body.reason)
    return tasks.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/cancel/")
def cancel_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """End a task and its children for good."""
    control.cancel_task(actor, task_id, body.reason)
    return tasks.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/rollback/")
def roll_back_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """Undo the effects of a failed or cancelled task."""
    control.roll_back_task(actor, task_id, body.reason)
    return tasks.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/redo/")
def redo_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """Run a degraded task's fallen-back steps again."""
    redoing.redo_task(actor, task_id, body.reason)
    return tasks.summarise_task(actor, task_id)


@route("POST tasks/<task_id>/feedback/")
def give_feedback(actor: Actor, task_id: str, body: FeedbackBody) -> FeedbackBody:
    """Accept or reject a task's result."""
    feedback.give_feedback(actor, task_id, **dict(body))
    return body
