"""Remove credentials from error messages and inputs before they are stored or shown."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import SecretBytes, SecretStr

from resilience.hashing import json_object
from resilience.validation import storable
from resilience.value_notes import plain_text

_SHORTEST_SECRET = 8
_DEEPEST_SECRET = 3

# Secrets that were read from somewhere other than the environment. They are redacted by value.
known_secrets: deque[str] = deque(maxlen=1_000)

MESSAGE_LENGTH = 2_000
MASK = "[redacted]"

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SECRET_FIELD = re.compile(
    r"""((?:key|token|secret|passw(?:or)?d|credentials?|authorization|cookie)": ?)"""
    r""""(?:[^"\\]|\\.)*+"?""",
    re.IGNORECASE,
)
# In each pattern, group 1 is kept and the rest of the match is masked.
_SECRET_PATTERNS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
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


def remember_secret(value: object) -> None:
    """Register a secret, or every string inside an object, so that `clean` redacts it."""
    for text in texts_in(value):
        if len(text) >= _SHORTEST_SECRET and text not in known_secrets:
            known_secrets.append(text)


def texts_in(value: object, depth: int = 0) -> Iterator[str]:
    """Yield a secret as text, or every string inside an object that holds secrets."""
    if isinstance(value, SecretStr | SecretBytes):
        value = value.get_secret_value()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        yield value
    elif depth < _DEEPEST_SECRET:
        for part in _parts_of(value):
            yield from texts_in(part, depth + 1)


def _parts_of(value: Any) -> Iterable[object]:
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple | set):
        return value
    slots = (getattr(value, name, None) for name in getattr(value, "__slots__", ()))
    return [*getattr(value, "__dict__", {}).values(), *slots]


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """Return the values of the environment variables that are named like credentials.

    The longest comes first, so that a secret that contains another is redacted whole.
    """
    found = {v for name, v in environment.items() if len(v) >= 8 and _SECRET_NAME.search(name)}
    return sorted(found, key=len, reverse=True)


def mask_fields(json_text: str) -> str:
    """Mask the value of each text field in a JSON text that is named like a credential."""
    return _SECRET_FIELD.sub(rf'\g<1>"{MASK}"', json_text)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given secrets in a text, and anything else that looks like a credential."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    for pattern in _SECRET_PATTERNS:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def excerpt(text: str, longest: int, secrets: Iterable[str] = ()) -> str:
    """Redact a text, and shorten it to `longest` characters by cutting out the middle.

    Both ends are kept, because a message gives its cause first and a traceback gives it last.
    """
    # Redact a margin beyond each cut, or a cut could remove the prefix that identifies a secret.
    margin = 2_000
    if len(text) > 2 * (longest + margin):
        text = f"{text[: longest + margin]} … {text[-longest - margin :]}"
    text = redact(text, secrets)
    if len(text) <= longest:
        return text
    half = (longest - 3) // 2
    return f"{text[:half]} … {text[-half:]}"


def clean(text: str, longest: int = MESSAGE_LENGTH) -> str:
    """Return an error's text ready for storage: shortened, and with all known secrets redacted."""
    if not text:
        return ""
    secrets = sorted([*secrets_in(os.environ), *list(known_secrets)], key=len, reverse=True)
    return storable(excerpt(text, longest, secrets))


def clean_input(texts: Mapping[str, str]) -> str:
    """Return the start of a step's input as JSON text, with credentials redacted."""
    starts = {name: plain_text(text)[: 2 * MESSAGE_LENGTH] for name, text in texts.items()}
    # Keep only the start: a cut in the middle could separate a secret from its field's name.
    whole = clean(mask_fields(json_object(starts)), 4 * MESSAGE_LENGTH) if texts else ""
    return whole if len(whole) <= MESSAGE_LENGTH else f"{whole[:MESSAGE_LENGTH]} …"
