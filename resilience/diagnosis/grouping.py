"""Failures that differ only in their ids and numbers are one group."""

import re
from enum import StrEnum

from resilience.hashing import short_digest

_TELLING_LENGTH = 400
_VARYING = re.compile(
    r"[\w.+-]{1,64}@[\w-]{1,64}\.[\w.-]{1,100}"
    r"|(?<=[?])[^\s'\"]+"
    # Ids: a prefix and a long tail, as in `req_aBcDeFgHiJkL`; or any word with a digit in it.
    r"|\b[a-z]{2,10}[_-](?=[a-z]*[A-Z])[A-Za-z0-9]{12,}"
    r"|(?<![A-Za-z0-9_-])[A-Za-z_-]*[0-9][A-Za-z0-9_-]*"
)
_RUNS = re.compile(r"#(?:[\s.,:+/-]{0,2}#)+")


class GroupState(StrEnum):
    OPEN = "open"
    MUTED = "muted"
    RESOLVED = "resolved"


def template_of(message: str) -> str:
    # Cut after the ids have gone, or ids of different lengths would move the cut.
    plain = _RUNS.sub("#", _VARYING.sub("#", " ".join(message[: _TELLING_LENGTH * 2].split())))
    return plain[: _TELLING_LENGTH // 2]


def fingerprint(name: str, error_type: str, status: int | None, message: str) -> str:
    return short_digest(name, error_type, status, template_of(message))


def steady_parts(message: str) -> list[str]:
    """The stretches between its ids and numbers, as they are written."""
    return _VARYING.split(message[: _TELLING_LENGTH * 2])
