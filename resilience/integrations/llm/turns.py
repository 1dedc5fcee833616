"""One turn of a conversation with a model, as a step."""

import asyncio
import copy
import functools
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from pydantic import BaseModel

from resilience.authoring.context import current
from resilience.authoring.retries import Budget
from resilience.authoring.runtime import ModelUse, Scope, active_scope, step_scope
from resilience.authoring.sent_requests import note_write
from resilience.authoring.steps import Step
from resilience.errors import BadAnswer, InvalidValue, ModelNotConfigured
from resilience.hashing import digest
from resilience.integrations.frameworks.hosted_tools import HostedRequest, acts_at_provider
from resilience.integrations.llm import answers, with_anthropic, with_openai
from resilience.integrations.llm.answers import AnswerType, ToolCall
from resilience.integrations.llm.providers import Answer, Message, RawCall, Request
from resilience.integrations.llm.settings import Model, find_model
from resilience.integrations.llm.turn_identity import TurnIdentity
from resilience.value_notes import plain_json

USUAL_ANSWER_TOKENS = 1_000
_AGAIN = "Answer again, and put that right."


class Reply(BaseModel):
    """A turn's checkpoint."""

    # The text, or the JSON of a typed output. With tool calls, any text that came with them.
    answer: Any
    tool_calls: list[ToolCall] = []
    # The model that answered, as the provider reports it.
    model: str = ""
    finish_reason: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    prompt_hash: str = ""
    # By this, the turn is known again after a deploy has changed its system prompt or settings.
    conversation_hash: str = ""
    # The original message with tool calls, by provider. Some providers need their reasoning back.
    originals: dict[str, Any] = {}


class ModelStep(Step[..., Reply]):
    """The step that makes one request to a model."""

    kind = "model"
    # Estimates the request's tokens and cost, for budgets.
    expected_use: Callable[[], tuple[int, float | None]]
    answer_type: Any = str
    identity = TurnIdentity()

    def use_settings_of(
        self, model: Model, timeout: float | None = None, attempts: int | None = None
    ) -> None:
        """Take the timeout, attempts and dependency from a model's settings, unless given."""
        self.timeout, self.dependency = timeout or model.timeout, model.get_dependency()
        self.budget = Budget(attempts=attempts or model.attempts)

    def as_output(self, answer: Any) -> Reply:
        return Reply(
            answer=plain_json(answers.answer_type_of(self.answer_type).codec.encode(answer).text)
        )


@functools.cache
def model_step() -> ModelStep:
    """Return the template that each turn's step is copied from.

    It is cached, because its contract is slow to build and is the same for every turn.
    """
    blank = Request([], [], None, None, None)
    return ModelStep(
        Turn(None, blank, answers.answer_type_of(str), {}, None, None).take, name="llm"
    )


