"""The storage page, erasures, and the search for checkpoints."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_http_methods, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations import checkpoints
from resilience.operations.actors import Role
from resilience.operations.storage import erasing, keys, tiers
from resilience.policy.checks import parse_duration, write_duration
from resilience.policy.errors import Forbidden, InvalidValue, NotFound
from resilience.policy.filters import CheckpointFilter
from resilience.policy.storage import COLD_CLASSES

_AGES = ("hot_seconds", "warm_after_seconds", "cold_after_seconds")
with_form = require_http_methods(["GET", "HEAD", "POST"])


@with_form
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


@with_form
def erasure_list(request: SignedRequest) -> HttpResponse:
    actor, form, extent = request.actor, request.POST, None
    actor.require(Role.ADMIN)
    # Posted, so that no subject ends up in an address and from there in a log.
    target: dict[str, Any] = {name: form.get(name, "") for name in ("subject", "task")}
    if request.method == "POST":
        try:
            if "erase" in form:
                reason = form.get("reason", "")
                receipt = erasing.erase(
                    actor, **target, reason=reason, seconds=erasing.REQUEST_SECONDS
                )
                return redirect("erasure", receipt.id)
            extent = erasing.preview_erasure(actor, **target)
        except (InvalidValue, NotFound) as error:
            messages.error(request, str(error))
    listed = erasing.list_erasures(actor, before=request.GET.get("before", ""), limit=25)
    return page(
        request, "storage", "storage/erasures.html", page=listed, target=target, extent=extent
    )


@require_safe
def erasure_page(request: SignedRequest, erasure_id: str) -> HttpResponse:
    receipt = erasing.show_erasure(request.actor, erasure_id)
    return page(request, "storage", "storage/receipt.html", receipt=receipt)


@with_form
def checkpoint_list(request: SignedRequest) -> HttpResponse:
    filters = forms.filters_in(request, CheckpointFilter.model_fields)
    if request.method == "POST":
        coming = checkpoints.restore_for_search(request.actor, **filters)
        messages.info(request, f"{coming:,} files are being restored. Search again in some hours.")
        return redirect(request.get_full_path())
    found, refusal = None, ""
    try:
        found = checkpoints.list_checkpoints(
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
