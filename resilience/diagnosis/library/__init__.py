"""The shipped failure patterns.

Those in a file named `20-…` have ranks 20,000, 20,001 and so on.
"""

import functools
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resilience.diagnosis.patterns import Pattern


_FILES = sorted(Path(__file__).parent.glob("*.yaml"))


@functools.cache
def shipped_patterns() -> list["Pattern"]:
    """Return the patterns of all the library's files, in the order in which they are tried."""
    from resilience.diagnosis.patterns import in_order, parse_patterns

    return [
        pattern
        for file in _FILES
        for pattern in in_order(parse_patterns(file.read_bytes()), int(file.name[:2]) * 1_000)
    ]


def shipped_edition() -> str:
    """Return a hash of the library's files, which changes whenever they do."""
    return sha256(b"".join(file.name.encode() + file.read_bytes() for file in _FILES)).hexdigest()
