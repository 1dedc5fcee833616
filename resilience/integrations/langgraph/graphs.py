"""Compile a graph again, with steps for its nodes and routers.

It has no checkpointer: a resumed task runs it from its start, and finished nodes are not run.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from langchain_core.runnables.config import merge_configs
from langgraph.graph.state import CompiledStateGraph

from resilience.authoring.registry import registry
from resilience.authoring.steps import Agent, AgentOptions
from resilience.authoring.workflows import Workflow, WorkflowOptions
from resilience.integrations.bridging.packing import Packed
from resilience.integrations.bridging.toolbox import usable_name
from resilience.integrations.bridging.wrapping import typed
from resilience.integrations.langgraph.messages import message_channels, with_ids
from resilience.integrations.langgraph.nodes import Node
from resilience.policy.errors import UsageError

Graph = CompiledStateGraph[Any, Any, Any, Any]

_NODES_AT_ONCE = 64


class GraphWorkflow(Workflow[..., Any]):
    # By name, to declare fallbacks and checks on. A subgraph's are `outer.inner`.
    nodes: dict[str, Agent[..., Any]]


def as_workflow(
    graph: Graph,
    *,
    nodes: Mapping[str, AgentOptions] | None = None,
    config: Any = None,
    **options: Unpack[WorkflowOptions],
) -> GraphWorkflow:
    """It takes the graph's input, and `context` if the graph has a schema for one.
    `nodes` gives any node the options of `@agent`."""
    if not isinstance(graph, CompiledStateGraph):
        raise UsageError("`as_workflow` takes what a `StateGraph`'s `compile()` returns.")
    given = merge_configs({"max_concurrency": _NODES_AT_ONCE}, graph.config, config)
    if graph.checkpointer and "thread_id" in given.get("configurable", {}):
        raise UsageError(
            "A task does not use the graph's checkpointer, so it would not remember that thread. "
            "Pass the earlier messages in the input."
        )
    if "name" not in options and graph.name == "LangGraph":
        raise UsageError('Name it: as_workflow(graph, name="...").')
    name = options.setdefault("name", usable_name(graph.get_name()))
    rebuilder = _Rebuilder(name, options.get("version", "1"), nodes or {})
    rebuilt, channels = rebuilder.rebuild(graph, ""), message_channels(graph.builder)
    for unknown in (nodes or {}).keys() - rebuilder.agents.keys():
        raise UsageError(f"There is no node `{unknown}`. There are: {', '.join(rebuilder.agents)}.")

    def run(input: Any, context: Any = None) -> Any:
        return rebuilt.invoke(with_ids(input, channels, "input", input), given, context=context)

    takes = dict.fromkeys(["input", "context"][: 1 + bool(graph.context_schema)], Packed)
    flow = GraphWorkflow(typed(run, takes, Packed), **options)
    flow.nodes = rebuilder.agents
    registry.add(flow)
    return flow


class _Rebuilder:
    def __init__(self, name: str, version: str, options: Mapping[str, AgentOptions]) -> None:
        self._name = name
        self._version = version
        self._options = options
        self.agents: dict[str, Agent[..., Any]] = {}

    def rebuild(self, graph: Graph, prefix: str) -> Graph:
        builder = copy.copy(graph.builder)
        # Compiling has already given every node what these say.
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
        usual: dict[str, Any] = {}
        if isinstance(runnable, CompiledStateGraph):
            runnable, usual["timeout"] = self.rebuild(runnable, f"{prefix}{name}."), None
        if retries := spec.retry_policy:
            listed: Any = [retries] if hasattr(retries, "max_attempts") else retries
            usual["attempts"] = max(policy.max_attempts for policy in listed)
        if spec.timeout and spec.timeout.run_timeout:
            usual["timeout"] = spec.timeout.run_timeout
        if _is_among(name, graph.interrupt_after_nodes):
            usual["review"] = True
        node = self._step(graph, prefix + name, runnable, **usual)
        node.asks_first = _is_among(name, graph.interrupt_before_nodes)
        return node

    def _step(self, graph: Graph, name: str, runnable: Any, **usual: Any) -> Node:
        own = self._options.get(name, {})
        # As in LangGraph: its own code may have side effects that no ledger sees.
        usual.setdefault("attempts", 1)
        if "budget" in own and own["budget"].attempts:
            del usual["attempts"]
        called = {"name": usable_name(f"{self._name}.{name}"), "version": self._version}
        node = Node(graph.builder, runnable, {**called, **usual, **own})
        self.agents[name] = node.agent
        return node


def _is_among(name: str, names: Any) -> bool:
    return names == "*" or name in names
