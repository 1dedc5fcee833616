"""A session that a replay reads as it was, and does not add to twice."""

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
from resilience.integrations.frameworks.runs import around, as_type, typed
from resilience.integrations.frameworks.tools import Outcome, Toolbox, call_tool, in_a_run
from resilience.integrations.openai_agents.wrappers import (
    AgentWrappers,
    RecordedProvider,
    recorded_model,
    tool_names,
)


class RecordedSession:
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

        tool = self._toolbox.tool("session", method, in_a_run, {}, read_only=method == "get_items")
        given = to_jsonable_python({"session": self.session_id, **arguments})
        return (await call_tool(tool, given, None, run)).result


_ALL_EFFECTS = Toolbox()
_toolbox: ContextVar[Toolbox] = ContextVar("resilience_toolbox", default=_ALL_EFFECTS)


class DurableRunner:
    """Stands in for `Runner`. A tool is a side effect unless it is in `read_only`, and `tools`
    gives any tool the options of `@tool`."""

    def __init__(
        self, *, read_only: Iterable[str] = (), tools: Mapping[str, ToolOptions] | None = None
    ) -> None:
        self._toolbox = Toolbox(read_only, tools)
        # There, it also meets the runs that guardrails and agents as tools begin.
        set_default_agent_runner(_Interceptor())

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._in_use(agent):
            return await Runner.run(agent, input, **options)

    def run_sync(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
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
    """It takes the input, and a `context` if that has a type. It gives the final output."""
    runner = DurableRunner(read_only=read_only, tools=tools)

    async def run(input: str, context: Any = None) -> Any:
        return (await runner.run(agent, input, context=context)).final_output

    takes = {"input": str | list[dict[str, Any]]} | (
        {"context": context_type} if context_type else {}
    )
    is_its_own = not agent.handoffs and agent.tool_use_behavior == "run_llm_again"
    gives = as_type(agent.output_type or str) if is_its_own else Packed
    return around(typed(run, takes, gives, agent.handoff_description or ""), agent.name, **options)


class _Interceptor(AgentRunner):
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
