"""What an editor lends a session: folders, unsaved buffers and MCP servers."""

import io
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, BinaryIO

import trio

from tercet.actors.agent import Tool, ToolError, Workspace
from tercet.actors.agent.desk import Desk
from tercet.actors.agent.files.disk import Disk
from tercet.actors.board.rules import DEFAULT_WORKSPACE

from ..jsonrpc import INVALID_PARAMS, RpcError
from ..mcp import McpSettings, open_mcp_servers
from ..peer import Peer
from . import options, wire
from .backend import Backend

log = logging.getLogger(__name__)

_MAX_BUFFER_BYTES = 8 * 1024 * 1024


class EditorDisk(Disk):
    """Reads and writes text through the editor. Called in threads, like the disk it stands for."""

    def __init__(self, peer: Peer, session_id: str, offered: wire.FileSystem) -> None:
        self._peer = peer
        self._session_id = session_id
        self._offered = offered

    def open(self, real: Path) -> BinaryIO:
        # Huge files and devices are in no buffer, and an editor would choke on them.
        usual = not real.exists() or (real.is_file() and real.stat().st_size <= _MAX_BUFFER_BYTES)
        if self._offered.read_text_file and usual:
            try:
                text = self._ask("fs/read_text_file", real, wire.FileContent).content
            except RpcError:
                pass  # Not the editor's file, or not text. The disk will say which.
            else:
                if text or real.exists():  # Some editors call a missing file empty.
                    return io.BytesIO(text.encode())
        return super().open(real)

    def replace(self, real: Path, content: bytes) -> None:
        try:
            text = content.decode()
        except UnicodeDecodeError:
            return super().replace(real, content)
        if not self._offered.write_text_file:
            return super().replace(real, content)
        real.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._ask("fs/write_text_file", real, Any, content=text)
        except RpcError as error:
            raise ToolError(f"The editor did not write the file: {error}") from None

    def _ask(self, method: str, real: Path, result: Any, **more: str) -> Any:
        params = {"sessionId": self._session_id, "path": str(real), **more}
        return trio.from_thread.run(self._peer.request, method, params, result)


@asynccontextmanager
async def open_desk(
    backend: Backend, peer: Peer, client: wire.ClientCapabilities, id: str, setup: wire.NewSession
) -> AsyncIterator[Desk]:
    if backend.remote:
        workspace, board = _confined(backend.workspace, setup), DEFAULT_WORKSPACE
    else:
        folders = [_folder(path) for path in (setup.cwd, *(setup.additional_directories or ()))]
        disk = EditorDisk(peer, id, client.fs or wire.FileSystem())
        workspace = backend.workspace.moved(folders[0], also=folders[1:], disk=disk)
        board = str(workspace.root)
    servers, refused = _mcp_settings(setup.mcp_servers or [], backend)
    environment = backend.workspace.environment or {}
    async with open_mcp_servers(servers, environment=environment, cwd=workspace.root) as mcp:

        async def tools() -> tuple[Sequence[Tool], Sequence[str]]:
            return await mcp.tools(), [*refused, *mcp.problems()]

        mode = options.first_mode(backend)
        yield Desk(
            workspace, board, mode, tools, widens=not backend.remote, approves=backend.approves
        )


def absolute(path: str) -> Path:
    if not os.path.isabs(path) or "\0" in path:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {path[:200]!r} is not an absolute path.")
    return Path(path)


def _folder(path: str) -> Path:
    if not os.path.isdir(folder := absolute(path)):
        raise RpcError(INVALID_PARAMS, f"Invalid params: {path[:200]!r} is not a folder.")
    return folder


def _confined(workspace: Workspace, setup: wire.NewSession) -> Workspace:
    """A remote editor's folder counts only if it is in the server's: it may not be here at all."""
    for path in setup.additional_directories or ():
        absolute(path)
    try:
        return workspace.within(str(absolute(setup.cwd)))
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
