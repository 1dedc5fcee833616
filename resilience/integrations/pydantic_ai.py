"""The Pydantic AI integration: each request to a model and each call of a tool is a step."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Unpack

from pydantic_ai import Agent, RunContext
from pydantic_ai import durable_exec as engine
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset
from pydantic_core import to_jsonable_python

from resilience.authoring.control_flow import sleep
from resilience.authoring.runtime import step_scope
from resilience.authoring.steps import Step
from resilience.authoring.tools import ToolOptions
from resilience.authoring.workflows import Workflow, WorkflowOptions
from resilience.errors import OutcomeUnknown, Signal, StepFailed, UsageError
from resilience.hashing import digest
from resilience.integrations.frameworks.hosted_tools import acts_at_provider
from resilience.integrations.frameworks.model_calls import ModelCall
from resilience.integrations.frameworks.runs import as_type, with_signature, workflow_around
from resilience.integrations.frameworks.tools import (
    Outcome,
    Toolbox,
    call_tool,
    framework_tool_stub,
)
from resilience.integrations.llm.turns import Reply

Body = Callable[[], Awaitable[Any]]

# The fields of a message that a model sees. The other fields hold times and random ids.
_VISIBLE_FIELDS = {"kind", "parts", "instructions"}
_OFFERED = ("function_tools", "output_tools")
# Class names, because importing `MCPToolset` needs an optional dependency.
_KNOWN_TOOLSETS = {"FunctionToolset", "DynamicToolset", "MCPToolset", "ExternalToolset"}
_VOLATILE_IN_A_PART = {"timestamp", "tool_call_id", "metadata"}
# These only read, or work in the provider's sandbox. `memory` and `computer` run here, as tools.
_HARMLESS_NATIVE_TOOLS = {
    "web_search",
    "x_search",
    "web_fetch",
    "file_search",
    "tool_search",
    "advisor",
} | {"code_execution", "image_generation", "memory", "computer"}


class Durability(engine.BaseDurabilityCapability[Any]):
    """A capability that makes each of an agent's model requests and tool calls a step.

        support = Agent(model, name="support", capabilities=[Durability(read_only=["search"])])

    Each tool is a side effect unless `read_only` names it. `tools` maps a tool's name to options of
    `@tool`.
    """

    engine_spec = engine.DurabilityEngineSpec(
        engine_name="Resilience Console",
        durable_unit_noun="step",
        durable_container_noun="task",
        codec=engine.JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        # A toolset that is added at run time would run outside a step, and so again on a replay.
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        control_flow_error_types=(Signal,),
    )

    def __init__(
        self,
        *,
        read_only: Iterable[str] = (),
        tools: Mapping[str, ToolOptions] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._toolbox = Toolbox(read_only, tools)

    @property
    def in_durable_context(self) -> bool:
        return step_scope() is not None

    def get_durable_operation_backend(self) -> engine.DurableOperationBackend[Any]:
        return _Backend(self.name, self.default_model_id, self._toolbox)

    async def durable_sleep(self, seconds: float) -> None:
        await sleep.aio(max(seconds, 0))

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await super().before_run(ctx)
        leaves: list[Any] = []
        for toolset in self.agent.toolsets if self.agent else ():
            toolset.apply(leaves.append)
        leaves = [one for one in leaves if not isinstance(one, WrapperToolset)]
        for leaf in leaves if self.in_durable_context else ():
            if _KNOWN_TOOLSETS.isdisjoint(kind.__name__ for kind in type(leaf).__mro__):
                raise UsageError(
                    f"The calls of a `{type(leaf).__name__}` are not recorded, so a replay would "
                    "repeat them. Wrap it: DynamicToolset(lambda ctx: toolset, id=...)."
                )
        if leaves and all(isinstance(leaf, FunctionToolset) for leaf in leaves):
            self._toolbox.check_names([name for leaf in leaves for name in leaf.tools])


def as_workflow(agent: Agent[Any, Any], **options: Unpack[WorkflowOptions]) -> Workflow[..., Any]:
    """Return a workflow that runs a Pydantic AI agent, which must have `Durability`.

    The workflow takes a `prompt`, and `deps` if the agent has a `deps_type`. It returns the agent's
    output. The options are those of `@workflow`.
    """
    if not (durability := Durability.from_agent(agent)):
        raise UsageError("Make the agent with `capabilities=[Durability()]` first.")

    async def run(prompt: str, deps: Any = None) -> Any:
        return (await agent.run(prompt, deps=deps)).output

    has_deps = agent.deps_type not in (type(None), object)
    takes = {"prompt": str} | ({"deps": agent.deps_type} if has_deps else {})
    run_agent = with_signature(run, takes, as_type(agent.output_type), str(agent.description or ""))
    return workflow_around(run_agent, durability.name, **options)


class _ModelFailed(StepFailed, ModelAPIError):
    """A failed model step that is also a `ModelAPIError`.

    Pydantic AI's own model fallback catches only that library's errors.
    """

    def __init__(self, failure: StepFailed, model_name: str) -> None:
        ModelAPIError.__init__(self, model_name, failure.message)
        vars(self).update(vars(failure))


class _Backend(engine.JournalCallableOperationBackend[dict[str, Any]]):
    """Runs each of Pydantic AI's durable operations as a step."""

    def __init__(self, agent: str, model_id: str | None, toolbox: Toolbox) -> None:
        config = engine.RoleBasedOperationConfig[dict[str, Any]](
            model={}, event={}, capability={}, tool={}
        )
        super().__init__(agent_name=agent, default_model_id=model_id, config=config)
        self._agent = agent
        self._toolbox = toolbox

    async def execute(
        self,
        *,
        operation_id: engine.DurableOperationId,
        name: str,
        body: Body,
        cache_key: tuple[Any, ...],
        config: dict[str, Any],
    ) -> object:
        if step_scope() is None:
            return await body()
        if isinstance(operation_id, engine.ModelRequestId):
            return await _request(operation_id.model_name, self._toolbox, body, *cache_key)
        if isinstance(operation_id, engine.ToolsetCallToolId):
            return await self._call(operation_id.toolset_kind == "mcp", body, *cache_key)
        # A capability's operation may do anything. The others look things up, or report.
        is_effect = isinstance(operation_id, engine.CapabilityOperationId)
        label = name.removeprefix(f"{self._agent}__").removeprefix("capability__")
        tool = self._toolbox.tool(
            self._agent, label, framework_tool_stub, {}, read_only=not is_effect
        )
        given = [_stable_json(part) for part in cache_key if not isinstance(part, RunContext)]
        if isinstance(operation_id, engine.ToolsetValidateToolArgumentsId):
            given = given[:2]
        # A person may have to read an effect's input. Other inputs may hold a model's headers.
        shown = given if is_effect else digest(json.dumps(given))

        async def run() -> Outcome:
            return Outcome(result=await body())

        return (await call_tool(tool, {"given": shown}, None, run)).result

    async def _call(
        self, is_mcp: bool, body: Body, name: str, arguments: Any, ctx: RunContext[Any], found: Any
    ) -> object:
        declared = getattr(getattr(found, "toolset", None), "tools", {}).get(name)
        if isinstance(getattr(declared, "function", None), Step):
            return await body()
        definition = getattr(found, "tool_def", found)
        hints = (definition.metadata or {}).get("annotations") or {} if is_mcp else {}
        read_only = bool(hints.get("readOnlyHint") or hints.get("read_only_hint"))
        schema = definition.parameters_json_schema
        tool = self._toolbox.tool(
            self._agent, name, framework_tool_stub, schema, read_only=read_only
        )

        async def run() -> Outcome:
            details = dict(await body())
            if not tool.read_only and _hides_an_error(details, is_mcp):
                # If the model were told of the error, it would make the same call again.
                raise OutcomeUnknown(details.get("message") or f"{details.get('title')} is invalid")
            result = details.pop("result", None)
            return Outcome(result=result, details={k: v for k, v in details.items() if v})

        shared = ctx.deps if getattr(declared, "takes_ctx", not is_mcp) else None
        outcome = await call_tool(tool, _plain(arguments), shared, run)
        return {"kind": "tool_return", "message": "", **outcome.details, "result": outcome.result}


