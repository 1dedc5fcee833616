"""The OpenAI Agents SDK integration: each model request, tool call and handoff is a step."""

from resilience.integrations.openai_agents.running import DurableRunner, as_workflow
from resilience.integrations.openai_agents.wrappers import as_function_tool

__all__ = ["DurableRunner", "as_function_tool", "as_workflow"]
