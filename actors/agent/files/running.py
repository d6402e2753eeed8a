"""The `shell` tool. A command runs in a process group of its own, which ends with the call."""

import codecs
import os
import shutil
import subprocess
from typing import Annotated

import trio
from msgspec import Meta

from ...processes import end_group
from ..tool import ToolContext, ToolError, tool
from .text import printable
from .workspace import Workspace

MAX_COMMAND = 100_000
"""Bytes. Linux takes no argument over 128 KiB."""
HEAD, TAIL = 10_000, 22_000
MAX_LIVE = 256_000
GRACE = 0.5

_LIVE_INTERVAL = 0.02
_READ = 1 << 16
_READS_IN_A_FULL_PIPE = 16


@tool(approval="inside", kind="execute")
async def shell(
    context: ToolContext,
    command: str,
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 120,
) -> str:
    """Run a bash command in the workspace's root. Gives its output, with stderr, and exit code.

    Each call is a new shell, without input or a terminal. When the command ends, so does whatever
    it started in the background.
    """
    if not command.strip() or "\0" in command or printable(command) != command:
        raise ToolError("The command is empty, or has a character that no command can have.")
    if len(command.encode()) > MAX_COMMAND:
        raise ToolError(
            f"The command is over {MAX_COMMAND:,} bytes. Put it in a file, and run that."
        )
    await context.describe(command)
    await context.approve(command=command)
    reading_end, writing_end = os.pipe()
    with open(reading_end, "rb", 0), open(writing_end, "wb", 0):  # noqa: ASYNC230
        output = _Output(reading_end, context)
        process = await _start(command, context.workspace, writing_end)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(output.follow)
            try:
                with trio.move_on_after(timeout_seconds) as limit:
                    await process.wait()
            finally:
                await end_group(process, GRACE)
            # The pipe's end is not awaited: a process that left the group may hold it for ever.
            nursery.cancel_scope.cancel()
        text = await output.finish()
    if limit.cancelled_caught:
        raise ToolError(
            f"{text}[Stopped at its time limit. If it needs longer, raise timeout_seconds.]"
        )
    code = process.returncode or 0
    return f"{text}[Ended by signal {-code}]" if code < 0 else f"{text}[Exit code {code}]"


async def _start(command: str, workspace: Workspace, output: int) -> trio.Process:
    try:
        return await trio.lowlevel.open_process(
            [shutil.which("bash") or "/bin/sh", "-c", "--", command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=workspace.root,
            env=workspace.environment,
            start_new_session=True,
        )
    except OSError as error:
        raise ToolError(f"The command could not be started: {error}.") from None


class _Output:
    """Keeps the head and tail of what comes down a pipe, and shows followers its start."""

    def __init__(self, pipe: int, context: ToolContext) -> None:
        os.set_blocking(pipe, False)
        self._pipe, self._context = pipe, context
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._head = self._tail = self._unshown = ""
        self._length = 0

    async def follow(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._pipe)
            self._read()
            if self._unshown:
                await self._show()
                await trio.sleep(_LIVE_INTERVAL)  # Gathers small writes into fewer events.

    async def finish(self) -> str:
        for _ in range(_READS_IN_A_FULL_PIPE):
            if not self._read():
                break
        self._keep(self._decode(b"", True))
        if self._unshown:
            await self._show()
        text = self._head
        if missing := self._length - len(self._head) - len(self._tail):
            text += (
                f"\n[{missing:,} characters left out. To see them, send the output to a file.]\n"
            )
        text += self._tail
        return text + "\n" if text and not text.endswith("\n") else text

    def _read(self) -> bool:
        try:
            self._keep(self._decode(os.read(self._pipe, _READ)))
        except BlockingIOError:
            return False
        return True

    def _keep(self, text: str) -> None:
        if self._length <= MAX_LIVE:
            self._unshown += text[: MAX_LIVE - self._length]
            if self._length + len(text) > MAX_LIVE:
                self._unshown += "\n[Further output is not shown live.]\n"
        room = HEAD - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-TAIL:]
        self._length += len(text)

    async def _show(self) -> None:
        await self._context.output(self._unshown)
        self._unshown = ""
