"""A webhook's signature, as the Standard Webhooks specification has it."""

import base64
import hmac


def signature(secret: str, message_id: str, moment: str, body: bytes) -> str:
    key = base64.b64decode(secret.strip().removeprefix("whsec_"))
    signed = hmac.digest(key, f"{message_id}.{moment}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(signed).decode()}"
