"""Tools from MCP servers, over stdio and streamable HTTP. The SDK is imported on first use."""

from .servers import McpServers, open_mcp_servers
from .settings import McpSettings

__all__ = ["McpServers", "McpSettings", "open_mcp_servers"]
