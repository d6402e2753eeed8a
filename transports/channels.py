"""Ways to carry whole messages in both directions."""

from collections.abc import Sequence
from typing import Protocol

import trio

from .http.exchange import Disconnected

MAX_LINE_BYTES = 64 * 1024 * 1024

_READ_SIZE = 256 * 1024


class TooLong(Exception):
    """A message passed the limit and was skipped. The channel goes on."""


class Channel(Protocol):
    """Both methods raise `Disconnected` at the end. Each is used by one task at a time."""

    async def receive(self) -> bytes: ...

    async def send(self, messages: Sequence[bytes]) -> None: ...


class Lines:
    """One message to a line, over any trio stream."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._buffer = bytearray()
        self._searched = 0
        self._skipping = False

    async def receive(self) -> bytes:
        await trio.lowlevel.checkpoint()
        while not (line := await self._next_line()).strip():
            pass
        return line

    async def _next_line(self) -> bytes:
        buffer = self._buffer
        while (end := buffer.find(b"\n", self._searched)) < 0:
            if len(buffer) > MAX_LINE_BYTES:
                self._skipping = True
                buffer.clear()
            self._searched = len(buffer)
            try:
                data = await self._stream.receive_some(_READ_SIZE)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                raise Disconnected from None
            if not data and not buffer:
                raise Disconnected
            buffer += data or b"\n"
        line, skipped = bytes(buffer[:end]), self._skipping
        del buffer[: end + 1]
        self._searched, self._skipping = 0, False
        if skipped or end > MAX_LINE_BYTES:
            raise TooLong(f"The line is over the limit of {MAX_LINE_BYTES >> 20} MiB.")
        return line

    async def send(self, messages: Sequence[bytes]) -> None:
        try:
            await self._stream.send_all(b"\n".join([*messages, b""]))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise Disconnected from None
