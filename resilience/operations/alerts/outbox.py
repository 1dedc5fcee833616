"""Deliver what is in the outbox, at least once, and for each alert in order."""

import contextlib
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.db.models import Exists, F, OuterRef, QuerySet

from resilience.operations.alerts import senders
from resilience.policy.alerting import GIVE_UP_AFTER, PAGE, pause_after
from resilience.policy.errors import StoreUnavailable
from resilience.policy.fingerprints import short_digest
from resilience.store.changes import announce_other
from resilience.store.connections import orm
from resilience.store.database import now
from resilience.store.keyring import keyring
from resilience.store.models import Alert, Delivery, Destination
from resilience.store.transaction import connection

logger = logging.getLogger(__name__)

# If its sender dies, another takes it up after this long.
_LEASE = timedelta(seconds=6 * senders.TIMEOUT_SECONDS)
_AT_ONCE = 8

_draining: dict[int, threading.Thread] = {}


def deliver_due() -> None:
    """Together, so that a destination that hangs holds up no other for long."""
    pending = Delivery.objects.filter(state="pending", task=None)
    earlier = pending.filter(
        alert=OuterRef("alert"), destination=OuterRef("destination"), id__lt=OuterRef("id")
    )
    _deliver_some(pending.filter(~Exists(earlier)), _AT_ONCE)


def deliver_endings() -> None:
    """Each destination on a thread of its own, so that neither an alert nor another one waits."""
    due = Delivery.objects.filter(state="pending", alert=None, next_at__lte=now())
    for number in due.values_list("destination", flat=True).distinct():
        if not (number in _draining and _draining[number].is_alive()):
            _draining[number] = threading.Thread(target=_drain, args=[number], daemon=True)
            _draining[number].start()


def _drain(destination_id: int) -> None:
    pending = Delivery.objects.filter(state="pending", alert=None, destination=destination_id)
    with contextlib.suppress(StoreUnavailable), orm():
        while _deliver_some(pending, 16 * _AT_ONCE):
            pass


def _deliver_some(pending: QuerySet[Delivery], most: int) -> bool:
    due = pending.filter(next_at__lte=now()).select_related("destination")
    # The least tried first, so that a dead destination's backlog does not bury fresh news.
    if found := list(due.order_by("attempts", "id")[:most]):
        connection.close()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(_deliver, found))
    return bool(found)


def send_to(destination: Destination, payload: str) -> str:
    address, secret = json.loads(keyring().decrypt(destination.sealed))
    # The same for each attempt, so that the receiver can drop a repeat.
    return senders.send(address, secret, f"msg_{short_digest(destination.pk, payload)}", payload)


def _is_wanted(delivery: Delivery) -> bool:
    """A page is tried for as long as its alert is open."""
    open_page = Alert.objects.filter(id=delivery.alert_id or 0, severity=PAGE, resolved_at=None)
    return now() - delivery.created_at < GIVE_UP_AFTER or open_page.exists()


def _deliver(delivery: Delivery) -> None:
    untouched = Delivery.objects.filter(id=delivery.pk, state="pending", attempts=delivery.attempts)
    with orm():
        if not untouched.update(attempts=F("attempts") + 1, next_at=now() + _LEASE):
            return
    problem = send_to(delivery.destination, delivery.payload)
    if problem:
        logger.warning("A message did not reach %s. %s", delivery.destination.name, problem)
    with orm():
        Delivery.objects.filter(id=delivery.pk, state="pending").update(
            state="sent" if not problem else "pending" if _is_wanted(delivery) else "given_up",
            problem=problem,
            next_at=now() + pause_after(delivery.attempts + 1),
        )
    if delivery.alert_id:
        announce_other()
