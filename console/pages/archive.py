"""The pages for storage tiers, checkpoint search and erasures."""

from typing import Any, cast

from django import forms
from django.http import HttpResponse, QueryDict
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, filters_in, hidden, page_path, reason
from console.pages.shell import page
from resilience import limits
from resilience.archive import checkpoint_search, signing_keys, storage_settings
from resilience.archive.erasure import requests
from resilience.archive.erasure.extent import Extent
from resilience.archive.erasure.final_deletion import Deletion, Unconfirmed
from resilience.archive.tier_ages import COLD_CLASSES, Lifecycle
from resilience.errors import Conflict, Forbidden, InvalidValue, NotFound
from resilience.monitoring.query_parameters import CheckpointFilter
from resilience.validation import parse_duration, write_duration

_AGES = ("hot_seconds", "warm_after_seconds", "cold_after_seconds")


class _AgeField(forms.CharField):
    """A field for a duration such as `12h`. Its cleaned value is a number of seconds."""

    def clean(self, value: Any) -> float:
        try:
            return parse_duration(super().clean(value))
        except InvalidValue as error:
            raise forms.ValidationError(str(error)) from None


class LifecycleForm(OperatorForm):
    """The form for the storage settings. It asks before it saves a limit that deletes tasks."""

    based_on = hidden()
    hot_seconds = _AgeField(label="Keep hot for")
    warm_after_seconds = _AgeField(label="Warm after")
    cold_after_seconds = _AgeField(label="Cold after")
    cold_class = forms.ChoiceField(choices=[(one, one) for one in COLD_CLASSES], required=False)
    keep = forms.ChoiceField(
        label="Final deletion",
        required=False,
        choices=[
            ("", "Off: keep every task"),
            ("keep_days", "Keep this many days"),
            ("keep_tasks", "Keep this many tasks"),
        ],
    )
    count = forms.IntegerField(label="How many", required=False, min_value=1)
    reason = reason()
    confirm_tasks = forms.IntegerField(required=False, widget=forms.HiddenInput)
    counted_at = forms.DateTimeField(required=False, widget=forms.HiddenInput)

    # What the new limit would delete, while the form waits for a confirmation.
    deletion: Deletion | None = None

    @classmethod
    def initial_for(cls, subject: Lifecycle) -> dict[str, Any]:
        return {
            "based_on": subject.version,
            **{name: write_duration(getattr(subject, name)) for name in _AGES},
            "cold_class": subject.cold_class,
            "keep": "keep_days"
            if subject.keep_days
            else "keep_tasks"
            if subject.keep_tasks
            else "",
            "count": subject.keep_days or subject.keep_tasks,
        }

    def clean_count(self) -> int | None:
        count: int | None = self.cleaned_data["count"]
        try:
            Lifecycle(**self._limit()).checked()
        except InvalidValue as error:
            raise forms.ValidationError(str(error)) from None
        return count

    def apply(self) -> Done | None:
        given = self.cleaned_data
        options = {name: given[name] for name in ("reason", "based_on", *_AGES)} | self._limit()
        if given["cold_class"]:
            options["cold_class"] = given["cold_class"]
        if self.pressed == "delete":
            options.update(
                confirm_tasks=given["confirm_tasks"] or 0, counted_at=given["counted_at"]
            )
        try:
            saved = storage_settings.set_lifecycle(self.actor, **options)
        except Unconfirmed as question:
            self.deletion, data = question.deletion, cast(QueryDict, self.data)
            data["confirm_tasks"] = str(self.deletion.tasks)
            data["counted_at"] = self.deletion.counted_at.isoformat()
            return None
        return Done(f"The storage settings are saved: {saved.in_words}.")

    def _limit(self) -> dict[str, Any]:
        limit: dict[str, Any] = {"keep_days": None, "keep_tasks": None}
        if chosen := self.cleaned_data.get("keep"):
            limit[chosen] = self.cleaned_data["count"] or 0
        return limit


class RunLifecycleForm(OperatorForm):
    """The button that starts a lifecycle run."""

    def apply(self) -> Done:
        storage_settings.ask_for_run(self.actor)
        return Done("The lifecycle starts in a moment.")


