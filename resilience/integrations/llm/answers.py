"""Validate a model's answer: it must be complete, fit its type and make valid tool calls."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from resilience.authoring.steps import Step
from resilience.authoring.values import Codec
from resilience.errors import BadAnswer, InvalidValue
from resilience.integrations.llm.providers import Answer, RawCall, Request
from resilience.integrations.llm.settings import Model
from resilience.value_notes import SIGN, plain_json

# Some chat templates put the opening tag in the prompt.
_THINKING = re.compile(r"\A(?:.*?</think>|\s*<think>.*)", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_OLLAMAS_PORT = ":11434"
# Any tokenizer makes at least one token of a word.
_FEWEST_TOKENS_A_WORD = 0.8
_SMALLEST_CONTEXT = 1_000


# A model's validated call of a tool, as stored in the turn's checkpoint.
class ToolCall(BaseModel):
    id: str
    name: str
    arguments: dict[str, Any]


class AnswerType:
    """The type that a model's answer must have, with its JSON Schema.

    Providers require an object, so any other type but `str` is wrapped as `{"value": ...}`.
    """

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.codec = Codec(annotation, "The answer")
        self.schema: dict[str, Any] | None = None
        self._is_wrapped = False
        if annotation is not str:
            self.schema = inner = self.codec.schema()
            if inner.get("type") != "object":
                shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
                outer = {"type": "object", "properties": {"value": inner}, "required": ["value"]}
                self.schema, self._is_wrapped = outer | shared, True

    def read(self, text: str) -> Any:
        """Return an answer as validated, plain JSON values, or raise `BadAnswer`."""
        if self.schema is None:
            return text
        value = _json_in(text)
        if self._is_wrapped and isinstance(value, dict) and "value" in value:
            value = value["value"]
        try:
            answer = self.codec.read(value)
            text = self.codec.write(answer).text
        except InvalidValue as error:
            raise BadAnswer(str(error)) from None
        # Only the model's own JSON says which fields it set, and what the validators were given.
        return value if SIGN in text and not self.codec.makes_defaults else plain_json(text)


@functools.lru_cache(maxsize=512)
def answer_type_of(annotation: Any) -> AnswerType:
    """Return the cached `AnswerType` of a type."""
    return AnswerType(annotation)


def text_of(answer: Answer, request: Request, model: Model) -> str:
    """Return the model's text without its reasoning.

    Raise `BadAnswer` if the answer is empty or incomplete, or if the server truncated the prompt.
    """
    if not answer.is_complete:
        reason = re.sub(r"\W", "_", answer.finish_reason[:60])
        raise BadAnswer(
            f"The model did not finish its answer (finish reason: {reason}).", code=reason
        )
    if model.provider == "ollama" or _OLLAMAS_PORT in model.url:
        contents = (message.get("content") for message in request.messages)
        words = sum(len(content.split()) for content in contents if isinstance(content, str))
        if _SMALLEST_CONTEXT < answer.input_tokens < words * _FEWEST_TOKENS_A_WORD:
            problem = (
                f"The server read {answer.input_tokens:,} tokens of a prompt of {words:,} words."
            )
            raise BadAnswer(problem, code="prompt_truncated")
    text = _THINKING.sub("", answer.text).strip()
    if _SURROGATE.search(text):
        raise BadAnswer("The answer has half of a character: a lone surrogate.")
    if not text and not answer.calls:
        has_reasoning = answer.has_reasoning or answer.text.strip()
        raise BadAnswer(
            "The model gave reasoning, but no answer." if has_reasoning else "The answer is empty."
        )
    return text


def partial_of(answer: Answer) -> str:
    """Return the text from which a fidelity fallback may recover fields.

    Return "" if the provider stopped the answer for any reason but its length.
    """
    is_usable = answer.is_complete or answer.finish_reason in ("length", "max_tokens")
    return _THINKING.sub("", answer.text) if is_usable else ""


def checked_call(call: RawCall, tools: Mapping[str, Step[..., Any]]) -> ToolCall:
    """Validate a model's tool call. Raise `BadAnswer` for an unknown tool or bad arguments."""
    if call.name not in tools:
        known = f"The tools are: {', '.join(tools)}." if tools else "There are no tools."
        raise BadAnswer(f"There is no tool `{call.name[:100]}`. {known}")
    try:
        tools[call.name].contract.input.read(json.loads(call.arguments))
    except InvalidValue as error:
        raise BadAnswer(str(error)) from None
    return ToolCall(id=call.id, name=call.name, arguments=json.loads(call.arguments))


def _json_in(text: str) -> Any:
    """Parse the JSON in an answer, which may be in a code fence or have text around it."""
    fenced = text.split("```")[1:2]
    braced = text[text.find("{") : text.rfind("}") + 1]
    problem = ""
    for candidate in filter(None, (text, *(part.removeprefix("json") for part in fenced), braced)):
        try:
            return json.loads(candidate)
        except (ValueError, RecursionError) as error:
            problem = str(error)
    raise BadAnswer(f"The answer is not valid JSON: {problem}.")
