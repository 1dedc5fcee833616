"""The layout around every page: the navigation, its badges and the banners."""

from typing import Any, NamedTuple

from django.http import HttpResponse
from django.shortcuts import render

from console.middleware import SignedRequest
from resilience.access.actors import Role
from resilience.alerts.acknowledging import count_unacknowledged
from resilience.dependencies.operator_controls import count_open_breakers
from resilience.fallback_rules.agent_list import list_rule_warnings
from resilience.fallback_rules.drills import list_drills
from resilience.monitoring.worker_list import describe_fleet
from resilience.repair.inbox import count_open
from resilience.repair.second_approver import count_proposals
from resilience.workflows.workflow_actions import paused_workflows


class Section(NamedTuple):
    """One entry of the navigation."""

    # The name of its URL, and of its icon.
    name: str
    title: str
    # The keyboard shortcut, which is pressed after `g`.
    key: str
    role: Role = Role.VIEWER


SECTIONS = (
    Section("overview", "Overview", "o"),
    Section("incidents", "Incidents", "n"),
    Section("inbox", "Inbox", "i"),
    Section("alerts", "Alerts", "x"),
    Section("slos", "Objectives", "s"),
    Section("failures", "Failures", "f"),
    Section("tasks", "Tasks", "t"),
    Section("checkpoints", "Checkpoints", "c"),
    Section("jobs", "Bulk jobs", "b"),
    Section("workflows", "Workflows", "w"),
    Section("agents", "Agents", "a"),
    Section("dependencies", "Dependencies", "d"),
    Section("patterns", "Patterns", "p"),
    Section("workers", "Workers", "k"),
    Section("storage", "Storage", "m"),
    Section("audit", "Audit log", "l"),
    Section("access", "Access", "u", Role.ADMIN),
    Section("api-docs", "API", "r"),
)
_SCRIPT_HEADERS = {"x-regions", "hx-request"}


def _layout_context(request: SignedRequest, section: str) -> dict[str, Any]:
    actor = request.actor
    badges = {
        "inbox": count_open(actor) + count_proposals(actor),
        "workflows": len(paused_workflows(actor)),
        "agents": len(list_rule_warnings(actor)),
        "alerts": count_unacknowledged(actor),
        "dependencies": count_open_breakers(actor),
    }
    return {
        "section": section,
        "sections": [(one, badges.get(one.name)) for one in SECTIONS if actor.may(one.role)],
        "fleet": describe_fleet(actor),
        "drills": list_drills(actor),
        "may_act": actor.may(Role.OPERATOR),
        "is_admin": actor.may(Role.ADMIN),
        # Showing a message uses it up, and a script's request would show it to nobody.
        **({"messages": ()} if _SCRIPT_HEADERS & {*map(str.lower, request.headers)} else {}),
    }


def page(request: SignedRequest, section: str, template: str, /, **context: Any) -> HttpResponse:
    """Render a page's template inside the layout, with `section` selected in the navigation."""
    return render(request, template, {**_layout_context(request, section), **context})
