"""What an editor lends a session: folders, unsaved buffers and MCP servers."""

import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from tercet.actors.agent import Tool, ToolError, Workspace
from tercet.actors.agent.desk import Desk
from tercet.actors.board.rules import DEFAULT_WORKSPACE

from ..jsonrpc import INVALID_PARAMS, RpcError
from ..mcp import McpSettings, open_mcp_servers
from ..peer import Peer
from . import options, wire
from .backend import Backend
from .buffers import EditorDisk

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_desk(
    backend: Backend, peer: Peer, client: wire.ClientCapabilities, id: str, setup: wire.NewSession
) -> AsyncIterator[Desk]:
    if backend.remote:
        workspace, board = _confined(backend.workspace, setup), DEFAULT_WORKSPACE
    else:
        folders = _folders(setup)
        disk = EditorDisk(peer, id, client.fs or wire.FileSystem())
        workspace = backend.workspace.moved(folders[0], also=folders[1:], disk=disk)
        board = str(workspace.root)
    servers, refused = _mcp_settings(setup.mcp_servers or [], backend)
    environment = backend.workspace.environment or {}
    async with open_mcp_servers(servers, environment=environment, cwd=workspace.root) as mcp:

        async def tools() -> tuple[Sequence[Tool], Sequence[str]]:
            return await mcp.tools(), [*backend.notices, *refused, *mcp.problems()]

        mode = options.first_mode(backend)
        yield Desk(
            workspace, board, mode, tools, widens=not backend.remote, approves=backend.approves
        )


def absolute(path: str) -> Path:
    if not os.path.isabs(path) or "\0" in path:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {path[:200]!r} is not an absolute path.")
    return Path(path)


def check_setup(backend: Backend, setup: wire.NewSession) -> None:
    if setup.system_prompt is not None:
        raise RpcError(INVALID_PARAMS, "Invalid params: `systemPrompt` is not supported.")
    if backend.remote and setup.additional_directories:
        raise RpcError(INVALID_PARAMS, "Invalid params: a server works in its own workspace only.")
    for folder in _folders(setup):
        if not (backend.remote or os.path.isdir(folder)):
            raise RpcError(
                INVALID_PARAMS, f"Invalid params: {str(folder)[:200]!r} is not a folder."
            )


def _folders(setup: wire.NewSession) -> list[Path]:
    return [absolute(path) for path in (setup.cwd, *(setup.additional_directories or ()))]


def _confined(workspace: Workspace, setup: wire.NewSession) -> Workspace:
    """A remote editor's folder counts only if it is in the server's: it may not be here at all."""
    try:
        return workspace.within(setup.cwd)
    except ToolError:
        return workspace


def _mcp_settings(
    servers: Sequence[wire.McpServer], backend: Backend
) -> tuple[dict[str, McpSettings], list[str]]:
    """Those to start, and why the others are not."""
    usable: dict[str, McpSettings] = {}
    refused: list[str] = []
    for server in servers if backend.has_tools else ():
        try:
            if backend.remote:
                raise ValueError("a server starts no program, and calls no address, for a client")
            if server.type not in (None, "stdio", "http"):
                raise ValueError(f"the transport {server.type!r} is not supported")
            if server.name in usable:
                raise ValueError("another has the same name")
            usable[server.name] = McpSettings(
                command=server.command,
                args=tuple(server.args),
                env={each.name: each.value for each in server.env},
                url=server.url,
                headers={each.name: each.value for each in server.headers},
            )
        except ValueError as error:
            refused.append(f"The MCP server {server.name!r} is not used: {error}.")
            log.warning("MCP server refused", extra={"reason": refused[-1]})
    return usable, refused
