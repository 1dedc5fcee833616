"""The groups of failures, and the page of one."""

import contextlib

from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from console.rereads import shared
from resilience.operations import agents, facets, groups, tasks
from resilience.policy.controls import LEVELS
from resilience.policy.errors import NotFound
from resilience.policy.filters import FailureFilter
from resilience.policy.windows import WINDOWS


@require_safe
def group_list(request: SignedRequest) -> HttpResponse:
    actor, filters = request.actor, forms.filters_in(request, FailureFilter.model_fields)
    state, before = request.GET.get("state", "open"), request.GET.get("before", "")
    found = shared(
        request,
        lambda: {
            "page": groups.list_groups(actor, state=state, before=before, limit=50, **filters),
            "counts": groups.count_groups(actor, **filters),
            "facets": facets.list_facets(actor, **filters),
        },
    )
    return page(
        request,
        "failures",
        "failures/list.html",
        **found,
        filters=filters,
        state=state,
        windows=WINDOWS,
        window_words=WINDOWS.get(filters.get("window", ""), WINDOWS["24h"]).words,
    )


@require_safe
def group_page(request: SignedRequest, group_id: str) -> HttpResponse:
    actor = request.actor
    group, steerable = groups.show_group(actor, group_id), []
    for name in dict.fromkeys(n for one in group.samples[:1] for n in (one.tool, one.agent) if n):
        # A model's call, or a step of code that no worker has published, has no switch.
        with contextlib.suppress(NotFound):
            steerable.append(agents.show_agent(actor, name))
    return page(
        request,
        "failures",
        "failures/group.html",
        group=group,
        steerable=steerable,
        levels=LEVELS,
        affected=tasks.list_tasks(actor, group=group.id, limit=8),
    )


@require_POST
def mark(request: SignedRequest, group_id: str) -> HttpResponse:
    groups.set_group_state(request.actor, group_id, request.POST.get("state", ""))
    return redirect("group", group_id)
