"""The pages for alerts and their destinations."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, hidden, page_path, reason
from console.pages.shell import page
from resilience import limits
from resilience.alerts import acknowledging, delivery, destinations
from resilience.errors import Conflict
from resilience.time_windows import DAY, HOUR
from resilience.validation import check_choice

# For each button: the length of the silence, and its confirmation.
_SILENCES = {
    "hour": (HOUR, "is silent for an hour"),
    "day": (DAY, "is silent for a day"),
    "unsilence": (0, "is no longer silent"),
}


class AlertForm(OperatorForm):
    """The buttons that acknowledge or silence an alert."""

    identified_by = ("alert",)
    alert = hidden()

    @classmethod
    def initial_for(cls, subject: acknowledging.AlertView) -> dict[str, Any]:
        return {"alert": subject.id}

    def apply(self) -> Done:
        alert_id = self.cleaned_data["alert"]
        if (
            pressed := check_choice("button", self.pressed, ("acknowledge", *_SILENCES))
        ) in _SILENCES:
            seconds, result = _SILENCES[pressed]
            acknowledging.silence_alert(self.actor, alert_id, seconds)
            return Done(f"Alert {alert_id} {result}.")
        acknowledging.acknowledge_alert(self.actor, alert_id)
        taker = acknowledging.show_alert(self.actor, alert_id).acknowledged_by
        if taker in ("", self.actor.name):
            return Done(f"You have acknowledged alert {alert_id}.")
        return Done(f"{taker} had already acknowledged alert {alert_id}.")


class AddDestinationForm(OperatorForm):
    """The form that adds a destination."""

    name = forms.CharField(max_length=limits.NAME_LENGTH)
    address = forms.CharField(
        widget=forms.TextInput({"class": "mono", "autocomplete": "off"}),
        help_text="An `https://` address gets a signed webhook. These kinds are sent through "
        f"Apprise: {', '.join(f'`{one}://`' for one in delivery.SERVICES)}. "
        "The address is stored encrypted, and is not shown again.",
    )
    pages_only = forms.BooleanField(label="Send only urgent alerts (pages)", required=False)
    workflows = forms.CharField(
        label="Instead of alerts, send a message when a task of these workflows ends",
        required=False,
        widget=forms.TextInput({"placeholder": "Names, or * for all"}),
    )
    reason = reason()

    def apply(self) -> Done:
        given = self.cleaned_data
        given["workflows"] = given["workflows"].replace(",", " ").split()
        confirmation = f"The destination `{given['name']}` is added."
        if secret := destinations.add_destination(self.actor, **given).secret:
            return Done(f"{confirmation} This is its signing secret.", secret=secret)
        return Done(confirmation)


class DestinationForm(OperatorForm):
    """The base of the forms about one destination."""

    identified_by = ("destination",)
    destination = hidden()

    @classmethod
    def initial_for(cls, subject: destinations.DestinationView) -> dict[str, Any]:
        return {"destination": subject.name}


class TryDestinationForm(DestinationForm):
    """The button that sends a test message to a destination."""

    def apply(self) -> Done:
        tried = destinations.try_destination(self.actor, self.cleaned_data["destination"])
        if not tried.was_delivered:
            raise Conflict(f"The test did not arrive. {tried.problem}")
        return Done("The test was delivered.")


class RemoveDestinationForm(DestinationForm):
    """The form that removes a destination."""

    reason = reason()

    def apply(self) -> Done:
        name = self.cleaned_data["destination"]
        destinations.remove_destination(self.actor, name, self.cleaned_data["reason"])
        return Done(f"The destination `{name}` is removed.")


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


@require_safe
def destination_list(request: SignedRequest) -> HttpResponse:
    listed = destinations.list_destinations(request.actor)
    return page(request, "alerts", "alerts/destinations.html", destinations=listed)


urlpatterns = [
    page_path("alerts/", alert_list, name="alerts"),
    page_path("destinations/", destination_list, name="destinations"),
]
