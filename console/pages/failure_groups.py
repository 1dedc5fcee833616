"""The pages for groups of failures."""

import contextlib

from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.page_refresh import shared_read
from console.pages import forms
from console.pages.forms import page_path
from console.pages.shell import page
from resilience.diagnosis import failure_groups, failure_list
from resilience.errors import NotFound
from resilience.fallback_rules import agent_list
from resilience.fallback_rules.rules import LEVELS
from resilience.monitoring import task_list
from resilience.monitoring.query_parameters import FailureFilter
from resilience.time_windows import WINDOWS


@require_safe
def group_list(request: SignedRequest) -> HttpResponse:
    """Show the failure groups that match the filters, with counts by facet."""
    actor, filters = request.actor, forms.filters_in(request, FailureFilter.model_fields)
    state, before = request.GET.get("state", "open"), request.GET.get("before", "")
    found = shared_read(
        request,
        lambda: {
            "page": failure_groups.list_groups(
                actor, state=state, before=before, limit=50, **filters
            ),
            "counts": failure_groups.count_groups(actor, **filters),
            "facets": failure_list.list_facets(actor, **filters),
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
    """Show a failure group, its tasks, and the level controls of its agent and tool."""
    actor = request.actor
    group, steerable = failure_groups.show_group(actor, group_id), []
    for name in dict.fromkeys(n for one in group.samples[:1] for n in (one.tool, one.agent) if n):
        # A model call, or a step that no worker has published, has no level to set.
        with contextlib.suppress(NotFound):
            steerable.append(agent_list.show_agent(actor, name))
    return page(
        request,
        "failures",
        "failures/group.html",
        group=group,
        steerable=steerable,
        levels=LEVELS,
        affected=task_list.list_tasks(actor, group=group.id, limit=8),
    )


@require_POST
def set_group_state(request: SignedRequest, group_id: str) -> HttpResponse:
    """Mute, resolve or reopen a failure group."""
    failure_groups.set_group_state(request.actor, group_id, request.POST.get("state", ""))
    return redirect("group", group_id)


urlpatterns = [
    page_path("failures/", group_list, name="failures"),
    page_path("failures/<group_id>/", group_page, name="group"),
    page_path("failures/<group_id>/mark/", set_group_state, name="mark-group"),
]
