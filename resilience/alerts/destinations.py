"""Admins' operations on destinations, which receive alerts or webhooks about ended tasks."""

import base64
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Count
from pydantic_core import to_json

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.audit import audit, check_reason
from resilience.alerts import delivery
from resilience.alerts.grouping import TICKET
from resilience.alerts.task_webhooks import EVERY_WORKFLOW
from resilience.db import connections
from resilience.db.database import now
from resilience.db.keyring import keyring
from resilience.db.models import Delivery, Destination
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.tasks.results import console_url
from resilience.validation import check_name, storable
from resilience.workflows.workflow_actions import find_workflow


@dataclass(frozen=True)
class DestinationView:
    """One destination as an admin sees it, without its secret address."""

    name: str
    # The service, or a webhook's host.
    shown: str
    pages_only: bool
    # If any are listed, the destination is told when their tasks end, and receives no alerts.
    workflows: list[str]
    pending: int
    # Why the last delivery attempt failed. Empty if it succeeded.
    problem: str


@dataclass(frozen=True)
class AddedDestination:
    """The result of adding a destination."""

    # The secret that signs a webhook's messages. It is shown only this once.
    secret: str | None


@dataclass(frozen=True)
class DestinationCheck:
    """The result of sending a test message to a destination."""

    was_delivered: bool
    problem: str


def list_destinations(actor: Actor) -> list[DestinationView]:
    actor.require(Role.ADMIN)
    pending = dict(
        Delivery.objects.filter(state="pending")
        .values_list("destination")
        .annotate(count=Count("*"))
    )
    tried = (
        Delivery.objects.filter(attempts__gt=0).order_by("-id").values_list("problem", flat=True)
    )
    return [
        DestinationView(
            one.name,
            one.shown,
            one.pages_only,
            one.workflows.split(),
            pending.get(one.pk, 0),
            tried.filter(destination=one).first() or "",
        )
        for one in Destination.objects.order_by("name")
    ]


def add_destination(
    actor: Actor,
    name: str,
    address: str,
    *,
    pages_only: bool = False,
    workflows: Sequence[str] = (),
    reason: str = "",
) -> AddedDestination:
    """Add a destination, and return its signing secret if it is a webhook.

    With `workflows`, the destination is told when their tasks end, and receives no alerts.
    """
    actor.require(Role.ADMIN)
    name, address = check_name(name), address.strip()
    shown, secret = (
        delivery.check_address(address),
        f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
    )
    is_webhook = shown.partition(":")[0] in delivery.WEBHOOKS
    try:
        followed = [
            one if one == EVERY_WORKFLOW else find_workflow(actor, one).name for one in workflows
        ]
    except NotFound as error:
        raise error.at("workflows") from None
    if followed and not is_webhook:
        problem = "Only a webhook can be told when tasks end. Give an https:// address."
        raise InvalidValue(problem).at("address")
    fields = {
        "workflows": " ".join(followed),
        "created_at": now(),
        "shown": shown,
        "sealed": keyring().encrypt(json.dumps([address, secret])),
        "pages_only": pages_only,
    }
    with connections.atomic():
        if Destination.objects.count() >= limits.DESTINATIONS:
            raise Conflict(f"The limit is {limits.DESTINATIONS} destinations. Remove one first.")
        if not Destination.objects.get_or_create(name=name, defaults=fields)[1]:
            raise Conflict(
                f"There is a destination `{name}` already. Remove it, or choose another name."
            ).at("name")
        after = {"to": shown, "pages_only": pages_only, "workflows": followed}
        audit(actor, "add destination", target=name, reason=check_reason(reason), after=after)
    return AddedDestination(secret if is_webhook else None)


def remove_destination(actor: Actor, name: str, reason: str = "") -> None:
    """Delete a destination, and drop the messages that have not yet been sent to it."""
    destination = _find(actor, name)
    with connections.atomic():
        before = {"to": destination.shown, "pages_only": destination.pages_only}
        audit(actor, "remove destination", target=name, reason=check_reason(reason), before=before)
        destination.delete()


def try_destination(actor: Actor, name: str) -> DestinationCheck:
    """Send a test message to a destination now, and return whether it was delivered."""
    destination, moment = _find(actor, name), now()
    alert = {
        "id": "test",
        "title": "This is a test from Resilience Console.",
        "severity": TICKET,
        "url": f"{console_url()}/alerts/",
    }
    data: dict[str, object] = {**alert, "opened_at": moment, "resolved_at": None, "signs": []}
    data |= {"escalations": 0, "replaces": None, "drill": None}
    problem = delivery.send_to(
        destination, to_json({"type": "alert.test", "timestamp": moment, "data": data}).decode()
    )
    audit(actor, "test destination", target=name, after={"was_delivered": not problem})
    return DestinationCheck(not problem, problem)


def _find(actor: Actor, name: str) -> Destination:
    actor.require(Role.ADMIN)
    if found := Destination.objects.filter(name=storable(name)).first():
        return found
    raise NotFound(f"There is no destination `{storable(name)[:200]}`.")
