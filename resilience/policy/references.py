"""How stored text names something that the archive holds by its hash."""

import re

FILE_PREFIX = "resilience-file:"
FILE_PATTERN = f"{FILE_PREFIX}([0-9a-f]{{64}})"
# No JSON text begins with it.
VALUE_PREFIX = "@"

# As a member of an object. Inside a string its quotes would be escaped.
_FILE = re.compile(f'"content": ?"{FILE_PATTERN}"')
_VALUE = re.compile(f"{VALUE_PREFIX}([0-9a-f]{{64}})")


def files_in(text: str) -> set[str]:
    return set(_FILE.findall(text))


def value_named_by(text: str) -> str | None:
    found = _VALUE.fullmatch(text)
    return found[1] if found else None
