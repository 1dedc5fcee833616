"""Copies of the SDK's agents, whose models, tools and hand-offs are steps."""

import copy
import functools
import inspect
import json
from collections.abc import Iterator
from typing import Any

import agents as sdk
from agents import Agent, FunctionTool, Handoff, ModelBehaviorError, RunContextWrapper
from agents.tool import (
    default_tool_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from resilience.authoring.steps import Step
from resilience.authoring.writes import refusal_kind
from resilience.integrations.bridging.packing import pack, unpack
from resilience.integrations.bridging.tool_calls import Outcome, call_tool, in_a_run
from resilience.integrations.bridging.toolbox import Toolbox
from resilience.integrations.openai_agents.models import recorded_model
from resilience.policy.diagnosis import Cause
from resilience.policy.errors import BadInput, InvalidValue, StepFailed, UsageError

# They run at the provider, inside the request. If one can act, that request is a side effect.
_HOSTED = (
    sdk.WebSearchTool,
    sdk.FileSearchTool,
    sdk.CodeInterpreterTool,
    sdk.ImageGenerationTool,
    sdk.ToolSearchTool,
)


def as_function_tool(step: Step[..., Any], **options: Any) -> FunctionTool:
    """One of our tools or agents, for an `Agent`'s `tools`. `options` are `function_tool`'s."""

    @functools.wraps(step.function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        return await step.aio(*args, **kwargs)

    call.step = step  # type: ignore[attr-defined]
    made: FunctionTool = sdk.function_tool(call, **options)
    return made


class Twins:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._made: dict[int, Agent[Any]] = {}

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        # A run's `last_agent` is a twin, and may begin the next run.
        agent = vars(agent).get("_twin_of", agent)
        if id(agent) in self._made:
            return self._made[id(agent)]

        async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Any]:
            return [self._tool(agent, one) for one in await agent.get_all_tools(run_context)]

        twin: Agent[Any] = copy.copy(agent)
        self._made[id(agent)] = twin
        vars(twin).update(
            _twin_of=agent,
            model=recorded_model(agent.model),
            get_all_tools=get_all_tools,
            handoffs=[self._handoff(agent, one) for one in agent.handoffs],
        )
        return twin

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

            # Only one that was made with `handoff` can have a callback.
            name, schema, is_plain = handoff.tool_name, handoff.input_json_schema, given is target
            step = self._toolbox.tool(owner.name, name, in_a_run, schema, read_only=is_plain)
            await call_tool(step, _parsed(arguments), None if is_plain else ctx.context, run)
            return self.of(target)

        twin = copy.copy(handoff)
        twin.on_invoke_handoff, twin.failure_error_function = invoke, None
        return twin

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

        twin = copy.copy(bare)
        twin.on_invoke_tool, twin.timeout_seconds = invoke, None
        twin.needs_approval = False
        if has_steps and tool.needs_approval:
            raise UsageError(f"Give `{tool.name}` its approval with @tool(approval=True).")
        return twin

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
                # That is all that the model would see of it.
                return Outcome(result=str(result))

        hints, asks = tool.mcp_annotations, tool.needs_approval
        usual: dict[str, Any] = {"read_only": bool(hints and hints.read_only_hint and not asks)}
        usual |= {"timeout": tool.timeout_seconds} if tool.timeout_seconds else {}
        step = self._toolbox.tool(owner.name, tool.name, in_a_run, tool.params_json_schema, **usual)
        given = _parsed(arguments)
        if await _settled(asks(ctx, given, ctx.tool_call_id) if callable(asks) else asks):
            if step.read_only:
                raise UsageError(f"`{tool.name}` needs approval, so it cannot be read-only.")
            step = copy.copy(step)
            step.approval = True
        return unpack((await call_tool(step, given, ctx.context, run)).result)


async def _as_text(tool: FunctionTool, ctx: ToolContext[Any], failure: StepFailed) -> str:
    """A failed step has had its diagnosis and its retries, and its outcome is known."""
    if failure.cause == Cause.BAD_INPUT or failure.error_type == "Rejected":
        return f"Refused: {failure.message}"
    explain = resolve_function_tool_failure_error_function(tool, ctx)
    is_users_own = not tool._use_default_failure_error_function and not tool._mcp_server_ref
    if explain is None or not is_users_own:
        raise failure
    return str(await _settled(explain(ctx, failure)))


def tool_names(agent: Agent[Any]) -> set[str] | None:
    """Of it and all the agents that it reaches. None if a server may add more."""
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


async def _settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
