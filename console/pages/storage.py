"""The storage page."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations.actors import Role
from resilience.operations.storage import keys, tiers
from resilience.policy.checks import parse_duration, write_duration
from resilience.policy.storage import COLD_CLASSES

_AGES = ("hot_seconds", "warm_after_seconds", "cold_after_seconds")


@forms.reads_or_posts
def storage_page(request: SignedRequest) -> HttpResponse:
    actor = request.actor
    if request.method == "POST":
        actor.require(Role.ADMIN)
        with forms.refusals_as_messages(request):
            _change(request)
            return redirect("storage")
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
    tiers.set_lifecycle(request.actor, form.get("reason", ""), **changes)
    messages.success(request, "The ages are saved.")
