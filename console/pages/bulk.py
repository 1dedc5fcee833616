"""Bulk jobs: the dry run, the progress of one, and their list."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.monitoring import task_list
from resilience.monitoring.filters import TaskFilter
from resilience.repair import bulk_actions, bulk_jobs
from resilience.repair.bulk_actions import ACTIONS


@require_safe
def job_list(request: SignedRequest) -> HttpResponse:
    return page(
        request,
        "jobs",
        "bulk/list.html",
        page=bulk_jobs.list_jobs(request.actor, before=request.GET.get("before", "")),
    )


@forms.reads_or_posts
def new_job(request: SignedRequest) -> HttpResponse:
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
                pace=bulk_jobs.USUAL_PACE if pace is None else pace,
                up_to=form.get("up_to", ""),
            )
            return redirect("job", job)
    trial = bulk_actions.dry_run(actor, action, filters)
    return page(
        request,
        "jobs",
        "bulk/new.html",
        trial=trial,
        action=ACTIONS[trial.action],
        actions={
            name: one for name, one in ACTIONS.items() if name != "rerun" or "agent" in filters
        },
        filters=filters,
        pace=form.get("pace", f"{bulk_jobs.USUAL_PACE:g}"),
        reason=form.get("reason", ""),
    )


@require_safe
def job_page(request: SignedRequest, job_id: str) -> HttpResponse:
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
def stop(request: SignedRequest, job_id: str) -> HttpResponse:
    bulk_jobs.stop_job(request.actor, job_id)
    return redirect("job", job_id)
