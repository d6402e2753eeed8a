"""The server's end of one WebSocket: many JSON-RPC calls at once, each in a task of its own.

Brief calls are bounded by reading no more until one ends. Waits cannot be, since the `cancel` that
would end one might be next to read, so one too many is refused.
"""

from collections import deque
from contextlib import suppress
from typing import Any

import msgspec
import trio
from msgspec import UNSET, Struct

from tercet.actors.board import Board
from tercet.actors.board.operations import PEER_OPERATIONS, Await, Follow, Operation, Read
from tercet.actors.kernel import Refused

from .. import jsonrpc
from ..http.websocket import Disconnected, WebSocket
from ..jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND, Call, Failure, Id, Result, RpcError
from .wire import Rejected, status_of

MAX_BRIEF_CALLS = 256
MAX_WAITS = 1024

_KINDS = {kind.verb: kind for kind in PEER_OPERATIONS} | {"follow": Follow, "watch": Follow}

_encode = msgspec.json.Encoder().encode


class _Cancel(Struct):
    id: Id


class Switchboard:
    def __init__(self, board: Board, socket: WebSocket) -> None:
        self._board = board
        self._socket = socket
        self._room = trio.Semaphore(MAX_BRIEF_CALLS)
        self._brief: deque[tuple[Id, Operation[Any], bool]] = deque()
        self._group: list[Result | Failure] = []
        self._waits: dict[Id, trio.CancelScope] = {}
        self._waiting = 0
        """Unlike `_waits`, it counts those that were cancelled and are still sending."""

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            with suppress(Disconnected):
                while True:
                    await self._take_message(await self._socket.receive(), nursery)
            # Writes go on: a client may send them and leave.
            for scope in self._waits.values():
                scope.cancel()

    async def _take_message(self, message: str | bytes, nursery: trio.Nursery) -> None:
        try:
            parsed = jsonrpc.parse(message.encode() if isinstance(message, str) else message)
            if isinstance(parsed, list) and not 0 < len(parsed) <= MAX_BRIEF_CALLS:
                raise RpcError(INVALID_REQUEST, f"An array holds 1 to {MAX_BRIEF_CALLS} calls.")
        except RpcError as error:
            return await self._send(_failure(None, error))
        batched = isinstance(parsed, list)
        for envelope in parsed if batched else (parsed,):
            id = jsonrpc.id_of(envelope)
            try:
                await self._take(id, jsonrpc.as_call(envelope), batched, nursery)
            except (RpcError, Refused) as error:
                await self._send(_failure(id, error))

    async def _take(self, id: Id, call: Call, batched: bool, nursery: trio.Nursery) -> None:
        if call.method == "cancel":
            return await self._cancel(call)
        operation = _operation_of(call)
        if isinstance(operation, Await | Follow):
            return nursery.start_soon(self._wait, id, call.method, operation, self._admit_wait(id))
        try:
            self._room.acquire_nowait()  # `acquire` would yield even when there is room.
        except trio.WouldBlock:
            await self._room.acquire()
        self._brief.append((id, operation, batched))
        nursery.start_soon(self._answer_oldest)

    async def _answer_oldest(self) -> None:
        # Trio starts tasks in any order, and calls must reach their topic in the order sent.
        id, operation, batched = self._brief.popleft()
        outcomes = [await self._outcome(id, operation)]
        grouped = batched and not isinstance(operation, Read)  # A read's answer may be large.
        if grouped:
            if self._group:  # Writes that were stored together leave together, with the first.
                return self._group.extend(outcomes)
            self._group = outcomes
            await trio.lowlevel.checkpoint()
            self._group = []
        with suppress(Disconnected):
            await self._send(outcomes if grouped else outcomes[0])
        for _ in outcomes:
            self._room.release()

    async def _outcome(self, id: Id, operation: Operation[Any]) -> Result | Failure:
        try:
            return Result(id, await self._board.perform(operation))
        except Refused as error:
            return _failure(id, error)

    def _admit_wait(self, id: Id) -> trio.CancelScope:
        if id in self._waits:
            raise RpcError(INVALID_REQUEST, "A wait with this `id` is still in flight.")
        if self._waiting >= MAX_WAITS:
            raise Rejected(f"One connection holds at most {MAX_WAITS} waits and watches.")
        self._waiting += 1
        scope = self._waits[id] = trio.CancelScope()
        return scope

    async def _wait(
        self, id: Id, method: str, operation: Operation[Any], scope: trio.CancelScope
    ) -> None:
        with suppress(Disconnected), scope:
            if method == "watch" and isinstance(operation, Follow):
                outcome: Result | Failure = await self._push(id, operation)
            else:
                outcome = await self._outcome(id, operation)
            if not scope.cancel_called:
                del self._waits[id]
                await self._send(outcome)
        self._waiting -= 1

    async def _push(self, id: Id, follow: Follow) -> Failure:
        try:
            async with self._board.watch(follow.topic, after_version=follow.after_version) as watch:
                await self._notify("watching", {"id": id, "version": watch.version})
                while True:
                    for update in await watch.next_updates():
                        await self._notify("update", {"id": id, "update": update})
        except Refused as error:
            return _failure(id, error)

    async def _cancel(self, call: Call) -> None:
        scope = self._waits.pop(jsonrpc.as_params(call.params, _Cancel).id, None)
        if scope is not None:
            scope.cancel()
        if call.id is not UNSET:
            await self._send(Result(call.id, scope is not None))

    async def _notify(self, method: str, params: object) -> None:
        await self._send(Call("2.0", method, params=params))

    async def _send(self, frame: object) -> None:
        await self._socket.send(_encode(frame).decode())


def _operation_of(call: Call) -> Operation[Any]:
    if call.method not in _KINDS:
        raise RpcError(METHOD_NOT_FOUND, f"There is no method {call.method[:100]!r}.")
    if call.id is UNSET or call.id is None:
        raise RpcError(INVALID_REQUEST, "A call needs an `id`, or its refusal would go unheard.")
    return _KINDS[call.method].parse({} if call.params is None else call.params)


def _failure(id: Id, error: RpcError | Refused) -> Failure:
    if isinstance(error, Refused):
        error = RpcError(status_of(error), str(error))
    return Failure.of(id, error)
