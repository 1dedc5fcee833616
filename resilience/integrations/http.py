"""HTTP clients for tools. They are httpx's, with what the ledger needs added.

They send `Idempotency-Key` and `traceparent`, never retry or follow a redirect by themselves, and
raise on any answer but a success, in a way that tells "not sent" from "unknown".
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from resilience.authoring.context import current
from resilience.authoring.runtime import active_scope
from resilience.policy.errors import OutcomeUnknown

_READS = ("GET", "HEAD", "OPTIONS")
_BODY_SHOWN = 500
# The tool's own timeout bounds the whole call.
_TIMEOUT = httpx.Timeout(60, connect=5)


class Http(httpx.Client):
    def __init__(self, base_url: str = "", **options: Any) -> None:
        super().__init__(base_url=base_url, **{"timeout": _TIMEOUT, **options})

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        with _tracked(request):
            response = super().send(request, **{**options, "follow_redirects": False})
            if not response.is_success:
                response.read()
            return _checked(response)


class AsyncHttp(httpx.AsyncClient):
    def __init__(self, base_url: str = "", **options: Any) -> None:
        super().__init__(base_url=base_url, **{"timeout": _TIMEOUT, **options})

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        with _tracked(request):
            response = await super().send(request, **{**options, "follow_redirects": False})
            if not response.is_success:
                await response.aread()
            return _checked(response)


@contextmanager
def _tracked(request: httpx.Request) -> Iterator[None]:
    scope = active_scope.get()
    if scope:
        request.headers.setdefault("traceparent", current().traceparent)
    writes = scope.requests if scope else None
    earlier = len(writes or ())
    if request.method in _READS:
        writes = None
    if writes is not None:
        writes.append(False)
        # A target refuses one key with two different requests.
        suffix = f"-{earlier + 1}" if earlier else ""
        request.headers.setdefault("Idempotency-Key", current().idempotency_key + suffix)
    try:
        yield
    except httpx.HTTPError as error:
        if earlier:
            # This request may well have been refused, but the one before it may not.
            raise OutcomeUnknown(f"after {earlier} earlier request(s): {error}") from error
        raise
    if writes is not None:
        writes[earlier] = True


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    request = response.request
    # Without the path and the query: a webhook's are its credential.
    place = f"{request.method} to {request.url.host}"
    message = f"{place} answered {response.status_code}: {response.text[:_BODY_SHOWN]}"
    raise httpx.HTTPStatusError(message, request=request, response=response)
