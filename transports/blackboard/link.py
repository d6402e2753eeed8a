"""The client's end of one WebSocket, from connecting until it is lost. It retries nothing.

One task does all the sending, so a caller that is cancelled never leaves half a frame behind.
"""

import itertools
import ssl
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec
import trio
from msgspec import Raw, Struct
from trio.lowlevel import ParkingLot

from tercet.actors.errors import InvalidRequest, Unavailable, own_failure

from ..jsonrpc import Call, Error
from .address import Address
from .wire import AUTHOR_HEADER, Rejected, error_of

if TYPE_CHECKING:
    from trio_websocket import ConnectionRejected, WebSocketConnection

CONNECT_SECONDS = 10.0
PING_SECONDS = 15.0
"""Between pings, and for the answer to each."""

_MAX_ANSWER_BYTES = 256 * 1024 * 1024
_READ_BYTES = 64 * 1024
_BATCH_BYTES = 8 * 1024
_QUEUED_ANSWERS = 64
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class Lost(Unavailable):
    """The link ended before the answer came."""

    def __init__(self, reason: str, *, sent: bool) -> None:
        super().__init__(reason)
        self.sent = sent


class _Answer(Struct, gc=False):
    id: int | None = None
    result: Raw = Raw()
    error: Error | None = None


class _Pending:
    __slots__ = ("answer", "done", "sent")

    def __init__(self) -> None:
        self.answer: _Answer | None = None
        self.done = trio.Event()
        self.sent = False


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Answer | list[_Answer]).decode


