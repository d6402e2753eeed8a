import importlib
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
import trio

from support.mcp_server import SCRIPT
from tercet.transports.mcp import McpSettings, open_mcp_servers


class Harness:
    """Opens servers, and stands in for the agent loop and for a tool's context."""

    def __init__(self, folder):
        self.folder = folder
        self.trace = folder / "trace"
        self.shown = []

    def stdio(self, *flags, before="", **settings):
        """The test server, after the shell commands `before`."""
        args = ("-c", f'{before}\nexec "$@"', "sh", sys.executable, SCRIPT, *flags)
        return McpSettings(command="sh", args=args, **settings)

    @asynccontextmanager
    async def open(self, environment=(), **servers):
        environment = {"PATH": os.environ["PATH"], **dict(environment)}
        async with open_mcp_servers(servers, environment=environment, cwd=self.folder) as self.mcp:
            yield self.mcp

    async def tools(self):
        return {tool.name: tool for tool in await self.mcp.tools()}

    async def call(self, tool, server="s", **arguments):
        return await (await self.tools())[f"mcp__{server}__{tool}"].run(self, arguments)

    async def about(self):
        return json.loads(await self.call("about"))

    async def output(self, text):
        await trio.lowlevel.checkpoint()
        self.shown.append(text)

    def traced(self):
        return self.trace.read_text().split() if self.trace.exists() else []

    async def until(self, check):
        with trio.fail_after(25):
            while not check():
                await trio.sleep(0.01)

    async def until_state(self, state):
        await self.until(lambda: self.mcp.status()["s"]["state"] == state)

    def is_running(self, pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return state.strip()[:1] not in (b"", b"Z")


@pytest.fixture
def harness(tmp_path):
    # Ahead of time, or a test's short start timeout would be spent on it.
    importlib.import_module("tercet.transports.mcp.connection")
    return Harness(tmp_path)
