"""The page for dependencies' circuit breakers and limits."""

from django.http import HttpResponse
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.db.config import config
from resilience.dependencies import operator_controls
from resilience.fallback_rules.drill_faults import FAULTS


@require_safe
def dependency_list(request: SignedRequest) -> HttpResponse:
    context = {
        "dependencies": operator_controls.list_dependencies(request.actor),
        "faults": FAULTS,
        "may_drill": request.actor.may(Role.ADMIN),
        "allows_drills": config().allows_drills,
    }
    return page(request, "dependencies", "dependencies/list.html", **context)


@require_POST
def change_dependency(request: SignedRequest) -> HttpResponse:
    """Force a dependency's breaker if the form has `mode`, and otherwise set its limits."""
    name, mode = request.POST.get("name", ""), request.POST.get("mode")
    with forms.refusals_as_messages(request):
        if mode:
            operator_controls.force_breaker(request.actor, name, mode)
        else:
            rate, concurrency = (
                forms.number(request, "rate"),
                forms.whole_number(request, "concurrency"),
            )
            operator_controls.set_limits(request.actor, name, rate, concurrency)
    return forms.back(request, "dependencies")
