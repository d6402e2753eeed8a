"""The HTTP load generator: each connection sends its next request once the last is answered.

It shares the machine with the server, so it works on raw sockets and reads just enough HTTP to
find where a reply ends: h11 would cost it about as much CPU as the fastest server spends.
"""

import itertools
import selectors
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from bench.measure import STALL_SECONDS, RoundFailed


class Exchange(NamedTuple):
    """A JSON-RPC request's body, and a check that raises `RoundFailed` on a wrong reply's."""

    request: bytes
    check: Callable[[bytes], None]


class Generator:
    """Drives the A2A endpoint at `address`; `exchange` makes the request with a given number."""

    def __init__(self, address: tuple[str, int], exchange: Callable[[int], Exchange]) -> None:
        self._address = address
        self._exchanges = map(exchange, itertools.count(1))

    def run(self, connections: int, seconds: float) -> list[float]:
        """Sends for `seconds`, waits for the last replies, and returns every latency."""
        try:
            with ExitStack() as stack:
                selector = stack.enter_context(selectors.DefaultSelector())
                for _ in range(connections):
                    connection = _Connection(self._address, self._exchanges, selector)
                    stack.callback(connection.close)
                    connection.send()
                return _collect(selector, deadline=time.perf_counter() + seconds)
        except OSError as error:
            raise RoundFailed(f"a connection failed: {error}") from error


def _collect(selector: selectors.BaseSelector, deadline: float) -> list[float]:
    latencies = []
    while selector.get_map():
        ready = selector.select(STALL_SECONDS)
        now = time.perf_counter()
        if not ready or now > deadline + STALL_SECONDS:
            raise RoundFailed(f"a reply took over {STALL_SECONDS} s")
        for key, _ in ready:
            connection: _Connection = key.data
            if (latency := connection.receive()) is None:
                continue
            latencies.append(latency)
            if now < deadline:
                connection.send()
            else:
                connection.close()
    return latencies


class _Connection:
    def __init__(
        self,
        address: tuple[str, int],
        exchanges: Iterator[Exchange],
        selector: selectors.BaseSelector,
    ) -> None:
        self._address = address
        self._exchanges = exchanges
        self._selector = selector
        self._head = (
            f"POST / HTTP/1.1\r\nHost: {address[0]}:{address[1]}\r\nA2A-Version: 1.0\r\n"
            "Content-Type: application/json\r\nContent-Length: "
        ).encode()
        self._open()

    def _open(self) -> None:
        self._socket = socket.create_connection(self._address)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._selector.register(self._socket, selectors.EVENT_READ, self)

    def close(self) -> None:
        if self._socket.fileno() != -1:
            self._selector.unregister(self._socket)
            self._socket.close()

    def send(self) -> None:
        body, self._check = next(self._exchanges)
        self._reply = _Reply()
        self._sent = time.perf_counter()
        self._socket.sendall(b"%b%d\r\n\r\n%b" % (self._head, len(body), body))

    def receive(self) -> float | None:
        """Reads what has arrived. Once the reply is whole, checks it and returns its latency."""
        data = self._socket.recv(65536)
        if not data:
            raise RoundFailed("the server closed a connection before its reply was whole")
        body = self._reply.feed(data)
        if body is None:
            return None
        latency = time.perf_counter() - self._sent
        if (status := self._reply.head[9:12]) != b"200":
            raise RoundFailed(f"HTTP {status.decode()}: {body[:300]!r}")
        self._check(body)
        if b"\r\nconnection: close" in self._reply.head:
            self.close()
            self._open()
        return latency


class _Reply:
    """One HTTP/1.1 response, with a length or in chunks."""

    def __init__(self) -> None:
        self.head = b""
        self._buffer = bytearray()
        self._length: int | None = None

    def feed(self, data: bytes) -> bytes | None:
        """Returns the body once all of it is here."""
        self._buffer += data
        if not self.head and not self._take_head():
            return None
        if self._length is not None:
            return bytes(self._buffer) if len(self._buffer) >= self._length else None
        # No line of JSON or of an event stream is a bare "0", so this is the last chunk.
        return _unchunk(bytes(self._buffer)) if self._buffer.endswith(b"\r\n0\r\n\r\n") else None

    def _take_head(self) -> bool:
        head, blank_line, rest = self._buffer.partition(b"\r\n\r\n")
        if not blank_line:
            return False
        self.head, self._buffer = bytes(head.lower()), rest
        if length := self.head.partition(b"\r\ncontent-length:")[2]:
            self._length = int(length.partition(b"\r\n")[0])
        return True


def _unchunk(data: bytes) -> bytes:
    chunks: list[bytes] = []
    position = 0
    while True:
        start = data.index(b"\n", position) + 1
        size = int(data[position:start], 16)
        if not size:
            return b"".join(chunks)
        chunks.append(data[start : start + size])
        position = start + size + 2
