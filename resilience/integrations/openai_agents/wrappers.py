"""Wrappers of the SDK's models, tools and handoffs, which run each call as a step."""

import copy
import functools
import inspect
import json
from collections.abc import Iterator
from typing import Any

import agents as sdk
from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    ModelSettings,
    RunContextWrapper,
)
from agents.models._retry_runtime import provider_managed_retries_disabled
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.tool import (
    default_tool_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from resilience.authoring.sent_requests import refusal_kind
from resilience.authoring.steps import Step
from resilience.diagnosis.causes import Cause
from resilience.errors import BadInput, InvalidValue, StepFailed, UsageError
from resilience.integrations.frameworks.hosted_tools import acts_at_provider
from resilience.integrations.frameworks.model_calls import ModelCall
from resilience.integrations.frameworks.packing import pack, unpack
from resilience.integrations.frameworks.tools import (
    Outcome,
    Toolbox,
    call_tool,
    framework_tool_stub,
)
from resilience.integrations.llm.turns import Reply

_RESPONSE = TypeAdapter(ModelResponse)
_FROM_OUTSIDE = ("user", "system", "developer")
# These tools run at the provider. If one can change something, the request is a side effect.
_HOSTED = (
    sdk.WebSearchTool,
    sdk.FileSearchTool,
    sdk.CodeInterpreterTool,
    sdk.ImageGenerationTool,
    sdk.ToolSearchTool,
)


class RecordedProvider(ModelProvider):
    """A model provider whose models run each request as a step."""

    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        model: Model = recorded_model(self._provider.get_model(model_name))
        return model


def recorded_model(model: Any) -> Any:
    """Return a copy of a model that runs each request as a step.

    It is a copy, not a proxy, because the SDK checks the model's class. A model's name is returned
    unchanged, for `RecordedProvider` to resolve.
    """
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
        split = max((n + 1 for n, item in enumerate(plain) if _is_from_model(item)), default=0)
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
            [[one.name for one in tools], *offered[1:], rest],
            acts=acts_at_provider([model_settings.extra_body, model_settings.extra_args, hosted]),
            answer_saying=_answer_saying,
        )
        return _RESPONSE.validate_python({"response_id": None, **await call.run(send)})

    get_response.is_recorded = True  # type: ignore[attr-defined]
    wrapper = copy.copy(model)
    wrapper.get_response = get_response  # type: ignore[method-assign]
    return wrapper


def _answer_saying(text: str) -> dict[str, Any]:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"id": FAKE_RESPONSES_ID, "type": "message", "role": "assistant"}
    return {"output": [{**message, "status": "completed", "content": content}], "usage": {}}


def _is_from_model(item: dict[str, Any]) -> bool:
    return item.get("role") not in _FROM_OUTSIDE and not item.get("type", "").endswith("_output")


def as_function_tool(step: Step[..., Any], **options: Any) -> FunctionTool:
    """Convert a `@tool` or an `@agent` to a tool for an SDK agent's `tools`.

    The options are those of the SDK's `function_tool`.
    """

    # For a method, this is the bound function, whose signature has no `self`.
    @functools.wraps(vars(step)["__wrapped__"])
    async def call(*args: Any, **kwargs: Any) -> Any:
        return await step.aio(*args, **kwargs)

    call.step = step  # type: ignore[attr-defined]
    made: FunctionTool = sdk.function_tool(call, **options)
    return made