def _hides_an_error(details: Mapping[str, Any], is_mcp: bool) -> bool:
    """Whether a tool's result reports a real error, not a retry that the tool asked for."""
    if details["kind"] in ("model_retry", "tool_failed"):
        return is_mcp or details["message"].startswith("Timed out after")
    return details["kind"] in ("validation_error", "run_cancelled")


async def _request(
    model: str,
    toolbox: Toolbox,
    body: Body,
    _: object,
    messages: list[Any],
    settings: Any,
    offer: Any,
    *rest: Any,
) -> object:
    """Run one request to a model as a step, and return Pydantic AI's response."""
    ctx: RunContext[Any] = rest[-1]
    capabilities: list[object] = []
    if ctx.root_capability:
        ctx.root_capability.apply(capabilities.append)
    plain = _stable_json(ModelMessagesTypeAdapter.dump_python(messages, mode="json"))
    answer_ends = [n + 1 for n, one in enumerate(messages) if isinstance(one, ModelResponse)]
    split = answer_ends[-1] if answer_ends else 0
    tools, native, _, output = offered = _offered(offer)
    call = ModelCall(
        model,
        getattr(ctx.model, "system", ""),
        plain[:split],
        plain[split:],
        [settings, offered, rest[:-1]],
        [[one[0] for one in tools], native, output],
        has_breaker=not any(isinstance(one, ModelFallback) for one in capabilities),
        acts=acts_at_provider([settings, getattr(ctx.model, "settings", None)])
        or any(_acts(tool, toolbox) for tool in offer.native_tools),
        answer_saying=_answer_saying,
    )

    async def send() -> tuple[Reply, int]:
        payload = await body()
        response = payload.get("response", payload)
        usage = response.get("usage", {})
        reply = Reply(
            answer=payload,
            model=response.get("model_name") or "",
            finish_reason=response.get("finish_reason") or "",
            input_tokens=usage.get("input_tokens", 0),
            output_tokens=usage.get("output_tokens", 0),
        )
        return reply, usage.get("cache_read_tokens", 0)

    try:
        return await call.run(send)
    except StepFailed as failure:
        raise _ModelFailed(failure, model) from None


