"""The pages for workflows and their schedules."""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, cast

from django import forms
from django.http import HttpResponse, QueryDict
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, hidden, page_path, reason
from console.pages.schema_forms import Draft
from console.pages.shell import page
from resilience import limits
from resilience.db.models import Definition
from resilience.errors import InvalidValue, NotFound, StaleRevision
from resilience.hashing import short_digest
from resilience.json_diff import ABSENT, field_of
from resilience.repair.edit_validation import type_problems
from resilience.tasks.cron import zone_names
from resilience.validation import check_choice
from resilience.workflows import schedules, workflow_actions
from resilience.workflows.schedules import ScheduleView
from resilience.workflows.workflow_actions import WorkflowSummary


class _InputForm(OperatorForm):
    """A form that also has the fields of a workflow's input, which a `Draft` shows and reads."""

    identified_by: ClassVar[tuple[str, ...]] = ("workflow",)
    workflow = hidden()

    @classmethod
    def initial_for(cls, subject: Any) -> dict[str, Any]:
        return {"workflow": subject.name}

    @cached_property
    def draft(self) -> Draft:
        draft = Draft(json.loads(self._definition.input_schema), self.initial.get("input", ABSENT))
        return draft.posted(cast(QueryDict, self.data))

    @cached_property
    def _definition(self) -> Definition:
        return workflow_actions.find_workflow(self.actor, self["workflow"].value() or "")

    def is_ready(self) -> bool:
        """Whether the form was sent to be saved. Raise `InvalidValue` if the input is not valid."""
        if self.pressed != "save":
            return False
        problems = type_problems(self._definition, self.draft.value, is_input=True)
        self.draft.note_problems((field_of(place), message) for place, message in problems)
        if problems or not self.draft.is_readable:
            raise InvalidValue("The input is not valid. Correct the marked fields.")
        return True

    def typed_text(self) -> list[tuple[str, str]]:
        with suppress(InvalidValue, NotFound):
            return [("Input", self.draft.document), *super().typed_text()]
        return super().typed_text()


class StartForm(_InputForm):
    """The form that starts a task."""

    subject = forms.CharField(
        required=False, max_length=limits.KEY_LENGTH, help_text="Who or what the task is about."
    )
    key = forms.CharField(
        required=False, max_length=limits.KEY_LENGTH, help_text="The same key gives the same task."
    )
    priority = forms.IntegerField(required=False)
    delay = forms.FloatField(label="Delay in seconds", required=False, min_value=0)

    def apply(self) -> Done | None:
        if not self.is_ready():
            return None
        data = self.cleaned_data
        # If the answer to a start is lost, the same form then finds the same task.
        form_key = self.data.get("form_key")
        own_key = form_key and f"form-{short_digest(form_key, self.draft.value, data)[:12]}"
        task_id, is_new = workflow_actions.start_task(
            self.actor,
            data["workflow"],
            self.draft.value,
            key=data["key"] or own_key or None,
            subject=data["subject"] or None,
            priority=data["priority"],
            delay=data["delay"],
        )
        said = "is started" if is_new else "already has that key, so no new task was started"
        return Done(f"Task {task_id} {said}.", reverse("task", args=[task_id]))


class NewScheduleForm(_InputForm):
    """The form that creates a schedule."""

    name = forms.CharField(max_length=limits.NAME_LENGTH)
    cron = forms.CharField(
        initial="0 9 * * MON-FRI",
        widget=forms.TextInput({"class": "mono"}),
        help_text="The five fields are minute, hour, day, month and weekday.",
    )
    zone = forms.CharField(
        label="Time zone", widget=forms.TextInput({"list": "zones", "data-own-zone": True})
    )
    subject = forms.CharField(required=False, max_length=limits.KEY_LENGTH)
    overlaps = forms.BooleanField(
        label="Start a task even if the previous one has not ended", required=False
    )
    reason = reason(label="Reason (optional)")

    def apply(self) -> Done | None:
        if not self.is_ready():
            return None
        data = self.cleaned_data
        schedules.save_schedule(self.actor, input=self.draft.value, **data, **self._options())
        saved = schedules.show_schedule(self.actor, data["name"])
        is_off = "" if saved.enabled else " It is off."
        return Done(
            f"The schedule `{saved.name}` is saved: {saved.in_words}, in {saved.zone}.{is_off}",
            reverse("workflow", args=[saved.workflow]),
        )

    def _options(self) -> dict[str, Any]:
        return {"must_be_new": True}


