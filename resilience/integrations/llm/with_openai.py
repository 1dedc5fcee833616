"""Convert requests and answers to and from OpenAI's chat API, which most other servers offer."""

import json
from typing import Any

from resilience.integrations.llm.providers import (
    ORIGINALS,
    Answer,
    Message,
    ProviderError,
    RawCall,
    Request,
    count,
    post,
)
from resilience.integrations.llm.settings import Model

_COMPLETE = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")


async def send(model: Model, request: Request, headers: dict[str, str]) -> tuple[Answer, str]:
    """Send a request to an OpenAI-compatible API. Return the answer and the response's text."""
    return await post("openai", model, "/chat/completions", _body(model, request), headers, _read)


def _body(model: Model, request: Request) -> dict[str, Any]:
    is_hosted = model.base_url is None
    body: dict[str, Any] = {
        "messages": [_message(message, model) for message in request.messages],
        "temperature": request.temperature,
        "max_completion_tokens" if is_hosted else "max_tokens": request.max_tokens,
        "tools": [{"type": "function", "function": vars(tool)} for tool in request.tools] or None,
    }
    mode = model.json_mode or ("schema" if is_hosted else "prompt")
    if request.schema and mode == "schema":
        described = {"name": "answer", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    elif request.schema and mode == "object":
        body["response_format"] = {"type": "json_object"}
    return {name: value for name, value in body.items() if value is not None}


def _message(message: Message, model: Model) -> Message:
    plain = {name: value for name, value in message.items() if name != ORIGINALS}
    return message.get(ORIGINALS, {}).get(model.provider) or plain


def _read(body: dict[str, Any], model: Model) -> Answer:
    choice = (body.get("choices") or [{"finish_reason": "stop"}])[0]
    if choice.get("error"):
        raise ProviderError(json.dumps(choice["error"], ensure_ascii=False))
    message, usage = choice.get("message") or {}, body.get("usage")
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    reason = "refusal" if message.get("refusal") else str(choice.get("finish_reason")).lower()
    calls = [_call(place, call) for place, call in enumerate(message.get("tool_calls") or ())]
    original = {name: value for name, value in message.items() if value is not None}
    if calls:
        listed = zip(message["tool_calls"], calls, strict=True)
        original["tool_calls"] = [{**given, "id": call.id} for given, call in listed]
    return Answer(
        model=str(body.get("model") or model.model),
        text=str(content),
        finish_reason=reason,
        is_complete=reason in _COMPLETE,
        has_reasoning=bool(message.get("reasoning_content") or message.get("reasoning")),
        input_tokens=count(usage, "prompt_tokens"),
        cached_tokens=count(usage, "prompt_tokens_details", "cached_tokens"),
        output_tokens=count(usage, "completion_tokens"),
        original=original,
        calls=calls,
    )


def _call(place: int, call: dict[str, Any]) -> RawCall:
    arguments = call["function"].get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return RawCall(str(call.get("id") or f"call_{place}"), str(call["function"]["name"]), text)
