"""Deliver the outbox's messages, with retries, as signed webhooks or through Apprise."""

import contextlib
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from datetime import timedelta
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import parse_qs, urlencode

import httpx
from django.db.models import Exists, F, OuterRef, QuerySet

from resilience.alerts.grouping import GIVE_UP_AFTER, PAGE, retry_delay
from resilience.db.connections import connection, orm
from resilience.db.database import now, timestamp
from resilience.db.keyring import keyring
from resilience.db.live_updates import announce_other
from resilience.db.models import Alert, Delivery, Destination
from resilience.db.per_process import per_process
from resilience.errors import InvalidValue, StoreUnavailable
from resilience.hashing import short_digest
from resilience.integrations.webhooks import signature
from resilience.validation import check_label

logger = logging.getLogger(__name__)

WEBHOOKS = ("http", "https")
# The allowed Apprise services. Some of its others run programs or write files on this host.
SERVICES = (
    "mailto",
    "mailtos",
    "slack",
    "pagerduty",
    "dingtalk",
    "feishu",
    "lark",
    "discord",
    "tgram",
    "opsgenie",
)
# The services that open an incident, and call whoever is on duty.
ON_CALL_SERVICES = ("pagerduty", "opsgenie")
TIMEOUT_SECONDS = 10
_LONGEST_ADDRESS = 2_000
_FILE_OPTIONS = ("template", "pgp", "key_file", "pem", "attach")

# These libraries log the URLs that they call, and a destination's URL contains a credential.
_is_sending = ContextVar("is_sending", default=False)
for _library in ("httpx", "urllib3.connectionpool"):
    logging.getLogger(_library).addFilter(lambda _: not _is_sending.get())

# If the sending process dies, another process retries the delivery after this long.
_LEASE = timedelta(seconds=6 * TIMEOUT_SECONDS)
_AT_ONCE = 8

_draining: dict[int, threading.Thread] = {}


def check_address(address: str) -> str:
    """Validate a destination's address, and return the part of it that is safe to show.

    No error quotes the address, because it contains a credential.
    """
    check_label("address", address, _LONGEST_ADDRESS)
    scheme = address.partition("://")[0].lower()
    if scheme not in (*WEBHOOKS, *SERVICES):
        known = ", ".join(f"{one}://" for one in (*WEBHOOKS, *SERVICES))
        raise InvalidValue(f"The address must start with one of: {known}.").at("address")
    if scheme in WEBHOOKS:
        try:
            if host := httpx.URL(address).host:
                return f"{scheme}://{host}"
        except (httpx.InvalidURL, ValueError):
            pass
    elif any(
        name.lower().strip().startswith(_FILE_OPTIONS)
        for name in parse_qs(address.partition("?")[2].replace(";", "&"))
    ):
        raise InvalidValue("The address must not name a file on the server.").at("address")
    elif _apprise(address):
        return scheme
    raise InvalidValue(f"That is not a valid {scheme}:// address.").at("address")


def send(address: str, secret: str, message_id: str, payload: str) -> str:
    """Send one message to one address, and return the problem, or "" if it was delivered.

    The problem never contains the address.
    """
    sending = _is_sending.set(True)
    try:
        if address.lower().startswith(tuple(f"{one}://" for one in WEBHOOKS)):
            return _post(address, secret, message_id, payload)
        return _notify(address, json.loads(payload))
    except Exception as error:
        return f"The destination could not be reached ({type(error).__name__})."
    finally:
        _is_sending.reset(sending)


def _post(address: str, secret: str, message_id: str, payload: str) -> str:
    moment = str(int(timestamp()))
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": moment,
        "webhook-signature": signature(secret, message_id, moment, payload.encode()),
    }
    # Streamed, so that the answer's body is never read.
    with _http().stream(
        "POST", address, content=payload, headers=headers, timeout=TIMEOUT_SECONDS
    ) as response:
        return "" if response.is_success else f"The destination answered {response.status_code}."


@per_process
def _http() -> httpx.Client:
    """Return the process's HTTP client, which is shared because it is slow to create.

    It keeps no cookies, so that one receiver's cookie never goes to another.
    """
    return httpx.Client(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])))


def _notify(address: str, message: dict[str, Any]) -> str:
    alert, is_resolved = message["data"], message["type"] == "alert.resolved"
    scheme = address.partition("://")[0].lower()
    if scheme not in ON_CALL_SERVICES:
        was_sent = _send_with_apprise(address, alert, is_resolved)
    else:
        # An escalation opens a new incident, because the service does not page again for an
        # incident that has been acknowledged.
        was_sent = is_resolved or _open_incident(scheme, address, alert)
        replaces = alert.get("replaces", 0 if is_resolved else None)
        if was_sent and replaces is not None:
            was_sent = _close_incident(scheme, address, alert, _incident_key(alert, replaces))
    return "" if was_sent else "The service refused the message, or could not be reached."


def _incident_key(alert: dict[str, Any], escalations: int) -> str:
    name = f"resilience-{short_digest(alert['id'], alert['opened_at'])}"
    return f"{name}-{escalations}" if escalations else name


