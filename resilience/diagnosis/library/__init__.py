"""The shipped failure patterns. A file named `20-…` ranks from 20,000, in steps of one."""

import functools
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resilience.diagnosis.patterns import Pattern


_FILES = sorted(Path(__file__).parent.glob("*.yaml"))


@functools.cache
def shipped_patterns() -> list["Pattern"]:
    from resilience.diagnosis.patterns import in_order, parse_patterns

    return [
        pattern
        for file in _FILES
        for pattern in in_order(parse_patterns(file.read_bytes()), int(file.name[:2]) * 1_000)
    ]


def shipped_edition() -> str:
    """Changes whenever the files do."""
    return sha256(b"".join(file.name.encode() + file.read_bytes() for file in _FILES)).hexdigest()
