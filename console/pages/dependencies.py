"""The page for dependencies' circuit breakers and limits."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, hidden, page_path
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.db.config import config
from resilience.dependencies import operator_controls
from resilience.dependencies.operator_controls import DependencyView

_BREAKER_IS = {"auto": "automatic", "open": "forced open", "closed": "forced closed"}


class BreakerForm(OperatorForm):
    """The buttons that force a dependency's breaker, or make it automatic again."""

    identified_by = ("name",)
    name = hidden()

    @classmethod
    def initial_for(cls, subject: str) -> dict[str, Any]:
        return {"name": subject}

    def apply(self) -> Done:
        view = operator_controls.force_breaker(self.actor, self.cleaned_data["name"], self.pressed)
        return Done(f"The breaker of `{view.name}` is now {_BREAKER_IS[view.mode]}.")


class LimitsForm(OperatorForm):
    """The form that overrides a dependency's rate and concurrency."""

    identified_by = ("name",)
    name = hidden()
    based_on = hidden()
    rate = forms.FloatField(label="Calls per second", required=False, min_value=0)
    concurrency = forms.IntegerField(label="Calls at once", required=False, min_value=1)

    @classmethod
    def initial_for(cls, subject: DependencyView) -> dict[str, Any]:
        limits = {"rate": subject.set_rate, "concurrency": subject.set_concurrency}
        return {"name": subject.name, "based_on": subject.limits_version, **limits}

    def apply(self) -> Done:
        view = operator_controls.set_limits(self.actor, **self.cleaned_data)
        limits = operator_controls.describe_limits(view.rate, view.concurrency)
        return Done(f"`{view.name}` now has {limits}.")


@require_safe
def dependency_list(request: SignedRequest) -> HttpResponse:
    context = {
        "dependencies": operator_controls.list_dependencies(request.actor),
        "may_drill": request.actor.may(Role.ADMIN),
        "allows_drills": config().allows_drills,
    }
    return page(request, "dependencies", "dependencies/list.html", **context)


urlpatterns = [page_path("dependencies/", dependency_list, name="dependencies")]
