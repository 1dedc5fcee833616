"""Extract symptoms from any library's exception object, without importing that library."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from resilience.diagnosis import error_text
from resilience.diagnosis.causes import Symptoms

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
    classes = {n for k in kinds for n in error_text.class_names(f"{k.__module__}.{k.__name__}")}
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
