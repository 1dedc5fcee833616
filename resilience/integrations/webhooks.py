"""Sign and verify webhooks, as the Standard Webhooks specification describes."""

import base64
import hmac
import json
import time
from collections.abc import Mapping
from typing import Any

from resilience.errors import Forbidden, SetupError

_MAX_AGE_SECONDS = 300


def signature(secret: str, message_id: str, moment: str, body: bytes) -> str:
    """Return the value of a webhook's `webhook-signature` header."""
    key = base64.b64decode(secret.strip().removeprefix("whsec_"))
    signed = hmac.digest(key, f"{message_id}.{moment}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(signed).decode()}"


def read_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
    """Verify a webhook from the console, and return its payload, with `type` and `data`.

    Pass the request's headers and its raw body. Raises `Forbidden` if the signature is wrong, or if
    its time is more than five minutes from now.
    """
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
    if abs(time.time() - int(moment)) > _MAX_AGE_SECONDS:
        raise Forbidden(f"The webhook was signed more than {_MAX_AGE_SECONDS} s from now.")
    payload: dict[str, Any] = json.loads(body)
    return payload
