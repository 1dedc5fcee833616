"""The pages for storage tiers, checkpoint search and erasures."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.archive import checkpoint_search, signing_keys, storage_settings
from resilience.archive.erasure import requests
from resilience.archive.erasure.final_deletion import Unconfirmed
from resilience.archive.tier_ages import COLD_CLASSES
from resilience.errors import Forbidden, InvalidValue, NotFound
from resilience.monitoring.query_parameters import CheckpointFilter
from resilience.validation import parse_duration, write_duration

_AGES = ("hot_seconds", "warm_after_seconds", "cold_after_seconds")
_FIELDS = (*_AGES, "cold_class", "keep", "count", "reason")


@forms.reads_or_posts
def storage_page(request: SignedRequest) -> HttpResponse:
    """Show the storage tiers and keys, and handle the form for the storage settings."""
    actor, deletion = request.actor, None
    if request.method == "POST":
        actor.require(Role.ADMIN)
        with forms.refusals_as_messages(request):
            try:
                _apply_storage_form(request)
                return redirect("storage")
            except Unconfirmed as question:
                deletion = question.deletion
    found = storage_settings.show_storage(actor)
    ages = found.lifecycle
    form: dict[str, Any] = {name: write_duration(getattr(ages, name)) for name in _AGES}
    form["keep"] = "days" if ages.keep_days else "tasks" if ages.keep_tasks else ""
    form |= {"count": ages.keep_days or ages.keep_tasks or "", "cold_class": ages.cold_class}
    return page(
        request,
        "storage",
        "storage/tiers.html",
        storage=found,
        form=request.POST if "save" in request.POST else form,
        deletion=deletion,
        unsaved={name: request.POST[name] for name in _FIELDS if name in request.POST},
        classes=COLD_CLASSES,
        keys=signing_keys.list_keys(actor),
    )


def _apply_storage_form(request: SignedRequest) -> None:
    """Save the posted storage settings, or request a lifecycle run."""
    form = request.POST
    if "save" not in form:
        storage_settings.ask_for_run(request.actor)
        messages.success(request, "The lifecycle starts in a moment.")
        return
    changes: dict[str, Any] = {name: parse_duration(form.get(name, "")) for name in _AGES}
    for unit in ("days", "tasks"):
        is_chosen = form.get("keep") == unit
        changes[f"keep_{unit}"] = (forms.whole_number(request, "count") or 0) if is_chosen else None
    changes |= {"cold_class": form["cold_class"]} if "cold_class" in form else {}
    changes["confirm_tasks"] = forms.whole_number(request, "confirm_tasks") or 0
    # Without a valid `counted_at`, the tasks are counted as of now.
    with suppress(ValueError, OverflowError):
        changes["counted_at"] = datetime.fromisoformat(form.get("counted_at", "")).astimezone(UTC)
    storage_settings.set_lifecycle(request.actor, form.get("reason", ""), **changes)
    messages.success(request, "The ages are saved.")


@forms.reads_or_posts
def checkpoint_list(request: SignedRequest) -> HttpResponse:
    """Show a checkpoint search. A POST restores the files that it needs from deep storage."""
    filters = forms.filters_in(request, CheckpointFilter.model_fields)
    if request.method == "POST":
        file_count = checkpoint_search.restore_for_search(request.actor, **filters)
        messages.info(
            request, f"{file_count:,} files are being restored. Search again in some hours."
        )
        return redirect(request.get_full_path())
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


@forms.reads_or_posts
def erasure_list(request: SignedRequest) -> HttpResponse:
    """Show past erasures, and handle the form that previews and starts a new one."""
    actor, form, extent = request.actor, request.POST, None
    actor.require(Role.ADMIN)
    # The subject is posted, so that it never appears in a URL, and so in a log.
    target: dict[str, Any] = {name: form.get(name, "") for name in ("subject", "task")}
    if request.method == "POST":
        try:
            if "erase" in form:
                reason = form.get("reason", "")
                receipt = requests.erase(
                    actor, **target, reason=reason, seconds=requests.REQUEST_SECONDS
                )
                return redirect("erasure", receipt.id)
            extent = requests.preview_erasure(actor, **target)
        except (InvalidValue, NotFound) as error:
            messages.error(request, str(error))
    listed = requests.list_erasures(actor, before=request.GET.get("before", ""), limit=25)
    return page(
        request, "storage", "storage/erasures.html", page=listed, target=target, extent=extent
    )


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
