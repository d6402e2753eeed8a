"""A live conversation with one MCP server, through the official client. Slow to import."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from importlib import metadata
from pathlib import Path

import anyio
import trio
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import SessionMessage

from tercet.actors.agent.tool import Arguments, ToolError
from tercet.actors.kernel.nursery import open_plain_nursery

from ..reasons import reason_for
from .http import open_http
from .link import Link
from .results import progress_line, result_text
from .settings import McpSettings
from .stdio import Send, open_stdio

_VERSION = next((found.version for found in metadata.distributions(name="tercet")), "unknown")
_MAX_UNSENT = 1024
_MAX_UNSHOWN = 256
_MAX_PAGES = 1000
_POLL_SECONDS = 30
_LISTING_GAP_SECONDS = 0.2
_RELISTEN_SECONDS = 2
_UNKNOWN = "The outcome of the call is unknown: check whether it took effect before repeating it."


class Connection:
    def __init__(self, client: Client, settings: McpSettings, link: Link) -> None:
        self._client = client
        self._settings = settings
        self._link = link
        self._calls = 0

    async def list_tools(self) -> list[types.Tool]:
        if self._client.server_capabilities.tools is None:
            return []
        tools: list[types.Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                return tools
        raise ValueError(f"its list of tools has more than {_MAX_PAGES} pages")

    async def watch(self, offer: Callable[[Sequence[types.Tool]], None]) -> None:
        """List the tools whenever they, or the server's health, are in doubt. Never returns."""
        patience = self._settings.start_timeout
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._subscribe)
            while True:
                # A process is seen to exit, but an HTTP server can go without a sign.
                with trio.move_on_after(_POLL_SECONDS if self._settings.url else math.inf):
                    await self._link.wait_doubted()
                with trio.move_on_after(patience) as waiting:
                    offer(await self.list_tools())
                if waiting.cancelled_caught:
                    if self._calls:  # Many servers answer nothing else during a long call.
                        self._link.doubt()
                    else:
                        self._link.lose(f"it has not answered for {patience:g} s")
                await trio.sleep(_LISTING_GAP_SECONDS)

    async def _subscribe(self) -> None:
        """From protocol 2026-07-28 on, changes are announced only to those who ask."""
        tools = self._client.server_capabilities.tools
        if not (tools and tools.list_changed):
            return
        with suppress(ListenNotSupportedError):
            while True:
                with suppress(MCPError, SubscriptionLost):
                    async with self._client.listen(tools_list_changed=True) as changes:
                        if not changes.honored.tools_list_changed:
                            return
                        self._link.doubt()  # What changed before now is not announced.
                        async for _ in changes:
                            pass  # Each one also reaches the message handler.
                self._link.doubt()
                await trio.sleep(_RELISTEN_SECONDS)

    async def call(
        self, tool: str, arguments: Arguments, output: Callable[[str], Awaitable[None]]
    ) -> str:
        """Raises `ToolError`. If it is cancelled, the client tells the server."""
        lines, unshown = trio.open_memory_channel[str](_MAX_UNSHOWN)

        # The client runs this in a new task for each report, and so it must never wait.
        async def report(progress: float, total: float | None, message: str | None) -> None:
            with suppress(trio.WouldBlock, trio.ClosedResourceError):
                lines.send_nowait(progress_line(progress, total, message))

        async def show() -> None:
            async for line in unshown:
                await output(line)

        async with open_plain_nursery() as nursery:
            nursery.start_soon(show)
            with lines:
                result = await self._request(tool, arguments, report)
        text = result_text(result)
        if result.is_error:
            raise ToolError(text or "The tool failed, and gave no reason.")
        return text

    async def _request(
        self, tool: str, arguments: Arguments, report: ProgressFnT
    ) -> types.CallToolResult:
        self._calls += 1
        try:
            with trio.move_on_after(self._settings.call_timeout):
                return await self._client.call_tool(tool, arguments, progress_callback=report)
            failure = f"gave no answer within {self._settings.call_timeout:g} s. {_UNKNOWN}"
        except SessionNotFoundError:
            failure = "has forgotten its session, so the call was not made. Try it again."
        except MCPError as error:
            if error.code not in (types.CONNECTION_CLOSED, types.PARSE_ERROR):
                raise ToolError(f"The MCP server answered with an error: {error}") from None
            failure = f"gave no result ({reason_for(error)}). {_UNKNOWN}"
        except Exception as error:
            failure = f"gave an answer that cannot be used ({reason_for(error)}). {_UNKNOWN}"
        finally:
            self._calls -= 1
        self._link.doubt()
        raise ToolError(f"The MCP server {failure}")


@asynccontextmanager
async def connect(
    settings: McpSettings, link: Link, environment: Mapping[str, str], cwd: Path
) -> AsyncIterator[Connection]:
    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            link.doubt()

    # The client shields its notice of a cancelled call for 5 s. With a queue in between, a server
    # that has stopped reading cannot hold up the cancellation.
    outbox, unsent = anyio.create_memory_object_stream[SessionMessage](_MAX_UNSENT)

    async def forward(send: Send) -> None:
        async for message in unsent:
            await send(message)

    wire = (
        open_http(settings, link) if settings.url else open_stdio(settings, link, environment, cwd)
    )
    with outbox, unsent:
        async with wire as (inbox, send), trio.open_nursery() as nursery:
            nursery.start_soon(forward, send)
            try:
                async with Client(
                    nullcontext((inbox, outbox)),
                    client_info=types.Implementation(name="tercet", version=_VERSION),
                    message_handler=on_message,
                    cache=None,
                    validate_tool_results=False,  # A model can use a result that is off its schema.
                ) as client:
                    yield Connection(client, settings, link)
            except Exception as error:
                link.lose(reason_for(error))  # Now, since closing the wire takes a while.
                raise
