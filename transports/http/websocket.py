"""A WebSocket as its handler sees it, over ASGI.

    async def echo(exchange: Exchange) -> None:  # routed as ("WEBSOCKET", "/echo")
        socket = await accept_websocket(exchange)
        while True:
            await socket.send(str(await socket.receive()))

The handler may let `Disconnected` escape. Returning closes the socket normally.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled

from tercet.actors.kernel import open_plain_nursery

from .asgi import Receive, Scope, Send
from .exchange import Disconnected, Exchange, Headers

__all__ = ["Disconnected", "Upgrade", "WebSocket", "accept_websocket"]

log = logging.getLogger(__name__)

_DENIAL = "websocket.http.response"
_SILENT_SPECS = ("2.0", "2.1", "2.2", "2.3")
_READ_AHEAD = 4


class WebSocket:
    __slots__ = ("_closed", "_receive", "_send", "_sending")

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._sending = trio.Lock()
        self._closed = False

    async def receive(self) -> str | bytes:
        """The next whole message, for one task at a time. Cancelling the wait loses nothing."""
        if self._closed:
            await checkpoint()
        elif (event := await self._receive())["type"] == "websocket.receive":
            text = event.get("text")
            message: str | bytes = event["bytes"] if text is None else text
            return message
        self._closed = True
        raise Disconnected

    async def send(self, text: str) -> None:
        """Waits while the peer is behind. If cancelled, `text` is sent whole or not at all."""
        await self._write({"type": "websocket.send", "text": text})

    async def close(self, code: int = 1000, reason: str = "") -> None:
        """Does nothing if the socket is closed already."""
        with suppress(Disconnected):
            await self._write({"type": "websocket.close", "code": code, "reason": reason})
        self._closed = True

    async def _write(self, event: dict[str, Any]) -> None:
        await checkpoint_if_cancelled()
        try:
            self._sending.acquire_nowait()  # `acquire` would yield first, and delay the message.
        except trio.WouldBlock:
            await self._sending.acquire()
        try:
            if self._closed:
                raise Disconnected
            await self._send(event)
        except OSError:
            raise Disconnected from None
        finally:
            self._sending.release()


class _Watched:
    """Makes `send` fail once the peer has gone, which servers before ASGI 2.4 do not."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._arrivals, arrived = trio.open_memory_channel[dict[str, Any]](_READ_AHEAD)
        self.receive = arrived.receive
        self._gone = False

    async def read_ahead(self) -> None:
        while not self._gone:
            event = await self._receive()
            self._gone = event["type"] == "websocket.disconnect"
            await self._arrivals.send(event)

    async def send(self, event: dict[str, Any]) -> None:
        await checkpoint()
        if self._gone:
            raise ConnectionResetError
        await self._send(event)


class Upgrade(Exchange):
    """A request for a WebSocket. Responding to it refuses it."""

    __slots__ = ("_socket",)

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(scope, receive, send)
        self._socket: WebSocket | None = None

    async def run(self, handler: Callable[[Exchange], Awaitable[None]]) -> None:
        """Close the socket when the handler ends. What it raises before accepting passes on."""
        await self._receive()  # Always `websocket.connect`.
        if self.scope.get("asgi", {}).get("spec_version", "2.0") not in _SILENT_SPECS:
            await self._run(handler)
            return
        watched = _Watched(self._receive, self._send)
        self._receive, self._send = watched.receive, watched.send
        async with open_plain_nursery() as nursery:
            nursery.start_soon(watched.read_ahead)
            await self._run(handler)
            nursery.cancel_scope.cancel()

    async def _run(self, handler: Callable[[Exchange], Awaitable[None]]) -> None:
        code = 1000
        try:
            await handler(self)
        except Exception as error:
            if self._socket is None:
                raise
            if ExceptionGroup("", [error]).split(Disconnected)[1]:
                log.exception("A WebSocket handler failed", extra={"path": self.path})
                code = 1011
        if self._socket:
            await self._socket.close(code)

    async def accept(self, headers: Headers) -> WebSocket:
        try:
            await self._send({"type": "websocket.accept", "headers": list(headers)})
        except OSError:
            raise Disconnected from None
        self._socket = WebSocket(self._receive, self._send)
        return self._socket

    async def respond(self, status: int, body: bytes = b"", headers: Headers = ()) -> None:
        if _DENIAL not in (self.scope.get("extensions") or ()):
            await self._send({"type": "websocket.close"})  # The server answers 403.
            return
        headers = [*headers, (b"content-length", b"%d" % len(body))]
        await self._send({"type": f"{_DENIAL}.start", "status": status, "headers": headers})
        await self._send({"type": f"{_DENIAL}.body", "body": body})


async def accept_websocket(exchange: Exchange, headers: Headers = ()) -> WebSocket:
    """Complete the upgrade that a "WEBSOCKET" route was given, with `headers` in the answer."""
    if not isinstance(exchange, Upgrade):
        raise TypeError('only the handler of a "WEBSOCKET" route can accept a WebSocket')
    return await exchange.accept(headers)