@dataclass(frozen=True)
class Turn:
    """One request of `llm.ask` to a model, with all that is needed to validate the answer."""

    model_name: str | None
    request: Request
    shape: AnswerType
    tools: Mapping[str, Step[..., Any]]
    timeout: float | None
    attempts: int | None
    conversation_hash: str = ""
    hosted: HostedRequest | None = None

    def as_step(self) -> ModelStep:
        """Return a callable step that sends this request, and checkpoints the answer."""
        step = copy.copy(model_step())
        step.function, step.answer_type = self.take, self.shape.annotation
        step.identity = TurnIdentity(self.conversation_hash, self._can_use)
        step.expected_use = lambda: (0, 0.0)
        try:
            model = find_model(self.model_name)
        except ModelNotConfigured:
            # Replaying a checkpoint needs no model. If there is no checkpoint, the step will fail.
            return step
        step.use_settings_of(model, self.timeout, self.attempts)
        step.expected_use = lambda: self._expected_use(model)
        if acts_at_provider(model.extra_body):
            if step_scope():
                step.function = replace(self, hosted=HostedRequest(step)).take
            else:
                note_write()
        return step

    async def take(
        self,
        asked: str | None,
        messages: list[dict[str, Any]],
        earlier: str,
        settings: dict[str, Any],
    ) -> Reply:
        """Send the request, and return the validated reply.

        The arguments, with their names, are the checkpoint's input. `asked` is the model's name,
        `messages` are the new messages, and `earlier` is a hash of the rest, so that a long
        conversation is stored only once.
        """
        model, scope = find_model(asked), step_scope()
        request = self._request(model, self._notes(scope) if scope else [])
        prompt = [request.messages, list(map(vars, request.tools)), request.schema]
        use = ModelUse(model.name, model.provider, model.model, digest(json.dumps(prompt)))
        if active := active_scope.get():
            active.model_uses.append(use)
        protocol = with_anthropic if model.provider == "anthropic" else with_openai
        headers = {"traceparent": current().traceparent} if active else {}
        send = functools.partial(protocol.send, model, request, headers)
        if self.hosted:
            shown = {"model": model.name, "messages": messages, "earlier": earlier}
            answer, raw = await _send_hosted(self.hosted, send, {**shown, "settings": settings})
        else:
            # In a task, the engine enforces the timeout.
            async with asyncio.timeout(None if scope else self.timeout or model.timeout):
                answer, raw = await send()
        if not answer.input_tokens:
            # Estimate the tokens, or a server that reports none would disable the budgets.
            guesses = tokens_in(request.messages), tokens_in(answer.original)
            answer = replace(answer, input_tokens=guesses[0], output_tokens=guesses[1])
        use.model, use.input_tokens, use.output_tokens = (
            answer.model,
            answer.input_tokens,
            answer.output_tokens,
        )
        cached = min(answer.cached_tokens, answer.input_tokens)
        use.cost = model.cost(answer.input_tokens - cached, cached, answer.output_tokens)
        try:
            text = answers.text_of(answer, request, model)
            calls = [answers.checked_call(call, self.tools) for call in answer.calls]
            value = text if calls else self.shape.read(text)
        except BadAnswer as refused:
            refused.response = raw
            refused.partial = "" if answer.calls else answers.partial_of(answer)
            raise
        return Reply(
            answer=value,
            tool_calls=calls,
            finish_reason=answer.finish_reason,
            conversation_hash=self.conversation_hash,
            originals={model.provider: answer.original} if calls else {},
            **{name: value for name, value in vars(use).items() if name in Reply.model_fields},
        )

    def _can_use(self, reply: dict[str, Any]) -> bool:
        """Whether a stored reply calls tools, or has an answer that fits the output's type."""
        with suppress(InvalidValue):
            if not reply["tool_calls"]:
                self.shape.codec.decode(json.dumps(reply["answer"]))
            return True
        return False

    def _expected_use(self, model: Model) -> tuple[int, float | None]:
        read = tokens_in(self.request.messages)
        written = self.request.max_tokens or model.max_tokens or USUAL_ANSWER_TOKENS
        return read + written, model.cost(read, 0, written)

    def _notes(self, scope: Scope) -> list[str]:
        """Return extra instructions for the model: the wanted fields, and why it is asked again.

        They are not part of the checkpoint's input, so they never make a finished turn run again.
        """
        notes, described = [], (self.shape.schema or {}).get("properties", {})
        if (fields := scope.wanted_fields) and fields <= described.keys():
            notes.append(
                f"Leave out every field but the required ones and: {', '.join(sorted(fields))}."
            )
        if scope.feedback:
            notes += [f"An earlier answer to this was refused. {scope.feedback}", _AGAIN]
        return notes

    def _request(self, model: Model, notes: list[str]) -> Request:
        request = self.request
        return replace(
            request,
            messages=_with_note(request.messages, "\n".join(notes)) if notes else request.messages,
            max_tokens=request.max_tokens or model.max_tokens,
            temperature=model.temperature if request.temperature is None else request.temperature,
        )


async def _send_hosted(
    hosted: HostedRequest, send: Callable[[], Awaitable[tuple[Answer, str]]], shown: dict[str, Any]
) -> tuple[Answer, str]:
    async def request() -> dict[str, Any]:
        answer, raw = await send()
        return {"answer": asdict(answer), "raw": raw}

    result = await hosted.send(request, **shown)
    if isinstance(result, str):
        return Answer(shown["model"], result, "stop", True, False, 0, 0, 0, {}), result
    calls = [RawCall(**call) for call in result["answer"]["calls"]]
    return Answer(**{**result["answer"], "calls": calls}), result["raw"]


def tokens_in(content: object) -> int:
    """Estimate the number of tokens in a JSON value, at four bytes for each token."""
    return len(json.dumps(content, ensure_ascii=False).encode(errors="replace")) // 4


def _with_note(messages: list[Message], note: str) -> list[Message]:
    """Return the messages with a note appended to the last user message.

    The note is not a message of its own, because some chat templates refuse two user messages in a
    row.
    """
    for place, message in reversed(list(enumerate(messages))):
        if message["role"] == "user":
            content = message["content"]
            longer = (
                f"{content}\n\n{note}"
                if isinstance(content, str)
                else [*content, {"type": "text", "text": note}]
            )
            return [*messages[:place], {**message, "content": longer}, *messages[place + 1 :]]
    return [*messages, {"role": "user", "content": note}]
