"""A step's path: `assess`, `assess#2`, `summarise[17]`, `assess/llm#2`."""

import re

from resilience import limits
from resilience.errors import InvalidValue
from resilience.validation import check_label

# Where the revisions of a task's own input are kept, once it has been edited.
INPUT = "@input"
_RESERVED = re.compile(r"[%/\[\]]")


def counted(name: str, count: int) -> str:
    return name if count == 1 else f"{name}#{count}"


def keyed(name: str, key: str | int) -> str:
    text = check_label("step key", str(key) if isinstance(key, int) else key)
    return f"{name}[{_RESERVED.sub(lambda found: f'%{ord(found.group()):02X}', text)}]"


def join(parent: str, segment: str) -> str:
    if not parent:
        return segment
    path = f"{parent}/{segment}"
    if len(path.encode()) > limits.PATH_BYTES:
        raise InvalidValue(
            f"The path of `{segment}` is over {limits.PATH_BYTES:,} bytes. Use shorter keys."
        )
    return path


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors(path: str) -> list[str]:
    """Nearest first."""
    found = []
    while path := parent_of(path):
        found.append(path)
    return found


def is_inside(path: str, outer: str) -> bool:
    return path.startswith(f"{outer}/")


def is_within(path: str, outer: str) -> bool:
    """At it, or inside it."""
    return path == outer or is_inside(path, outer)


def is_rung(path: str) -> bool:
    """A run on another model of its ladder is inside the agent's own step."""
    return "/" in path and name_of(parent_of(path)) == name_of(path)


def name_of(path: str) -> str:
    """The name of the step at `path`, without its item or its count."""
    return path.rpartition("/")[2].partition("[")[0].partition("#")[0]
