"""The code that the LangGraph, Pydantic AI, OpenAI Agents and MCP integrations share."""
