"""The checkpoint editor."""

import contextlib
import json

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.schema_forms import LARGEST_BYTES, Draft
from console.pages.shell import page
from console.pages.tasks import to_step
from resilience.errors import Conflict, InvalidValue, NotFound, StaleRevision
from resilience.json_diff import ABSENT, differences, merge
from resilience.monitoring import task_list
from resilience.repair import editing, fork
from resilience.repair.editable import WHOLE_OUTPUT
from resilience.repair.editing import Opened
from resilience.repair.rewind import preview_rewind, rewind_task
from resilience.statuses import ENDED, MOVING
from resilience.validation import parse_id


@forms.reads_or_posts
def edit(request: SignedRequest, task_id: str) -> HttpResponse:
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
            return _save(request, task_id, opened, draft, restores if is_restore else None)
        except StaleRevision:
            opened = editing.open_checkpoint(actor, task_id, opened.path)
        except (Conflict, InvalidValue) as error:
            refusal = str(error)
    theirs = (
        _take_in_theirs(request, task_id, opened, draft, seen) if seen != opened.revision else None
    )
    preview = editing.preview_edit(actor, task_id, opened.path, {WHOLE_OUTPUT: draft.value})
    if request.method == "POST":
        draft.note_problems((one.field, one.message) for one in preview.problems)
    if "then" in form and (preview.problems or not draft.is_readable):
        refusal = "It is not saved. Correct the marked fields."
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


def _save(
    request: SignedRequest, task_id: str, opened: Opened, draft: Draft, restores: int | None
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
    return to_step(task_id, path)


def _take_in_theirs(
    request: SignedRequest, task_id: str, opened: Opened, draft: Draft, seen: int
) -> list[editing.FieldChange]:
    """Put the draft on top of the revision that came in meanwhile. Returns what that changed."""
    base = ABSENT
    with contextlib.suppress(Conflict, NotFound):
        base = editing.earlier_output(request.actor, task_id, opened.path, seen)
    if opened.value is not ABSENT:
        draft.value = merge(base, draft.value, opened.value)
    return editing.field_changes(base, opened.value)


@forms.reads_or_posts
def rewind(request: SignedRequest, task_id: str) -> HttpResponse:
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
    reach, task = (
        preview_rewind(actor, task_id, step),
        task_list.summarise_task(actor, task_id),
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
