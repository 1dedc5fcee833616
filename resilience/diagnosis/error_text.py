"""Extract facts from an error's text: its HTTP status, its error codes and how long to wait."""

import builtins
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from resilience.diagnosis.causes import Symptoms

_HEAD, _TAIL = 3_000, 1_000

_STATUS = re.compile(
    r"(?:^\W{0,3}|(?:http(?:/[\d.]{1,3})?|status|error|exception|code|returned|failed|码)"
    r"""[\\"' :\uff1a=(\[]{1,8})([45]\d\d)(?![\w.,%-]\w)\b"""
)
# An apostrophe, or any character but half of a surrogate pair.
_ESCAPED = re.compile(r"\\{1,8}(?:'|u(?![dD][89a-fA-F])([0-9a-fA-F]{4}))")
_CLASS = re.compile(r"\b[A-Z]\w{1,60}(?:Error|Exception)\b")
_USUAL_BASES = (
    "TimeoutError",
    "TimeoutException",
    "ConnectionError",
    "NetworkError",
    "RateLimitError",
    "AuthenticationError",
    "BadRequestError",
    "InternalServerError",
)
_SHOULD_RETRY = re.compile(r"""x-should-retry[\\"' :=]{1,8}(true|false)""")
_CODE = re.compile(
    r"""(?:code|type|status|reason|error)[\\"']{0,4} ?[:=] ?[\\"']{0,4}(-?[a-z0-9][\w.-]{0,79})"""
    r"|error occurred \(([\w.]{1,80})\)|error (-32\d\d\d)"
)
_WAIT = re.compile(
    r"""(?:retry[ _-]?(?:delay|after|in)|try again (?:in|after))[\\"' :=]{1,8}(?:about )?"""
    r"((?:\d{1,9}(?:\.\d{1,12})? ?(?:ms|milli|[hms])?[a-z]{0,8} ?){1,3})"
)
_DURATION = re.compile(r"([\d.]+) ?(ms|milli|[hms])?")
_UNIT_SECONDS = {"ms": 0.001, "milli": 0.001, "": 1, "s": 1, "m": 60, "h": 3_600}


def _both_ends(message: str) -> str:
    return message if len(message) <= _HEAD + _TAIL else f"{message[:_HEAD]} … {message[-_TAIL:]}"


def normalize(text: str) -> str:
    """Return the text in lower case, with the escapes of JSON and `repr` decoded."""
    if "\\" in text:
        text = _ESCAPED.sub(lambda found: chr(int(found[1], 16)) if found[1] else "'", text)
    return text.lower().replace("\u2019", "'").replace("\u00a0", " ")


def readable_part(message: str) -> str:
    """Return the start and end of a message, normalized for matching.

    The middle of a long message is usually a prompt or a web page that the service echoed back.
    """
    return normalize(_both_ends(message))


def status_in(text: str) -> int | None:
    """Return the HTTP error status that the text mentions, or None.

    Use it only for a diagnosis: a number in a message never proves that a request was refused.
    """
    found = _STATUS.search(text)
    return int(found[1]) if found else None


def codes_in(text: str) -> set[str]:
    """Return the provider's error codes that the text mentions."""
    codes = {"".join(groups).rstrip(".") for groups in _CODE.findall(text)}
    return codes | {f"x-should-retry:{answer}" for answer in _SHOULD_RETRY.findall(text)}


def class_names(dotted: str) -> set[str]:
    """Return the names by which a pattern can match a class: `Name` and `a.Name` for `a.b.Name`.

    The inner modules are left out, because libraries move classes between modules.
    """
    package, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
    return {name, f"{package}.{name}"} if package not in (name, "builtins") else {name}


def symptoms_from_log(
    exception: str | None,
    status: int | None,
    message: str | None,
    provider: str | None,
    tool: str = "",
    model: str = "",
) -> Symptoms:
    """Return the symptoms of a failure that is known only from a log."""
    classes = class_names(exception) if exception else set()
    # A log names wrapped errors only in its text, and a base class only by the end of a name.
    classes.update(_CLASS.findall(_both_ends(message or "")))
    classes |= {base for name in classes for base in _USUAL_BASES if name.endswith(base)}
    builtin = getattr(builtins, exception or "", None)
    if isinstance(builtin, type):
        classes |= {base.__name__ for base in builtin.__mro__}
    return Symptoms(
        frozenset(classes), status, message or "", frozenset(), provider or "", tool, model
    )


def seconds_to_wait(headers: Mapping[str, str], message: str, now: datetime) -> float | None:
    """Return the wait that the service asked for in a header or its message, or None.

    The names in `headers` must be in lower case.
    """
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) >= 0:
                return seconds
    with suppress(KeyError, ValueError, TypeError, OverflowError):
        return max((parsedate_to_datetime(headers["retry-after"]) - now).total_seconds(), 0)
    if found := _WAIT.search(readable_part(message)):
        return sum(float(n) * _UNIT_SECONDS[unit] for n, unit in _DURATION.findall(found[1]))
    return None
