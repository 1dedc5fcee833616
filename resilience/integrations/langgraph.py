"""The LangGraph integration: run a graph as a workflow, in which each node is an agent."""

import copy
import itertools
import sys
import traceback
import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Unpack

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_SCRATCHPAD, PUSH
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.errors import ParentCommand
from langgraph.graph.message import add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import WithJsonSchema

from resilience import limits
from resilience.authoring.context import current
from resilience.authoring.control_flow import ask, emit
from resilience.authoring.definitions import registry
from resilience.authoring.steps import Agent, AgentOptions, agent
from resilience.authoring.workflows import Workflow, WorkflowOptions
from resilience.errors import Conflict, UsageError
from resilience.integrations.frameworks.packing import Packed, register_converters
from resilience.integrations.frameworks.runs import with_signature
from resilience.integrations.frameworks.tools import usable_name, with_function

# Any JSON value but None, which LangGraph treats as no answer.
_ANYTHING = str | bool | int | float | list[Any] | dict[str, Any]

Graph = CompiledStateGraph[Any, Any, Any, Any]
_NODES_AT_ONCE = 64


def _with_inbox_interrupts(scratchpad: PregelScratchpad, node: str) -> PregelScratchpad:
    """Return a scratchpad with which `interrupt` asks in the inbox and returns the answer.

    LangGraph would run the node again from its top, which would call its tools a second time.
    """

    def answer(consume: bool = False) -> Any:
        # The hook is not told what the question is.
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        asking = next((one.f_locals for one in frames if one.f_code is interrupt.__code__), None)
        return None if asking is None else _ask(node, asking["value"], asking["response_schema"])

    counter = itertools.count().__next__
    return replace(scratchpad, interrupt_counter=counter, resume=[], get_null_resume=answer)


def _ask(node: str, value: Any, shape: Any) -> Any:
    if isinstance(shape, dict):
        shape = Annotated[_ANYTHING, WithJsonSchema(shape)]
    question = value.get("question") if isinstance(value, dict) else value
    if not (isinstance(question, str) and 0 < len(question.strip()) <= limits.REASON_LENGTH):
        question = f"`{node}` waits for an answer."
    return ask(question.strip(), shape or _ANYTHING, facts=None if value is question else value)


def message_channels(builder: Any) -> set[str]:
    """Return the names of the state's fields that merge messages with `add_messages`."""

    def merges_messages(channel: Any) -> bool:
        reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
        module = getattr(getattr(reducer, "func", reducer), "__module__", None)
        return module == add_messages.__module__

    return {name for name, channel in builder.channels.items() if merges_messages(channel)}


def with_ids(update: Any, channels: Collection[str], place: str, state: Any) -> Any:
    """Give an id to each message in a state update that has none, and return the update.

    The ids are derived from the position in the graph and from the ids in `state`. So they are the
    same in every pass, and replace no other message.
    """
    lists = (found for name in channels if isinstance(found := _fields(state).get(name), list))
    known = [_fields(message).get("id") for messages in lists for message in messages]
    seed = uuid.uuid5(uuid.NAMESPACE_OID, f"{current().path} {place} {sorted(map(str, known))}")
    ids = (str(uuid.uuid5(seed, str(count))) for count in itertools.count())
    return _in_update(update, channels, ids)


def _fields(holder: Any) -> dict[str, Any]:
    return holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})


def _in_update(update: Any, channels: Collection[str], ids: Iterator[str]) -> Any:
    if isinstance(update, Command):
        return replace(update, update=_in_update(update.update, channels, ids))
    if isinstance(update, list) and any(isinstance(one, Command) for one in update):
        return [_in_update(one, channels, ids) for one in update]
    fields = _fields(update)
    for name, value in fields.items():
        given = value if isinstance(value, list) else [value]
        if name in channels and value is not None and not isinstance(value, Overwrite):
            given = fields[name] = convert_to_messages(given)
        for message in given:
            if isinstance(message, BaseMessage) and message.id is None:
                message.id = next(ids)
    return update


register_converters(Send, lambda send: [send.node, send.arg], lambda parts: Send(*parts))


class Node(Runnable[Any, Any]):
    """Wraps a graph's node or conditional edge, so that each run of it is an agent's step."""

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
        self.agent = agent(**options)(with_signature(run, takes, Packed, summary or ""))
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

        step = with_function(self.agent, run_async if self.agent.is_async else run)
        superstep, (kind, index, *_) = (
            config["metadata"][f"langgraph_{n}"] for n in ("step", "path")
        )
        if kind == PUSH:
            # Two `Send` calls may have the same input, and must not swap their outputs.
            step.step_key = f"{superstep}.{index}"
        if self.asks_first and not ask(f"Run `{self.name}`?", facts=input):
            raise Conflict(f"A person refused to let `{self.name}` run.")
        context = config["configurable"][CONFIG_KEY_RUNTIME].context
        update = step(input, context) if self._has_context else step(input)
        return with_ids(update, self._channels, f"{self.name} {superstep} {index}", input)

    def _for_attempt(self, config: RunnableConfig) -> RunnableConfig:
        own = dict(config["configurable"])
        own[CONFIG_KEY_SCRATCHPAD] = _with_inbox_interrupts(
            own[CONFIG_KEY_SCRATCHPAD], self.agent.name
        )
        own[CONFIG_KEY_RUNTIME] = own[CONFIG_KEY_RUNTIME].override(stream_writer=emit)
        inner: RunnableConfig = {**config, "configurable": own}
        # Each attempt has a context of its own, so nothing needs to reset this.
        var_child_runnable_config.set(inner)
        return inner


