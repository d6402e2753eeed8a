"""One end of a JSON-RPC connection on which both ends make requests.

Everything goes out through one writer, in the order it was posted. So a response follows all that
was said before it, and a cancelled task never leaves half a message.
"""

import itertools
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import trio
from msgspec import UNSET, UnsetType

from . import jsonrpc
from .channels import Channel, TooLong
from .http.exchange import Disconnected
from .jsonrpc import INTERNAL_ERROR, INVALID_REQUEST, Call, Error, Failure, Id, Result, RpcError

log = logging.getLogger(__name__)

T = TypeVar("T")

CANCEL_REQUEST = "$/cancel_request"

_ESCAPE = re.compile(
    rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_BACKLOG_BYTES = 1024 * 1024
_MAX_OPEN_REQUESTS = 1024

_encode = msgspec.json.Encoder().encode


class Incoming:
    """A request from the other end. It gets exactly one answer, and a notification none."""

    def __init__(self, peer: "Peer", id: Id | UnsetType, method: str, params: Any) -> None:
        self.method = method
        self.params = params
        self.on_cancel: Callable[[], object] | None = None
        self._peer = peer
        self._id = id

    @property
    def is_notification(self) -> bool:
        return self._id is UNSET

    def reply(self, result: object) -> None:
        if (id := self._settle()) is not UNSET:
            self._peer.post(Result(id, result))

    def fail(self, error: RpcError) -> None:
        if (id := self._settle()) is not UNSET:
            self._peer.post(Failure.of(id, error))

    def _settle(self) -> Id | UnsetType:
        id, self._id = self._id, UNSET
        self._peer._incoming.pop(id, None)
        return id


Work = Callable[[], Awaitable[object]]
Dispatch = Callable[[Incoming], Work | None]
"""Called for each message before the next is read. The work runs beside the reading, and what it
returns is the answer unless one was given before."""


class Peer:
    def __init__(self, channel: Channel, explain: Callable[[Exception], RpcError | None]) -> None:
        self._channel = channel
        self._explain = explain
        self._incoming: dict[object, Incoming] = {}
        self._outgoing: dict[int, trio.MemorySendChannel[dict[str, Any]]] = {}
        self._ids = itertools.count(1)
        self._backlog: list[bytes] = []
        self._backlog_bytes = 0
        self._changed = trio.Event()
        self._broken = trio.CancelScope()
        self._working = 0

    # Sending.

    def post(self, message: object) -> None:
        if not self._broken.cancel_called:
            self._backlog.append(frame := _encode(message))
            self._backlog_bytes += len(frame)
            self._announce()

    def notify_nowait(self, method: str, params: object) -> None:
        self.post(Call("2.0", method, params=params))

    async def notify(self, method: str, params: object) -> None:
        """Waits while the other end is far behind."""
        await self._until(lambda: self._backlog_bytes < _BACKLOG_BYTES)
        self.notify_nowait(method, params)

    async def request(self, method: str, params: object, result: type[T]) -> T:
        """Raises `RpcError`. If cancelled, it is withdrawn and a late answer is dropped."""
        id = next(self._ids)
        self._outgoing[id], answers = trio.open_memory_channel(1)
        self.post(Call("2.0", method, id, params))
        try:
            answer = await answers.receive()
        finally:
            if self._outgoing.pop(id, None) is not None:
                self.notify_nowait(CANCEL_REQUEST, {"requestId": id})
        try:
            if answer.get("error") is None:
                return msgspec.convert(answer.get("result"), result)
            error = msgspec.convert(answer["error"], Error)
        except msgspec.ValidationError as problem:
            raise RpcError(INTERNAL_ERROR, f"The answer to {method} is wrong: {problem}.") from None
        raise RpcError(error.code, error.message)

    async def write(self) -> None:
        """Run this for as long as the connection lasts."""
        try:
            while True:
                await self._until(lambda: bool(self._backlog))
                frames, self._backlog = self._backlog, []
                await self._channel.send(frames)
                self._backlog_bytes -= sum(map(len, frames))
                self._announce()
        except Disconnected:
            self._broken.cancel()
            self._backlog, self._backlog_bytes = [], 0
            self._announce()

    async def settled(self) -> None:
        """Wait until all work is done and everything posted has been written."""
        await self._until(lambda: not (self._working or self._backlog_bytes))

    def _announce(self) -> None:
        self._changed.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._changed.is_set():
                self._changed = trio.Event()
            await self._changed.wait()

    # Receiving.

    async def read(self, dispatch: Dispatch, nursery: trio.Nursery) -> None:
        """Until the other end has gone. Work is started in `nursery`."""
        with self._broken, suppress(Disconnected):
            while True:
                # An end that sends but never reads must not make us keep its answers for ever.
                await self._until(lambda: self._backlog_bytes < 256 * _BACKLOG_BYTES)
                id: Id = None
                try:
                    envelope = _parse(await self._channel.receive())
                    if _is_answer(envelope):
                        self._hear_answer(envelope)
                    else:
                        id = jsonrpc.id_of(envelope)
                        self._hear_call(jsonrpc.as_call(envelope), dispatch, nursery)
                except TooLong as error:
                    self.post(Failure.of(None, RpcError(INVALID_REQUEST, str(error))))
                except RpcError as error:
                    self.post(Failure.of(id, error))

    def _hear_answer(self, answer: dict[str, Any]) -> None:
        if type(id := answer.get("id")) is int and (waiter := self._outgoing.pop(id, None)):
            waiter.send_nowait(answer)

    def _hear_call(self, call: Call, dispatch: Dispatch, nursery: trio.Nursery) -> None:
        incoming = Incoming(self, call.id, call.method, call.params)
        if call.method == CANCEL_REQUEST:
            params = call.params if isinstance(call.params, dict) else {}
            target = self._incoming.get(jsonrpc.id_of({"id": params.get("requestId")}))
            if target is not None and target.on_cancel is not None:
                target.on_cancel()
            return incoming.reply({})
        if not incoming.is_notification:
            if self._working >= _MAX_OPEN_REQUESTS:
                raise RpcError(INTERNAL_ERROR, f"{_MAX_OPEN_REQUESTS} requests are already open.")
            self._incoming[call.id] = incoming
        try:
            work = dispatch(incoming)
        except Exception as error:
            return self._fail(incoming, error)
        if work is None:
            return incoming.reply({})
        self._working += 1
        nursery.start_soon(self._do, incoming, work)

    async def _do(self, incoming: Incoming, work: Work) -> None:
        try:
            result = await work()
            incoming.reply({} if result is None else result)
        except Exception as error:
            self._fail(incoming, error)
        finally:
            self._working -= 1
            self._announce()

    def _fail(self, incoming: Incoming, error: Exception) -> None:
        explained = error if isinstance(error, RpcError) else self._explain(error)
        if explained is None:
            log.error("request failed", exc_info=error, extra={"method": incoming.method})
        incoming.fail(
            explained or RpcError(INTERNAL_ERROR, "Internal error. The log has the cause.")
        )


def _parse(message: bytes) -> Any:
    try:
        return jsonrpc.parse(message)
    except RpcError:
        # JavaScript writes half a surrogate pair where an editor cut an emoji. A refusal could not
        # name the request, which would then wait for ever.
        return jsonrpc.parse(_ESCAPE.sub(lambda m: rb"\ufffd" if m["half"] else m[0], message))


def _is_answer(envelope: Any) -> bool:
    if not isinstance(envelope, dict) or "method" in envelope:
        return False
    return "result" in envelope or "error" in envelope
