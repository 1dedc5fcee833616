"""The pages that rewind or fork a task, and those of bulk jobs."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from console.pages.shell import page
from resilience.monitoring import task_list
from resilience.monitoring.query_parameters import TaskFilter
from resilience.repair import bulk_actions, bulk_jobs, fork
from resilience.repair.bulk_actions import ACTIONS
from resilience.repair.rewind import preview_rewind, rewind_task


@forms.reads_or_posts
def rewind_or_fork_task(request: SignedRequest, task_id: str) -> HttpResponse:
    """Show which steps would run again from a step, and rewind or fork the task."""
    actor, form, step = request.actor, request.POST, request.GET.get("step", "")
    reason, hold = form.get("reason", ""), "hold" in form
    if request.method == "POST":
        with forms.refusals_as_messages(request):
            if "fork" in form:
                repeats, key = form.get("effects") == "repeat", form.get("fork") or None
                made = fork.fork_task(
                    actor, task_id, step, reason, repeat_effects=repeats, hold=hold, key=key
                )
                return redirect("task", made)
            rewind_task(actor, task_id, step, reason, hold=hold)
            return redirect("task", task_id)
    downstream, task = (
        preview_rewind(actor, task_id, step),
        task_list.summarise_task(actor, task_id),
    )
    return page(
        request,
        "tasks",
        "editor/rewind.html",
        task=task,
        step=step,
        reach=downstream,
        reason=reason,
        form_key=forms.new_key(),
    )


@require_safe
def job_list(request: SignedRequest) -> HttpResponse:
    return page(
        request,
        "jobs",
        "bulk/list.html",
        page=bulk_jobs.list_jobs(request.actor, before=request.GET.get("before", "")),
    )


@forms.reads_or_posts
def new_job_page(request: SignedRequest) -> HttpResponse:
    """Show the dry run of a bulk job, and start the job."""
    actor, form = request.actor, request.POST
    action, filters = (
        request.GET.get("action", "resume"),
        forms.filters_in(request, TaskFilter.model_fields),
    )
    if request.method == "POST":
        with forms.refusals_as_messages(request):
            pace = forms.number(request, "pace")
            job = bulk_jobs.start_job(
                actor,
                action,
                filters,
                form.get("reason", ""),
                pace=bulk_jobs.DEFAULT_PACE if pace is None else pace,
                up_to=form.get("up_to", ""),
            )
            return redirect("job", job)
    preview = bulk_actions.dry_run(actor, action, filters)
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
        pace=form.get("pace", f"{bulk_jobs.DEFAULT_PACE:g}"),
        reason=form.get("reason", ""),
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
        seconds_left=left / job.pace,
    )


@require_POST
def stop_job(request: SignedRequest, job_id: str) -> HttpResponse:
    bulk_jobs.stop_job(request.actor, job_id)
    return redirect("job", job_id)


urlpatterns = [
    page_path("tasks/<task_id>/rewind/", rewind_or_fork_task, name="rewind"),
    page_path("bulk/", job_list, name="jobs"),
    page_path("bulk/new/", new_job_page, name="new-job"),
    page_path("bulk/<job_id>/", job_page, name="job"),
    page_path("bulk/<job_id>/stop/", stop_job, name="stop-job"),
]
