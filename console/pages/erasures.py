"""Erase a subject or a task, and read the receipts."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations.actors import Role
from resilience.operations.storage import erasing
from resilience.policy.errors import InvalidValue, NotFound


@forms.reads_or_posts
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
