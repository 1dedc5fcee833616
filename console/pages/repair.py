"""The pages that repair tasks: the checkpoint editor, rewind and fork, the inbox and bulk jobs."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.schema_forms import LARGEST_BYTES, Draft
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.authoring.json_schemas import parse_json
from resilience.errors import Conflict, InvalidValue, NotFound, StaleRevision
from resilience.json_diff import ABSENT, differences, merge
from resilience.monitoring import task_list
from resilience.monitoring.query_parameters import TaskFilter
from resilience.repair import bulk_actions, bulk_jobs, editing, fork, second_approver
from resilience.repair.bulk_actions import ACTIONS
from resilience.repair.edit_validation import WHOLE_OUTPUT
from resilience.repair.editing import OpenedCheckpoint
from resilience.repair.inbox import NO_VALUE, Item, answer_item, list_inbox
from resilience.repair.rewind import preview_rewind, rewind_task
from resilience.statuses import ENDED, MOVING
from resilience.validation import parse_id

# Each kind's title, and the status whose colour it borrows.
_KINDS = {
    "ask": ("Question", "waiting"),
    "approval": ("Approval", "waiting"),
    "review": ("Review", "waiting"),
    "unknown": ("Unknown outcome", "held"),
    "unreadable": ("Result needed", "held"),
    "bypassed": ("Bypassed effect", "held"),
    "undo_failed": ("Undo failed", "failed"),
    "integrity": ("Records changed", "failed"),
}
_LABELS = {
    "answer": "Answer",
    "approve": "Approve",
    "reject": "Reject",
    "happened": "It happened",
    "did-not-happen": "It did not happen",
    "keep": "Keep it",
    "undo": "Undo it",
    "undone-by-hand": "I undid it myself",
    "accept": "Accept the records as they are",
}
_MOST_BUTTONS = 8


@dataclass(frozen=True)
class Card:
    """An inbox item as it is shown, with its buttons and its answer field."""

    item: Item
    title: str
    tone: str
    may_answer: bool
    # Each button's label, and what it sends: a choice, then perhaps a space and a JSON value.
    buttons: list[tuple[str, str]]
    # Whether the first button is highlighted. A question of fact has no default answer.
    has_lead: bool
    field: str
    field_label: str
    example: str


@forms.reads_or_posts
def edit_checkpoint(request: SignedRequest, task_id: str) -> HttpResponse:
    """Show the editor for a step's output, with a preview of the edit, and save it."""
    actor, form = request.actor, request.POST
    opened = editing.open_checkpoint(actor, task_id, request.GET.get("step", ""))
    restores = parse_id("revision", request.GET["restore"]) if "restore" in request.GET else None
    start = (
        opened.value
        if restores is None
        else editing.earlier_output(actor, task_id, opened.path, restores)
    )
    if start is not ABSENT and len(json.dumps(start, ensure_ascii=False)) > LARGEST_BYTES:
        raise InvalidValue(
            f"`{opened.path}` is over {LARGEST_BYTES // 2**20} MiB, too large for a browser. "
            "Edit it with `resilience edit`, or through the API."
        )
    draft, refusal = Draft(opened.schema, start, obeys_marks=True).posted(form), ""
    seen = parse_id("revision", form.get("revision", opened.revision))
    if "then" in form and draft.is_readable and seen == opened.revision:
        is_restore = restores is not None and not any(differences(start, draft.value))
        try:
            return _save_edit(request, task_id, opened, draft, restores if is_restore else None)
        except StaleRevision:
            opened = editing.open_checkpoint(actor, task_id, opened.path)
        except (Conflict, InvalidValue) as error:
            refusal = str(error)
    theirs = (
        _merge_newer_revision(request, task_id, opened, draft, seen)
        if seen != opened.revision
        else None
    )
    preview = editing.preview_edit(actor, task_id, opened.path, {WHOLE_OUTPUT: draft.value})
    if request.method == "POST":
        draft.note_problems((one.field, one.message) for one in preview.problems)
    if "then" in form and (preview.problems or not draft.is_readable):
        refusal = "The edit is not saved. Correct the marked fields."
    task = task_list.summarise_task(actor, task_id)
    context = {
        "task": task,
        "opened": opened,
        "draft": draft,
        "root": draft.form(),
        "preview": preview,
        "theirs": theirs,
        "refusal": refusal,
        "restores": restores,
        "reason": form.get("reason", ""),
        "is_moving": task.status in MOVING,
        "has_ended": task.status in ENDED,
    }
    if "checking" in form:
        return render(request, "editor/checked.html", context)
    return page(request, "tasks", "editor/edit.html", **context)


