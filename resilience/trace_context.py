"""W3C trace context. A span's id follows from its place, so every process agrees on it."""

import re
from datetime import datetime
from typing import NamedTuple

from resilience.hashing import digest

_HEADER = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


class Parent(NamedTuple):
    trace_id: str
    span_id: str
    is_sampled: bool

    def __str__(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-0{self.is_sampled:d}"


def parse_parent(header: str | None) -> Parent | None:
    """A header that is not valid is ignored, as the standard asks."""
    found = _HEADER.fullmatch((header or "").strip())
    if found is None or (found[1] == "00" and found[5]):
        return None
    return Parent(found[2], found[3], bool(int(found[4], 16) & 1))


def is_sampled(header: str) -> bool:
    return not header.endswith("-00")


def span_id(task_id: int, path: str = "", began_at: datetime | None = None) -> str:
    """Of the task itself, or of one attempt of a step."""
    return digest(f"{task_id} {path} {began_at and round(began_at.timestamp() * 1e6)}")[:16]
