"""`llm.ask`: send a prompt to a model, run the tools that it calls, and return a typed answer."""

import asyncio
import inspect
import json
import re
from collections.abc import Coroutine, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack, overload

from resilience.authoring.runtime import Args, Kwargs, step_scope
from resilience.authoring.steps import Step
from resilience.authoring.tools import Tool
from resilience.diagnosis.causes import Cause
from resilience.errors import InvalidValue, LimitReached, StepFailed, UsageError
from resilience.hashing import digest
from resilience.integrations.llm.answers import ToolCall, answer_type_of
from resilience.integrations.llm.providers import ORIGINALS, Message, Request, ToolOffer
from resilience.integrations.llm.turn_identity import conversation_hash
from resilience.integrations.llm.turns import Reply, Turn
from resilience.validation import Duration, check_count, check_seconds
from resilience.value_notes import plain_text

T = TypeVar("T")
Prompt = str | Sequence[Message]

_ROLES = ("system", "developer", "user", "assistant", "tool")
_AS_JSON = "Give your final answer as one JSON object, and nothing else. Its JSON Schema is: "


class AskOptions(TypedDict, total=False):
    """The keyword options of `llm.ask`."""

    model: str
    system: str
    tools: Sequence[Step[..., Any]]
    max_turns: int
    max_tokens: int
    temperature: float
    timeout: Duration
    attempts: int


class _Call(NamedTuple):
    step: Step[..., Any]
    args: Args
    kwargs: Kwargs


# Yields each step to call and is sent its result, so that sync and async callers share one loop.
Conversation = Generator[_Call, Any, Any]


class Ask:
    """The type of `llm.ask`, which asks a language model. `__call__` describes the options."""

    @overload
    def __call__(self, prompt: Prompt, /, **options: Unpack[AskOptions]) -> str: ...
    @overload
    def __call__(
        self, prompt: Prompt, /, *, output: type[T], **options: Unpack[AskOptions]
    ) -> T: ...
    def __call__(self, prompt: Prompt, /, **options: Any) -> Any:
        """Ask a model, and return its text, or a value of the type `output`.

            decision = llm.ask(f"Judge this loan: {loan}", model="large", output=Decision)

        `prompt` is a text, or a list of messages like `{"role": "user", "content": "Hello"}`. In a
        task, each turn is a step, so a task that resumes does not ask again.

        - `model`: a name from `resilience.toml` or `llm.configure`. The default is the model that
          the agent's ladder chose, or else the one named `default`, or else the only one.
        - `output`: the type of the answer. The default is `str`.
        - `system`: the system prompt.
        - `tools`: agents and tools that the model may call. It sees their docstrings and types.
        - `max_turns`: the most requests to the model in this call. The default is 10.
        - `max_tokens`, `temperature`, `timeout`, `attempts`: override the model's settings.

        In a coroutine, `await` the result. Use `llm.ask.aio` there to satisfy a type checker.
        """
        if asyncio._get_running_loop() is not None:
            return self.aio(prompt, **options)
        conversation = _converse(prompt, **options)
        try:
            call = next(conversation)
            while True:
                try:
                    result = call.step(*call.args, **call.kwargs)
                except StepFailed as failure:
                    call = conversation.throw(failure)
                else:
                    call = conversation.send(result)
        except StopIteration as end:
            return end.value

    @overload
    def aio(self, prompt: Prompt, /, **options: Unpack[AskOptions]) -> Coroutine[Any, Any, str]: ...
    @overload
    def aio(
        self, prompt: Prompt, /, *, output: type[T], **options: Unpack[AskOptions]
    ) -> Coroutine[Any, Any, T]: ...
    async def aio(self, prompt: Prompt, /, **options: Any) -> Any:
        """Ask a model from a coroutine. The arguments and the result are those of `llm.ask`."""
        conversation = _converse(prompt, **options)
        try:
            call = next(conversation)
            while True:
                try:
                    result = await call.step.aio(*call.args, **call.kwargs)
                except StepFailed as failure:
                    call = conversation.throw(failure)
                else:
                    call = conversation.send(result)
        except StopIteration as end:
            return end.value


ask = Ask()


