"""The pages for alerts and their destinations."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST, require_safe

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from console.pages.shell import page
from resilience.alerts import acknowledging, delivery, destinations


@require_safe
def alert_list(request: SignedRequest) -> HttpResponse:
    state = request.GET.get("state", "open")
    listed = acknowledging.list_alerts(
        request.actor, state=state, before=request.GET.get("before", ""), limit=25
    )
    return page(
        request,
        "alerts",
        "alerts/list.html",
        page=listed,
        state=state,
    )


@require_POST
def acknowledge_or_silence_alert(request: SignedRequest, alert_id: str) -> HttpResponse:
    """Silence an alert if the form has `hours`, and otherwise acknowledge it."""
    with forms.refusals_as_messages(request):
        if (hours := forms.number(request, "hours")) is None:
            acknowledging.acknowledge_alert(request.actor, alert_id)
        else:
            acknowledging.silence_alert(request.actor, alert_id, hours * 3_600)
    return redirect("alerts")


@forms.reads_or_posts
def destination_list(request: SignedRequest) -> HttpResponse:
    """Show the destinations, and handle the forms that add, test and remove one."""
    secret = None
    if request.method == "POST":
        with forms.refusals_as_messages(request):
            if not (secret := _apply_destination_form(request)):
                return redirect("destinations")
    return page(
        request,
        "alerts",
        "alerts/destinations.html",
        destinations=destinations.list_destinations(request.actor),
        services=delivery.SERVICES,
        secret=secret,
        form={} if secret else request.POST,
    )


def _apply_destination_form(request: SignedRequest) -> str | None:
    """Apply the posted form. If it added a webhook, return the webhook's signing secret."""
    actor, form = request.actor, request.POST
    if "drop" in form:
        destinations.remove_destination(actor, form.get("drop", ""))
    elif "test" not in form:
        name, address = form.get("name", "").strip(), form.get("address", "")
        workflows = form.get("workflows", "").replace(",", " ").split()
        return destinations.add_destination(
            actor, name, address, pages_only="pages_only" in form, workflows=workflows
        ).secret
    elif problem := destinations.try_destination(actor, form.get("test", "")).problem:
        messages.error(request, f"The test did not arrive. {problem}")
    else:
        messages.success(request, "The test was delivered.")
    return None


urlpatterns = [
    page_path("alerts/", alert_list, name="alerts"),
    page_path("alerts/<alert_id>/act/", acknowledge_or_silence_alert, name="alert-act"),
    page_path("destinations/", destination_list, name="destinations"),
]
