"""The task list, the task page, and the actions on one task."""

import contextlib
from typing import Any, ClassVar

from django.contrib import messages
from django.forms import FloatField
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.page_refresh import shared_read
from console.pages import forms
from console.pages.forms import Done, OperatorForm, hidden, page_path
from console.pages.inbox import inbox_cards
from console.pages.shell import page
from console.pages.task_diagrams import GraphLayout, Waterfall
from resilience import step_paths
from resilience.access.actors import Role
from resilience.archive import lifecycle, verification
from resilience.errors import NotFound, Restoring
from resilience.monitoring import feedback, task_detail, task_events, task_files, task_graph
from resilience.monitoring.query_parameters import TaskFilter
from resilience.monitoring.task_list import (
    TaskSummary,
    count_by_status,
    find_run,
    list_tasks,
    summarise_task,
)
from resilience.repair import previews, task_actions
from resilience.repair.edit_validation import EDITABLE_KINDS
from resilience.repair.inbox import list_inbox
from resilience.repair.plans import Plan
from resilience.repair.second_approver import list_proposals
from resilience.statuses import MOVING, Status
from resilience.time_windows import WINDOWS
from resilience.validation import check_choice
from resilience.workflows import workflow_actions

_RESTORING_REFRESH_SECONDS = 10
# A larger task's signatures are checked when someone asks.
_VERIFIED_STEPS, _VERIFIED_BYTES = 100, 2**20
_EVENTS_SHOWN = 8


class TaskForm(OperatorForm):
    """The base of the forms about one task."""

    identified_by: ClassVar[tuple[str, ...]] = ("task",)
    task = hidden()

    @classmethod
    def initial_for(cls, subject: TaskSummary) -> dict[str, Any]:
        return {"task": subject.id}


class ResumeForm(TaskForm):
    """The button that resumes a task whose plan neither undoes nor repeats a side effect."""

    def apply(self) -> Done:
        task = self.cleaned_data["task"]
        try:
            task_actions.resume_task(self.actor, task, plan_version=self.shown_plan)
        except Restoring as restoring:
            if self.shown_plan is not None:
                raise
            return Done(str(restoring))
        return Done(f"Task {task} is resumed.")


class PauseForm(TaskForm):
    """The button that pauses a task."""

    def apply(self) -> Done:
        task_actions.pause_task(self.actor, self.cleaned_data["task"])
        return Done(f"Task {self.cleaned_data['task']} is paused. Its running steps finish first.")


class FeedbackForm(TaskForm):
    """The form that accepts or rejects a task's result."""

    score = FloatField(label="Score", required=False)
    comment = forms.reason(label="Comment")

    def apply(self) -> Done:
        given = self.cleaned_data
        verdict = check_choice("verdict", self.pressed, ("accepted", "rejected"))
        feedback.give_feedback(
            self.actor, given["task"], verdict == "accepted", given["score"], given["comment"]
        )
        return Done(f"You have {verdict} the result of task {given['task']}.")


@require_safe
def task_list(request: SignedRequest) -> HttpResponse:
    actor, filters = request.actor, forms.filters_in(request, TaskFilter.model_fields)
    before = request.GET.get("before", "")
    counts, listed = shared_read(
        request,
        lambda: (
            count_by_status(actor, **filters),
            list_tasks(actor, before=before, limit=50, **filters),
        ),
    )
    return page(
        request,
        "tasks",
        "tasks/list.html",
        page=listed,
        counts=counts,
        matching=counts.get(filters.get("status", ""), sum(counts.values())),
        workflows=workflow_actions.workflow_names(actor),
        filters=filters,
        unlisted={
            k: v for k, v in filters.items() if k not in ("workflow", "search", "since", "degraded")
        },
        windows=WINDOWS,
    )


