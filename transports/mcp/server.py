"""One MCP server across its lives: started, watched, restarted and called.

This is a loop and not a supervised actor, because what callers need (the tools, the last error)
must be readable while the server is down, and calls must not queue behind a restart.
"""

import importlib
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import trio

from tercet.actors.agent.tool import Arguments, Tool, ToolContext, ToolError
from tercet.actors.kernel import Restart
from tercet.actors.model import ToolSpec

from ..reasons import blank, one_line, reason_for
from .link import Link
from .naming import tool_name
from .settings import McpSettings

if TYPE_CHECKING:
    import mcp.types

    from .connection import Connection

logger = logging.getLogger(__name__)

_BACKOFF = Restart(min_delay=0.25, max_delay=30)
_STABLE_SECONDS = 60
_RESTART_WAIT_SECONDS = 10
_SHOWN_CHARACTERS = 300
_LOGGED_CHARACTERS = 2000


class Server:
    def __init__(
        self, name: str, settings: McpSettings, environment: Mapping[str, str], cwd: Path
    ) -> None:
        self.name = name
        self.state: Literal["starting", "up", "down", "stopped"] = "starting"
        self.tools: Sequence[Tool] = ()
        self.restarts = 0
        self.last_error: str | None = None
        self.tried = trio.Event()
        self._settings = settings
        self._environment = environment
        self._cwd = cwd
        self._secrets = settings.secrets()
        self._connection: Connection | None = None
        self._failures = 0
        self._up_since = 0.0
        self._available = trio.Event()
        self._wanted = trio.Event()

    @property
    def problem(self) -> str:
        return f"MCP server {self.name!r} is down: {self.last_error}"

    async def run(self) -> None:
        try:
            while True:
                await self._live()
                with trio.move_on_after(_BACKOFF.delay(self._failures - 1)):
                    await self._wanted.wait()
                self._wanted = trio.Event()
                self.restarts += 1
        finally:
            self.state, self._connection = "stopped", None
            self.tried.set()
            self._available.set()

    async def _live(self) -> None:
        link = Link(self._on_lost)
        started = trio.Event()
        try:
            with link.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._hold, link, started)
                    with trio.move_on_after(self._settings.start_timeout):
                        await started.wait()
                    if not started.is_set():
                        link.lose(f"it did not start within {self._settings.start_timeout:g} s")
        except Exception as error:
            link.lose(reason_for(error))

    async def _hold(self, link: Link, started: trio.Event) -> None:
        await trio.to_thread.run_sync(
            importlib.import_module, ".connection", __package__, abandon_on_cancel=True
        )
        from .connection import connect

        async with connect(self._settings, link, self._environment, self._cwd) as connection:
            self._offer(await connection.list_tools())
            await trio.lowlevel.checkpoint_if_cancelled()  # It may have been lost meanwhile.
            started.set()
            self._on_up(connection)
            await connection.watch(self._offer)

    def _on_up(self, connection: "Connection") -> None:
        self.state, self._connection = "up", connection
        self._up_since = trio.current_time()
        self._wanted = trio.Event()
        self.tried.set()
        self._available.set()
        logger.info("MCP server is up", extra={"server": self.name, "tools": len(self.tools)})

    def _on_lost(self, reason: str, output: str) -> None:
        if self.state == "up":
            self._available = trio.Event()
            if trio.current_time() - self._up_since > _STABLE_SECONDS:
                self._failures = 0
        self._failures += 1
        self.state, self._connection = "down", None
        self.tried.set()
        # Blanked before any cut, which could leave half a secret behind.
        reason = one_line(blank(reason, self._secrets)[:_SHOWN_CHARACTERS])
        output = blank(output, self._secrets)[-_LOGGED_CHARACTERS:]
        last_words = one_line(output)[-_SHOWN_CHARACTERS:]
        self.last_error = f'{reason}; its output ends "{last_words}"' if last_words else reason
        fields = {"server": self.name, "reason": reason, "output": output}
        logger.warning("MCP server is down", extra=fields)

    def _offer(self, listed: Sequence["mcp.types.Tool"]) -> None:
        by_name = {tool.name: tool for tool in map(self._adapt, listed)}
        self.tools = [by_name[name] for name in sorted(by_name)]

    def _adapt(self, listed: "mcp.types.Tool") -> Tool:
        trusted = self._settings.trusted
        reads = trusted and bool(listed.annotations and listed.annotations.read_only_hint)
        # MCP lets a tool without parameters omit `properties`; some providers do not.
        schema = {"type": "object", "properties": {}} | listed.input_schema
        description = listed.description or listed.title or ""
        return Tool(
            spec=ToolSpec(tool_name(self.name, listed.name), description, schema),
            run=partial(self._call, listed.name),
            kind="read" if reads else "other",
            repeatable=reads,
            company="parallel" if reads else "alone",
            approval="never" if trusted else "before",
        )

    async def _call(self, tool: str, context: ToolContext, arguments: Arguments) -> str:
        with trio.move_on_after(min(_RESTART_WAIT_SECONDS, self._settings.start_timeout)):
            while self.state == "down":
                self._wanted.set()
                await self._available.wait()
        if self._connection is None:
            why = self.problem if self.state == "down" else f"MCP server {self.name!r} has stopped"
            raise ToolError(f"The call was not made. {why}.")
        try:
            return await self._connection.call(tool, arguments, context.output)
        except ToolError as error:
            raise ToolError(blank(str(error), self._secrets)) from None
