"""A scripted OpenAI-compatible server on loopback, with faults to inject. No model is behind it.

with ModelServer() as server:
    llm.configure("large", model="simulated", base_url=server.base_url)
    server.script(fault("rate_limit"), calls("weather", city="Oslo"), "It is raining.")
"""

import itertools
import json
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_json

from resilience.testing.loopback import Call, Loopback

MODEL = "simulated"
_FILLER_SECONDS = 0.05
_call_ids = itertools.count(1)


@dataclass(frozen=True)
class Response:
    """A raw HTTP answer. One with no body makes the server hang up."""

    status: int = 200
    body: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0
    # Spend the delay sending white space, which defeats a read timeout.
    trickles: bool = False


@dataclass(frozen=True)
class Received:
    path: str
    headers: dict[str, str]
    body: dict[str, Any]

    @property
    def text(self) -> str:
        """The text of all the request's messages."""
        return "\n".join(str(message.get("content")) for message in self.body.get("messages", ()))


def completion(content: str | None, finish_reason: str = "stop", **message: Any) -> Response:
    """Return a reply in which the model answers with text."""
    said = {"role": "assistant", "content": content, **message}
    choice = {"index": 0, "finish_reason": finish_reason, "message": said}
    about = {"id": "chatcmpl-simulated", "object": "chat.completion", "created": 1, "model": MODEL}
    return Response(body={**about, "choices": [choice]})


def calls(tool: str, /, **arguments: Any) -> Response:
    """Return a reply in which the model calls a tool."""
    function = {"name": tool, "arguments": to_json(arguments).decode()}
    call = {"id": f"call_{next(_call_ids)}", "type": "function", "function": function}
    return completion(None, "tool_calls", tool_calls=[call])


def error(status: int, code: str, message: str) -> Response:
    return Response(status, {"error": {"message": f"{message} (simulated)", "code": code}})


FAULTS = {
    "rate_limit": replace(
        error(429, "rate_limit_exceeded", "Slow down"), headers={"Retry-After": "1"}
    ),
    "overloaded": error(503, "overloaded_error", "The model is overloaded"),
    "quota": error(429, "insufficient_quota", "The account has no credit left"),
    "auth": error(401, "invalid_api_key", "The key is not valid"),
    "context_overflow": error(400, "context_length_exceeded", "The prompt is too long"),
    "model_unavailable": error(404, "model_not_found", "There is no such model"),
    "error_in_200": Response(body={"error": {"code": 503, "message": "Upstream is overloaded"}}),
    "content_filter": completion("", "content_filter"),
    "empty": completion(""),
    "reasoning_only": completion("", reasoning_content="Let me think about this."),
    "cut_off": completion('{"summary": "The claim is', "length"),
    "not_json": completion("Certainly! I would be glad to help."),
    "hang_up": Response(),
    "hang": replace(completion("Too late."), delay=3_600),
    "trickle": replace(completion("Too late."), delay=3_600, trickles=True),
}


def fault(name: str) -> Response:
    """Return the reply with which a provider reports a named fault, such as `rate_limit`."""
    if name not in FAULTS:
        raise ValueError(f"There is no fault `{name}`. There are: {', '.join(FAULTS)}.")
    return FAULTS[name]


class ModelServer(Loopback):
    """A model server that gives scripted replies.

    A reply is a `Response`, a text, a value to send as JSON, or a function of the request.
    """

    def __init__(self) -> None:
        super().__init__()
        self.base_url = f"{self.url}/v1"
        self.requests: list[Received] = []
        # Asked first. While it gives a response, that is the answer and the script stands still.
        self.fault: Callable[[Received], Response | None] = lambda _: None
        self._script: deque[Any] = deque()
        self._rules: list[tuple[re.Pattern[str], Iterator[Any]]] = []
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def script(self, *replies: Any) -> None:
        """Queue replies for the next requests. Each reply is used once."""
        self._script.extend(replies)

    def when(self, regex: str, *replies: Any) -> None:
        """Answer matching requests with these replies in a cycle, once the script is used up."""
        self._rules.append((re.compile(regex, re.DOTALL), itertools.cycle(replies)))

    def stop(self) -> None:
        self._stopped.set()
        super().stop()

    def handle(self, call: Call) -> None:
        request = Received(call.path, {k.lower(): v for k, v in call.headers.items()}, call.body)
        self.requests.append(request)
        response = self.fault(request) or self._next(request)
        body = _with_usage(response.body, request)
        if response.trickles:
            call.begin(response.status, response.headers)
            ends = time.monotonic() + response.delay
            while time.monotonic() < ends and not self._stopped.wait(_FILLER_SECONDS):
                call.wfile.write(b" ")
            call.wfile.write(json.dumps(body).encode())
        elif not self._stopped.wait(response.delay) and body is not None:
            call.answer(response.status, body, response.headers)

    def _next(self, request: Received) -> Response:
        unscripted = error(400, "not_scripted", "The script has no reply for this request")
        with self._lock:
            ruled = (next(replies) for regex, replies in self._rules if regex.search(request.text))
            reply = self._script.popleft() if self._script else next(ruled, unscripted)
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Response):
            return reply
        return completion(reply if isinstance(reply, str) else to_json(reply).decode())


def _with_usage(body: Any, request: Received) -> Any:
    """Add token counts to an answer, counting each word as a token."""
    if not (isinstance(body, dict) and body.get("choices")):
        return body
    said = str(body["choices"][0].get("message", {}).get("content") or "")
    usage = {"prompt_tokens": len(request.text.split()), "completion_tokens": len(said.split())}
    return {"usage": {**usage, "total_tokens": sum(usage.values())}, **body}
