"""Alerts, and where they go."""

from pydantic import Field

from console.api.routes import Listing, Made, Paged, ReasonBody, route
from resilience.access.actors import Actor, Role
from resilience.alerts import acknowledging, destinations


class AlertQuery(Paged):
    state: str = Field("open", description="Or resolved, or all.")


class SilenceBody(ReasonBody):
    seconds: float = Field(description="0 ends a silence.")


class DestinationBody(ReasonBody):
    name: str
    address: str = Field(description="A webhook's URL, or an Apprise address such as `slack://…`.")
    pages_only: bool = False
    workflows: list[str] = Field(
        [], description="Send their tasks' endings, and no alerts. `*` is all."
    )


@route("GET alerts/")
def list_alerts(actor: Actor, query: AlertQuery) -> acknowledging.AlertPage:
    """List alerts with their signs, newest first."""
    return acknowledging.list_alerts(actor, **dict(query))


@route("POST alerts/<alert_id>/acknowledge/")
def acknowledge_alert(actor: Actor, alert_id: str, body: ReasonBody) -> acknowledging.AlertView:
    """Say that you are on it."""
    acknowledging.acknowledge_alert(actor, alert_id, body.reason)
    return acknowledging.show_alert(actor, alert_id)


@route("POST alerts/<alert_id>/silence/")
def silence_alert(actor: Actor, alert_id: str, body: SilenceBody) -> acknowledging.AlertView:
    """Tell nobody of its signs for a while, even if they come back."""
    acknowledging.silence_alert(actor, alert_id, body.seconds, body.reason)
    return acknowledging.show_alert(actor, alert_id)


@route("GET destinations/", role=Role.ADMIN)
def list_destinations(actor: Actor) -> Listing[destinations.DestinationView]:
    """List where alerts go."""
    return Listing(destinations.list_destinations(actor))


@route("POST destinations/", role=Role.ADMIN)
def add_destination(actor: Actor, body: DestinationBody) -> Made[destinations.Added]:
    """Add a destination. A webhook's signing secret is returned this once."""
    return Made(destinations.add_destination(actor, **dict(body)))


@route("DELETE destinations/<name>/", role=Role.ADMIN)
def remove_destination(actor: Actor, name: str, body: ReasonBody) -> None:
    """Remove a destination."""
    destinations.remove_destination(actor, name, body.reason)


@route("POST destinations/<name>/test/", role=Role.ADMIN)
def try_destination(actor: Actor, name: str) -> destinations.Tried:
    """Send it a test, and say whether that arrived."""
    return destinations.try_destination(actor, name)
