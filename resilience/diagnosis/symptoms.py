"""Extract a failure's symptoms from an error's text, or from any library's exception object."""

import builtins
import contextlib
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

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
_LONGEST_CHAIN = 100
_LONGEST_BODY = 64 * 1024
_CODE_NAMES = ("code", "type", "error_code", "sqlstate", "pgcode", "smtp_code", "sqlite_errorname")
_PROVIDERS = {
    "openai",
    "anthropic",
    "groq",
    "mistralai",
    "ollama",
    "stripe",
    "litellm",
    "dashscope",
}


def _both_ends(message: str) -> str:
    return message if len(message) <= _HEAD + _TAIL else f"{message[:_HEAD]} … {message[-_TAIL:]}"


def normalize(text: str) -> str:
    """Return the text in lower case, with the escapes of JSON and `repr` decoded."""
    if "\\" in text:
        text = _ESCAPED.sub(lambda found: chr(int(found[1], 16)) if found[1] else "'", text)
    return unicodedata.normalize("NFC", text).lower().replace("\u2019", "'").replace("\u00a0", " ")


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


def chain_of(error: BaseException, *, implicit: bool = False) -> Iterator[BaseException]:
    """Yield the error and its causes.

    `implicit` adds the errors that were being handled when each was raised.
    """
    seen: set[int] = set()
    waiting: list[object] = [error]
    while waiting and len(seen) < _LONGEST_CHAIN:
        link = waiting.pop(0)
        if not isinstance(link, BaseException) or id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        # urllib keeps the real error in `reason`, and requests in its first argument.
        waiting += [link.__cause__, vars(link).get("reason"), *link.args[:1]]
        if implicit:
            waiting.append(link.__context__)
        if isinstance(link, BaseExceptionGroup):
            waiting += link.exceptions[:_LONGEST_CHAIN]


def symptoms_of(error: BaseException) -> Symptoms:
    """Return an exception's symptoms, except for its message, which must be redacted first."""
    chain = list(chain_of(error))
    kinds = {kind for link in chain for kind in type(link).__mro__[:-1]}
    classes = {n for k in kinds for n in class_names(f"{k.__module__}.{k.__name__}")}
    codes = {str(code) for link in chain for code in _codes(link)}
    if advice := headers_of(error).get("x-should-retry"):
        codes.add(f"x-should-retry:{advice[:5].lower()}")
    packages = (type(link).__module__.partition(".")[0] for link in chain)
    return Symptoms(
        classes=frozenset(classes - {"BaseException", "Exception"}),
        status=next((status for link in chain if (status := _http_status(link))), None),
        codes=frozenset(codes),
        provider=next((package for package in packages if package in _PROVIDERS), ""),
    )


def headers_of(error: BaseException) -> dict[str, str]:
    """Return the response headers that the error or a cause carries, with lower-case names."""
    for link in chain_of(error):
        for holder in (link, _get(link, "response")):
            with contextlib.suppress(Exception):
                return {str(k).lower(): str(v) for k, v in holder.headers.items()}  # type: ignore[union-attr]
    return {}


def response_of(error: BaseException) -> str:
    """Return the response body that the error carries, or "".

    Only a body that has already been read is returned, because reading one could wait on the
    network.
    """
    for link in chain_of(error):
        response = _get(link, "response")
        for body in (_get(response, "_content"), _get(link, "body"), response):
            if isinstance(body, dict):
                with contextlib.suppress(TypeError, ValueError, RecursionError):
                    body = json.dumps(body, ensure_ascii=False, default=str)
            if body and isinstance(body, bytes):
                return body[:_LONGEST_BODY].decode(errors="replace")
            if body and isinstance(body, str):
                return body
    return ""


def _codes(error: BaseException) -> Iterator[object]:
    response = _get(error, "response")
    # boto keeps the code in `response["Error"]["Code"]`.
    detail = response.get("Error") if isinstance(response, Mapping) else None
    found = [detail.get("Code")] if isinstance(detail, Mapping) else []
    # aiohttp's `code` is a deprecated name for its status, and warns when it is read.
    names = _CODE_NAMES[1:] if type(error).__module__.startswith("aiohttp.") else _CODE_NAMES
    for code in (*found, *(_get(error, name) for name in names)):
        if isinstance(code, str | int) and code and len(str(code)) <= 80:
            yield code


def _http_status(error: BaseException) -> int | None:
    holders = (error, _get(error, "response"))
    found = (
        _get(one, name) for one in holders for name in ("status_code", "http_status", "status")
    )
    return next((int(n) for n in found if isinstance(n, int) and 100 <= n <= 599), None)


def _get(holder: object, name: str) -> Any:
    try:
        return getattr(holder, name, None)
    except Exception:
        # A property of someone else's exception class may raise anything.
        return None
