"""Keep credentials out of the text of errors."""

import os
import re
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import SecretBytes, SecretStr

from resilience.hashing import json_object
from resilience.validation import (
    storable,
)

_SHORTEST_SECRET = 8
_DEEPEST_SECRET = 3

# Read from somewhere other than the environment, and so to be redacted by value.
known_secrets: deque[str] = deque(maxlen=1_000)


def remember_secret(value: object, depth: int = 0) -> None:
    if isinstance(value, SecretStr | SecretBytes):
        value = value.get_secret_value()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        if len(value) >= _SHORTEST_SECRET and value not in known_secrets:
            known_secrets.append(value)
    elif depth < _DEEPEST_SECRET:
        for part in _parts_of(value):
            remember_secret(part, depth + 1)


def _parts_of(value: Any) -> Iterable[object]:
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple | set):
        return value
    slots = (getattr(value, name, None) for name in getattr(value, "__slots__", ()))
    return [*getattr(value, "__dict__", {}).values(), *slots]


MASK = "[redacted]"

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SECRET_FIELD = re.compile(
    r"""((?:key|token|secret|passw(?:or)?d|credentials?|authorization|cookie)": ?)"""
    r""""(?:[^"\\]|\\.)*+"?""",
    re.IGNORECASE,
)
# In each, group 1 stays and the rest of the match goes.
_SHAPES = tuple(
    re.compile(shape, re.IGNORECASE)
    for shape in (
        r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)",
        r"(\bBearer\s{1,5}|authorization\W{1,5}Basic\s{1,5})[\w.~+/=-]{8,}",
        r"""((?:api[_-]?key|secret(?:[_-]?access)?(?:[_-]?key)?|passw(?:or)?d"""
        r"""|(?:access|auth|refresh|session|api)[_-]?token)["']?\s{0,5}[=:]\s{0,5}["']?)"""
        r"""[^\s"'&,;]{4,}""",
        r"""([?&](?:key|token|sig|signature|x-amz-signature)=)[^\s"'&]+""",
        r"()\b(?:[sr]k[-_]|gh[pousr]_|xox[abprs]-|hf_|gsk_|rsl_)[\w-]{16,}",
        r"()\b(?-i:AKIA[A-Z0-9]{16}|AIza[\w-]{30,})",
    )
)


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """Longest first, so that a secret that contains another goes whole."""
    found = {v for name, v in environment.items() if len(v) >= 8 and _SECRET_NAME.search(name)}
    return sorted(found, key=len, reverse=True)


def mask_fields(json_text: str) -> str:
    """In a step's input, the text of any field that is named like a credential."""
    return _SECRET_FIELD.sub(rf'\g<1>"{MASK}"', json_text)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    for shape in _SHAPES:
        text = shape.sub(rf"\g<1>{MASK}", text)
    return text


def excerpt(text: str, longest: int, secrets: Iterable[str] = ()) -> str:
    """Redact, and keep both ends: a traceback's cause is last and a message's is first."""
    # Redacting a margin beyond each cut stops a cut from hiding a secret's tell-tale start.
    margin = 2_000
    if len(text) > 2 * (longest + margin):
        text = f"{text[: longest + margin]} … {text[-longest - margin :]}"
    text = redact(text, secrets)
    if len(text) <= longest:
        return text
    half = (longest - 3) // 2
    return f"{text[:half]} … {text[-half:]}"


MESSAGE_LENGTH = 2_000


def clean(text: str, longest: int = MESSAGE_LENGTH) -> str:
    if not text:
        return ""
    secrets = sorted([*secrets_in(os.environ), *list(known_secrets)], key=len, reverse=True)
    return storable(excerpt(text, longest, secrets))


def clean_input(texts: Mapping[str, str]) -> str:
    starts = {name: text[: 2 * MESSAGE_LENGTH] for name, text in texts.items()}
    # The start only: a cut in the middle could part a secret from the name that gives it away.
    whole = clean(mask_fields(json_object(starts)), 4 * MESSAGE_LENGTH) if texts else ""
    return whole if len(whole) <= MESSAGE_LENGTH else f"{whole[:MESSAGE_LENGTH]} …"
