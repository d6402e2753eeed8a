"""The default listener: HTTP/1.1, parsed by h11.

The app runs in the connection's own task, and the socket is read only when the app asks.
Responses are written here, because h11's send path costs as much as its parser; h11 thus
never sees a cycle end, and each request gets a fresh parser.
"""

from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import h11
import trio
from trio.lowlevel import checkpoint

from tercet.transports.http import listener_rules as rules
from tercet.transports.http.asgi import App, Scope
from tercet.transports.http.listener_rules import Headers, Refusal, RequestParser
from tercet.transports.http.listener_wire import ClientGone, Wire
from tercet.transports.http.settings import ServerSettings

# How much one request may do before other tasks get a turn.
WRITES_PER_TURN = 16
CHUNKS_PER_TURN = 256


class H11Connection:
    __slots__ = ("_app", "_idle", "closing", "settings", "wire")

    def __init__(self, app: App, settings: ServerSettings, wire: Wire) -> None:
        self._app = app
        self._idle = False
        self.settings = settings
        self.wire = wire
        self.closing = False

    def close_when_idle(self) -> None:
        self.closing = True
        if self._idle:
            self.wire.interrupt()

    async def serve(self) -> None:
        patience = self.settings.header_timeout
        more_expected = False
        try:
            while not self.closing and (exchange := await self._next_exchange(patience)):
                if exchange.websocket:
                    from tercet.transports.http.h11_upgrade import H11Upgrade  # slow to import

                    await H11Upgrade(exchange.scope, self.settings, self.wire).serve(self._app)
                    return
                await exchange.run(self._app)
                more_expected = exchange.uploading
                patience = self.settings.idle_timeout
        except Refusal as refusal:
            more_expected = True
            with suppress(ClientGone):
                await self.wire.write(bytes(refusal))
        await self.wire.linger(more_expected=more_expected)

    async def _next_exchange(self, patience: float) -> "_Exchange | None":
        self._idle = True
        try:
            data = await self.wire.read(trio.current_time() + patience)
        except TimeoutError:
            return None
        self._idle = False
        if not data:
            return None

        deadline = trio.current_time() + self.settings.header_timeout
        parser = RequestParser()
        parser.receive_data(data)
        while type(request := parser.next_event()) is not h11.Request:
            try:
                parser.receive_data(await self.wire.read(deadline))
            except TimeoutError:
                raise rules.slow_head(self.settings.header_timeout) from None
        return _Exchange(self, parser, request)


