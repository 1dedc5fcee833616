"""OpenAI Agents SDK: each request to a model, call of a tool and hand-off is a step."""

from resilience.integrations.openai_agents.running import DurableRunner, as_workflow
from resilience.integrations.openai_agents.wrappers import as_function_tool

__all__ = ["DurableRunner", "as_function_tool", "as_workflow"]
