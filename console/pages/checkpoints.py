"""The search for checkpoints."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations import checkpoints
from resilience.policy.errors import Forbidden, InvalidValue, NotFound
from resilience.policy.filters import CheckpointFilter


@forms.reads_or_posts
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