def _converse(
    prompt: Prompt,
    *,
    output: Any = str,
    model: str | None = None,
    system: str = "",
    tools: Sequence[Step[..., Any]] = (),
    max_turns: int = 10,
    max_tokens: int | None = None,
    temperature: float | None = None,
    timeout: Duration | None = None,
    attempts: int | None = None,
) -> Conversation:
    """Yield each model turn and tool call of a conversation, and return the final answer."""
    if model is None and (scope := step_scope()):
        model = scope.model or None
    shape, by_name = answer_type_of(output), _by_name(tools)
    seconds = None if timeout is None else check_seconds("timeout", timeout)
    offers = [_offer(name, tool) for name, tool in by_name.items()]
    new_messages = _first_messages(prompt, system)
    history = _with_schema_instruction(new_messages, shape.schema)
    # Tool descriptions are not hashed, so that rewording one does not repeat finished turns.
    given = {
        "output": shape.schema,
        "tools": list(by_name),
        "max_tokens": max_tokens,
        "temperature": temperature,
    }
    settings, earlier = {k: v for k, v in given.items() if v not in (None, [])}, ""
    conversation = conversation_hash(new_messages, model, list(by_name))
    for turns_left in reversed(range(check_count("max_turns", max_turns, 1, 10_000))):
        request = Request(history, offers, shape.schema, max_tokens, temperature)
        step = Turn(model, request, shape, by_name, seconds, attempts, conversation).as_step()
        reply: Reply = yield _Call(step, (model, new_messages, earlier, settings), {})
        if not reply.tool_calls:
            return shape.codec.read(reply.answer)
        if not turns_left:
            break
        assistant_message = _assistant_message(reply)
        earlier, new_messages = (
            digest(json.dumps([earlier, new_messages, settings, assistant_message])),
            [],
        )
        for call in reply.tool_calls:
            result = yield from _call_tool(call, by_name)
            new_messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        history, settings = [*history, assistant_message, *new_messages], {}
        conversation = conversation_hash([assistant_message, *new_messages], conversation)
    raise LimitReached(f"The model still called tools after {max_turns:,} turns, its `max_turns`.")


def _call_tool(call: ToolCall, tools: Mapping[str, Step[..., Any]]) -> Generator[_Call, Any, str]:
    if call.name not in tools:
        raise InvalidValue(f"The model's checkpoint calls `{call.name}`, which is not in `tools`.")
    contract = tools[call.name].contract
    bound = contract.as_given(contract.input.read(call.arguments))
    try:
        result = yield _Call(tools[call.name], bound.args, bound.kwargs)
    except StepFailed as failure:
        # The model can correct its own arguments. It must not get to hide any other failure.
        if failure.cause != Cause.BAD_INPUT:
            raise
        return f"Refused: {failure.message}"
    return result if isinstance(result, str) else plain_text(contract.output.write(result).text)


def _first_messages(prompt: Prompt, system: str) -> list[dict[str, Any]]:
    listed = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if (
        not isinstance(listed, Sequence)
        or not all(
            isinstance(message, Mapping) and message.get("role") in _ROLES for message in listed
        )
        or not prompt
    ):
        raise UsageError(
            "`llm.ask` takes some text, or messages like {'role': 'user', 'content': 'Hello'}."
        )
    return [{"role": "system", "content": system}] * bool(system) + list(map(dict, listed))


def _with_schema_instruction(
    messages: Sequence[Message], schema: dict[str, Any] | None
) -> list[Message]:
    if schema is None:
        return list(messages)
    instruction, first = _AS_JSON + json.dumps(schema, ensure_ascii=False), messages[0]
    if first["role"] == "system" and isinstance(first["content"], str):
        return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *messages[1:]]
    return [{"role": "system", "content": instruction}, *messages]


def _assistant_message(reply: Reply) -> Message:
    calls = [
        {"id": call.id, "type": "function"}
        | {"function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
        for call in reply.tool_calls
    ]
    return {
        "role": "assistant",
        "content": reply.answer,
        "tool_calls": calls,
        ORIGINALS: reply.originals,
    }


def _by_name(tools: Sequence[Step[..., Any]]) -> dict[str, Step[..., Any]]:
    for tool in tools:
        if not isinstance(tool, Step):
            raise UsageError(
                f"`{getattr(tool, '__name__', tool)}` needs @tool or @agent before a model may "
                "call it. As a plain function it would run again on every replay."
            )
    # Providers accept only these characters.
    named = {re.sub(r"[^a-zA-Z0-9_-]", "_", tool.name)[:64]: tool for tool in tools}
    if len(named) < len(tools):
        raise UsageError("Two of the tools would have the same name for the model. Rename one.")
    return named


def _offer(name: str, step: Step[..., Any]) -> ToolOffer:
    declared = step.input_schema if isinstance(step, Tool) else None
    schema = declared.declared if declared else step.contract.input_schema
    return ToolOffer(name, inspect.getdoc(step.function) or "", schema)
