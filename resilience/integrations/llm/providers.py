"""One request to a model and its answer, in terms that belong to no provider."""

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

# As OpenAI's chat API has them: `role` and `content`, and for tools `tool_calls` or `tool_call_id`.
Message = Mapping[str, Any]
# In an assistant's message: the providers' own forms of it, with the reasoning that they want back.
ORIGINALS = "originals"


@dataclass(frozen=True)
class ToolOffer:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    tools: list[ToolOffer]
    schema: dict[str, Any] | None
    max_tokens: int | None
    temperature: float | None


@dataclass(frozen=True)
class RawCall:
    id: str
    name: str
    # JSON text, if the model got it right.
    arguments: str


@dataclass(frozen=True)
class Answer:
    model: str
    text: str
    finish_reason: str
    is_complete: bool
    has_reasoning: bool
    # Cached tokens are part of the input's.
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    original: dict[str, Any]
    calls: list[RawCall] = field(default_factory=list)


class ProviderError(Exception):
    """An error that came with a status of success."""

    def __init__(self, body: str) -> None:
        super().__init__(body)
        self.body = body


def body_of(text: str) -> dict[str, Any]:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        raise ProviderError(text) from None
    if not isinstance(body, dict) or body.get("error"):
        raise ProviderError(text)
    return body


def count(usage: Any, *names: str) -> int:
    """Servers leave out, null and misspell their counts."""
    for name in names:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 1e12 else 0


_CONNECT_SECONDS = 5
# An SDK adds headers from its own variables, which were meant for its maker alone.
_PLAIN = ("host", "accept", "content-", "user-agent", "traceparent", "anthropic-version")
_OWN_KEY = "x-resilience-key"

_imported: set[str] = set()


def import_sdks() -> None:
    """For a worker, so that its first call does not spend its timeout on an import."""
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
    """The answer, and the text that it was read from."""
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
        # It takes a second, in which no other async agent would run.
        await asyncio.to_thread(importlib.import_module, package)
        _imported.add(package)
    key = await asyncio.to_thread(model.api_key) if model.gate().key else model.api_key()
    place = (package, model.url, model.base_url is None)
    own = {"api_key": key, "default_headers": {} if model.base_url is None else {_OWN_KEY: key}}
    if step_scope():
        # Steps share one event loop, and so can share connections.
        yield _shared(*place, asyncio.get_running_loop()).with_options(**own)
    else:
        async with _connect(*place).with_options(**own) as client:
            yield client


@functools.cache
def _shared(package: str, url: str, is_its_makers: bool, loop: object) -> Any:
    return _connect(package, url, is_its_makers)


def _connect(package: str, url: str, is_its_makers: bool) -> Any:
    sdk = sys.modules[package]
    http = sdk.DefaultAsyncHttpxClient(
        follow_redirects=False,
        event_hooks={"request": [] if is_its_makers else [functools.partial(_keep_plain, package)]},
    )
    make = sdk.AsyncAnthropic if package == "anthropic" else sdk.AsyncOpenAI
    # The step's deadline is by the wall clock. A read timeout is defeated by filler.
    timeout = sdk.Timeout(None, connect=_CONNECT_SECONDS)
    return make(api_key="none", base_url=url, max_retries=0, timeout=timeout, http_client=http)


async def _keep_plain(package: str, request: Any) -> None:
    key = request.headers[_OWN_KEY]
    for name in [name for name in request.headers if not name.lower().startswith(_PLAIN)]:
        del request.headers[name]
    request.headers.update(
        {"x-api-key": key} if package == "anthropic" else {"Authorization": f"Bearer {key}"}
    )
