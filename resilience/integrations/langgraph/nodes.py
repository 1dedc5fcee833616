"""A node or a router, whose every run is a step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_SCRATCHPAD, PUSH
from langgraph.errors import ParentCommand
from langgraph.types import Command, Send

from resilience.authoring.events import emit
from resilience.authoring.people import ask
from resilience.authoring.steps import agent
from resilience.integrations.bridging.packing import Packed, add_form
from resilience.integrations.bridging.toolbox import doing
from resilience.integrations.bridging.wrapping import typed
from resilience.integrations.langgraph.interrupts import asking_in_the_inbox
from resilience.integrations.langgraph.messages import message_channels, with_ids
from resilience.policy.errors import Conflict, UsageError

add_form(Send, lambda send: [send.node, send.arg], lambda parts: Send(*parts))


class Node(Runnable[Any, Any]):
    asks_first = False

    def __init__(self, builder: Any, runnable: Any, options: Mapping[str, Any]) -> None:
        def run(state: Any, context: Any = None) -> Any:
            raise UsageError("Only its graph can run a node.")

        self._runnable = runnable
        self._channels = message_channels(builder)
        self._has_context = builder.context_schema is not None
        takes = dict.fromkeys(["state", "context"][: 1 + self._has_context], Packed)
        own = getattr(runnable, "func", runnable) or getattr(runnable, "afunc", None)
        summary = getattr(own, "__doc__", None) if hasattr(own, "__code__") else None
        self.agent = agent(**options)(typed(run, takes, Packed, summary or ""))
        self.agent.is_async = getattr(runnable, "func", runnable) is None
        self.name = self.agent.name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        assert config is not None

        def run(state: Any, context: Any = None) -> Any:
            try:
                return self._runnable.invoke(state, self._for_attempt(config))
            except ParentCommand as raised:
                return _as_returned(raised)

        async def run_async(state: Any, context: Any = None) -> Any:
            try:
                return await self._runnable.ainvoke(state, self._for_attempt(config))
            except ParentCommand as raised:
                return _as_returned(raised)

        step = doing(self.agent, run_async if self.agent.is_async else run)
        turn, (kind, index, *_) = (config["metadata"][f"langgraph_{n}"] for n in ("step", "path"))
        if kind == PUSH:
            # Two of them may have the same input, and must not swap their outputs.
            step.step_key = f"{turn}.{index}"
        if self.asks_first and not ask(f"Run `{self.name}`?", facts=input):
            raise Conflict(f"A person refused to let `{self.name}` run.")
        context = config["configurable"][CONFIG_KEY_RUNTIME].context
        update = step(input, context) if self._has_context else step(input)
        return with_ids(update, self._channels, f"{self.name} {turn} {index}", input)

    def _for_attempt(self, config: RunnableConfig) -> RunnableConfig:
        own = dict(config["configurable"])
        own[CONFIG_KEY_SCRATCHPAD] = asking_in_the_inbox(
            own[CONFIG_KEY_SCRATCHPAD], self.agent.name
        )
        own[CONFIG_KEY_RUNTIME] = own[CONFIG_KEY_RUNTIME].override(stream_writer=emit)
        inner: RunnableConfig = {**config, "configurable": own}
        # Each attempt has a context of its own, so nothing needs to reset this.
        var_child_runnable_config.set(inner)
        return inner


def _as_returned(raised: ParentCommand) -> Command[Any]:
    """A subgraph's command to this graph is this node's own."""
    command: Command[Any] = raised.args[0]
    return command if command.graph == Command.PARENT else replace(command, graph=None)
