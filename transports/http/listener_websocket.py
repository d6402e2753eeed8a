"""An upgraded connection, on either listener: wsproto's frames on one side, ASGI on the other.

A frame is queued whole, in one synchronous step, and only the connection's own task waits on
the socket, so cancelling the app cannot cut a frame. Input is read while the app is busy, up
to a bound, so that pings are answered and a hang-up shows. Nothing is compressed: the size
limit then holds for memory too.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio
from trio.lowlevel import ParkingLot, cancel_shielded_checkpoint, checkpoint_if_cancelled
from wsproto.connection import SERVER, Connection, ConnectionState
from wsproto.events import CloseConnection, Message, Ping
from wsproto.frame_protocol import CloseReason

from tercet.transports.http import listener_rules as rules
from tercet.transports.http.asgi import App, Scope, Send
from tercet.transports.http.listener_wire import LINGER_SILENCE, STREAM_ERRORS, ClientGone, Wire
from tercet.transports.http.settings import ServerSettings

# Past these, the sender waits. Each queue may thus hold one message more.
INBOX_MESSAGES = 64
INBOX_SIZE = OUTBOX_BYTES = 64 * 1024

# How much one socket may do before other tasks get a turn.
FRAMES_PER_TURN = 64
SENDS_PER_TURN = 16

GOING_AWAY_TIMEOUT = 0.2

Read = Callable[[], Awaitable[bytes]]
Write = Callable[[bytearray], Awaitable[None]]


class ServedSocket:
    """Run `run_app` and `converse` side by side. Either may end first."""

    def __init__(
        self, scope: Scope, settings: ServerSettings, wire: Wire, handshake: Send, *, tls: bool
    ) -> None:
        """`handshake` turns the app's acceptance or refusal into calls of `queue`."""
        self._scope = scope | {"asgi": rules.ASGI}
        self._settings = settings
        self._wire = wire
        self._handshake = handshake
        self._tls = tls
        self._frames = Connection(SERVER)
        self._greeted = self._answered = self._accepted = False
        self._disconnect: dict[str, Any] | None = None  # set once the socket has closed
        self._conversing = trio.CancelScope()

        self._input_ended = trio.Event()
        self._fragments = bytearray()
        self._inbox: deque[str | bytes] = deque()
        self._inbox_size = 0
        self._arrived, self._taken = ParkingLot(), ParkingLot()

        self._outbox = bytearray()
        self._unwritten = 0  # the outbox, and what is being written
        self._owed_pong = b""
        self._sends = 0
        self._queued, self._written = ParkingLot(), ParkingLot()

    @property
    def more_expected(self) -> bool:
        return self._frames.state is not ConnectionState.CLOSED

    async def run_app(self, app: App) -> None:
        code = CloseReason.NORMAL_CLOSURE
        try:
            await app(self._scope, self._receive, self._send)
            if not (self._accepted or self._disconnect):
                raise rules.unfinished_response()
        except Exception as error:
            rules.log_app_failure(self._scope, error)
            code = CloseReason.INTERNAL_ERROR
            if not (self._answered or self._disconnect):
                self.queue(bytes(rules.app_failed()))
        self._close(code)

    async def converse(self, read: Read, write: Write) -> None:
        """Return when there is no more to write."""
        try:
            with self._conversing:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._read, read)
                    nursery.start_soon(self._keep_alive)
                    await self._write(write)
                    with trio.move_on_after(LINGER_SILENCE if self._accepted else 0):
                        await self._input_ended.wait()  # for the answer to our close frame
                    nursery.cancel_scope.cancel()
        finally:
            if not self._disconnect:  # the listener is closing
                self._close(CloseReason.GOING_AWAY)
                # Shielded to tell the peer why, if that takes no waiting to speak of.
                with trio.move_on_after(GOING_AWAY_TIMEOUT, shield=True):
                    await self._write(write)

    def _close(self, code: int, reason: str = "") -> None:
        """End with a close frame, after what is queued."""
        if self._accepted and not self._disconnect:
            self.queue(self._frames.send(CloseConnection(code, reason)))
        self._end(code, reason)

    def _drop(self) -> None:
        self._end(CloseReason.ABNORMAL_CLOSURE)
        self._conversing.cancel()

    def _end(self, code: int, reason: str = "") -> None:
        if not self._disconnect:
            self._disconnect = {"type": "websocket.disconnect", "code": int(code), "reason": reason}
            for waiters in self._arrived, self._taken, self._queued, self._written:
                waiters.unpark_all()

    async def _receive(self) -> dict[str, Any]:
        await checkpoint_if_cancelled()
        if not self._greeted:
            self._greeted = True
            return {"type": "websocket.connect"}
        while not self._inbox:
            if self._disconnect:
                await cancel_shielded_checkpoint()
                return self._disconnect
            await self._arrived.park()
        data = self._inbox.popleft()
        self._inbox_size -= len(data)
        if self._taken:
            self._taken.unpark_all()
        return {"type": "websocket.receive", "text" if type(data) is str else "bytes": data}

    async def _read(self, read: Read) -> None:
        with suppress(*STREAM_ERRORS):
            while (data := await read()) and self._accepted and await self._parse(data):
                pass
        if not self._disconnect:
            self._drop()
        self._input_ended.set()

    async def _parse(self, data: bytes) -> bool:
        """Return whether more frames may follow."""
        self._frames.receive_data(data)
        for count, event in enumerate(self._frames.events(), 1):
            if isinstance(event, CloseConnection):  # wsproto reports a bad frame this way too
                self._close(event.code, event.reason or "")
                return False
            if isinstance(event, Message) and not self._disconnect:
                self._assemble(event)
            elif isinstance(event, Ping) and not self._disconnect:
                self._answer_ping(event)
            while self._inbox_is_full() and not self._disconnect:
                await self._taken.park()
            if count % FRAMES_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        return True

    def _assemble(self, piece: Message[Any]) -> None:
        data, limit = piece.data, self._settings.max_body_bytes
        is_text = type(data) is str
        encoded = data.encode() if is_text else data
        if len(self._fragments) + len(encoded) > limit:
            self._fragments.clear()
            reason = f"The message is over the limit of {limit} bytes (server.max_body_bytes)."
            self._close(CloseReason.MESSAGE_TOO_BIG, reason)
            return
        if self._fragments or not piece.message_finished:
            self._fragments += encoded
            if not piece.message_finished:
                return
            data = self._fragments.decode() if is_text else self._fragments
            self._fragments = bytearray()
        self._inbox.append(data if is_text else bytes(data))
        self._inbox_size += len(data)
        self._arrived.unpark_all()

    def _inbox_is_full(self) -> bool:
        return len(self._inbox) >= INBOX_MESSAGES or self._inbox_size >= INBOX_SIZE

    def _answer_ping(self, ping: Ping) -> None:
        pong = self._frames.send(ping.response())
        if self._unwritten < OUTBOX_BYTES:
            self.queue(pong)
        else:
            self._owed_pong = pong  # RFC 6455 lets the latest stand for all

    async def _keep_alive(self) -> None:
        interval, wire = self._settings.keepalive_interval, self._wire
        silence = 0.0
        while True:
            await trio.sleep(interval)
            if self._accepted and not self._disconnect:
                # Behind a full inbox, the peer's pongs cannot reach us.
                silence = 0 if wire.responsive or self._inbox_is_full() else silence + interval
                wire.responsive = False
                if silence >= self._settings.stall_timeout:
                    self._drop()
                elif self._unwritten < OUTBOX_BYTES:
                    self.queue(self._frames.send(Ping()))

    async def _send(self, message: dict[str, Any]) -> None:
        kind = message["type"]
        while kind != "websocket.close" and self._unwritten >= OUTBOX_BYTES:
            if self._disconnect:
                break
            await self._written.park()
        if self._disconnect:
            raise ClientGone
        if not self._accepted:
            await self._answer(message)
        elif kind == "websocket.send":
            text = message.get("text")
            self.queue(self._frames.send(Message(message["bytes"] if text is None else text)))
            self._sends += 1
            if self._sends % SENDS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        elif kind == "websocket.close":
            self._close(message.get("code", 1000), message.get("reason") or "")
        else:
            raise rules.out_of_turn(kind)

    async def _answer(self, message: dict[str, Any]) -> None:
        await self._handshake(message)
        kind = message["type"]
        if kind == "websocket.accept":
            self._accepted = True
        elif kind != "websocket.http.response.start" and not message.get("more_body"):
            self._end(CloseReason.ABNORMAL_CLOSURE)

    def queue(self, data: bytes) -> None:
        self._answered = True
        sent = 0 if self._tls or self._unwritten else self._wire.write_nowait(data)
        if sent < len(data):
            self._outbox += memoryview(data)[sent:]
            self._unwritten += len(data) - sent
            self._queued.unpark_all()

    async def _write(self, write: Write) -> None:
        while self._outbox or not self._disconnect:
            if not self._outbox:
                await self._queued.park()
                continue
            data, self._outbox = self._outbox, bytearray()
            try:
                await write(data)
            except STREAM_ERRORS:
                self._drop()
                return
            self._unwritten -= len(data)
            del data  # or a quiet socket would hold on to its last message
            if self._owed_pong and not self._disconnect:
                self.queue(self._owed_pong)
                self._owed_pong = b""
            self._written.unpark_all()
