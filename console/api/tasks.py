"""The endpoints that start, read and control tasks."""

from typing import Any

from pydantic import Field, StrictBool
from rest_framework.request import Request

from console.api.routes import Created, PageQuery, ReasonBody, RequestModel, Tag, route
from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.archive import verification
from resilience.errors import InvalidValue
from resilience.monitoring import feedback, task_detail, task_events, task_graph, task_list
from resilience.monitoring.query_parameters import TaskFilter
from resilience.monitoring.task_list import TaskSummary
from resilience.repair import previews, redo_degraded, task_actions
from resilience.repair.plans import Plan
from resilience.workflows import workflow_actions


class StartBody(RequestModel):
    workflow: str
    input: Any = Field(
        {}, description="An object with one member for each argument of the workflow."
    )
    key: str | None = Field(
        None, description="An idempotency key. You can also send it as the Idempotency-Key header."
    )
    subject: str | None = None
    concurrency_key: str | None = None
    priority: int | None = None
    delay: float | None = Field(None, description="Seconds to wait before the task starts.")
    deadline: float | None = Field(
        None, description="Fail the task if it has not ended this many seconds after its due start."
    )
    traceparent: str | None = Field(
        None, description="The W3C trace context. You can also send it as the traceparent header."
    )


class TaskQuery(PageQuery, TaskFilter):
    pass


class WaitQuery(RequestModel):
    wait: float = Field(
        0, description=f"Seconds to wait for a change, up to {limits.WAIT_SECONDS}."
    )


class EventQuery(WaitQuery):
    after: str = Field("", description="The `next` value of the previous response.")
    status: str = Field("", description="The `status` value of the previous response.")


class RunQuery(RequestModel):
    run: int | None = Field(
        None, description="For a task that has continued as new: this run, and not the latest."
    )


class StepQuery(RequestModel):
    path: str


class PlanBody(RequestModel):
    action: str = Field(
        "resume", description="One of resume, rerun, redo, cancel, rollback, rewind and fork."
    )
    steps: list[str] = Field(
        [], description="The steps to rerun, or the one step to rewind to or to fork from."
    )
    repeat_effects: bool = Field(False, description="For a fork: as in the fork's own request.")


class PlannedBody(RequestModel):
    plan: str | None = Field(
        None,
        description="The `version` of the plan that you saw. If the plan has changed since, "
        "nothing is done, and the answer is 409 with what changed.",
    )


class ActionBody(ReasonBody, PlannedBody):
    pass


class ResumeBody(ActionBody):
    rerun: list[str] = Field([], description="Finished steps to run again.")


class FeedbackBody(RequestModel):
    accepted: StrictBool
    score: float | None = None
    comment: str = ""


@route(Tag.TASKS, "GET tasks/")
def list_tasks(actor: Actor, query: TaskQuery) -> task_list.TaskPage:
    """List tasks, newest first."""
    return task_list.list_tasks(actor, **dict(query))


@route(Tag.TASKS, "POST tasks/")
def start_task(actor: Actor, body: StartBody, request: Request) -> Created[TaskSummary]:
    """Start a task. If the key was used before, the existing task is returned with status 200."""
    options = dict(body)
    header = request.headers.get("Idempotency-Key", "").strip('"') or None
    if header and body.key not in (None, header):
        raise InvalidValue("`key` and the Idempotency-Key header differ. Send one of them.")
    options["key"] = header or body.key
    options["traceparent"] = body.traceparent or request.headers.get("traceparent")
    workflow, arguments = options.pop("workflow"), options.pop("input")
    return created_task(actor, *workflow_actions.start_task(actor, workflow, arguments, **options))


def created_task(actor: Actor, task_id: int, is_new: bool = True) -> Created[TaskSummary]:
    """Return the response for a task that was started or forked, with its `Location` header."""
    started = task_list.summarise_started(actor, task_id)
    return Created(started, is_new, {"Location": f"/api/v1/tasks/{task_id}/"})


@route(Tag.TASKS, "GET tasks/<task_id>/", name="api-task")
def show_task(actor: Actor, task_id: str, query: RunQuery) -> task_detail.TaskDetail:
    """Get a task, with its steps and its last 200 failures. An output over 64 KiB is left out."""
    return task_detail.show_run(actor, task_id, query.run)


