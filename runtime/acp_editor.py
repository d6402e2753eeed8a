"""An editor whose requests are answered elsewhere, or cannot be."""

from contextlib import suppress
from typing import Any

import msgspec
import trio

from tercet.transports import jsonrpc
from tercet.transports.channels import Lines, TooLong
from tercet.transports.http.exchange import Disconnected
from tercet.transports.jsonrpc import INTERNAL_ERROR, INVALID_REQUEST, Failure, Id, RpcError

_FIRST_REQUEST_SECONDS = 1.0
_STRAGGLER_SECONDS = 0.05


class Editor:
    """Passes messages unchanged, and knows which of the editor's requests are still open."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._lines = Lines(stream)
        self._open: dict[Id, None] = {}
        self._heard = False
        self._sending = trio.StrictFIFOLock()
        self._answered = trio.lowlevel.ParkingLot()

    async def receive(self) -> str:
        """The next line of JSON. Raises `Disconnected`."""
        while True:
            try:
                line = await self._lines.receive()
                envelope, text = jsonrpc.parse(line), line.decode()
            except TooLong as error:
                await self._fail(None, RpcError(INVALID_REQUEST, str(error)))
            except RpcError as error:
                await self._fail(None, error)
            else:
                self._heard = True
                if (id := jsonrpc.id_of(envelope)) is not None and "method" in envelope:
                    self._open[id] = None
                return text

    async def send(self, text: str) -> None:
        """Raises `RpcError` if `text` is not JSON."""
        # In JSON, a line break can only be space between values.
        line = text.replace("\n", " ").encode()
        await self._write(line, jsonrpc.parse(line))

    async def wait_answered(self) -> None:
        while self._open:
            await self._answered.park()

    async def turn_away(self, reason: str) -> None:
        """Fail the open requests, and those on their way. Editors show that, and seldom stderr."""
        with suppress(Disconnected), trio.move_on_after(_FIRST_REQUEST_SECONDS) as waiting:
            if not self._heard:
                await self.receive()
            waiting.relative_deadline = _STRAGGLER_SECONDS
            while True:
                await self.receive()
        with suppress(Disconnected):
            for id in list(self._open):
                await self._fail(id, RpcError(INTERNAL_ERROR, reason))

    async def _fail(self, id: Id, error: RpcError) -> None:
        await self._write(msgspec.json.encode(Failure.of(id, error)), {"id": id})

    async def _write(self, line: bytes, envelope: Any) -> None:
        async with self._sending:
            # Half a line would spoil the next. If the editor has gone, the process ends regardless.
            with trio.CancelScope(shield=True):
                if (id := jsonrpc.id_of(envelope)) is not None and "method" not in envelope:
                    self._open.pop(id, None)
                await self._lines.send([line])
        self._answered.unpark_all()
