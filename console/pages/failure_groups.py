"""The pages for groups of failures."""

import contextlib
from typing import Any

from django.http import HttpResponse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.page_refresh import shared_read
from console.pages.forms import Done, OperatorForm, filters_in, hidden, page_path, reason
from console.pages.shell import page
from resilience.diagnosis import failure_groups, failure_list
from resilience.errors import NotFound
from resilience.fallback_rules import agent_list
from resilience.monitoring import task_list
from resilience.monitoring.query_parameters import FailureFilter
from resilience.time_windows import WINDOWS
from resilience.validation import check_choice

_CONFIRMATIONS = {
    "open": "The group is open again.",
    "muted": "The group is muted. It stays out of the open list, even if the failure continues.",
    "resolved": "The group is resolved. It reopens if the failure happens again.",
}


class GroupStateForm(OperatorForm):
    """The buttons that mute, resolve or reopen a failure group."""

    identified_by = ("group",)
    group = hidden()
    based_on = hidden()
    reason = reason()

    @classmethod
    def initial_for(cls, subject: failure_groups.Group) -> dict[str, Any]:
        return {"group": subject.id, "based_on": subject.state}

    def apply(self) -> Done:
        given, state = self.cleaned_data, check_choice("state", self.pressed, _CONFIRMATIONS)
        failure_groups.set_group_state(
            self.actor, given["group"], state, given["reason"], based_on=given["based_on"]
        )
        return Done(_CONFIRMATIONS[state])


@require_safe
def group_list(request: SignedRequest) -> HttpResponse:
    """Show the failure groups that match the filters, with counts by facet."""
    actor, filters = request.actor, filters_in(request, FailureFilter.model_fields)
    state, before = filters.pop("state", "open").strip().lower(), request.GET.get("before", "")
    query = {**filters, "state": state}
    found = shared_read(
        request,
        lambda: {
            "page": failure_groups.list_groups(actor, before=before, limit=50, **query),
            "counts": failure_groups.count_groups(actor, **filters),
            "facets": failure_list.list_facets(actor, **query),
            "total": failure_list.count_failures(actor, **query),
        },
    )
    return page(
        request,
        "failures",
        "failures/list.html",
        **found,
        filters=filters,
        state=state,
        query=query,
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
        stopped=failure_groups.stopped_by(group.id),
        steerable=steerable,
        affected=task_list.list_tasks(actor, group=group.id, limit=8),
    )


urlpatterns = [
    page_path("failures/", group_list, name="failures"),
    page_path("failures/<group_id>/", group_page, name="group"),
]