def _answer_saying(text: str) -> object:
    return ModelMessagesTypeAdapter.dump_python([ModelResponse([TextPart(text)])], mode="json")[0]


def _acts(tool: Any, toolbox: Toolbox) -> bool:
    """Whether a provider's native tool can have side effects. An unknown tool is assumed to."""
    name = f"{tool.kind}.{getattr(tool, 'id', '')}"
    return tool.kind not in _HARMLESS_NATIVE_TOOLS and not toolbox.is_read_only(name)


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda v: type(v).__name__)


def _stable_json(value: Any) -> Any:
    """Convert a value to plain JSON, without the message fields that differ between passes."""
    return _without_volatile(_plain(value))


def _without_volatile(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_volatile(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "part_kind" in value:
        return {k: v for k, v in value.items() if k not in _VOLATILE_IN_A_PART and v is not None}
    names = value.keys() & _VISIBLE_FIELDS if "parts" in value and "kind" in value else set(value)
    names -= {"model", "model_settings"} if "model_settings" in value else set()
    return {name: _without_volatile(value[name]) for name in sorted(names)}


def _offered(offer: Any) -> list[Any]:
    """Return the tools, instructions and output schema that a request offers to the model."""
    tools = [one for name in _OFFERED for one in getattr(offer, name)]
    return [
        [(one.name, one.description, one.parameters_json_schema) for one in tools],
        [one.kind for one in offer.native_tools],
        [one.content for one in offer.instruction_parts or ()],
        offer.output_object and offer.output_object.json_schema,
    ]