class Link:
    def __init__(self, address: Address) -> None:
        self.author: str | None = None
        """Known once it has connected."""
        self._address = address
        self._closing = False
        self._ended = trio.Event()
        self._settled = trio.Event()
        self._reason = "The board's connection was closed."
        self._rejected = False
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._outbox: deque[tuple[int | None, bytes]] = deque()
        self._idle_sender = ParkingLot()

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    async def wait_connected(self) -> None:
        """Raises `Lost` or `Rejected`."""
        await self._settled.wait()
        if self.author is None:
            raise self._failure(sent=False)

    async def call(self, method: str, params: object, *, is_wait: bool) -> Raw:
        """Raises what the server refused it with, or `Lost`."""
        if self.ended:
            raise self._failure(sent=False)
        id = next(self._ids)
        self._post(id, Call("2.0", method, id, params))
        pending = self._pending[id] = _Pending()
        try:
            await pending.done.wait()
        finally:
            del self._pending[id]
            if is_wait and pending.sent and not pending.done.is_set():
                self._post(None, Call("2.0", "cancel", params={"id": id}))
        if pending.answer is None:
            raise self._failure(sent=pending.sent)
        if (error := pending.answer.error) is not None:
            raise error_of(error.code, error.message)
        return pending.answer.result

    async def close(self) -> None:
        self._closing = True
        self._idle_sender.unpark()
        if self.author is not None:
            await self._ended.wait()

    async def run(self) -> None:
        try:
            with trio.fail_after(CONNECT_SECONDS) as connecting:
                await self._live(connecting)
        except Exception as error:
            self._explain(own_failure(error))
        finally:
            self._ended.set()
            self._settled.set()
            for pending in self._pending.values():
                pending.done.set()

    def _post(self, id: int | None, call: Call) -> None:
        try:
            self._outbox.append((id, _encode(call)))
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"The request cannot be sent as JSON: {error}.") from None
        self._idle_sender.unpark()

    def _failure(self, *, sent: bool) -> Unavailable:
        return Rejected(self._reason) if self._rejected else Lost(self._reason, sent=sent)

    async def _live(self, connecting: trio.CancelScope) -> None:
        stream = await self._address.open_stream()
        try:
            if isinstance(stream, trio.SSLStream):
                await stream.do_handshake()  # trio-websocket would hide why it failed.
            async with trio.open_nursery() as nursery:
                # Its reader can end without waking a handshake, so that is watched for here.
                async with trio.open_nursery() as reading:
                    await nursery.start(self._talk, stream, reading, connecting)
                if self.author is None:
                    raise ConnectionError("it hung up without an answer")
        finally:
            await trio.aclose_forcefully(stream)

    async def _talk(
        self,
        stream: Any,
        reading: trio.Nursery,
        connecting: trio.CancelScope,
        task_status: trio.TaskStatus[None],
    ) -> None:
        from trio_websocket import wrap_client_stream  # A server has no use for it.

        task_status.started()
        socket = await wrap_client_stream(
            reading,
            stream,
            self._address.authority,
            self._address.resource,
            extra_headers=self._address.headers,
            message_queue_size=_QUEUED_ANSWERS,
            max_message_size=_MAX_ANSWER_BYTES,
            receive_buffer_size=_READ_BYTES,
        )
        if (author := dict(socket.handshake_headers).get(AUTHOR_HEADER)) is None:
            raise Rejected("its WebSocket is not a board")
        self.author = unquote(author)
        connecting.deadline = float("inf")
        self._settled.set()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._send_all, socket)
            nursery.start_soon(_ping, socket)
            while True:
                answers = _decode(await socket.get_message())
                for answer in answers if isinstance(answers, list) else (answers,):
                    if (pending := self._pending.get(answer.id or 0)) is not None:
                        pending.answer = answer
                        pending.done.set()

    async def _send_all(self, socket: "WebSocketConnection") -> None:
        from trio_websocket import ConnectionClosed

        # It is for the receiver to end the link, once it has taken the answers that did come.
        with suppress(ConnectionClosed):
            while not (socket.closed or self._closing):
                if not self._outbox:
                    await self._idle_sender.park()
                    continue
                if calls := self._take_batch():
                    await socket.send_message(b"[%b]" % b",".join(calls) if calls[1:] else calls[0])
            await socket.aclose()

    def _take_batch(self) -> list[bytes]:
        """The calls to send next. A message costs far more than a call within it."""
        calls: list[bytes] = []
        room = _BATCH_BYTES
        while self._outbox and (not calls or len(self._outbox[0][1]) <= room):
            id, call = self._outbox.popleft()
            if id is not None:
                if id not in self._pending:
                    continue
                self._pending[id].sent = True
            calls.append(call)
            room -= len(call)
        return calls

    def _explain(self, error: BaseException) -> None:
        from trio_websocket import ConnectionClosed, ConnectionRejected

        while error.__cause__ is not None and not isinstance(error, trio.TooSlowError):
            error = own_failure(error.__cause__)
        url = self._address.url
        match error:
            case ConnectionRejected(status_code=status):
                self._rejected = status not in _PASSING_STATUSES
                self._reason = f"{url} answered {status}. {_message_in(error)}"
                return
            case ConnectionClosed(reason=close):
                why = close.reason if close and close.reason else "it was closed"
            case trio.TooSlowError():
                why = "it did not answer in time"
            case ConnectionRefusedError():
                why = "nothing listens there. Is `tercet serve` running?"
            case _:
                self._rejected = isinstance(error, Rejected | ssl.SSLCertVerificationError)
                why = str(error) or type(error).__name__
        what = "Cannot reach" if self.author is None else "Lost the connection to"
        self._reason = f"{what} {url}: {why}{'' if why.endswith(('.', '?')) else '.'}"


async def _ping(socket: "WebSocketConnection") -> None:
    while True:
        await trio.sleep(PING_SECONDS)
        with trio.fail_after(PING_SECONDS):
            await socket.ping()


def _message_in(refusal: "ConnectionRejected") -> str:
    with suppress(ValueError, RecursionError):
        if (error := msgspec.json.decode(refusal.body or b"", type=_Answer).error) is not None:
            return error.message[:400]
    return "Is that the URL of a Tercet server?"
