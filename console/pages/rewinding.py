"""Rewind a task to a step, or fork it there."""

from django.http import HttpResponse
from django.shortcuts import redirect

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations import forking, rewinding, tasks


@forms.reads_or_posts
def rewind(request: SignedRequest, task_id: str) -> HttpResponse:
    actor, form, step = request.actor, request.POST, request.GET.get("step", "")
    reason, hold = form.get("reason", ""), "hold" in form
    if request.method == "POST":
        with forms.refusals_as_messages(request):
            if "fork" in form:
                repeats, key = form.get("effects") == "repeat", form.get("fork") or None
                made = forking.fork_task(
                    actor, task_id, step, reason, repeat_effects=repeats, hold=hold, key=key
                )
                return redirect("task", made)
            rewinding.rewind_task(actor, task_id, step, reason, hold=hold)
            return redirect("task", task_id)
    reach, task = (
        rewinding.preview_rewind(actor, task_id, step),
        tasks.summarise_task(actor, task_id),
    )
    return page(
        request,
        "tasks",
        "editor/rewind.html",
        task=task,
        step=step,
        reach=reach,
        reason=reason,
        form_key=forms.new_key(),
    )
