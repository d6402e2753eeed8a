"""The listener for TLS and HTTP/2: hypercorn's protocols, on its trio worker context.

`hypercorn.trio.serve` is not used, nor its connection loop. There one connection's error ends
the server, writes are shielded from shutdown, the only read timeout also cuts quiet streams,
and lifespan is compulsory. Here a connection has three tasks: one reads, so that a hang-up
shows while the protocol is busy; one feeds the protocol; and one writes, so that a cancelled
request cannot leave half a frame or TLS record behind.

hypercorn conducts a WebSocket's handshake, and `ServedSocket` takes over the frames. hypercorn
would go on buffering a message that is over the limit, and never looks for a ping's answer.
"""

import ssl
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

import trio
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData
from hypercorn.trio.worker_context import WorkerContext

from tercet.transports.http import listener_rules as rules
from tercet.transports.http.asgi import App, Scope
from tercet.transports.http.hypercorn_exchange import Exchange, Message, StreamSend
from tercet.transports.http.hypercorn_protocols import Http1, Http2
from tercet.transports.http.listener_rules import Refusal
from tercet.transports.http.listener_websocket import ServedSocket
from tercet.transports.http.listener_wire import LINGER_SILENCE, STREAM_ERRORS, Wire
from tercet.transports.http.settings import ServerSettings

FEED_BYTES = 4096  # parsed at a time: small, because every few bytes can be an event

_HTTP2_OPENING = b"PRI "


def prepare(app: App, settings: ServerSettings) -> Callable[[Wire], "HypercornConnection"]:
    """Raises OSError if the TLS files cannot be loaded."""
    config = Config()
    config.errorlog = None  # or hypercorn installs a log handler of its own
    config.include_server_header = False
    config.keep_alive_max_requests = sys.maxsize  # reaching it cuts HTTP/2 streams in flight
    config.alpn_protocols = ["h2", "http/1.1"] if settings.http2 else ["http/1.1"]
    if settings.tls_cert:
        config.certfile = str(settings.tls_cert)
        config.keyfile = str(settings.tls_key or settings.tls_cert)
        config.keyfile_password = ""  # or OpenSSL prompts on the terminal
    return partial(HypercornConnection, app, settings, config, config.create_ssl_context())


class _WireStream(trio.abc.Stream):
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if data := await self._wire.read():
            return data
        raise EOFError  # told of a bare half-close, OpenSSL would refuse to write the response

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._wire.write(data)

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        """The listener closes the socket."""