@route(Tag.TASKS, "GET tasks/<task_id>/result/")
def await_result(actor: Actor, task_id: str, query: WaitQuery) -> task_events.TaskResult:
    """Get a task's status and output. Wait up to `wait` seconds for it to end or be held."""
    return task_events.await_result(actor, task_id, query.wait)


@route(Tag.TASKS, "GET tasks/<task_id>/events/", name="api-events")
def list_events(actor: Actor, task_id: str, query: EventQuery) -> task_events.EventPage:
    """List the events that a task has emitted, oldest first."""
    return task_events.list_events(actor, task_id, **dict(query))


@route(Tag.TASKS, "GET tasks/<task_id>/step/", name="api-step")
def show_step(actor: Actor, task_id: str, query: StepQuery) -> task_detail.StepDetail:
    """Get a step's last 20 revisions, with their full inputs and outputs."""
    return task_detail.show_step(actor, task_id, query.path)


@route(Tag.TASKS, "GET tasks/<task_id>/graph/")
def show_graph(actor: Actor, task_id: str) -> task_graph.Graph:
    """Get a task's data flow graph, which shows whose output each step used."""
    return task_graph.show_graph(actor, task_id)


@route(Tag.TASKS, "GET tasks/<task_id>/signatures/")
def verify_task(actor: Actor, task_id: str) -> verification.Verification:
    """Verify the signatures of a task's checkpoints and side effects."""
    return verification.verify_checkpoints(actor, task_id)


@route(Tag.TASKS, "POST tasks/<task_id>/plan/", role=Role.VIEWER)
def plan_action(actor: Actor, task_id: str, body: PlanBody) -> Plan:
    """Get the plan of an action: the steps, tasks and side effects that it would touch."""
    return previews.preview(actor, task_id, **dict(body))


@route(Tag.TASKS, "POST tasks/<task_id>/resume/")
def resume_task(actor: Actor, task_id: str, body: ResumeBody) -> TaskSummary:
    """Resume a failed or held task from its checkpoints."""
    task_actions.resume_task(actor, task_id, body.reason, body.rerun, plan_version=body.plan)
    return task_list.summarise_task(actor, task_id, latest_run=True)


@route(Tag.TASKS, "POST tasks/<task_id>/pause/")
def pause_task(actor: Actor, task_id: str, body: ReasonBody) -> TaskSummary:
    """Hold a task after its running steps have finished."""
    task_actions.pause_task(actor, task_id, body.reason)
    return task_list.summarise_task(actor, task_id, latest_run=True)


@route(Tag.TASKS, "POST tasks/<task_id>/cancel/")
def cancel_task(actor: Actor, task_id: str, body: ActionBody) -> TaskSummary:
    """Cancel a task and its child tasks. This cannot be undone."""
    task_actions.cancel_task(actor, task_id, body.reason, plan_version=body.plan)
    return task_list.summarise_task(actor, task_id, latest_run=True)


@route(Tag.TASKS, "POST tasks/<task_id>/rollback/")
def roll_back_task(actor: Actor, task_id: str, body: ActionBody) -> TaskSummary:
    """Undo the side effects of a failed or cancelled task."""
    task_actions.roll_back_task(actor, task_id, body.reason, plan_version=body.plan)
    return task_list.summarise_task(actor, task_id, latest_run=True)


@route(Tag.TASKS, "POST tasks/<task_id>/redo/")
def redo_task(actor: Actor, task_id: str, body: ActionBody) -> TaskSummary:
    """Run the steps of a degraded task that used a fallback again, at full quality."""
    redo_degraded.redo_task(actor, task_id, body.reason, plan_version=body.plan)
    return task_list.summarise_task(actor, task_id, latest_run=True)


@route(Tag.TASKS, "POST tasks/<task_id>/feedback/")
def give_feedback(actor: Actor, task_id: str, body: FeedbackBody) -> FeedbackBody:
    """Record whether a task's result is accepted or rejected."""
    feedback.give_feedback(actor, task_id, **dict(body))
    return body