class RestoreFilesForm(OperatorForm):
    """The button that restores from deep storage the files that the page's search needs."""

    def apply(self) -> Done:
        filters = filters_in(self.request, CheckpointFilter.model_fields)
        count = checkpoint_search.restore_for_search(self.actor, **filters)
        files = "file is" if count == 1 else "files are"
        return Done(f"{count:,} {files} being restored. Search again in some hours.")


class ErasureForm(OperatorForm):
    """The form that previews an erasure, and then erases what the preview showed.

    The subject is posted, so that it never appears in a URL, and so in a log.
    """

    subject = forms.CharField(
        required=False,
        max_length=limits.KEY_LENGTH,
        widget=forms.TextInput({"autocomplete": "off"}),
    )
    task = forms.CharField(
        label="Or a task's id", required=False, widget=forms.TextInput({"inputmode": "numeric"})
    )
    reason = reason()
    plan_version = hidden(required=False)

    # The plan, once there is one to show.
    extent: Extent | None = None

    def __init__(self, request: SignedRequest, **options: Any) -> None:
        super().__init__(request, **options)
        self.fields["reason"].help_text = "For example, a ticket number. The receipt keeps it."
        if task := self.initial.get("task"):
            self.extent = requests.preview_erasure(self.actor, task=task)
            self.initial["plan_version"] = self.extent.version

    @classmethod
    def initial_for(cls, subject: str) -> dict[str, Any]:
        return {"task": subject}

    def apply(self) -> Done | None:
        if self.pressed != "erase":
            self._preview()
            return None
        try:
            receipt = requests.erase(
                self.actor, **self.cleaned_data, seconds=requests.REQUEST_SECONDS
            )
        except Conflict:
            self._preview()
            raise
        state = "is done" if receipt.ended_at else "has started, and continues by itself"
        return Done(f"Erasure {receipt.id} {state}.", reverse("erasure", args=[receipt.id]))

    def refuse(self, error: Exception) -> None:
        if isinstance(error, NotFound):
            self.add_error("task", str(error))
        else:
            super().refuse(error)

    def _preview(self) -> None:
        target = {name: self.cleaned_data[name] for name in ("subject", "task")}
        self.extent = requests.preview_erasure(self.actor, **target)
        cast(QueryDict, self.data)["plan_version"] = self.extent.version


@require_safe
def storage_page(request: SignedRequest) -> HttpResponse:
    """Show the storage tiers, their settings and the public keys."""
    storage = storage_settings.show_storage(request.actor)
    keys = signing_keys.list_keys(request.actor)
    return page(request, "storage", "storage/tiers.html", storage=storage, keys=keys)


@require_safe
def checkpoint_list(request: SignedRequest) -> HttpResponse:
    """Show a checkpoint search."""
    filters = filters_in(request, CheckpointFilter.model_fields)
    found, refusal = None, ""
    try:
        found = checkpoint_search.list_checkpoints(
            request.actor, before=request.GET.get("before", ""), limit=50, **filters
        )
    except (InvalidValue, Forbidden, NotFound) as error:
        refusal = str(error)
    return page(
        request,
        "checkpoints",
        "storage/checkpoints.html",
        page=found,
        filters=filters,
        refusal=refusal,
    )


@require_safe
def erasure_list(request: SignedRequest) -> HttpResponse:
    """Show past erasures, and the form for a new one. `?task=ID` previews that task's erasure."""
    listed = requests.list_erasures(request.actor, before=request.GET.get("before", ""), limit=25)
    task = request.GET.get("task", "")
    return page(request, "storage", "storage/erasures.html", page=listed, task=task)


@require_safe
def erasure_page(request: SignedRequest, erasure_id: str) -> HttpResponse:
    """Show an erasure's receipt."""
    receipt = requests.show_erasure(request.actor, erasure_id)
    return page(request, "storage", "storage/receipt.html", receipt=receipt)


urlpatterns = [
    page_path("checkpoints/", checkpoint_list, name="checkpoints"),
    page_path("storage/", storage_page, name="storage"),
    page_path("erasures/", erasure_list, name="erasures"),
    page_path("erasures/<erasure_id>/", erasure_page, name="erasure"),
]
