"""The pages that show the plan of an action on a task and confirm it, and those of bulk jobs."""

from typing import Any, NamedTuple

from django import forms
from django.http import HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, filters_in, hidden, page_path, reason
from console.pages.shell import page
from console.pages.tasks import TaskForm
from resilience import limits
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.monitoring import task_list
from resilience.monitoring.query_parameters import TaskFilter
from resilience.repair import bulk_actions, bulk_jobs, editing, fork, previews, task_actions
from resilience.repair.bulk_actions import ACTIONS
from resilience.repair.redo_degraded import redo_task
from resilience.repair.rewind import rewind_task
from resilience.validation import check_choice


class _Wording(NamedTuple):
    """How the plan page names an action."""

    verb: str
    # Completes "Task 81 ...".
    result: str
    is_final: bool = False


_WORDINGS = {
    "resume": _Wording("Resume", "is resumed"),
    "rerun": _Wording("Rerun", "runs that step again"),
    "redo": _Wording("Redo", "is being redone at full quality"),
    "cancel": _Wording("Cancel", "is cancelled", is_final=True),
    "rollback": _Wording("Roll back", "is being rolled back", is_final=True),
}


class PlanForm(TaskForm):
    """The form that confirms the plan of a resume, rerun, redo, cancel or rollback."""

    reason = reason()

    def apply(self) -> Done:
        task, action = self.cleaned_data["task"], check_choice("action", self.pressed, _WORDINGS)
        given, version = (self.actor, task, self.cleaned_data["reason"]), self.shown_plan
        step = self.request.GET.get("step", "")
        match action:
            case "resume":
                task_actions.resume_task(*given, plan_version=version)
            case "rerun":
                task_actions.resume_task(*given, [step], plan_version=version)
            case "redo":
                redo_task(*given, plan_version=version)
            case "cancel":
                task_actions.cancel_task(*given, plan_version=version)
            case "rollback":
                task_actions.roll_back_task(*given, plan_version=version)
        url = reverse("task", args=[task], query={"step": step} if step else None)
        return Done(f"Task {task} {_WORDINGS[action].result}.", url)


class RunAgainForm(TaskForm):
    """The base of the forms that run a task, or a fork of it, again from the page's step."""

    reason = reason()
    hold = forms.BooleanField(label="Hold it, so that I can edit it first", required=False)

    @property
    def step(self) -> str:
        return self.request.GET.get("step", "")

    def done(self, task_id: str | int, confirmation: str) -> Done:
        """Go to the task. If it is held, go to the editor of the step, if that can be edited."""
        url = reverse("task", args=[task_id])
        if not self.cleaned_data["hold"]:
            return Done(confirmation, url)
        try:
            path = editing.open_checkpoint(self.actor, task_id, self.step).path
        except (Conflict, InvalidValue, NotFound):
            advice = f"`{self.step}` has no output to edit, so choose an earlier step."
            return Done(f"{confirmation} It is held. {advice}", url)
        editor = reverse("edit", args=[task_id], query={"step": path})
        return Done(f"{confirmation} It is held until you save an edit, or resume it.", editor)


class RewindForm(RunAgainForm):
    """The form that confirms the plan of a rewind."""

    def apply(self) -> Done:
        task, why, hold = (self.cleaned_data[name] for name in ("task", "reason", "hold"))
        rewind_task(self.actor, task, self.step, why, hold=hold, plan_version=self.shown_plan)
        return self.done(task, f"Task {task} is rewound.")


class ForkForm(RunAgainForm):
    """The form that confirms the plan of a fork."""

    def apply(self) -> Done:
        task = self.cleaned_data["task"]
        made = fork.fork_task(
            self.actor,
            task,
            self.step,
            self.cleaned_data["reason"],
            repeat_effects=_repeats_effects(self.request),
            hold=self.cleaned_data["hold"],
            plan_version=self.shown_plan,
        )
        return self.done(made, f"Task {made} is a new fork of task {task}.")


class StartJobForm(OperatorForm):
    """The form that confirms the dry run that its page shows."""

    reason = reason(required=True)
    reason.widget.attrs["autofocus"] = True
    pace = forms.FloatField(
        label="Pace",
        help_text="In tasks per second.",
        initial=int(bulk_jobs.DEFAULT_PACE),
        min_value=limits.SLOWEST_PACE,
        max_value=limits.FASTEST_PACE,
    )

    def apply(self) -> Done:
        number = bulk_jobs.start_job(
            self.actor,
            **_job_in(self.request),
            **self.cleaned_data,
            plan_version=self.shown_plan,
        )
        job = bulk_jobs.show_job(self.actor, number)
        confirmation = f"Job {number} has started, for {_tasks(job.total)}."
        if newer := bulk_jobs.count_left_out(self.actor, number):
            confirmation += f" It leaves out {_tasks(newer)} that matched only after the dry run."
        return Done(confirmation, reverse("job", args=[number]))


