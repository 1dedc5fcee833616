"""Run another framework's request to a model as a step, like a turn of `llm.ask`."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from resilience.authoring.dependencies import dependency_named
from resilience.authoring.runtime import ModelUse, active_scope, step_scope
from resilience.authoring.sent_requests import note_write
from resilience.hashing import digest
from resilience.integrations.frameworks.hosted_tools import HostedRequest
from resilience.integrations.frameworks.tools import with_function
from resilience.integrations.llm.settings import all_models
from resilience.integrations.llm.turn_identity import (
    TurnIdentity,
    conversation_hash,
    without_descriptions,
)
from resilience.integrations.llm.turns import USUAL_ANSWER_TOKENS, Reply, model_step, tokens_in


@dataclass(frozen=True)
class ModelCall:
    """One request that another framework makes to a model."""

    model: str
    provider: str
    # The messages as JSON, with nothing that differs between passes. Only the new ones are stored.
    earlier: list[Any]
    new: list[Any]
    # Stored as a hash, because headers are among them.
    settings: object
    # The names of the tools, the output's schema, and whatever else makes it another turn.
    offered: object
    # False if the framework has its own fallback, which could not run while an open breaker waits.
    has_breaker: bool = True
    # Whether the provider runs tools with side effects. If so, `answer_saying` converts the text
    # that a person enters after an unknown outcome to the framework's form of an answer.
    acts: bool = False
    answer_saying: Callable[[str], Any] = str

    async def run(self, send: Callable[[], Awaitable[tuple[Reply, int]]]) -> Any:
        """Run the request as a step, and return the framework's answer.

        `send` makes the request. It returns the reply and the number of cached input tokens.
        """
        known = next((one for one in all_models().values() if one.model == self.model), None)
        earlier = digest(json.dumps(self.earlier)) if self.earlier else ""
        settings = {"hash": digest(to_json(self.settings, fallback=_class_name).decode())}
        offered = without_descriptions(to_jsonable_python(self.offered, fallback=_class_name))
        conversation = conversation_hash([*self.earlier, *self.new], self.model, offered)

        def cost(read: int, cached: int, written: int) -> float | None:
            return known.cost(read - cached, cached, written) if known else None

        async def take(**_: Any) -> Reply:
            prompt = digest(json.dumps([earlier, self.new]))
            use = ModelUse(known.name if known else self.model, self.provider, self.model, prompt)
            if scope := active_scope.get():
                scope.model_uses.append(use)
            reply, cached = await (send_hosted(hosted) if hosted else send())
            use.model = reply.model = reply.model or self.model
            use.input_tokens = reply.input_tokens = reply.input_tokens or expected()[0]
            use.output_tokens = reply.output_tokens
            use.cost = reply.cost = cost(use.input_tokens, cached, use.output_tokens)
            reply.prompt_hash, reply.conversation_hash = prompt, conversation
            return reply

        async def send_hosted(hosted: HostedRequest) -> tuple[Reply, int]:
            async def request() -> dict[str, Any]:
                reply, cached = await send()
                return {"reply": reply.model_dump(mode="json"), "cached_tokens": cached}

            shown = {"model": self.model, "messages": self.new, "earlier": earlier}
            result = await hosted.send(request, **shown, settings=settings)
            if isinstance(result, str):
                return Reply(answer=self.answer_saying(result)), 0
            return Reply(**result["reply"]), result["cached_tokens"]

        def expected() -> tuple[int, int]:
            return tokens_in([self.earlier, self.new]), USUAL_ANSWER_TOKENS

        step = with_function(model_step(), take)
        step.identity = TurnIdentity(conversation)
        step.expected_use = lambda: (sum(guess := expected()), cost(guess[0], 0, guess[1]))
        if known:
            step.use_settings_of(known)
        step.dependency = step.dependency or dependency_named(self.model)
        if not self.has_breaker:
            step.dependency = None
        hosted = HostedRequest(step) if self.acts and step_scope() else None
        if self.acts and not hosted:
            note_write()
        return (await step.aio(self.model, self.new, earlier, settings)).answer


def _class_name(value: object) -> str:
    return type(value).__name__
