"""A set of MCP servers, kept running for the length of a block."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from tercet.actors.agent.tool import Tool
from tercet.actors.kernel.nursery import open_plain_nursery

from .server import Server
from .settings import McpSettings


class McpServers:
    def __init__(self, servers: Sequence[Server]) -> None:
        self._servers = servers

    async def tools(self) -> Sequence[Tool]:
        """By server, then by name. Waits only for each server's first attempt to start.

        A server that is down keeps its tools, so that the prompt's prefix stays the same.
        """
        for server in self._servers:
            if not server.tried.is_set():
                await server.tried.wait()
        return [tool for server in self._servers for tool in server.tools]

    def problems(self) -> Sequence[str]:
        """One line for each server that is down now."""
        return [server.problem for server in self._servers if server.state == "down"]

    def status(self) -> dict[str, dict[str, Any]]:
        return {
            server.name: {
                "state": server.state,
                "tools": len(server.tools),
                "restarts": server.restarts,
                "lastError": server.last_error,
            }
            for server in self._servers
        }


@asynccontextmanager
async def open_mcp_servers(
    servers: Mapping[str, McpSettings], *, environment: Mapping[str, str], cwd: Path
) -> AsyncIterator[McpServers]:
    """Connect to `servers` in the background. No process of theirs outlives the block.

    A command runs in `cwd`, with a few harmless variables of `environment` and its own `env`.
    """
    running = [Server(name, servers[name], environment, cwd) for name in sorted(servers)]
    async with open_plain_nursery() as nursery:
        for server in running:
            nursery.start_soon(server.run, name=f"mcp {server.name}")
        yield McpServers(running)
        nursery.cancel_scope.cancel()
