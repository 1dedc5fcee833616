"""The SDK's models, with each request as a step."""

import copy
from typing import Any

from agents import Model, ModelProvider, ModelResponse, ModelSettings
from agents.models._retry_runtime import provider_managed_retries_disabled
from agents.models.fake_id import FAKE_RESPONSES_ID
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from resilience.integrations.bridging.hosted_tools import acts_at_provider
from resilience.integrations.bridging.model_calls import ModelCall
from resilience.integrations.llm.turns import Reply

_RESPONSE = TypeAdapter(ModelResponse)
_FROM_OUTSIDE = ("user", "system", "developer")


class RecordedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        model: Model = recorded_model(self._provider.get_model(model_name))
        return model


def recorded_model(model: Any) -> Any:
    """A name is left for the provider. A model is copied, because the SDK looks at its class."""
    if not isinstance(model, Model) or hasattr(vars(model).get("get_response"), "is_recorded"):
        return model

    async def get_response(
        system_instructions: str | None,
        input: str | list[Any],
        model_settings: ModelSettings,
        tools: list[Any],
        output_schema: Any,
        handoffs: list[Any],
        tracing: Any,
        **rest: Any,
    ) -> ModelResponse:
        async def send() -> tuple[Reply, int]:
            given = (system_instructions, input, model_settings, tools, output_schema, handoffs)
            with provider_managed_retries_disabled(True):
                response = await model.get_response(*given, tracing, **rest)
            usage = response.usage
            reply = Reply(
                answer=_RESPONSE.dump_python(
                    response, mode="json", exclude_none=True, warnings=False
                ),
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
            )
            return reply, usage.input_tokens_details.cached_tokens or 0

        items = [{"role": "user", "content": input}] if isinstance(input, str) else input
        opening = [{"role": "system", "content": system_instructions}] * bool(system_instructions)
        plain = to_jsonable_python([*opening, *items], fallback=str)
        split = max((n + 1 for n, item in enumerate(plain) if _is_the_models(item)), default=0)
        offered = [
            [(one.name, getattr(one, "params_json_schema", None)) for one in tools],
            [one.tool_name for one in handoffs],
            output_schema and not output_schema.is_plain_text() and output_schema.json_schema(),
        ]
        name = str(getattr(model, "model", type(model).__name__))
        settings = [model_settings.to_json_dict(), offered, rest]
        hosted = [getattr(one, "tool_config", None) for one in tools]
        call = ModelCall(
            name,
            "openai",
            plain[:split],
            plain[split:],
            settings,
            acts=acts_at_provider([model_settings.extra_body, model_settings.extra_args, hosted]),
            answer_saying=_answer_saying,
        )
        return _RESPONSE.validate_python({"response_id": None, **await call.run(send)})

    get_response.is_recorded = True  # type: ignore[attr-defined]
    twin = copy.copy(model)
    twin.get_response = get_response  # type: ignore[method-assign]
    return twin


def _answer_saying(text: str) -> dict[str, Any]:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"id": FAKE_RESPONSES_ID, "type": "message", "role": "assistant"}
    return {"output": [{**message, "status": "completed", "content": content}], "usage": {}}


def _is_the_models(item: dict[str, Any]) -> bool:
    return item.get("role") not in _FROM_OUTSIDE and not item.get("type", "").endswith("_output")
