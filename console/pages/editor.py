"""The checkpoint editor's page."""

import json
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from console.pages.schema_forms import LARGEST_BYTES, Draft
from console.pages.shell import page
from resilience.errors import Conflict, InvalidValue
from resilience.json_diff import ABSENT, differences
from resilience.monitoring import task_list
from resilience.repair import editing
from resilience.repair.edit_merging import merge_edit
from resilience.repair.edit_validation import WHOLE_OUTPUT
from resilience.repair.editing import OpenedCheckpoint
from resilience.repair.plans import PlanChanged
from resilience.repair.second_approver import list_proposals
from resilience.statuses import ENDED, MOVING
from resilience.validation import parse_id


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
    draft = Draft(opened.schema, start, obeys_marks=True).posted(form)
    seen = parse_id("revision", form.get("revision", opened.revision))
    is_saving = "then" in form and "refill" not in form
    # The plan that the operator has read. It is replaced only when the page says that it changed.
    plan_version = form.get("plan")
    refusal, reason_error, merged = "", "", None
    if is_saving and draft.is_readable and seen == opened.revision:
        is_restore = restores is not None and not any(differences(start, draft.value))
        try:
            return _save_edit(request, task_id, opened, draft, restores if is_restore else None)
        except (Conflict, InvalidValue) as error:
            opened = editing.open_checkpoint(actor, task_id, opened.path)
            if isinstance(error, PlanChanged):
                plan_version = None
            if getattr(error, "field", "") == "reason":
                reason_error = str(error)
            elif seen == opened.revision:
                refusal = str(error)
    # Text that cannot be parsed is tied to its place, and a merge may move the items of a list.
    if seen != opened.revision and draft.is_readable:
        merged, seen = merge_edit(actor, task_id, opened.path, draft.value, seen), opened.revision
        draft.take_merged(merged.value, merged.conflicts)
        plan_version = None
    preview = editing.preview_edit(actor, task_id, opened.path, {WHOLE_OUTPUT: draft.value})
    if request.method == "POST":
        draft.note_problems((one.field, one.message) for one in preview.problems)
    if is_saving and (preview.problems or not draft.is_readable):
        refusal = "The edit is not saved. Correct the marked fields."
    proposals = list_proposals(actor, task=task_id).results
    task = task_list.summarise_task(actor, task_id)
    context = {
        "task": task,
        "opened": opened,
        "draft": draft,
        "root": draft.form(),
        "preview": preview,
        "seen": seen,
        "plan_version": plan_version or preview.plan.version,
        "keep_parent": "keep_parent" in form,
        "merged": merged,
        "waiting": [one for one in proposals if one.path == opened.path and not one.is_outdated],
        "refusal": refusal,
        "restores": restores,
        "reason": form.get("reason", ""),
        "reason_error": reason_error,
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
    options: dict[str, Any] = {
        "then": then,
        "plan_version": request.POST.get("plan"),
        "keep_parent": "keep_parent" in request.POST,
    }
    if restores is not None:
        saved = editing.restore_revision(
            actor, task_id, path, restores, reason, latest=opened.revision, **options
        )
    elif opened.state == "done" and not any(differences(opened.value, draft.value)):
        raise InvalidValue("Nothing has changed.")
    else:
        changes = {WHOLE_OUTPUT: draft.value}
        saved = editing.edit_checkpoint(
            actor, task_id, path, changes, reason, revision=opened.revision, **options
        )
    if saved.proposal:
        messages.info(request, "The edit waits in the inbox for a second person.")
    else:
        messages.success(request, f"Revision {saved.revision} of `{path}` is saved.")
    return redirect(reverse("task", args=[task_id], query={"step": path}))


urlpatterns = [
    page_path("tasks/<task_id>/edit/", edit_checkpoint, name="edit"),
]