def _save_edit(
    request: SignedRequest,
    task_id: str,
    opened: OpenedCheckpoint,
    draft: Draft,
    restores: int | None,
) -> HttpResponse:
    actor, path = request.actor, opened.path
    reason, then = request.POST.get("reason", ""), request.POST.get("then", "")
    if restores is not None:
        saved = editing.restore_revision(
            actor, task_id, path, restores, reason, then=then, latest=opened.revision
        )
    elif opened.state == "done" and not any(differences(opened.value, draft.value)):
        raise InvalidValue("Nothing has changed.")
    else:
        changes = {WHOLE_OUTPUT: draft.value}
        saved = editing.edit_checkpoint(
            actor, task_id, path, changes, reason, then=then, revision=opened.revision
        )
    if saved.proposal:
        messages.info(request, "The edit waits in the inbox for a second person.")
    else:
        messages.success(request, f"Revision {saved.revision} of `{path}` is saved.")
    return redirect(reverse("task", args=[task_id], query={"step": path}))


def _merge_newer_revision(
    request: SignedRequest, task_id: str, opened: OpenedCheckpoint, draft: Draft, seen: int
) -> list[editing.FieldChange]:
    """Merge the draft with a revision that was saved meanwhile. Return that revision's changes."""
    base = ABSENT
    with contextlib.suppress(Conflict, NotFound):
        base = editing.earlier_output(request.actor, task_id, opened.path, seen)
    if opened.value is not ABSENT:
        draft.value = merge(base, draft.value, opened.value)
    return editing.field_changes(base, opened.value)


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
def inbox_page(request: SignedRequest) -> HttpResponse:
    """Show the open inbox items, and the edits that are waiting for a second approver."""
    items = list_inbox(request.actor, after=request.GET.get("after", ""), limit=25)
    edits = second_approver.list_proposals(
        request.actor, before=request.GET.get("before", ""), limit=25
    )
    return page(
        request,
        "inbox",
        "inbox/page.html",
        page=items,
        cards=inbox_cards(request, items.results),
        edits=edits,
    )


@require_POST
def decide_proposal(request: SignedRequest, proposal_id: str) -> HttpResponse:
    """Approve a proposed edit if the form has `approve`, and otherwise reject it."""
    actor, reason = request.actor, request.POST.get("reason", "")
    with forms.refusals_as_messages(request):
        if "approve" not in request.POST:
            second_approver.reject_proposal(actor, proposal_id, reason)
        elif second_approver.approve_proposal(actor, proposal_id, reason).proposal:
            messages.info(request, "Your approval is saved. It now waits for a second person.")
    return forms.back(request, "inbox")


@require_POST
def answer_inbox_item(request: SignedRequest, item_id: str) -> HttpResponse:
    choice, _, preset = request.POST.get("choice", "").partition(" ")
    text, given = request.POST.get("text"), preset or request.POST.get("json", "").strip()
    try:
        value = NO_VALUE
        if choice in ("answer", "happened") and (given or text):
            value = parse_json(given, "The value") if given else text
        answer_item(request.actor, item_id, choice, value, request.POST.get("reason", ""))
    except (Conflict, InvalidValue) as error:
        typed = (
            f" You gave: {(given or text or '')[:2000]}" if (given or text) and not preset else ""
        )
        messages.error(request, f"{error}{typed}")
    return forms.back(request, "inbox")


def inbox_cards(request: SignedRequest, items: list[Item]) -> list[Card]:
    """Return the cards for inbox items, which the inbox and the task page both show."""
    return [_card(item, request.actor.may(Role(item.role))) for item in items]


def _card(item: Item, may_answer: bool) -> Card:
    schema = item.value_schema
    buttons = [(_LABELS[choice], choice) for choice in item.choices]
    field = ""
    if item.kind == "ask" and (options := _options(schema)):
        buttons = [(label, f"answer {json.dumps(value)}") for label, value in options]
    elif schema is not None and schema.get("type") != "null":
        field = "text" if schema.get("type") == "string" else "json"
    label = {"ask": "Answer", "unknown": "Its result, if it happened"}.get(item.kind, "Its result")
    has_lead = "approve" in item.choices or (len(buttons) == 1 and item.kind != "integrity")
    return Card(
        item, *_KINDS[item.kind], may_answer, buttons, has_lead, field, label, _example(schema)
    )


def _options(schema: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return a button's label and value for each possible answer, or none if there are many."""
    if schema.get("type") == "boolean":
        return [("Yes", True), ("No", False)]
    listed = schema.get("enum", ())
    return [(str(value), value) for value in listed] if len(listed) <= _MOST_BUTTONS else []


def _example(schema: dict[str, Any] | None) -> str:
    """Return a hint of the JSON that an answer needs, such as `{"amount": integer}`."""
    if schema and "properties" in schema:
        fields = (f'"{name}": {one.get("type", "…")}' for name, one in schema["properties"].items())
        return f"{{{', '.join(fields)}}}"
    return str((schema or {}).get("type", ""))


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
