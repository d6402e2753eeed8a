"""What both listeners refuse, and in which words."""

import logging
import re
import time
from collections.abc import Sequence
from functools import lru_cache
from http import HTTPStatus
from wsgiref.handlers import format_date_time

import h11

from tercet.transports.http.asgi import Scope
from tercet.transports.http.exchange import UPGRADE
from tercet.transports.http.listener_wire import ClientGone

log = logging.getLogger(__name__)

Headers = Sequence[tuple[bytes, bytes]]

MAX_HEAD_BYTES = 32 * 1024
CLOSE = (b"connection", b"close")
ASGI = {"version": "3.0", "spec_version": "2.4"}

_REASONS = {status.value: status.phrase.encode() for status in HTTPStatus}
# h11 ends some messages with the offending line, which may hold a credential.
_QUOTED_INPUT = re.compile(r""": (bytearray\(|b['"]).*""")
_WEBSOCKET_KEY = re.compile(rb"[A-Za-z0-9+/]{22}==")
_TOKEN_LISTS = (b"connection", b"sec-websocket-protocol")


class Refusal(Exception):
    """An answer that the listener gives in the app's place."""

    def __init__(self, status: int, text: str, headers: Headers = ()) -> None:
        super().__init__(text)
        self.status = status
        self.body = f"{text}\n".encode()
        self.headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"content-length", b"%d" % len(self.body)),
            *headers,
        ]

    def __bytes__(self) -> bytes:
        return encode_head(self.status, [*self.headers, CLOSE]) + self.body


def slow_head(seconds: float) -> Refusal:
    return Refusal(408, f"The request head took over {seconds:g} s (server.header_timeout).")


def stalled_body(seconds: float) -> Refusal:
    return Refusal(408, f"The request body stopped for {seconds:g} s (server.stall_timeout).")


def app_failed() -> Refusal:
    return Refusal(500, "Internal server error. The server's log has the cause.")


def _oversized_head() -> Refusal:
    return Refusal(431, f"The request head is over the limit of {MAX_HEAD_BYTES} bytes.")


class RequestParser(h11.Connection):
    """h11, raising a Refusal for input that must not reach the app."""

    def __init__(self) -> None:
        super().__init__(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)

    def next_event(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        # h11 bounds only what is incomplete, so a head that arrives at once is measured here.
        buffered = len(self.trailing_data[0]) if self.their_state is h11.IDLE else 0
        try:
            event = super().next_event()
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise _oversized_head() from None
            cause = _QUOTED_INPUT.sub("", str(error))
            raise Refusal(error.error_status_hint, f"Bad HTTP request: {cause}.") from None
        if type(event) is h11.Request:
            if buffered > MAX_HEAD_BYTES and buffered - len(self.trailing_data[0]) > MAX_HEAD_BYTES:
                raise _oversized_head()
            self._admit(event)
        return event

    def take_whole_body(self) -> tuple[bytes, bytes] | None:
        """The body and what follows it, if it has a length and came with the head.

        h11 has checked that length. Its events for such a body would cost as much as the head.
        """
        if self._length is None:
            return None
        buffered, length = self.trailing_data[0], int(self._length)
        return (buffered[:length], buffered[length:]) if len(buffered) >= length else None

    def _admit(self, request: h11.Request) -> None:
        if not request.http_version.startswith(b"1."):
            raise Refusal(505, "This connection speaks HTTP/1.1 (see server.http2).")
        # Several times quicker than iterating over h11's own sequence.
        self.headers = [(name.lower(), value) for name, value in request.headers.raw_items()]
        fields = dict(self.headers)
        if b"transfer-encoding" in fields and b"content-length" in fields:
            # A proxy in front of us might believe the other one.
            raise Refusal(400, "Bad HTTP request: both Transfer-Encoding and Content-Length.")
        self._length = None if b"transfer-encoding" in fields else fields.get(b"content-length", 0)
        self.keep_alive = (
            request.http_version != b"1.0"
            and b"close" not in fields.get(b"connection", b"").lower()
        )
        self.websocket = b"upgrade" in fields and _asks_for_websocket(request, fields)
        if self.websocket:
            self._admit_websocket(fields)

    def _admit_websocket(self, fields: dict[bytes, bytes]) -> None:
        if fields.get(b"sec-websocket-version") != b"13":
            offer = [*UPGRADE, (b"sec-websocket-version", b"13")]
            raise Refusal(426, "Bad WebSocket request: Sec-WebSocket-Version must be 13.", offer)
        if not _WEBSOCKET_KEY.fullmatch(fields.get(b"sec-websocket-key", b"")):
            cause = "Sec-WebSocket-Key must be 16 bytes in base64"
        elif not all(value.isascii() for name, value in self.headers if name in _TOKEN_LISTS):
            cause = "Connection and Sec-WebSocket-Protocol must be ASCII"
        elif self._length not in (0, b"0") or self.trailing_data[0]:
            cause = "nothing may follow the head until it is answered"
        else:
            return
        raise Refusal(400, f"Bad WebSocket request: {cause}.")


def _asks_for_websocket(request: h11.Request, fields: dict[bytes, bytes]) -> bool:
    options = fields.get(b"connection", b"").lower().split(b",")
    return (
        (request.method, request.http_version) == (b"GET", b"1.1")
        and fields[b"upgrade"].lower() == b"websocket"
        and b"upgrade" in map(bytes.strip, options)
    )


def encode_headers(headers: Headers) -> bytes:
    """Raises ValueError for a header that would smuggle in another."""
    lines = b"".join([b"%b: %b\r\n" % (name, value) for name, value in headers])
    if len(lines) - len(lines.translate(None, b"\r\n\0")) != 2 * len(headers):
        raise ValueError("a response header contains CR, LF or NUL")
    return lines


def encode_head(status: int, headers: Headers) -> bytes:
    return b"%b%b\r\n" % (_opening_lines(status, int(time.time())), encode_headers(headers))


@lru_cache(maxsize=16)
def _opening_lines(status: int, second: int) -> bytes:
    date = format_date_time(second).encode()
    return b"HTTP/1.1 %d %b\r\ndate: %b\r\n" % (status, _REASONS.get(status, b""), date)


def log_app_failure(scope: Scope, error: Exception) -> None:
    """Log what the app raised, unless it only says that the client left."""
    _, unexpected = ExceptionGroup("", [error]).split(ClientGone)
    if unexpected:
        fields = {"method": scope.get("method", "WEBSOCKET"), "path": scope["path"]}
        log.error("The app failed on a request", exc_info=error, extra=fields)


def out_of_turn(kind: str) -> RuntimeError:
    return RuntimeError(f"the app sent {kind!r} out of turn")


def unfinished_response() -> RuntimeError:
    return RuntimeError("the app returned without finishing its response")
