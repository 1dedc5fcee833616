"""Check that a webhook came from the console."""

import hmac
import json
import time
from collections.abc import Mapping
from typing import Any

from resilience.policy.errors import Forbidden, SetupError
from resilience.policy.webhooks import signature

_FRESH_SECONDS = 300


def read_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
    """Returns its `type` and `data`. Raises `Forbidden` unless it is signed and fresh."""
    if not secret.strip().removeprefix("whsec_"):
        raise SetupError("The webhook's secret is empty, so anyone could sign one.")
    named = {name.lower(): value for name, value in headers.items()}
    message_id, moment, given = (
        named.get(f"webhook-{n}", "") for n in ("id", "timestamp", "signature")
    )
    if not hmac.compare_digest(
        given.encode(), signature(secret, message_id, moment, body).encode()
    ):
        raise Forbidden("The webhook's signature is wrong.")
    if abs(time.time() - int(moment)) > _FRESH_SECONDS:
        raise Forbidden(f"The webhook was signed more than {_FRESH_SECONDS} s from now.")
    news: dict[str, Any] = json.loads(body)
    return news
