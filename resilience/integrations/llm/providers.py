"""The provider-neutral form of a model request and its answer, and the SDK clients that send it."""

import asyncio
import functools
import importlib
import json
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from resilience.authoring.runtime import step_scope
from resilience.errors import ModelNotConfigured
from resilience.integrations.llm.settings import Model, all_models

# A message in OpenAI's chat format: `role`, `content`, and perhaps `tool_calls` or `tool_call_id`.
Message = Mapping[str, Any]
# The key under which an assistant's message keeps the provider's original, with its reasoning.
ORIGINALS = "originals"

_CONNECT_SECONDS = 5
# An SDK adds headers from environment variables, which only its own provider should receive.
_ALLOWED_HEADERS = ("host", "accept", "content-", "user-agent", "traceparent", "anthropic-version")
_OWN_KEY = "x-resilience-key"

_imported: set[str] = set()


@dataclass(frozen=True)
class ToolOffer:
    """A tool as it is described to a model."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Request:
    """One request to a model, in a form that is the same for every provider."""

    messages: list[Message]
    tools: list[ToolOffer]
    schema: dict[str, Any] | None
    max_tokens: int | None
    temperature: float | None


@dataclass(frozen=True)
class RawCall:
    """A tool call as the model made it, before validation."""

    id: str
    name: str
    # JSON text, if the model got it right.
    arguments: str


@dataclass(frozen=True)
class Answer:
    """A model's answer, in a form that is the same for every provider."""

    model: str
    text: str
    finish_reason: str
    is_complete: bool
    has_reasoning: bool
    # `input_tokens` includes `cached_tokens`.
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    original: dict[str, Any]
    calls: list[RawCall] = field(default_factory=list)


class ProviderError(Exception):
    """An error or an unreadable body that a provider sent in a successful HTTP response."""

    def __init__(self, body: str) -> None:
        super().__init__(body)
        self.body = body


def body_of(text: str) -> dict[str, Any]:
    """Parse a response's JSON body. Raise `ProviderError` if it is invalid or reports an error."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        raise ProviderError(text) from None
    if not isinstance(body, dict) or body.get("error"):
        raise ProviderError(text)
    return body


def count(usage: Any, *names: str) -> int:
    """Return the token count at a path in `usage`, or 0, since servers omit or misspell counts."""
    for name in names:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 1e12 else 0


def import_sdks() -> None:
    """Import the configured models' SDKs, so that an import does not use up a call's timeout."""
    with suppress(ModelNotConfigured):
        for model in all_models().values():
            importlib.import_module("anthropic" if model.provider == "anthropic" else "openai")


async def post(
    package: str,
    model: Model,
    path: str,
    body: dict[str, Any],
    headers: dict[str, str],
    read: Callable[[dict[str, Any], Model], Answer],
) -> tuple[Answer, str]:
    """Send a request with the SDK `package`. Return the parsed answer and the response's text."""
    body = {"model": model.model, **body, **model.extra_body}
    async with _client_for(package, model) as client:
        raw = await client.post(path, body=body, cast_to=bytes, options={"headers": headers})
    text = raw.decode(errors="replace")
    try:
        return read(body_of(text), model), text
    except (AttributeError, LookupError, TypeError):
        raise ProviderError(text) from None


@asynccontextmanager
async def _client_for(package: str, model: Model) -> AsyncIterator[Any]:
    if package not in _imported:
        # The import takes a second, and would block every other async agent.
        await asyncio.to_thread(importlib.import_module, package)
        _imported.add(package)
    key = await asyncio.to_thread(model.api_key) if model.get_dependency().key else model.api_key()
    place = (package, model.url, model.base_url is None)
    own = {"api_key": key, "default_headers": {} if model.base_url is None else {_OWN_KEY: key}}
    if step_scope():
        # Steps share one event loop, and so can share connections.
        yield _shared(*place, asyncio.get_running_loop()).with_options(**own)
    else:
        async with _connect(*place).with_options(**own) as client:
            yield client


@functools.cache
def _shared(package: str, url: str, is_official: bool, loop: object) -> Any:
    return _connect(package, url, is_official)


def _connect(package: str, url: str, is_official: bool) -> Any:
    sdk = sys.modules[package]
    http = sdk.DefaultAsyncHttpxClient(
        follow_redirects=False,
        event_hooks={
            "request": [] if is_official else [functools.partial(_strip_sdk_headers, package)]
        },
    )
    make = sdk.AsyncAnthropic if package == "anthropic" else sdk.AsyncOpenAI
    # The step's timeout limits the total time. Keep-alive bytes would defeat a read timeout.
    timeout = sdk.Timeout(None, connect=_CONNECT_SECONDS)
    return make(api_key="none", base_url=url, max_retries=0, timeout=timeout, http_client=http)


async def _strip_sdk_headers(package: str, request: Any) -> None:
    key = request.headers[_OWN_KEY]
    for name in [name for name in request.headers if not name.lower().startswith(_ALLOWED_HEADERS)]:
        del request.headers[name]
    request.headers.update(
        {"x-api-key": key} if package == "anthropic" else {"Authorization": f"Bearer {key}"}
    )