def _as_returned(raised: ParentCommand) -> Command[Any]:
    """Convert a subgraph's command to its parent into the return value of the parent's node."""
    command: Command[Any] = raised.args[0]
    return command if command.graph == Command.PARENT else replace(command, graph=None)


class GraphWorkflow(Workflow[..., Any]):
    """A workflow that runs a LangGraph graph. `nodes` has the agent of each node."""

    # Declare fallbacks and checks on these agents. A subgraph's node is named `outer.inner`.
    nodes: dict[str, Agent[..., Any]]


def as_workflow(
    graph: Graph,
    *,
    nodes: Mapping[str, AgentOptions] | None = None,
    config: Any = None,
    **options: Unpack[WorkflowOptions],
) -> GraphWorkflow:
    """Return a workflow that runs a compiled graph, with a checkpoint for each node.

        research = as_workflow(builder.compile(), name="research")

    The workflow takes the graph's `input`, and a `context` if the graph has a context schema.
    `nodes` maps a node's name to options of `@agent`, and `config` is LangGraph's own
    configuration. The other options are those of `@workflow`.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise UsageError("`as_workflow` takes what a `StateGraph`'s `compile()` returns.")
    given = merge_configs({"max_concurrency": _NODES_AT_ONCE}, graph.config, config)
    if graph.checkpointer and "thread_id" in given.get("configurable", {}):
        raise UsageError(
            "A task does not use the graph's checkpointer, so it would not remember that thread. "
            "Pass the earlier messages in the input."
        )
    if "name" not in options and graph.name == "LangGraph":
        raise UsageError('Give the workflow a name: as_workflow(graph, name="...").')
    name = options.setdefault("name", usable_name(graph.get_name()))
    rebuilder = _Rebuilder(name, options.get("version", "1"), nodes or {})
    rebuilt, channels = rebuilder.rebuild(graph, ""), message_channels(graph.builder)
    for unknown in (nodes or {}).keys() - rebuilder.agents.keys():
        raise UsageError(f"There is no node `{unknown}`. There are: {', '.join(rebuilder.agents)}.")

    def run(input: Any, context: Any = None) -> Any:
        return rebuilt.invoke(with_ids(input, channels, "input", input), given, context=context)

    takes = dict.fromkeys(["input", "context"][: 1 + bool(graph.context_schema)], Packed)
    flow = GraphWorkflow(with_signature(run, takes, Packed), **options)
    flow.nodes = rebuilder.agents
    registry.add(flow)
    return flow


class _Rebuilder:
    """Copies a graph, and wraps each of its nodes and conditional edges in a `Node`."""

    def __init__(self, name: str, version: str, options: Mapping[str, AgentOptions]) -> None:
        self._name = name
        self._version = version
        self._options = options
        self.agents: dict[str, Agent[..., Any]] = {}

    def rebuild(self, graph: Graph, prefix: str) -> Graph:
        builder = copy.copy(graph.builder)
        # The first compilation has already applied these defaults to every node.
        builder._node_defaults = type(builder._node_defaults)()
        builder.nodes = {
            name: replace(
                spec, runnable=self._node(graph, prefix, name), retry_policy=None, timeout=None
            )
            for name, spec in builder.nodes.items()
        }
        builder.branches = copy.copy(builder.branches)
        for start, branches in graph.builder.branches.items():
            builder.branches[start] = {
                name: one._replace(path=self._step(graph, f"{prefix}{start}.{name}", one.path))
                for name, one in branches.items()
            }
        return builder.compile(store=graph.store, name=graph.name)

    def _node(self, graph: Graph, prefix: str, name: str) -> Any:
        spec = graph.builder.nodes[name]
        runnable: Any = spec.runnable
        defaults: dict[str, Any] = {}
        if isinstance(runnable, CompiledStateGraph):
            runnable, defaults["timeout"] = self.rebuild(runnable, f"{prefix}{name}."), None
        if retries := spec.retry_policy:
            listed: Any = [retries] if hasattr(retries, "max_attempts") else retries
            defaults["attempts"] = max(policy.max_attempts for policy in listed)
        if spec.timeout and spec.timeout.run_timeout:
            defaults["timeout"] = spec.timeout.run_timeout
        if _is_among(name, graph.interrupt_after_nodes):
            defaults["review"] = True
        node = self._step(graph, prefix + name, runnable, **defaults)
        node.asks_first = _is_among(name, graph.interrupt_before_nodes)
        return node

    def _step(self, graph: Graph, name: str, runnable: Any, **defaults: Any) -> Node:
        own = self._options.get(name, {})
        # No retries by default, as in LangGraph: a node may have side effects that no ledger sees.
        defaults.setdefault("attempts", 1)
        if "budget" in own and own["budget"].attempts:
            del defaults["attempts"]
        called = {"name": usable_name(f"{self._name}.{name}"), "version": self._version}
        node = Node(graph.builder, runnable, {**called, **defaults, **own})
        self.agents[name] = node.agent
        return node


def _is_among(name: str, names: Any) -> bool:
    return names == "*" or name in names


__all__ = ["GraphWorkflow", "as_workflow"]
