"""Send one piece of news to one address: a signed webhook, or a service that Apprise knows."""

import json
import logging
from contextvars import ContextVar
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import parse_qs, urlencode

import httpx

from resilience.policy.alerting import PAGE
from resilience.policy.checks import check_label
from resilience.policy.errors import InvalidValue
from resilience.policy.fingerprints import short_digest
from resilience.policy.webhooks import signature
from resilience.store.database import timestamp
from resilience.store.process import per_process

WEBHOOKS = ("http", "https")
# Apprise also has ones that run programs or write files on this host.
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
TIMEOUT_SECONDS = 10
_LONGEST_ADDRESS = 2_000
_FILE_OPTIONS = ("template", "pgp", "key_file", "pem", "attach")

# These log the addresses that they call, whose paths hold credentials.
_is_sending = ContextVar("is_sending", default=False)
for _talker in ("httpx", "urllib3.connectionpool"):
    logging.getLogger(_talker).addFilter(lambda _: not _is_sending.get())


def check_address(address: str) -> str:
    """Returns what may be shown of it. No error quotes it, since it holds a credential."""
    check_label("address", address, _LONGEST_ADDRESS)
    scheme = address.partition("://")[0].lower()
    if scheme not in (*WEBHOOKS, *SERVICES):
        known = ", ".join(f"{one}://" for one in (*WEBHOOKS, *SERVICES))
        raise InvalidValue(f"The address must start with one of: {known}.")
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
        raise InvalidValue("The address must not name a file on the server.")
    elif _apprise(address):
        return scheme
    raise InvalidValue(f"That is not a valid {scheme}:// address.")


def send(address: str, secret: str, message_id: str, payload: str) -> str:
    """Returns what went wrong, if anything did, without the address."""
    sending = _is_sending.set(True)
    try:
        if address.lower().startswith(tuple(f"{one}://" for one in WEBHOOKS)):
            return _post(address, secret, message_id, payload)
        return _notify(address, json.loads(payload))
    except Exception as error:
        return f"It could not be reached ({type(error).__name__})."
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
        return "" if response.is_success else f"It answered {response.status_code}."


@per_process
def _http() -> httpx.Client:
    """Making one costs more than a delivery. No receiver's cookie is kept for another."""
    return httpx.Client(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])))


def _notify(address: str, news: dict[str, Any]) -> str:
    alert, is_resolved = news["data"], news["type"] == "alert.resolved"
    scheme = address.partition("://")[0].lower()
    if scheme not in ("pagerduty", "opsgenie"):
        was_sent = _tell(address, alert, is_resolved)
    else:
        # An escalation is a new incident, since one that is acknowledged there wakes nobody.
        was_sent = is_resolved or _open_incident(scheme, address, alert)
        replaces = alert.get("replaces", 0 if is_resolved else None)
        if was_sent and replaces is not None:
            was_sent = _close_incident(scheme, address, alert, _incident(alert, replaces))
    return "" if was_sent else "The service refused it, or could not be reached."


def _incident(alert: dict[str, Any], escalations: int) -> str:
    name = f"resilience-{short_digest(alert['id'], alert['opened_at'])}"
    return f"{name}-{escalations}" if escalations else name


def _open_incident(scheme: str, address: str, alert: dict[str, Any]) -> bool:
    name = _incident(alert, alert.get("escalations", 0))
    if scheme == "pagerduty":
        return _tell(_with(address, action="trigger", dedup=name), alert, False)
    if "priority" not in parse_qs(address.partition("?")[2]):
        address = _with(address, priority="1" if alert["severity"] == PAGE else "3")
    # In one request, or Opsgenie would drop the second responder's as a repeat of the alias.
    return _tell(_with(address, action="new", alias=name, batch="yes"), alert, False)


def _close_incident(scheme: str, address: str, alert: dict[str, Any], name: str) -> bool:
    if scheme == "pagerduty":
        return _tell(_with(address, action="resolve", dedup=name), alert, True)
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    # Apprise closes only by ids that the same object has stored.
    service = _apprise(address)[0]
    answer = _http().post(
        f"{OPSGENIE_API_LOOKUP[service.region_name]}/{name}/close",
        params={"identifierType": "alias"},
        headers={"Authorization": f"GenieKey {service.apikey}"},
        json={"source": "Resilience Console"},
        timeout=TIMEOUT_SECONDS,
    )
    return answer.is_success


def _with(address: str, **options: str) -> str:
    return f"{address}{'&' if '?' in address else '?'}{urlencode(options)}"


def _tell(address: str, alert: dict[str, Any], is_resolved: bool) -> bool:
    others = [one["message"] for one in alert["signs"] if one["message"] != alert["title"]]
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

    # Its messages may quote the address.
    logging.getLogger("apprise").setLevel(logging.CRITICAL)
    notifier = Apprise()
    # As a list of one, or it would take a comma as the start of a second address.
    notifier.add([address])
    return notifier
