"""MCP: a server's tools as ours, with their schemas as the contracts."""

from resilience.integrations.mcp.servers import McpServer

__all__ = ["McpServer"]
