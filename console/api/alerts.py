"""The endpoints for alerts and their destinations."""

from pydantic import Field

from console.api.routes import Created, Listing, PageQuery, ReasonBody, Tag, route
from resilience.access.actors import Actor, Role
from resilience.alerts import acknowledging, destinations


class AlertQuery(PageQuery):
    state: str = Field("open", description="Which alerts to list: open, resolved or all.")


class SilenceBody(ReasonBody):
    seconds: float = Field(description="How long to silence the alert. 0 ends a silence.")


class DestinationBody(ReasonBody):
    name: str
    address: str = Field(description="A webhook's URL, or an Apprise address such as `slack://…`.")
    pages_only: bool = Field(False, description="Send only the alerts that need someone now.")
    workflows: list[str] = Field(
        [],
        description="Report each ended task of these workflows, and send no alerts. `*` means all "
        "workflows.",
    )


@route(Tag.ALERTS, "GET alerts/")
def list_alerts(actor: Actor, query: AlertQuery) -> acknowledging.AlertPage:
    """List alerts, newest first. Each has its alert conditions in `signs`."""
    return acknowledging.list_alerts(actor, **dict(query))


@route(Tag.ALERTS, "POST alerts/<alert_id>/acknowledge/")
def acknowledge_alert(actor: Actor, alert_id: str, body: ReasonBody) -> acknowledging.AlertView:
    """Acknowledge an alert, to tell others that you are working on it."""
    acknowledging.acknowledge_alert(actor, alert_id, body.reason)
    return acknowledging.show_alert(actor, alert_id)


@route(Tag.ALERTS, "POST alerts/<alert_id>/silence/")
def silence_alert(actor: Actor, alert_id: str, body: SilenceBody) -> acknowledging.AlertView:
    """Stop notifications about an alert's conditions for a time, even if they occur again."""
    acknowledging.silence_alert(actor, alert_id, body.seconds, body.reason)
    return acknowledging.show_alert(actor, alert_id)


@route(Tag.ALERTS, "GET destinations/", role=Role.ADMIN)
def list_destinations(actor: Actor) -> Listing[destinations.DestinationView]:
    """List the destinations that alerts are sent to."""
    return Listing(destinations.list_destinations(actor))


@route(Tag.ALERTS, "POST destinations/", role=Role.ADMIN)
def add_destination(actor: Actor, body: DestinationBody) -> Created[destinations.AddedDestination]:
    """Add a destination. A webhook's signing secret is returned only once."""
    return Created(destinations.add_destination(actor, **dict(body)))


@route(Tag.ALERTS, "DELETE destinations/<name>/", role=Role.ADMIN)
def remove_destination(actor: Actor, name: str, body: ReasonBody) -> None:
    """Remove a destination."""
    destinations.remove_destination(actor, name, body.reason)


@route(Tag.ALERTS, "POST destinations/<name>/test/", role=Role.ADMIN)
def try_destination(actor: Actor, name: str) -> destinations.DestinationCheck:
    """Send a test message to a destination, and report whether it was delivered."""
    return destinations.try_destination(actor, name)