class StopJobForm(OperatorForm):
    """The button that stops a bulk job."""

    identified_by = ("job",)
    job = hidden()

    @classmethod
    def initial_for(cls, subject: bulk_jobs.Job) -> dict[str, Any]:
        return {"job": subject.id}

    def apply(self) -> Done:
        has_stopped = bulk_jobs.stop_job(self.actor, self.cleaned_data["job"])
        job = bulk_jobs.show_job(self.actor, self.cleaned_data["job"])
        progress = f"It acted on {job.done:,} of {_tasks(job.total)}."
        if has_stopped:
            return Done(f"Job {job.id} is stopped. {progress}")
        if job.stopped_by:
            return Done(f"{job.stopped_by} had already stopped job {job.id}. {progress}")
        return Done(f"Job {job.id} had already finished. {progress}")


def _tasks(count: int) -> str:
    return f"{count:,} task{'s' * (count != 1)}"


def _repeats_effects(request: SignedRequest) -> bool:
    return request.GET.get("effects") == "repeat"


def _job_in(request: SignedRequest) -> dict[str, Any]:
    """Return the action, filters and options of the bulk job that the URL describes."""
    return {
        "action": request.GET.get("action", "resume"),
        "filters": filters_in(request, TaskFilter.model_fields),
        "include_rolled_back": request.GET.get("rolled_back") == "include",
    }


@require_safe
def plan_page(request: SignedRequest, task_id: str) -> HttpResponse:
    """Show the plan of an action on a task."""
    action = check_choice("action", request.GET.get("action", "resume"), _WORDINGS)
    step = request.GET.get("step", "") if action == "rerun" else ""
    return page(
        request,
        "tasks",
        "tasks/plan.html",
        plan=previews.preview(request.actor, task_id, action, [step] if step else []),
        task=task_list.summarise_task(request.actor, task_id, latest_run=not step),
        wording=_WORDINGS[action],
        step=step,
    )


@require_safe
def rewind_page(request: SignedRequest, task_id: str) -> HttpResponse:
    """Show the plans of a rewind to a step, and of a fork from it."""
    actor, step, repeats = request.actor, request.GET.get("step", ""), _repeats_effects(request)
    rewind_plan, fork_plan = previews.preview_rewind_and_fork(
        actor, task_id, step, repeat_effects=repeats
    )
    return page(
        request,
        "tasks",
        "editor/rewind.html",
        rewind=rewind_plan,
        fork=fork_plan,
        task=task_list.summarise_task(actor, task_id),
        step=step,
        repeats=repeats,
    )


@require_safe
def job_list(request: SignedRequest) -> HttpResponse:
    return page(
        request,
        "jobs",
        "bulk/list.html",
        page=bulk_jobs.list_jobs(request.actor, before=request.GET.get("before", "")),
    )


@require_safe
def new_job_page(request: SignedRequest) -> HttpResponse:
    """Show the dry run of a bulk job."""
    wanted = _job_in(request)
    preview, filters = bulk_actions.dry_run(request.actor, **wanted), wanted["filters"]
    return page(
        request,
        "jobs",
        "bulk/new.html",
        trial=preview,
        action=ACTIONS[preview.action],
        actions={
            name: one for name, one in ACTIONS.items() if name != "rerun" or "agent" in filters
        },
        filters=filters,
        includes_rolled_back=wanted["include_rolled_back"],
    )


@require_safe
def job_page(request: SignedRequest, job_id: str) -> HttpResponse:
    """Show a bulk job's progress."""
    job = bulk_jobs.show_job(request.actor, job_id)
    counts = task_list.count_by_status(request.actor, job=job.id)
    left = job.total - job.done - job.skipped
    return page(
        request,
        "jobs",
        "bulk/job.html",
        job=job,
        action=ACTIONS[job.action],
        counts=counts,
        left=left,
        filters_again={**job.filters, "job": job.id},
        seconds_left=left / job.pace,
    )


urlpatterns = [
    page_path("tasks/<task_id>/plan/", plan_page, name="plan"),
    page_path("tasks/<task_id>/rewind/", rewind_page, name="rewind"),
    page_path("bulk/", job_list, name="jobs"),
    page_path("bulk/new/", new_job_page, name="new-job"),
    page_path("bulk/<job_id>/", job_page, name="job"),
]
