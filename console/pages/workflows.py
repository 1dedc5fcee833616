"""The pages for workflows and their schedules."""

import json

from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from console.pages.schema_forms import Draft
from console.pages.shell import page
from resilience.authoring.json_schemas import problems_in
from resilience.errors import NotFound
from resilience.json_diff import ABSENT, field_of
from resilience.tasks.cron import zone_names
from resilience.workflows import schedules, workflow_actions
from resilience.workflows.workflow_actions import WorkflowSummary


@require_safe
def workflow_list(request: SignedRequest) -> HttpResponse:
    listed, timed = (
        workflow_actions.list_workflows(request.actor),
        schedules.list_schedules(request.actor),
    )
    return page(request, "workflows", "workflows/list.html", workflows=listed, schedules=timed)


@forms.reads_or_posts
def workflow_page(request: SignedRequest, name: str) -> HttpResponse:
    """Show a workflow and its schedules, and handle the form that starts a task."""
    actor, form = request.actor, request.POST
    workflow = workflow_actions.show_workflow(actor, name)
    draft = Draft(workflow.input_schema).posted(form)
    if "start" in form and _is_valid(draft, workflow):
        with forms.refusals_as_messages(request):
            task_id, _ = workflow_actions.start_task(
                actor,
                name,
                draft.value,
                key=form.get("key") or form.get("start") or None,
                subject=form.get("subject") or None,
                priority=forms.whole_number(request, "priority"),
                delay=forms.number(request, "delay"),
            )
            return redirect("task", task_id)
    return page(
        request,
        "workflows",
        "workflows/workflow.html",
        workflow=workflow,
        schedules=schedules.list_schedules(actor, name),
        draft=draft,
        root=draft.form(),
        form=form,
        form_key=forms.new_key(),
    )


@require_POST
def change_workflow_or_schedule(request: SignedRequest, name: str) -> HttpResponse:
    """Pause or release a workflow, or turn on, turn off or remove a schedule."""
    actor, form = request.actor, request.POST
    with forms.refusals_as_messages(request):
        if "turn_on" in form or "turn_off" in form:
            schedules.switch_schedule(
                actor, form.get("turn_on") or form.get("turn_off", ""), "turn_on" in form
            )
        elif "remove" in form:
            schedules.remove_schedule(actor, form.get("remove", ""))
        else:
            change = (
                workflow_actions.pause_workflow
                if "pause" in form
                else workflow_actions.release_workflow
            )
            change(actor, name, form.get("reason", ""))
    return forms.back(request, "workflows")


@forms.reads_or_posts
def schedule_page(request: SignedRequest, name: str, schedule_name: str = "") -> HttpResponse:
    """Show the form for a new or existing schedule, and save it."""
    actor, form = request.actor, request.POST
    workflow = workflow_actions.show_workflow(actor, name)
    stored = schedules.show_schedule(actor, schedule_name) if schedule_name else None
    if stored and stored.workflow != name:
        raise NotFound(f"`{stored.name}` is a schedule of `{stored.workflow}`.")
    draft = Draft(workflow.input_schema, stored.input if stored else ABSENT).posted(form)
    if "save" in form and _is_valid(draft, workflow):
        with forms.refusals_as_messages(request):
            schedules.save_schedule(
                actor,
                schedule_name or form.get("name", "").strip(),
                workflow=name,
                cron=form.get("cron", ""),
                zone=form.get("zone", ""),
                input=draft.value,
                subject=form.get("subject"),
                overlaps="overlaps" in form,
                enabled=stored is None or stored.enabled,
                reason=form.get("reason", ""),
                must_be_new=stored is None,
            )
            return redirect("workflow", name)
    return page(
        request,
        "workflows",
        "workflows/schedule.html",
        workflow=workflow,
        stored=stored,
        form=form or stored or {"cron": "0 9 * * MON-FRI"},
        zones=zone_names().values(),
        draft=draft,
        root=draft.form(),
    )


def _is_valid(draft: Draft, workflow: WorkflowSummary) -> bool:
    """Whether the draft is a valid input for the workflow. Any errors are added to the draft."""
    problems = problems_in(json.dumps(workflow.input_schema), draft.value, "The input")
    draft.note_problems((field_of(place), message) for place, message in problems)
    return draft.is_readable and not problems


urlpatterns = [
    page_path("workflows/", workflow_list, name="workflows"),
    page_path("workflows/<name>/", workflow_page, name="workflow"),
    page_path("workflows/<name>/act/", change_workflow_or_schedule, name="workflow-act"),
    page_path("workflows/<name>/schedules/", schedule_page, name="new-schedule"),
    page_path("workflows/<name>/schedules/<schedule_name>/", schedule_page, name="schedule"),
]