class AgentWrappers:
    """Makes copies of SDK agents whose model requests, tool calls and handoffs are steps."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._made: dict[int, Agent[Any]] = {}

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        """Return the wrapped copy of an agent. Each agent is copied only once."""
        # A run's `last_agent` is a wrapper, and may begin the next run.
        agent = vars(agent).get("_wrapped_agent", agent)
        if id(agent) in self._made:
            return self._made[id(agent)]

        async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Any]:
            return [self._tool(agent, one) for one in await agent.get_all_tools(run_context)]

        wrapper: Agent[Any] = copy.copy(agent)
        self._made[id(agent)] = wrapper
        vars(wrapper).update(
            _wrapped_agent=agent,
            model=recorded_model(agent.model),
            get_all_tools=get_all_tools,
            handoffs=[self._handoff(agent, one) for one in agent.handoffs],
        )
        return wrapper

    def _handoff(self, owner: Agent[Any], given: Any) -> Handoff[Any, Any]:
        handoff = given if isinstance(given, Handoff) else sdk.handoff(given)
        if (target := _target_of(handoff)) is None:
            raise UsageError(
                f"A replay could not tell where `{handoff.tool_name}` leads. "
                "Make it with `handoff(agent, ...)`."
            )

        async def invoke(ctx: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            async def run() -> Outcome:
                await handoff.on_invoke_handoff(ctx, arguments)
                return Outcome()

            # Only a handoff that the user made with `handoff` can have a callback.
            name, schema, is_plain = handoff.tool_name, handoff.input_json_schema, given is target
            step = self._toolbox.tool(
                owner.name, name, framework_tool_stub, schema, read_only=is_plain
            )
            await call_tool(step, _parsed(arguments), None if is_plain else ctx.context, run)
            return self.of(target)

        wrapper = copy.copy(handoff)
        wrapper.on_invoke_handoff, wrapper.failure_error_function = invoke, None
        return wrapper

    def _tool(self, owner: Agent[Any], tool: Any) -> Any:
        if isinstance(tool, _HOSTED):
            return tool
        if not isinstance(tool, FunctionTool):
            raise UsageError(
                f"The ledger cannot see what a `{type(tool).__name__}` does, so a replay could "
                "repeat it. Use a function tool, or `mcp_servers`."
            )
        # Its errors must reach the engine, not the model.
        bare = set_function_tool_failure_error_function(copy.copy(tool), None)
        has_steps = tool._is_agent_tool or hasattr(getattr(tool, "__wrapped__", None), "step")

        async def invoke(ctx: ToolContext[Any], arguments: str) -> Any:
            try:
                if has_steps:
                    return await bare.on_invoke_tool(ctx, arguments)
                return await self._as_step(owner, bare, ctx, arguments)
            except StepFailed as failure:
                return await _as_text(tool, ctx, failure)
            except ModelBehaviorError as error:
                if not _is_about_arguments(error):
                    raise
                return default_tool_error_function(ctx, error)

        wrapper = copy.copy(bare)
        wrapper.on_invoke_tool, wrapper.timeout_seconds = invoke, None
        wrapper.needs_approval = False
        if has_steps and tool.needs_approval:
            raise UsageError(f"Give `{tool.name}` its approval with @tool(approval=True).")
        return wrapper

    async def _as_step(
        self, owner: Agent[Any], tool: FunctionTool, ctx: ToolContext[Any], arguments: str
    ) -> Any:
        async def run() -> Outcome:
            try:
                result = await tool.on_invoke_tool(ctx, arguments)
            except ModelBehaviorError as error:
                if _is_about_arguments(error):
                    raise BadInput(str(error)) from refusal_kind()("The tool was not called.")
                raise
            try:
                return Outcome(result=pack(result))
            except InvalidValue:
                # The model would see only this text anyway.
                return Outcome(result=str(result))

        hints, needs_approval = tool.mcp_annotations, tool.needs_approval
        defaults: dict[str, Any] = {
            "read_only": bool(hints and hints.read_only_hint and not needs_approval)
        }
        defaults |= {"timeout": tool.timeout_seconds} if tool.timeout_seconds else {}
        step = self._toolbox.tool(
            owner.name, tool.name, framework_tool_stub, tool.params_json_schema, **defaults
        )
        given = _parsed(arguments)
        if await _awaited(
            needs_approval(ctx, given, ctx.tool_call_id)
            if callable(needs_approval)
            else needs_approval
        ):
            if step.read_only:
                raise UsageError(f"`{tool.name}` needs approval, so it cannot be read-only.")
            step = copy.copy(step)
            step.approval = True
        return unpack((await call_tool(step, given, ctx.context, run)).result)


async def _as_text(tool: FunctionTool, ctx: ToolContext[Any], failure: StepFailed) -> str:
    """Return the text that tells the model of a failed tool, or raise the failure.

    Telling the model is safe here: the step has had its diagnosis and retries, and its outcome is
    known.
    """
    if failure.cause == Cause.BAD_INPUT or failure.error_type == "Rejected":
        return f"Refused: {failure.message}"
    explain = resolve_function_tool_failure_error_function(tool, ctx)
    is_users_own = not tool._use_default_failure_error_function and not tool._mcp_server_ref
    if explain is None or not is_users_own:
        raise failure
    return str(await _awaited(explain(ctx, failure)))


def tool_names(agent: Agent[Any]) -> set[str] | None:
    """Return the names of the tools of an agent, and of every agent that it can reach.

    Return None if an MCP server may add more.
    """
    names: set[str] = set()
    for one in _reached_from(agent, set()):
        if one.mcp_servers:
            return None
        names.update(tool.name for tool in one.tools)
        names.update(h.tool_name for h in one.handoffs if isinstance(h, Handoff))
    return names


def _reached_from(agent: Any, seen: set[int]) -> Iterator[Agent[Any]]:
    if isinstance(agent, Agent) and id(agent) not in seen:
        seen.add(id(agent))
        yield agent
        inner = [getattr(tool, "_agent_instance", None) for tool in agent.tools]
        for other in (*inner, *map(_target_of, agent.handoffs)):
            yield from _reached_from(other, seen)


def _target_of(handoff: Any) -> Any:
    return handoff if isinstance(handoff, Agent) else handoff._agent_ref and handoff._agent_ref()


def _is_about_arguments(error: ModelBehaviorError) -> bool:
    return str(error).startswith("Invalid JSON input for tool")


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        given = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        given = None
    return given if isinstance(given, dict) else {"@text": arguments}


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
