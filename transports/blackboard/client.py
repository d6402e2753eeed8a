"""A `Board` on another process's server. It connects again whenever a call needs it to."""

import math
import random
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec
import trio
from msgspec.structs import replace

from tercet.actors.board import Awaited, Board
from tercet.actors.board import operations as ops
from tercet.actors.board.rules import DEFAULT_WORKSPACE
from tercet.actors.errors import Unavailable
from tercet.actors.kernel import open_plain_nursery

from .address import Address
from .link import Link, Lost
from .wire import Rejected

R = TypeVar("R")

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 2.0
_GRACE_SECONDS = 5.0
"""How long after a wait's deadline the server may take to say that it timed out."""
_CLOSE_SECONDS = 1.0
_LONGEST_WAIT = 1e9
"""Seconds. JSON has no infinity."""


@asynccontextmanager
async def connect_board(
    url: str,
    *,
    token: str | None = None,
    workspace: str = DEFAULT_WORKSPACE,
    author: str | None = None,
    tls: ssl.SSLContext | None = None,
    patience: float = 30,
    lazily: bool = False,
) -> AsyncIterator[Board]:
    """The board of the server at `url`, which any number of tasks may use at once.

    Raises `Unavailable` at once if there is no such server, or `Rejected` for a wrong token or
    path; `lazily` leaves that to the first call. If the server goes away later, a read or write
    waits `patience` seconds for it, a wait until its own deadline, and a watch for ever. A write
    is never sent twice.
    """
    address = Address(url, token, workspace, author, tls)
    async with open_plain_nursery() as nursery:
        board = RemoteBoard(address, nursery, author or "", patience)
        try:
            if not lazily:
                await board.connect()
            yield board
        finally:
            await board.close()
        nursery.cancel_scope.cancel()


class RemoteBoard(Board):
    def __init__(
        self, address: Address, nursery: trio.Nursery, author: str, patience: float
    ) -> None:
        self.author = author
        self._address = address
        self._nursery = nursery
        self._patience = patience
        self._link: Link | None = None
        self._ever_connected = False
        self._closed = False
        self._delay = _FIRST_DELAY
        self._retry_at = -math.inf

    async def connect(self) -> Link:
        """Make one attempt, or join the one that is being made."""
        if self._closed:
            raise Rejected("The board was closed.")
        if (link := self._link) is None or link.ended:
            link = self._link = Link(self._address)
            self._nursery.start_soon(link.run)
        if link.author is None:
            await link.wait_connected()
            self.author, self._ever_connected = link.author or "", True
        return link

    async def close(self) -> None:
        self._closed = True
        if self._link is not None:
            with trio.move_on_after(_CLOSE_SECONDS):
                await self._link.close()

    async def perform(self, operation: ops.Operation[R]) -> R:
        await trio.lowlevel.checkpoint_if_cancelled()
        began = trio.current_time()
        result: Any
        if isinstance(operation, ops.Await):
            result = await self._await(operation, began)
        else:
            watching = isinstance(operation, ops.Follow) and operation.after_version is not None
            give_up = math.inf if watching else began + self._patience
            result = await self._persist(_portable(operation), give_up)
        return result  # type: ignore[no-any-return]

    async def _await(self, operation: ops.Await, began: float) -> Awaited:
        deadline = began + min(operation.seconds, _LONGEST_WAIT)
        with trio.move_on_at(deadline + _GRACE_SECONDS):
            awaited: Awaited = await self._persist(operation, deadline)
            # The server timed only the last attempt.
            clock = "elapsed_ms" if awaited.status == "resolved" else "waited_ms"
            return replace(awaited, **{clock: round((trio.current_time() - began) * 1000)})
        raise Unavailable(f"{self._address.url} did not answer by the deadline.")

    async def _persist(self, operation: ops.Operation[Any], give_up: float) -> Any:
        is_write = isinstance(operation, ops.Publish | ops.Broadcast)
        while True:
            try:
                return await self._attempt(operation, give_up)
            except Rejected:
                raise
            except Unavailable as error:
                if is_write and not isinstance(error, Lost):
                    raise
                if is_write and isinstance(error, Lost) and error.sent:
                    raise Unavailable(
                        f"{error} The write may have been made, so it was not sent again."
                    ) from None
                if not self._ever_connected or trio.current_time() >= give_up:
                    raise Unavailable(str(error)) from None
            await trio.sleep_until(min(self._next_attempt(), give_up))

    async def _attempt(self, operation: ops.Operation[Any], deadline: float) -> Any:
        link = await self.connect()
        if isinstance(operation, ops.Await):
            left = max(0.0, deadline - trio.current_time())
            operation = replace(operation, timeout_ms=None, timeout_seconds=left)
        is_wait = isinstance(operation, ops.Await | ops.Follow)
        json = await link.call(operation.verb, operation, is_wait=is_wait)
        result = msgspec.json.decode(json, type=operation.result_type())
        if isinstance(result, Awaited) and result.reason == "disposed":
            raise Unavailable("The server is shutting down.")
        return result

    def _next_attempt(self) -> float:
        """One time for all the calls that are held up, so that they make one attempt."""
        now = trio.current_time()
        if now >= self._retry_at:
            if now > self._retry_at + _GRACE_SECONDS:  # All was well for a while.
                self._delay = _FIRST_DELAY
            self._retry_at = now + self._delay * random.uniform(0.5, 1)
            self._delay = min(2 * self._delay, _LONGEST_DELAY)
        return self._retry_at


def _portable(operation: ops.Operation[Any]) -> ops.Operation[Any]:
    """With its payload as the board itself would encode it, or refused as the board would."""
    if isinstance(operation, ops.Publish) and not operation.delete:
        json = bytes(operation.encoded_value()).decode()
        return replace(operation, payload=None, payload_json=json)
    return operation
