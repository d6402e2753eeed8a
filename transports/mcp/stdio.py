"""An MCP server as a child process.

The SDK's own stdio transport reads Tercet's real environment, takes seconds to end a server, leaves
its children if it exits by itself, and has no limit on a line.
"""

import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from tercet.actors.processes import end_group

from .link import MAX_MESSAGE_BYTES, TOO_LARGE, Link
from .settings import McpSettings

Send = Callable[[SessionMessage], Awaitable[None]]

_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_GRACE_SECONDS = 0.4
_LAST_WORDS_SECONDS = 0.25


@asynccontextmanager
async def open_stdio(
    settings: McpSettings, link: Link, environment: Mapping[str, str], cwd: Path
) -> AsyncIterator[tuple[MemoryObjectReceiveStream[SessionMessage], Send]]:
    assert settings.command
    process = await trio.lowlevel.open_process(
        [settings.command, *settings.args],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd / (settings.cwd or ""),
        env={name: environment[name] for name in _INHERITED if name in environment} | settings.env,
        start_new_session=True,
    )
    try:
        received, inbox = anyio.create_memory_object_stream[SessionMessage]()
        with received, inbox:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_attend, process, received, link)
                yield inbox, partial(_send, process)
                nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):  # Each wait in there has a deadline.
            await _end(process)


async def _send(process: trio.Process, message: SessionMessage) -> None:
    assert process.stdin
    line = message.message.model_dump_json(by_alias=True, exclude_unset=True)
    with suppress(trio.BrokenResourceError):  # `_attend` has the better reason.
        await process.stdin.send_all(f"{line}\n".encode())


async def _attend(
    process: trio.Process, received: MemoryObjectSendStream[SessionMessage], link: Link
) -> None:
    """Read both pipes until the server exits or closes stdout, and then report it lost."""
    async with trio.open_nursery() as nursery:

        def wind_up() -> None:
            # Its last answer and its reason may still be on their way. The wait is short, because
            # a child of its own can hold the pipes open.
            deadline = trio.current_time() + _LAST_WORDS_SECONDS
            nursery.cancel_scope.deadline = min(nursery.cancel_scope.deadline, deadline)

        async def read_stdout() -> None:
            assert process.stdout
            await _read_messages(process.stdout, received, link)
            wind_up()

        async def read_stderr() -> None:
            assert process.stderr
            async for chunk in process.stderr:
                await link.overhear(bytes(chunk))

        nursery.start_soon(read_stdout)
        nursery.start_soon(read_stderr)
        await process.wait()
        wind_up()
    await trio.lowlevel.checkpoint_if_cancelled()
    if (status := process.returncode) is None:
        link.lose("it closed its stdout")
    elif status < 0:
        link.lose(f"it was ended by signal {-status}")
    else:
        link.lose(f"it exited with status {status}")


async def _read_messages(
    stdout: trio.abc.ReceiveStream, received: MemoryObjectSendStream[SessionMessage], link: Link
) -> None:
    line = bytearray()
    async for chunk in stdout:
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            line += ending
            try:
                text = line.decode(errors="replace")
                message = types.jsonrpc_message_adapter.validate_json(text, by_name=False)
            except ValueError:
                await link.overhear(bytes(line) + b"\n")
            else:
                with suppress(anyio.BrokenResourceError):  # The client closes first.
                    await received.send(SessionMessage(message))
            line.clear()
        line += rest
        if len(line) > MAX_MESSAGE_BYTES:
            link.lose(TOO_LARGE)


async def _end(process: trio.Process) -> None:
    """Close stdin, then send SIGTERM, then SIGKILL: the signals to the whole process group."""
    assert process.stdin and process.stdout and process.stderr
    await process.stdin.aclose()
    with trio.move_on_after(_GRACE_SECONDS):
        await process.wait()
    await end_group(process, _GRACE_SECONDS)
    await process.stdout.aclose()
    await process.stderr.aclose()
