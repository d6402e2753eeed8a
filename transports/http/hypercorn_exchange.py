"""One request on the hypercorn listener: stands between hypercorn's stream and the app."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import Any

import trio
from trio.lowlevel import ParkingLot, checkpoint

from tercet.transports.http import listener_rules as rules
from tercet.transports.http.asgi import App, Scope
from tercet.transports.http.listener_rules import Refusal
from tercet.transports.http.listener_wire import ClientGone

Message = dict[str, Any]
StreamSend = Callable[[Message | None], Awaitable[None]]

INBOX_CHUNKS = 16
# Large bodies go out in slices, so that a slow reader's progress restarts the stall timer.
SLICE_BYTES = 64 * 1024


class Exchange:
    def __init__(self, scope: Scope, stream_send: StreamSend, stall_timeout: float) -> None:
        self._scope = scope
        self._stream_send = stream_send
        self._stall_timeout = stall_timeout
        self._inbox: list[bytes] = []
        self._changed = ParkingLot()
        self._sending = trio.CancelScope()
        self._cleanup = trio.CancelScope()
        self._refusal: Refusal | None = None
        self._uploading = True
        self._started = self._finished = False
        self._hung_up = False  # the client sends no more, but may still read
        self._over = False  # closed, or stalled

    async def put(self, message: Message) -> None:
        """Take a message from hypercorn, whose own queue can block a response for ever."""
        if message["type"] == "http.disconnect":
            self.end()
            return
        while len(self._inbox) >= INBOX_CHUNKS and not self._over:
            await self._changed.park()
        if not self._over:
            self._inbox.append(message["body"])
            self._uploading = message["more_body"]
            self._changed.unpark_all()

    def hang_up(self) -> None:
        self._hung_up = True
        self._changed.unpark_all()

    def end(self) -> None:
        """The stream has closed, so nothing more may be written for this request."""
        self._over = True
        self._sending.cancel()
        self._cleanup.cancel()
        self._changed.unpark_all()

    async def run(self, app: App) -> None:
        try:
            await app(self._scope, self._receive, self._send)
            if not (self._finished or self._over or self._hung_up or self._refusal):
                raise rules.unfinished_response()
        except Exception as error:
            rules.log_app_failure(self._scope, error)
            self._refusal = self._refusal or rules.app_failed()
        if (refusal := self._refusal) and not self._started:
            self._refusal = None
            with suppress(ClientGone):
                start = {"status": refusal.status, "headers": refusal.headers}
                await self._send({"type": "http.response.start", **start})
                await self._send({"type": "http.response.body", "body": refusal.body})
        if not self._cleanup.cancel_called:
            with self._cleanup:
                await self._stream_send(None)  # tells hypercorn that the app has returned

    async def _receive(self) -> Message:
        await checkpoint()
        with trio.move_on_after(self._stall_timeout if self._uploading else inf) as stall:
            while not (self._inbox or self._over or self._refusal):
                if self._hung_up and not self._uploading:
                    break
                await self._changed.park()
        if stall.cancelled_caught:
            self._refusal = rules.stalled_body(self._stall_timeout)
        if not self._inbox or self._finished:
            return {"type": "http.disconnect"}
        body, self._inbox = b"".join(self._inbox), []
        self._changed.unpark_all()
        return {"type": "http.request", "body": body, "more_body": self._uploading}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = list(message.get("headers", ()))
            rules.encode_headers(headers)  # for its check, which HTTP/2 would not make
            await self._forward({**message, "headers": headers})
            self._started = True
            return
        body, more = message.get("body", b""), message.get("more_body", False)
        for start in range(0, len(body) or 1, SLICE_BYTES):
            end = start + SLICE_BYTES
            await self._forward(
                {**message, "body": body[start:end], "more_body": more or end < len(body)}
            )
        self._finished = not more

    async def _forward(self, message: Message) -> None:
        await checkpoint()
        # hypercorn's own `send` goes on succeeding after a disconnect.
        if self._over or self._refusal:
            raise ClientGone
        with trio.move_on_after(self._stall_timeout) as self._sending:
            await self._stream_send(message)
            return
        self._over = True
        self._changed.unpark_all()
        raise ClientGone