class HypercornConnection:
    def __init__(
        self,
        app: App,
        settings: ServerSettings,
        config: Config,
        tls: ssl.SSLContext | None,
        wire: Wire,
    ) -> None:
        self._app = app
        self._settings = settings
        self._config = config
        self._wire = wire
        self._tls = tls is not None
        self._stream: trio.abc.Stream = _WireStream(wire)
        if tls:
            self._stream = trio.SSLStream(self._stream, tls, server_side=True)
        self._protocol: Http1 | Http2 | None = None
        self._exchanges: set[Exchange] = set()
        self._socket: ServedSocket | None = None
        # Unbounded, but each sender waits for its own write.
        self._outbox, self._unwritten = trio.open_memory_channel[tuple[bytes, trio.Event]](inf)
        # Cancelled, or run out, when the connection should close.
        self._open = trio.move_on_at(trio.current_time() + settings.header_timeout)
        self._in_head = True  # the first head is timed from the accept, TLS handshake included
        self._closing = self._hung_up = False

    def close_when_idle(self) -> None:
        self._closing = True
        if self._protocol is None:
            self._open.cancel()
        else:
            self._protocol.closing = True
            self._reset_timer()

    async def serve(self) -> None:
        async with trio.open_nursery() as self._apps:
            async with trio.open_nursery() as self._plumbing:
                self._plumbing.start_soon(self._write)
                refusal = await self._converse()
                for exchange in self._exchanges:
                    exchange.end()
                if self._protocol:
                    with trio.move_on_after(LINGER_SILENCE):
                        await self._protocol.farewell(refusal)
                self._plumbing.cancel_scope.cancel()
            with trio.move_on_after(LINGER_SILENCE), suppress(*STREAM_ERRORS):
                await self._stream.aclose()
            uploading = bool(self._protocol and self._protocol.uploading)
            unclosed = bool(self._socket and self._socket.more_expected)
            await self._wire.linger(more_expected=uploading or unclosed or refusal is not None)

    async def _converse(self) -> Refusal | None:
        arrivals, arrived = trio.open_memory_channel[bytes](1)
        self._plumbing.start_soon(self._read, arrivals)
        with self._open:
            try:
                await self._feed(arrived)
            except Refusal as refusal:
                return refusal
        if self._socket:
            await self._socket.converse(arrived.receive, self._stream.send_all)
        return rules.slow_head(self._settings.header_timeout) if self._awaiting_head() else None

    async def _feed(self, arrived: trio.MemoryReceiveChannel[bytes]) -> None:
        # Over TLS too, an HTTP/2 client opens with its preface.
        data = b""
        while len(data) < len(_HTTP2_OPENING) and _HTTP2_OPENING.startswith(data):
            if not (more := await arrived.receive()):
                return
            data += more
        http2 = self._settings.http2 and data.startswith(_HTTP2_OPENING)
        protocol = self._protocol = self._make_protocol(Http2 if http2 else Http1)
        await protocol.initiate()

        while data:
            for start in range(0, len(data), FEED_BYTES):
                await protocol.handle(RawData(data[start : start + FEED_BYTES]))
                if self._socket:
                    return
                self._reset_timer()
                await trio.lowlevel.checkpoint()
            data = await arrived.receive()
        if not http2:
            await protocol.handle(RawData(b""))
            self.close_when_idle()  # it may be a half-close, so let the response finish
            await trio.sleep_forever()

    def _make_protocol(self, kind: Callable[..., Http1 | Http2]) -> Http1 | Http2:
        return kind(
            app=self._app,
            config=self._config,
            context=WorkerContext(max_requests=None),
            task_group=self,
            connection_state={},
            ssl=self._tls,
            client=self._wire.client,
            server=self._wire.server,
            send=self._on_event,
        )

    def _awaiting_head(self) -> bool:
        return bool(self._protocol and self._protocol.in_head and not self._exchanges)

    def _reset_timer(self) -> None:
        """Start the header or idle timeout on entering that state; input never extends one."""
        in_head = self._awaiting_head()
        now = trio.current_time()
        if self._exchanges:
            self._open.deadline = inf
        elif in_head:
            if not self._in_head:
                self._open.deadline = now + self._settings.header_timeout
        elif self._closing:
            self._open.cancel()
        elif self._in_head or self._open.deadline == inf:
            self._open.deadline = now + self._settings.idle_timeout
        self._in_head = in_head

    async def _read(self, arrivals: trio.MemorySendChannel[bytes]) -> None:
        with suppress(*STREAM_ERRORS):
            while data := await self._stream.receive_some():
                await arrivals.send(bytes(data))
        if self._wire.broken:
            self._open.cancel()
        self._hung_up = True
        for exchange in self._exchanges:
            exchange.hang_up()
        await arrivals.send(b"")

    async def _write(self) -> None:
        async for data, written in self._unwritten:
            try:
                await self._stream.send_all(data)
            except STREAM_ERRORS:
                self._open.cancel()
            written.set()

    async def _on_event(self, event: Event) -> None:
        if isinstance(event, RawData) and self._socket:
            self._socket.queue(event.data)
        elif isinstance(event, RawData) and event.data:
            written = trio.Event()
            self._outbox.send_nowait((event.data, written))
            await written.wait()
        elif isinstance(event, Closed):
            self._open.cancel()

    # hypercorn's protocols start their tasks through the next two methods.

    def spawn(self, function: Callable[..., Awaitable[None]], *args: Any) -> None:
        self._plumbing.start_soon(function, *args)

    async def spawn_app(
        self, app: App, config: Config, scope: Scope, send: StreamSend
    ) -> Callable[[Message], Awaitable[None]]:
        if scope["type"] == "websocket":
            self._socket = ServedSocket(scope, self._settings, self._wire, send, tls=self._tls)
            self._apps.start_soon(self._socket.run_app, app)
            return _discard
        exchange = Exchange(scope, send, self._settings.stall_timeout)
        if self._hung_up:
            exchange.hang_up()
        self._exchanges.add(exchange)
        self._reset_timer()
        self._apps.start_soon(self._run, app, exchange)
        return exchange.put

    async def _run(self, app: App, exchange: Exchange) -> None:
        await exchange.run(app)
        self._exchanges.remove(exchange)
        self._reset_timer()


async def _discard(message: Message) -> None:
    """hypercorn's `websocket.connect`: the socket gives the app its own."""
