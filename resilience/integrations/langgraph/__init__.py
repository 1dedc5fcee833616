"""LangGraph: a compiled graph as a workflow, with each node as an agent."""

from resilience.integrations.langgraph.graphs import GraphWorkflow, as_workflow

__all__ = ["GraphWorkflow", "as_workflow"]