class ScheduleForm(NewScheduleForm):
    """The form that changes a schedule."""

    identified_by = ("name",)
    name = hidden()
    based_on = hidden()

    @classmethod
    def initial_for(cls, subject: ScheduleView) -> dict[str, Any]:
        return {**vars(subject), "based_on": subject.version}

    def _options(self) -> dict[str, Any]:
        return {"enabled": schedules.show_schedule(self.actor, self.cleaned_data["name"]).enabled}


class _StateForm(OperatorForm):
    """A button for a workflow or a schedule in one state. In another state it is another form.

    So a button never turns into its opposite while someone is about to press it.
    """

    identified_by = ("name", "based_on")
    name = hidden()
    based_on = hidden()

    def refuse(self, error: Exception) -> None:
        if isinstance(error, StaleRevision):
            # The form is no longer on the page, so it cannot be sent again.
            error.current = ""
        super().refuse(error)


class SwitchScheduleForm(_StateForm):
    """The button that turns a schedule on or off."""

    @classmethod
    def initial_for(cls, subject: ScheduleView) -> dict[str, Any]:
        return {"name": subject.name, "based_on": subject.version}

    def apply(self) -> Done:
        state = check_choice("button", self.pressed, ("on", "off"))
        schedules.switch_schedule(self.actor, enabled=state == "on", **self.cleaned_data)
        return Done(f"The schedule `{self.cleaned_data['name']}` is now {state}.")


class RemoveScheduleForm(SwitchScheduleForm):
    """The button that removes a schedule."""

    def apply(self) -> Done:
        schedules.remove_schedule(self.actor, **self.cleaned_data)
        removed = f"The schedule `{self.cleaned_data['name']}` is removed."
        return Done(f"{removed} The tasks that it started are kept.", reverse("workflows"))


class PauseWorkflowForm(_StateForm):
    """The form that pauses a workflow."""

    reason = reason(label="Reason (optional)")

    @classmethod
    def initial_for(cls, subject: WorkflowSummary) -> dict[str, Any]:
        return {"name": subject.name, "based_on": subject.pause_version}

    def apply(self) -> Done:
        workflow_actions.pause_workflow(self.actor, **self.cleaned_data)
        return Done(f"`{self.cleaned_data['name']}` is paused.")


class ReleaseWorkflowForm(PauseWorkflowForm):
    """The form that ends a workflow's pause."""

    def apply(self) -> Done:
        workflow_actions.release_workflow(self.actor, **self.cleaned_data)
        return Done(f"`{self.cleaned_data['name']}` is released, and its tasks continue.")


@require_safe
def workflow_list(request: SignedRequest) -> HttpResponse:
    listed, timed = (
        workflow_actions.list_workflows(request.actor),
        schedules.list_schedules(request.actor),
    )
    return page(request, "workflows", "workflows/list.html", workflows=listed, schedules=timed)


@require_safe
def workflow_page(request: SignedRequest, name: str) -> HttpResponse:
    """Show a workflow with its schedules, and the forms that start a task and pause it."""
    return page(
        request,
        "workflows",
        "workflows/workflow.html",
        workflow=workflow_actions.show_workflow(request.actor, name),
        schedules=schedules.list_schedules(request.actor, name),
    )


@require_safe
def schedule_page(request: SignedRequest, name: str, schedule_name: str = "") -> HttpResponse:
    """Show the form for a new or existing schedule."""
    workflow = workflow_actions.show_workflow(request.actor, name)
    stored = schedules.show_schedule(request.actor, schedule_name) if schedule_name else None
    if stored and stored.workflow != name:
        raise NotFound(f"`{stored.name}` is a schedule of `{stored.workflow}`.")
    return page(
        request,
        "workflows",
        "workflows/schedule.html",
        workflow=workflow,
        stored=stored,
        zones=zone_names().values(),
    )


urlpatterns = [
    page_path("workflows/", workflow_list, name="workflows"),
    page_path("workflows/<name>/", workflow_page, name="workflow"),
    page_path("workflows/<name>/schedules/", schedule_page, name="new-schedule"),
    page_path("workflows/<name>/schedules/<schedule_name>/", schedule_page, name="schedule"),
]
