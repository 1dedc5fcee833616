"""HTTP clients for tools, which add what the ledger needs to httpx's clients."""

from typing import Any

import httpx

from resilience.authoring.runtime import active_scope
from resilience.authoring.sent_requests import is_write, write_keys

_BODY_SHOWN = 500
# The tool's own timeout bounds the whole call.
_TIMEOUT = httpx.Timeout(60, connect=5)


class Http(httpx.Client):
    """An `httpx.Client` to use in tools.

        shop = Http("https://shop.example")
        shop.post("/refunds", json={"order": order_id})

    In a task it sends `traceparent`, and in a side effect it adds an `Idempotency-Key` to each
    write. It never retries or follows a redirect, and it raises `httpx.HTTPStatusError` for any
    status but 2xx.
    """

    def __init__(self, base_url: str = "", **options: Any) -> None:
        super().__init__(base_url=base_url, **{"timeout": _TIMEOUT, **options})

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        _add_headers(request)
        response = super().send(request, **{**options, "follow_redirects": False})
        if not response.is_success:
            response.read()
        return _checked(response)


class AsyncHttp(httpx.AsyncClient):
    """An `httpx.AsyncClient` to use in `async` tools. It behaves as `Http` does."""

    def __init__(self, base_url: str = "", **options: Any) -> None:
        super().__init__(base_url=base_url, **{"timeout": _TIMEOUT, **options})

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        _add_headers(request)
        response = await super().send(request, **{**options, "follow_redirects": False})
        if not response.is_success:
            await response.aread()
        return _checked(response)


def _add_headers(request: httpx.Request) -> None:
    if (scope := active_scope.get()) is None:
        return
    request.headers.setdefault("traceparent", scope.traceparent)
    if (keys := write_keys.get()) and is_write(request.method):
        request.headers.setdefault("Idempotency-Key", keys.next())


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    request = response.request
    # Omit the path and the query, because a webhook's URL is its credential.
    place = f"{request.method} to {request.url.host}"
    message = f"{place} answered {response.status_code}: {response.text[:_BODY_SHOWN]}"
    raise httpx.HTTPStatusError(message, request=request, response=response)