@require_safe
def task_page(request: SignedRequest, task_id: str) -> HttpResponse:
    """Show a task: its waterfall, graph, selected step, side effects and inbox items."""
    try:
        task = task_detail.show_task(request.actor, task_id, step_outputs=False)
    except Restoring:
        return _restoring(request, task_id)
    chosen = request.GET.get("step", task.step)
    waterfall = Waterfall(
        task, chosen, request.GET.get("page"), request.GET.get("find", ""), "trouble" in request.GET
    )
    detail = None
    if waterfall.chosen or chosen == step_paths.INPUT:
        # A step on its first attempt has stored nothing yet.
        with contextlib.suppress(NotFound):
            detail = task_detail.show_step(request.actor, task.id, chosen)
    items = [] if task.continued else list_inbox(request.actor, task=task.id, limit=5).results
    children = list_tasks(request.actor, parent=task.id, limit=20)
    can_undo = children.results or any(effect.can_be_rolled_back for effect in task.effects)
    is_small = (
        len(task.steps) <= _VERIFIED_STEPS
        and sum(one.size for one in task.steps) <= _VERIFIED_BYTES
    )
    return page(
        request,
        "tasks",
        "tasks/task.html",
        task=task,
        waterfall=waterfall,
        drawing=GraphLayout(task_graph.graph_of(task)),
        detail=detail,
        files=task_files.files_in(
            task.input,
            task.output,
            detail and [[one.input, one.output] for one in detail.revisions],
        ),
        children=children,
        events=task_events.latest_events(request.actor, task.id, _EVENTS_SHOWN),
        signatures=verification.verify_checkpoints(request.actor, task.id) if is_small else None,
        resume_plan=_resume_plan(request, task),
        may_change=request.actor.may(Role.OPERATOR) and not task.continued,
        whole_url=reverse("api-task", args=[task.id]) + f"?run={task.run}" * task.continued,
        is_moving=task.status in MOVING,
        cards=inbox_cards(request, items),
        proposals=list_proposals(request.actor, task=task.id, limit=5).results,
        can_roll_back=task.status in (Status.FAILED, Status.CANCELLED) and can_undo,
        editable_kinds=EDITABLE_KINDS,
    )


def _resume_plan(request: SignedRequest, task: task_detail.TaskDetail) -> Plan | None:
    """Return the plan of a resume, if the operator can resume the task."""
    if task.status in (Status.FAILED, Status.HELD) and request.actor.may(Role.OPERATOR):
        # A relative may be in deep storage.
        with contextlib.suppress(Restoring):
            return previews.preview(request.actor, task.id, "resume")
    return None


def _restoring(request: SignedRequest, task_id: str) -> HttpResponse:
    """Show the page of a task that is being restored from deep storage. It reloads itself."""
    task, is_resumed = summarise_task(request.actor, task_id), lifecycle.will_resume(task_id)
    response = page(request, "tasks", "tasks/restoring.html", task=task, is_resumed=is_resumed)
    response["Refresh"] = str(_RESTORING_REFRESH_SECONDS)
    return response


@require_safe
def latest_run(request: SignedRequest, task_id: str) -> HttpResponse:
    """Go to the page of the run that is the task's latest by now."""
    return redirect("task", find_run(request.actor, task_id).pk)


@require_safe
def verify_task(request: SignedRequest, task_id: str) -> HttpResponse:
    """Verify a task's signatures, and show the result on the task page."""
    result = verification.verify_checkpoints(request.actor, task_id)
    for fault in result.faults[:10]:
        what = f"`{fault.path}`" if fault.path else "The task"
        messages.error(request, f"{what} cannot be trusted: {fault.problem}.")
    if not result.faults:
        messages.success(
            request, f"All {result.checked + result.effects_checked:,} signatures are valid."
        )
    return redirect("task", task_id)


urlpatterns = [
    page_path("tasks/", task_list, name="tasks"),
    page_path("tasks/<task_id>/", task_page, name="task"),
    page_path("tasks/<task_id>/latest/", latest_run, name="latest-run"),
    page_path("tasks/<task_id>/verify/", verify_task, name="verify"),
]
