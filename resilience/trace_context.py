"""W3C trace context: the `traceparent` header, and span ids."""

import re
from datetime import datetime
from typing import NamedTuple

from resilience.hashing import digest

_HEADER = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


class Parent(NamedTuple):
    """The contents of a `traceparent` header. `str()` gives the header's text."""

    trace_id: str
    span_id: str
    is_sampled: bool

    def __str__(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-0{self.is_sampled:d}"


def parse_parent(header: str | None) -> Parent | None:
    """Parse a `traceparent` header. Return None for an invalid one, as the standard asks."""
    found = _HEADER.fullmatch((header or "").strip())
    if found is None or (found[1] == "00" and found[5]):
        return None
    return Parent(found[2], found[3], bool(int(found[4], 16) & 1))


def is_sampled(header: str) -> bool:
    """Whether a `traceparent` header says that its trace is recorded."""
    return not header.endswith("-00")


def span_id(task_id: int, path: str = "", began_at: datetime | None = None) -> str:
    """Return the span id of a task, or of one attempt of a step.

    The id is derived from the arguments, so every process computes the same one.
    """
    return digest(f"{task_id} {path} {began_at and round(began_at.timestamp() * 1e6)}")[:16]
