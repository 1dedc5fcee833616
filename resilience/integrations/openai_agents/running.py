"""`DurableRunner` and `as_workflow`, which run an OpenAI Agents SDK agent in a task."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Unpack

from agents import Agent, RunConfig, Runner, RunResult, RunResultStreaming, Session, UserError
from agents.run import AgentRunner, set_default_agent_runner
from pydantic_core import to_jsonable_python

from resilience.authoring.runtime import step_scope
from resilience.authoring.tools import ToolOptions
from resilience.authoring.workflows import Workflow, WorkflowOptions
from resilience.errors import StepFailed, UsageError
from resilience.integrations.frameworks.packing import Packed
from resilience.integrations.frameworks.runs import as_type, with_signature, workflow_around
from resilience.integrations.frameworks.tools import (
    Outcome,
    Toolbox,
    call_tool,
    framework_tool_stub,
)
from resilience.integrations.openai_agents.wrappers import (
    AgentWrappers,
    RecordedProvider,
    recorded_model,
    tool_names,
)


class RecordedSession:
    """Wraps an SDK session so that each operation on it is a step.

    A replay then reads the session as it was, and does not add the same items twice.
    """

    def __init__(self, session: Session, toolbox: Toolbox) -> None:
        self._session = session
        self._toolbox = toolbox
        self.session_id = session.session_id
        self.session_settings = getattr(session, "session_settings", None)

    async def get_items(self, limit: int | None = None) -> Any:
        return await self._as_step("get_items", limit=limit)

    async def add_items(self, items: list[Any]) -> None:
        if items:
            await self._as_step("add_items", items=items)

    async def pop_item(self) -> Any:
        return await self._as_step("pop_item")

    async def clear_session(self) -> None:
        await self._as_step("clear_session")

    async def _as_step(self, method: str, **arguments: Any) -> Any:
        async def run() -> Outcome:
            result = await getattr(self._session, method)(**arguments)
            return Outcome(result=to_jsonable_python(result))

        tool = self._toolbox.tool(
            "session", method, framework_tool_stub, {}, read_only=method == "get_items"
        )
        given = to_jsonable_python({"session": self.session_id, **arguments})
        return (await call_tool(tool, given, None, run)).result


_ALL_EFFECTS = Toolbox()
_toolbox: ContextVar[Toolbox] = ContextVar("resilience_toolbox", default=_ALL_EFFECTS)


class DurableRunner:
    """A replacement for the SDK's `Runner` that makes model requests and tool calls steps.

    Each tool is a side effect unless `read_only` names it. `tools` maps a tool's name to options of
    `@tool`.
    """

    def __init__(
        self, *, read_only: Iterable[str] = (), tools: Mapping[str, ToolOptions] | None = None
    ) -> None:
        self._toolbox = Toolbox(read_only, tools)
        # As the default runner, it also sees the runs that guardrails and agents as tools start.
        set_default_agent_runner(_Interceptor())

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Run an agent as `Runner.run` does, with the same arguments."""
        with self._in_use(agent):
            return await Runner.run(agent, input, **options)

    def run_sync(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Run an agent as `Runner.run_sync` does, with the same arguments."""
        with self._in_use(agent):
            return Runner.run_sync(agent, input, **options)

    @contextmanager
    def _in_use(self, agent: Agent[Any]) -> Iterator[None]:
        if (names := tool_names(agent)) is not None:
            self._toolbox.check_names(names)
        token = _toolbox.set(self._toolbox)
        try:
            yield
        finally:
            _toolbox.reset(token)


def as_workflow(
    agent: Agent[Any],
    *,
    read_only: Iterable[str] = (),
    tools: Mapping[str, ToolOptions] | None = None,
    context_type: type | None = None,
    **options: Unpack[WorkflowOptions],
) -> Workflow[..., Any]:
    """Return a workflow that runs an OpenAI Agents SDK agent, and returns its final output.

    The workflow takes an `input`, and a `context` if you give `context_type`. `read_only` and
    `tools` are as for `DurableRunner`. The other options are those of `@workflow`.
    """
    runner = DurableRunner(read_only=read_only, tools=tools)

    async def run(input: str, context: Any = None) -> Any:
        return (await runner.run(agent, input, context=context)).final_output

    takes = {"input": str | list[dict[str, Any]]} | (
        {"context": context_type} if context_type else {}
    )
    is_its_own = not agent.handoffs and agent.tool_use_behavior == "run_llm_again"
    gives = as_type(agent.output_type or str) if is_its_own else Packed
    return workflow_around(
        with_signature(run, takes, gives, agent.handoff_description or ""), agent.name, **options
    )


class _Interceptor(AgentRunner):
    """The SDK's runner, changed to wrap the agent, its model and its session inside a task."""

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if step_scope() is None:
            return await super().run(starting_agent, input, **options)
        toolbox, given = _toolbox.get(), options.get("run_config") or {}
        config = RunConfig(**given) if isinstance(given, dict) else given
        options["run_config"] = replace(
            config,
            model=recorded_model(config.model),
            model_provider=RecordedProvider(config.model_provider),
        )
        if (session := options.get("session")) is not None:
            options["session"] = RecordedSession(session, toolbox)
        try:
            return await super().run(AgentWrappers(toolbox).of(starting_agent), input, **options)
        except UserError as wrapped:
            if isinstance(wrapped.__cause__, StepFailed | UsageError):
                raise wrapped.__cause__ from None
            raise

    def run_streamed(self, *arguments: Any, **options: Any) -> RunResultStreaming:
        if step_scope():
            raise UsageError(
                "A streamed run cannot be replayed. In a task, use `run`, and `emit` its progress."
            )
        return super().run_streamed(*arguments, **options)
