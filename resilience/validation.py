"""Validate the small values that users pass in: names, labels, counts, durations and ids.

Each `check_` function returns the valid value or raises `InvalidValue`. Its `what` parameter names
the value in the error message.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from resilience import limits
from resilience.errors import InvalidValue, NotFound, StaleRevision

Duration = float | timedelta

_NAME = re.compile(r"[^\W\d][\w.-]*")
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhd])")
_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def check_name(name: str) -> str:
    """Validate the name of something defined in code, such as a workflow or a queue."""
    if not _NAME.fullmatch(name) or len(name) > limits.NAME_LENGTH:
        raise InvalidValue(
            f"{name[: limits.NAME_LENGTH]!r} is not a usable name. Use up to "
            f"{limits.NAME_LENGTH} letters, digits, dots, hyphens or underscores, and begin with "
            "a letter, as in daily-report."
        ).at("name")
    return name


def check_label(what: str, text: object, longest: int = limits.KEY_LENGTH) -> str:
    """Validate a short free text: it must not be empty, too long or impossible to store."""
    if not isinstance(text, str):
        raise _refusal(what, f"must be text, not {type(text).__name__}.")
    if not text.strip():
        raise _refusal(what, "must not be empty.")
    if len(text) > longest:
        raise _refusal(what, f"has {len(text):,} characters; the limit is {longest:,}.")
    if _UNSTORABLE.search(text):
        raise _refusal(what, "contains a NUL or a lone surrogate.")
    return text


def check_count(what: str, number: object, lowest: int, highest: int) -> int:
    """Validate a whole number from `lowest` to `highest`."""
    if isinstance(number, bool) or not isinstance(number, int) or not lowest <= number <= highest:
        raise _refusal(what, f"must be a whole number from {lowest:,} to {highest:,}.")
    return number


def check_seconds(what: str, duration: object, *, allow_zero: bool = False) -> float:
    """Validate a number of seconds or a `timedelta`, and return it as seconds."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise _refusal(what, "must be seconds or a timedelta.")
    if not 0 <= seconds <= limits.DURATION_SECONDS or (seconds == 0 and not allow_zero):
        lowest = "zero or more" if allow_zero else "above zero"
        raise _refusal(what, f"must be {lowest}, and at most ten years.")
    return float(seconds)


def check_amount(what: str, number: object) -> float:
    """Validate a positive number, such as a rate or a cost."""
    if isinstance(number, bool) or not isinstance(number, int | float) or not 1e-9 <= number <= 1e9:
        raise _refusal(what, "must be a number above zero, and at most a billion.")
    return float(number)


def check_choice(what: str, given: object, choices: Iterable[str]) -> str:
    """Return the one of `choices` that `given` names, in any letter case."""
    listed = [str(choice) for choice in choices]
    if (choice := str(given).strip().lower()) not in listed:
        raise _refusal(what, f"must be one of: {', '.join(listed)}.")
    return choice


def parse_duration(text: str) -> float:
    """Return the seconds in a text such as `90s`, `30m`, `2h` or `1d`."""
    if text.strip() == "0":
        return 0.0
    if not (found := _DURATION.fullmatch(text.strip().lower())):
        raise InvalidValue(f"{text[:40]!r} is not a duration. Write it like 90s, 30m, 2h or 1d.")
    seconds = float(found[1]) * _UNITS[found[2]]
    return check_seconds("duration", seconds, allow_zero=True)


def write_duration(seconds: float) -> str:
    """Format seconds as a text that `parse_duration` reads, such as `30m`."""
    unit = next((name for name, size in _UNITS.items() if seconds and not seconds % size), "s")
    return f"{seconds / _UNITS[unit]:.3f}".rstrip("0").rstrip(".") + unit


def parse_id(what: str, text: str | int) -> int:
    """Return an id as a number. Raise `NotFound` if it cannot be an id."""
    digits = str(text).strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 18):
        article = "an" if what[0] in "aeiou" else "a"
        raise NotFound(f"{digits[:40]!r} is not {article} {what} id. An id is a number.")
    return int(digits)


def check_role(role: object) -> str:
    """Validate the role that a person needs to answer, review or approve something."""
    if role not in ("operator", "admin"):
        raise InvalidValue('The role must be "operator" or "admin".')
    return str(role)


def check_version(based_on: str | None, current: str, now_is: str) -> None:
    """Refuse a save that was based on an older version than the current one.

    `now_is` is a sentence that says what the other person's change was. Call this with the object
    locked. A caller that names no version replaces whatever is stored.
    """
    if based_on is not None and based_on != current:
        error = StaleRevision(f"Someone else changed this first, so nothing was saved. {now_is}")
        error.current = current
        raise error


@contextmanager
def errors_at(field: str) -> Iterator[None]:
    """Name `field` as the refused option in any `InvalidValue` that the block raises."""
    try:
        yield
    except InvalidValue as error:
        error.at(field)
        raise


def storable(text: str) -> str:
    """Escape the characters that a text column refuses: NUL and lone surrogates."""
    return _UNSTORABLE.sub(lambda found: f"\\u{ord(found.group()):04x}", text)


def _refusal(what: str, problem: str) -> InvalidValue:
    return InvalidValue(f"The {what} {problem}").at(what.replace(" ", "_"))
