"""The storage page."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations.actors import Role
from resilience.operations.storage import keys, tiers
from resilience.operations.storage.deleting import Unconfirmed
from resilience.policy.checks import parse_duration, write_duration
from resilience.policy.storage import COLD_CLASSES

_AGES = ("hot_seconds", "warm_after_seconds", "cold_after_seconds")
_FIELDS = (*_AGES, "cold_class", "keep", "count", "reason")


@forms.reads_or_posts
def storage_page(request: SignedRequest) -> HttpResponse:
    actor, deletion = request.actor, None
    if request.method == "POST":
        actor.require(Role.ADMIN)
        with forms.refusals_as_messages(request):
            try:
                _change(request)
                return redirect("storage")
            except Unconfirmed as question:
                deletion = question.deletion
    found = tiers.show_storage(actor)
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
        keys=keys.list_keys(actor),
    )


def _change(request: SignedRequest) -> None:
    form = request.POST
    if "save" not in form:
        tiers.ask_for_run(request.actor)
        messages.success(request, "The lifecycle starts in a moment.")
        return
    changes: dict[str, Any] = {name: parse_duration(form.get(name, "")) for name in _AGES}
    for unit in ("days", "tasks"):
        is_chosen = form.get("keep") == unit
        changes[f"keep_{unit}"] = (forms.whole_number(request, "count") or 0) if is_chosen else None
    changes |= {"cold_class": form["cold_class"]} if "cold_class" in form else {}
    changes["confirm_tasks"] = forms.whole_number(request, "confirm_tasks") or 0
    # Without it, the tasks are counted as of now.
    with suppress(ValueError, OverflowError):
        changes["counted_at"] = datetime.fromisoformat(form.get("counted_at", "")).astimezone(UTC)
    tiers.set_lifecycle(request.actor, form.get("reason", ""), **changes)
    messages.success(request, "The ages are saved.")
