"""Convert requests and answers to and from Anthropic's Messages API."""

import json
from typing import Any

from resilience.integrations.llm.providers import (
    ORIGINALS,
    Answer,
    Message,
    RawCall,
    Request,
    count,
    post,
)
from resilience.integrations.llm.settings import Model

_COMPLETE = ("end_turn", "tool_use", "stop_sequence")
# The API has no default.
_MAX_TOKENS = 8_192
_INSTRUCTING = ("system", "developer")


async def send(model: Model, request: Request, headers: dict[str, str]) -> tuple[Answer, str]:
    """Send a request to Anthropic's API. Return the answer and the response's text."""
    return await post("anthropic", model, "/v1/messages", _body(request), headers, _read)


def _body(request: Request) -> dict[str, Any]:
    system: list[Any] = []
    turns: list[dict[str, Any]] = []
    for message in request.messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] in _INSTRUCTING:
            system += _blocks(message)
        elif turns and turns[-1]["role"] == role:
            # The results of one turn's tools must come in one message.
            turns[-1]["content"] += _blocks(message)
        else:
            turns.append({"role": role, "content": _blocks(message)})
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    body = {
        "messages": turns,
        "system": system or None,
        "max_tokens": request.max_tokens or _MAX_TOKENS,
        "temperature": request.temperature,
        "tools": tools or None,
    }
    return {name: value for name, value in body.items() if value is not None}


def _blocks(message: Message) -> list[Any]:
    content = message.get("content") or ""
    if original := message.get(ORIGINALS, {}).get("anthropic"):
        return list(original["content"])
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    blocks = (
        [{"type": "text", "text": content}] * bool(content) if isinstance(content, str) else content
    )
    uses = (
        {"type": "tool_use", "id": call["id"], "name": call["function"]["name"]}
        | {"input": json.loads(call["function"]["arguments"])}
        for call in message.get("tool_calls", ())
    )
    return [*blocks, *uses]


def _read(body: dict[str, Any], model: Model) -> Answer:
    blocks, usage, reason = (
        body.get("content") or [],
        body.get("usage"),
        str(body.get("stop_reason")),
    )
    cached = count(usage, "cache_read_input_tokens")
    fresh = count(usage, "input_tokens") + count(usage, "cache_creation_input_tokens")
    return Answer(
        model=str(body.get("model") or model.model),
        text="".join(block["text"] for block in blocks if block["type"] == "text"),
        finish_reason=reason,
        is_complete=reason in _COMPLETE,
        has_reasoning=any(block["type"].endswith("thinking") for block in blocks),
        input_tokens=fresh + cached,
        cached_tokens=cached,
        output_tokens=count(usage, "output_tokens"),
        original={"content": blocks},
        calls=[
            RawCall(str(block["id"]), str(block["name"]), json.dumps(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        ],
    )