class _Exchange:
    """One request and its response."""

    __slots__ = (
        "_abandoned",
        "_body",
        "_bodyless",
        "_chunked",
        "_connection",
        "_finished",
        "_head",
        "_owed",
        "_parser",
        "_receiving",
        "_refusal",
        "_wire",
        "_writes",
        "scope",
        "websocket",
    )

    def __init__(
        self, connection: H11Connection, parser: RequestParser, request: h11.Request
    ) -> None:
        self._connection = connection
        self._wire = wire = connection.wire
        if not parser.keep_alive:
            connection.closing = True
        self.websocket = parser.websocket
        path, _, query = request.target.partition(b"?")
        self.scope: Scope = {
            "type": "http",
            "asgi": rules.ASGI,
            "http_version": request.http_version.decode(),
            "method": request.method.decode(),
            "scheme": "http",
            "path": unquote(path.decode()),
            "raw_path": path,
            "query_string": query,
            "root_path": "",
            "headers": parser.headers,
            "client": wire.client,
            "server": wire.server,
        }
        self._parser: RequestParser | None = None  # kept only until the end of the request
        self._body: bytes | None  # None once the app has had it
        if (whole := parser.take_whole_body()) is not None:
            self._body, wire.unread = whole
        else:
            self._parser = parser
            self._body = self._parse_body(parser)
        self._receiving = False
        self._abandoned = False  # the app has been told that the client left
        self._refusal: Refusal | None = None

        self._head: bytes | None = None  # None before the response starts, empty once written
        self._owed: int | None = None  # what is left of the declared Content-Length
        self._bodyless = request.method == b"HEAD"
        self._chunked = self._finished = False
        self._writes = 0

    @property
    def uploading(self) -> bool:
        return self._parser is not None

    async def run(self, app: App) -> None:
        """Raises a Refusal if the request needs an answer that the app did not give."""
        try:
            await app(self.scope, self._receive, self._send)
            if not (self._finished or self._abandoned or self._wire.broken):
                raise rules.unfinished_response()
        except Exception as error:
            rules.log_app_failure(self.scope, error)
            self._refusal = self._refusal or rules.app_failed()
        if not self._finished:
            self._connection.closing = True
            if self._refusal and not self._writes:
                raise self._refusal

    async def _receive(self) -> dict[str, Any]:
        body, self._body = self._body, None
        if body is None:
            self._receiving = True
            try:
                body = await self._read_body()
            except Refusal as refusal:
                self._refusal = refusal
            finally:
                self._receiving = False
        if body is None:
            self._abandoned = True
            return {"type": "http.disconnect"}
        return {"type": "http.request", "body": body, "more_body": self._parser is not None}

    async def _read_body(self) -> bytes | None:
        """Return more of the body or, after its end, None when the exchange is over."""
        wire, parser = self._wire, self._parser
        if self._finished or self._refusal or wire.broken:
            await checkpoint()
            return None
        if parser is None:
            with suppress(TimeoutError):
                while not (self._finished or wire.broken) and await wire.read_ahead():
                    pass
            return None

        await checkpoint()
        stall_timeout = self._connection.settings.stall_timeout
        try:
            if parser.client_is_waiting_for_100_continue and self._head is None:
                parser.client_is_waiting_for_100_continue = False
                await wire.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            while (body := self._parse_body(parser)) is None:
                parser.receive_data(await wire.read(trio.current_time() + stall_timeout))
        except TimeoutError:
            raise rules.stalled_body(stall_timeout) from None
        except ClientGone:
            return None
        return body

    def _parse_body(self, parser: RequestParser) -> bytes | None:
        """Return the body bytes that have arrived, or None if there is no news."""
        chunks: list[bytes] = []
        while len(chunks) < CHUNKS_PER_TURN and type(event := parser.next_event()) is h11.Data:
            chunks.append(event.data)
        if type(event) is h11.EndOfMessage:
            self._wire.unread = parser.trailing_data[0]
            self._parser = None
        elif not chunks:
            return None
        return b"".join(chunks)

    async def _send(self, message: dict[str, Any]) -> None:
        if self._refusal:
            raise ClientGone
        kind = message["type"]
        if kind == "http.response.start" and self._head is None:
            self._head = self._start(message["status"], message.get("headers", ()))
            if self._owed is not None:
                return  # not a stream, so the head can share a write with the body
            data, more = b"", True
        elif kind == "http.response.body" and self._head is not None and not self._finished:
            if self._writes % WRITES_PER_TURN == WRITES_PER_TURN - 1:
                await checkpoint()
            more = message.get("more_body", False)
            data = self._frame(message.get("body", b""), more)
        else:
            raise rules.out_of_turn(kind)

        data, self._head = self._head + data, b""
        self._writes += 1
        await self._wire.write(data)
        if not more:
            self._finished = True
            if self._receiving:
                self._wire.interrupt()

    def _start(self, status: int, app_headers: Headers) -> bytes:
        connection = self._connection
        headers = []
        for name, value in app_headers:
            name = name.lower()
            if name == b"connection":
                connection.closing |= value.lower() == b"close"
            elif name != b"transfer-encoding":  # framing is the listener's choice
                headers.append((name, value))
                if name == b"content-length":
                    self._owed = int(value)
        if status in (204, 304):
            self._bodyless = True
        elif self._owed is None and self.scope["http_version"] != "1.0":
            self._chunked = True
            headers.append((b"transfer-encoding", b"chunked"))
        if connection.closing or self._parser is not None:
            connection.closing = True
            headers.append(rules.CLOSE)
        return rules.encode_head(status, headers)

    def _frame(self, body: bytes, more: bool) -> bytes:
        if self._bodyless:
            return b""
        if self._chunked:
            chunk = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            return chunk if more else chunk + b"0\r\n\r\n"
        if self._owed is not None:
            self._owed -= len(body)
            if self._owed < 0 or (self._owed and not more):
                raise RuntimeError("the response body does not match its Content-Length")
        return body
