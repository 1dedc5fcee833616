"""Build and read step paths, such as `assess`, `assess#2`, `summarise[17]` and `assess/llm#2`."""

import re

from resilience import limits
from resilience.errors import InvalidValue
from resilience.validation import check_label

# The path under which the revisions of a task's edited input are stored.
INPUT = "@input"
# The kind of the checkpoints that hold the order of concurrent steps. They are not steps.
ORDER = "order"
_COUNT = re.compile(r"#\d+$")
_RESERVED = re.compile(r"[%/\[\]]")


def counted(name: str, count: int) -> str:
    """Return the path segment for the nth call of a step: `assess`, then `assess#2`."""
    return name if count == 1 else f"{name}#{count}"


def uncounted(path: str) -> str:
    """Return a path without the count of its last segment: `a#2/b` for `a#2/b#3`."""
    return _COUNT.sub("", path)


def keyed(name: str, key: str | int) -> str:
    """Return the path segment for a call with a key, such as `summarise[17]`."""
    text = check_label("step key", str(key) if isinstance(key, int) else key)
    return f"{name}[{_RESERVED.sub(lambda found: f'%{ord(found.group()):02X}', text)}]"


def join(parent: str, segment: str) -> str:
    """Append a segment to a path. Raise `InvalidValue` if the result is too long."""
    if not parent:
        return segment
    path = f"{parent}/{segment}"
    if len(path.encode()) > limits.PATH_BYTES:
        raise InvalidValue(
            f"The path of `{segment}` is over {limits.PATH_BYTES:,} bytes. Use shorter keys."
        )
    return path


def parent_of(path: str) -> str:
    """Return the path of the enclosing step, or "" for a step at the top level."""
    return path.rpartition("/")[0]


def ancestors(path: str) -> list[str]:
    """Return the paths of all the enclosing steps, the nearest first."""
    found = []
    while path := parent_of(path):
        found.append(path)
    return found


def is_inside(path: str, outer: str) -> bool:
    """Whether `path` is nested inside the step `outer`, at any depth."""
    return path.startswith(f"{outer}/")


def is_within(path: str, outer: str) -> bool:
    """Whether `path` is the step `outer` or is nested inside it."""
    return path == outer or is_inside(path, outer)


def is_ladder_rerun(path: str) -> bool:
    """Whether the step is an agent's rerun on another model of its ladder.

    Such a rerun is nested inside the agent's own step, and has the same name.
    """
    return "/" in path and name_of(parent_of(path)) == name_of(path)


def name_of(path: str) -> str:
    """Return the name of the step at `path`, without its key or its count."""
    return path.rpartition("/")[2].partition("[")[0].partition("#")[0]
