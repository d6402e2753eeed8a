"""A client's socket, as both listeners use it.

A cancel scope for each wait would cost as much as the rest of a request. So a wait only
notes its deadline here, and the listener's one watchdog interrupts those that are overdue.
"""

import socket
from contextlib import suppress
from math import inf

import trio
from trio.lowlevel import checkpoint, notify_closing, wait_readable, wait_writable

READ_SIZE = 64 * 1024
LINGER_SILENCE = 2.0
BACKED_UP_POLL = 0.1

STREAM_ERRORS = (OSError, EOFError, trio.BrokenResourceError, trio.ClosedResourceError)


class ClientGone(ConnectionError):
    """Raised by ASGI `send` once the client has left or stopped reading."""

    def __init__(self) -> None:
        super().__init__("the client has disconnected or stopped reading")


class Wire:
    """One task may read while another writes."""

    __slots__ = (
        "_read_deadline",
        "_socket",
        "_stall_timeout",
        "_write_deadline",
        "broken",
        "client",
        "responsive",
        "server",
        "unread",
    )

    def __init__(self, sock: socket.socket, client: tuple[str, int], stall_timeout: float) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            # Otherwise a slow reader must take megabytes before its progress shows.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 128 * 1024)
        self._socket = sock
        self._stall_timeout = stall_timeout
        self._read_deadline = self._write_deadline = inf
        self.client = client
        self.server: tuple[str, int] = sock.getsockname()[:2]
        self.unread = b""  # taken from the socket early; the next `read` returns it
        self.broken = False  # nothing more can be written
        self.responsive = True  # set when the client sends, or makes room for a waiting write

    async def read(self, deadline: float = inf) -> bytes:
        """Return some bytes, or none at the end. Raises TimeoutError when interrupted."""
        if not self.unread:
            return await self._receive(deadline)
        await checkpoint()
        data, self.unread = self.unread, b""
        return data

    async def read_ahead(self) -> bool:
        """Wait for more input, keep it for `read`, and say whether more may follow."""
        if len(self.unread) >= READ_SIZE:
            await trio.sleep(BACKED_UP_POLL)
            return True
        data = await self._receive(inf)
        self.unread += data
        return bool(data)

    async def _receive(self, deadline: float) -> bytes:
        self._read_deadline = deadline
        try:
            while True:
                await wait_readable(self._socket)
                self.responsive = True
                try:
                    return self._socket.recv(READ_SIZE)
                except BlockingIOError:
                    continue
        except trio.ClosedResourceError:
            raise TimeoutError from None
        except OSError:
            self.broken = True
            return b""
        finally:
            self._read_deadline = inf

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        """Send all of `data` or raise ClientGone. Not a checkpoint unless it has to wait."""
        if self.broken:
            raise ClientGone
        try:
            while True:
                try:
                    sent = self._socket.send(data)
                except BlockingIOError:
                    sent = 0
                if sent == len(data):
                    return
                data = memoryview(data)[sent:]
                self._write_deadline = trio.current_time() + self._stall_timeout
                await wait_writable(self._socket)
                self.responsive = True
        except (OSError, trio.ClosedResourceError):
            self.broken = True
            self.interrupt()
            raise ClientGone from None
        except trio.Cancelled:
            self.broken = True  # whatever came next would land in the middle of `data`
            raise
        finally:
            self._write_deadline = inf

    def write_nowait(self, data: bytes) -> int:
        """Return how much the socket took. A failure is left for `write` to report."""
        try:
            return 0 if self.broken else self._socket.send(data)
        except OSError:
            return 0

    def interrupt(self) -> None:
        """Fail the read and the write that are waiting now."""
        notify_closing(self._socket)

    def interrupt_if_overdue(self, now: float) -> None:
        if self._read_deadline <= now or self._write_deadline <= now:
            self.interrupt()

    async def linger(self, *, more_expected: bool) -> None:
        """Stop writing, and discard input for a bounded time if there is any.

        Closing a socket with unread input resets it, and the client can lose our answer.
        """
        give_up = trio.current_time() + self._stall_timeout
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            if more_expected or self.unread or self._socket.recv(1):
                while not self.broken and (now := trio.current_time()) < give_up:
                    if not await self.read(min(now + LINGER_SILENCE, give_up)):
                        break
