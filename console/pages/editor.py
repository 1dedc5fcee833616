"""The checkpoint editor's page."""

import json
from typing import Any, NamedTuple, cast

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from django.http import HttpResponse, QueryDict
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, form_to_show, page_path, reason
from console.pages.schema_forms import LARGEST_BYTES, Draft
from console.pages.shell import page
from console.pages.tasks import TaskForm
from resilience.errors import InvalidValue, StaleRevision
from resilience.json_diff import ABSENT, differences
from resilience.monitoring import task_list
from resilience.repair import editing
from resilience.repair.edit_merging import merge_edit
from resilience.repair.edit_validation import WHOLE_OUTPUT
from resilience.repair.editing import OpenedCheckpoint, Then
from resilience.repair.plans import PlanChanged
from resilience.repair.second_approver import list_proposals
from resilience.statuses import ENDED, MOVING
from resilience.validation import parse_id

_CORRECT_THE_FIELDS = "The edit is not saved. Correct the marked fields."


class _Editing(NamedTuple):
    """A step's checkpoint, and what an operator has made of it so far."""

    opened: OpenedCheckpoint
    # The earlier revision that the page starts from, if any, and the value that it starts with.
    restores: int | None
    start: Any
    draft: Draft
    # The revision that the draft is based on.
    seen: int


class EditForm(TaskForm):
    """The form that saves an edit of the page's step. A `Draft` shows and reads the value."""

    reason = reason()
    reason.widget.attrs |= {
        "aria-required": "true",
        "placeholder": "Saved and signed with the revision",
    }
    keep_parent = forms.BooleanField(
        label="Leave the parent with the result that it has already read", required=False
    )

    @property
    def is_only_shown(self) -> bool:
        return super().is_only_shown or "checking" in self.data or self.pressed not in list(Then)

    def read(self, task_id: str) -> _Editing:
        """Open the step as it is now, and apply what was typed."""
        query, data = self.request.GET, cast(QueryDict, self.data)
        opened = editing.open_checkpoint(self.actor, task_id, query.get("step", ""))
        restores, start = None, opened.value
        if "restore" in query:
            restores = parse_id("revision", query["restore"])
            start = editing.earlier_output(self.actor, task_id, opened.path, restores)
        if start is not ABSENT and len(json.dumps(start, ensure_ascii=False)) > LARGEST_BYTES:
            raise InvalidValue(
                f"`{opened.path}` is over {LARGEST_BYTES // 2**20} MiB, too large for a browser. "
                "Edit it with `resilience edit`, or through the API."
            )
        draft = Draft(opened.schema, start, obeys_marks=True).posted(data)
        seen = parse_id("revision", data.get("revision", opened.revision))
        return _Editing(opened, restores, start, draft, seen)

    def apply(self) -> Done | None:
        task = self.cleaned_data["task"]
        edit = self.read(task)
        if not edit.draft.is_readable:
            raise InvalidValue(_CORRECT_THE_FIELDS)
        try:
            saved = self._save(task, edit)
        except StaleRevision:
            # The page merges the draft with the newer revision.
            return None
        path = edit.opened.path
        url = reverse("task", args=[task], query={"step": path})
        if saved.proposal:
            return Done("The edit waits in the inbox for a second person.", url)
        return Done(f"Revision {saved.revision} of `{path}` is saved.", url)

    def refuse(self, error: Exception) -> None:
        if isinstance(error, PlanChanged):
            cast(QueryDict, self.data).pop("plan")
        super().refuse(error)

    def mark_problems(self, draft: Draft, problems: list[editing.FieldProblem]) -> None:
        """Show the value's errors at their fields, in place of a refusal that repeats them."""
        draft.note_problems((one.field, one.message) for one in problems)
        if problems and not self.is_only_shown:
            self.errors.pop(NON_FIELD_ERRORS, None)
            self.add_error(None, _CORRECT_THE_FIELDS)

    def typed_text(self) -> list[tuple[str, str]]:
        typed = [("Value", text) for name, text in self.data.items() if name.startswith("field-")]
        return [*typed, *super().typed_text()]

    def _save(self, task: str, edit: _Editing) -> editing.EditResult:
        opened, value, why = edit.opened, edit.draft.value, self.cleaned_data["reason"]
        options: dict[str, Any] = {
            "then": self.pressed,
            "plan_version": self.shown_plan,
            "keep_parent": self.cleaned_data["keep_parent"],
        }
        if edit.restores is not None and not any(differences(edit.start, value)):
            return editing.restore_revision(
                self.actor, task, opened.path, edit.restores, why, latest=edit.seen, **options
            )
        is_latest = opened.state == "done" and edit.seen == opened.revision
        if is_latest and not any(differences(opened.value, value)):
            raise InvalidValue("Nothing has changed.")
        return editing.edit_checkpoint(
            self.actor, task, opened.path, {WHOLE_OUTPUT: value}, why, revision=edit.seen, **options
        )


@require_safe
def editor_page(request: SignedRequest, task_id: str) -> HttpResponse:
    """Show the editor for a step's output, with a preview of the edit."""
    actor = request.actor
    task = task_list.summarise_task(actor, task_id)
    form = cast(EditForm, form_to_show(request, "EditForm", task))
    opened, restores, _, draft, seen = form.read(task_id)
    # The plan that the operator has read. It is replaced only when the page says that it changed.
    plan_version, merged = form.shown_plan, None
    # Text that cannot be parsed is tied to its place, and a merge may move the items of a list.
    if seen != opened.revision and draft.is_readable:
        merged, seen = merge_edit(actor, task_id, opened.path, draft.value, seen), opened.revision
        draft.take_merged(merged.value, merged.conflicts)
        plan_version = None
    preview = editing.preview_edit(actor, task_id, opened.path, {WHOLE_OUTPUT: draft.value})
    if form.is_bound:
        form.mark_problems(draft, preview.problems)
    proposals = list_proposals(actor, task=task_id).results
    context = {
        "task": task,
        "opened": opened,
        "draft": draft,
        "root": draft.form(),
        "preview": preview,
        "seen": seen,
        "plan_version": plan_version or preview.plan.version,
        "keep_parent": form["keep_parent"].value(),
        "merged": merged,
        "waiting": [one for one in proposals if one.path == opened.path and not one.is_outdated],
        "restores": restores,
        "is_moving": task.status in MOVING,
        "has_ended": task.status in ENDED,
    }
    if "checking" in form.data:
        return render(request, "editor/checked.html", context)
    return page(request, "tasks", "editor/edit.html", **context)


urlpatterns = [
    page_path("tasks/<task_id>/edit/", editor_page, name="edit"),
]
