"""The fingerprint that puts failures in one group when they differ only in ids and numbers."""

import re
from enum import StrEnum

from resilience.hashing import short_digest

_SIGNIFICANT_LENGTH = 400
_VARYING = re.compile(
    r"[\w.+-]{1,64}@[\w-]{1,64}\.[\w.-]{1,100}"
    r"|(?<=[?])[^\s'\"]+"
    # Ids: a prefix and a long tail, as in `req_aBcDeFgHiJkL`; or any word with a digit in it.
    r"|\b[a-z]{2,10}[_-](?=[a-z]*[A-Z])[A-Za-z0-9]{12,}"
    r"|(?<![A-Za-z0-9_-])[A-Za-z_-]*[0-9][A-Za-z0-9_-]*"
)
_RUNS = re.compile(r"#(?:[\s.,:+/-]{0,2}#)+")


class GroupState(StrEnum):
    """The state of a failure group."""

    OPEN = "open"
    MUTED = "muted"
    RESOLVED = "resolved"


def template_of(message: str) -> str:
    """Return the start of a message, with each id and number replaced by `#`."""
    # Truncate after replacing the ids, or ids of different lengths would move the cut.
    plain = _RUNS.sub("#", _VARYING.sub("#", " ".join(message[: _SIGNIFICANT_LENGTH * 2].split())))
    return plain[: _SIGNIFICANT_LENGTH // 2]


def fingerprint(name: str, error_type: str, status: int | None, message: str) -> str:
    """Return the key that is the same for all the failures of one group."""
    return short_digest(name, error_type, status, template_of(message))


def constant_parts(message: str) -> list[str]:
    """Return the parts of a message between its ids and numbers, unchanged."""
    return _VARYING.split(message[: _SIGNIFICANT_LENGTH * 2])