def _open_incident(scheme: str, address: str, alert: dict[str, Any]) -> bool:
    name = _incident_key(alert, alert.get("escalations", 0))
    if scheme == "pagerduty":
        return _send_with_apprise(
            _with_options(address, action="trigger", dedup=name), alert, False
        )
    if "priority" not in parse_qs(address.partition("?")[2]):
        address = _with_options(address, priority="1" if alert["severity"] == PAGE else "3")
    # In one request, or Opsgenie would drop the second responder's as a repeat of the alias.
    return _send_with_apprise(
        _with_options(address, action="new", alias=name, batch="yes"), alert, False
    )


def _close_incident(scheme: str, address: str, alert: dict[str, Any], name: str) -> bool:
    if scheme == "pagerduty":
        return _send_with_apprise(_with_options(address, action="resolve", dedup=name), alert, True)
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    # Call the API directly, because Apprise can close only alerts that the same object opened.
    service = _apprise(address)[0]
    answer = _http().post(
        f"{OPSGENIE_API_LOOKUP[service.region_name]}/{name}/close",
        params={"identifierType": "alias"},
        headers={"Authorization": f"GenieKey {service.apikey}"},
        json={"source": "Resilience Console"},
        timeout=TIMEOUT_SECONDS,
    )
    return answer.is_success


def _with_options(address: str, **options: str) -> str:
    return f"{address}{'&' if '?' in address else '?'}{urlencode(options)}"


def _send_with_apprise(address: str, alert: dict[str, Any], is_resolved: bool) -> bool:
    others = [
        f"Ended: {one['message']}" if one.get("ended_at") else one["message"]
        for one in alert["signs"]
        if one["message"] != alert["title"]
    ]
    kind = "success" if is_resolved else "failure" if alert["severity"] == PAGE else "warning"
    return bool(
        _apprise(address).notify(
            title=f"{'Resolved' if is_resolved else 'Alert'}: {' '.join(alert['title'].split())}",
            body="\n".join([alert["title"], *others, alert["url"]]),
            notify_type=kind,
            body_format="text",
        )
    )


def _apprise(address: str) -> Any:
    # Imported here, because it is slow to import and most processes never need it.
    from apprise import Apprise

    # Apprise's log messages may quote the address.
    logging.getLogger("apprise").setLevel(logging.CRITICAL)
    notifier = Apprise()
    # Pass a list, or Apprise would read a comma as the start of a second address.
    notifier.add([address])
    return notifier


def deliver_alerts() -> None:
    """Deliver the alert messages that are due, in order for each alert and destination.

    Several are sent at once, so that a destination that hangs does not delay the others for long.
    """
    pending = Delivery.objects.filter(state="pending", task=None)
    earlier = pending.filter(
        alert=OuterRef("alert"), destination=OuterRef("destination"), id__lt=OuterRef("id")
    )
    _deliver_some(pending.filter(~Exists(earlier)), _AT_ONCE)


def deliver_task_webhooks() -> None:
    """Start delivering the due webhooks about tasks that have ended.

    Each destination gets its own thread, so that it delays neither alerts nor other destinations.
    """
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
    """Try up to `most` of the due deliveries, and return whether any were due."""
    due = pending.filter(next_at__lte=now()).select_related("destination")
    # Fewest attempts first, so that a dead destination's backlog does not delay new messages.
    if found := list(due.order_by("attempts", "id")[:most]):
        connection.close()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(_deliver, found))
    return bool(found)


def send_to(destination: Destination, payload: str) -> str:
    """Send `payload` to a stored destination, and return the problem, or "" if it was delivered."""
    address, secret = json.loads(keyring().decrypt(destination.sealed))
    # The message id is the same for each attempt, so that the receiver can drop a duplicate.
    return send(address, secret, f"msg_{short_digest(destination.pk, payload)}", payload)


def _should_retry(delivery: Delivery) -> bool:
    """Whether to retry a failed delivery. A page is retried for as long as its alert is open."""
    open_page = Alert.objects.filter(id=delivery.alert_id or 0, severity=PAGE, resolved_at=None)
    return now() - delivery.created_at < GIVE_UP_AFTER or open_page.exists()


def _deliver(delivery: Delivery) -> None:
    unclaimed = Delivery.objects.filter(id=delivery.pk, state="pending", attempts=delivery.attempts)
    with orm():
        if not unclaimed.update(attempts=F("attempts") + 1, next_at=now() + _LEASE):
            return
    problem = send_to(delivery.destination, delivery.payload)
    if problem:
        logger.warning("A message did not reach %s. %s", delivery.destination.name, problem)
    with orm():
        Delivery.objects.filter(id=delivery.pk, state="pending").update(
            state="sent" if not problem else "pending" if _should_retry(delivery) else "given_up",
            problem=problem,
            next_at=now() + retry_delay(delivery.attempts + 1),
        )
    if delivery.alert_id:
        announce_other()
