"""The typed interface to a blackboard. It is the same in process and over the network."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, Self, TypeVar

import trio

from . import operations as ops
from .results import Awaited, Broadcasted, Entry, Listing, Published, Topics, Update
from .rules import check_name

R = TypeVar("R")

_FOR_EVER = 1e9
"""Seconds. JSON has no infinity."""


class Board(ABC):
    """One workspace of one caller, as one author uses it.

    Every method may raise `InvalidRequest`, `BoardFull` or `Unavailable`.
    """

    author: str

    @abstractmethod
    async def perform(self, operation: ops.Operation[R]) -> R: ...

    async def publish(
        self,
        topic: str,
        key: str,
        payload: Any,
        *,
        ttl_seconds: float | None = None,
        if_version: int | None = None,
    ) -> Published:
        """With `if_version`, write only over that version, or with 0 only where there is none."""
        value = {"payload_json": "null"} if payload is None else {"payload": payload}
        options = {"ttl_seconds": ttl_seconds, "if_version": if_version}
        return await self._ask(ops.Publish, topic=topic, key=key, **value, **options)

    async def delete(self, topic: str, key: str, *, if_version: int | None = None) -> Published:
        return await self._ask(
            ops.Publish, topic=topic, key=key, if_version=if_version, delete=True
        )

    async def clear(self, topic: str) -> Published:
        """Delete all of a topic's entries and broadcasts."""
        return await self._ask(ops.Publish, topic=topic, delete=True, all=True)

    async def read(self, topic: str, key: str) -> Entry | None:
        check_name("key", key)
        entry: Entry = await self._ask(ops.Read, topic=topic, key=key)
        return entry if entry.found else None

    async def list(self, topic: str, *, after_version: int = 0, after_cursor: int = 0) -> Listing:
        """A page of the topic's keys, and its broadcasts."""
        check_name("topic", topic)
        after = {"after_version": after_version, "after_cursor": after_cursor}
        listing: Listing = await self._ask(ops.Read, topic=topic, **after)
        return listing

    async def topics(self, *, after_topic: str | None = None) -> Topics:
        topics: Topics = await self._ask(ops.Read, after_topic=after_topic)
        return topics

    async def wait(
        self,
        topic: str,
        key: str | Sequence[str],
        *,
        mode: Literal["all", "any"] = "all",
        after_version: int = 0,
        seconds: float = math.inf,
    ) -> Awaited:
        """Wait for a value under this key, or under all or any of these."""
        which = {"keys": [*key]} if isinstance(key, list | tuple) else {"key": key}
        options = {"after_version": after_version, "timeout_seconds": min(seconds, _FOR_EVER)}
        return await self._ask(ops.Await, topic=topic, mode=mode, **which, **options)

    async def broadcast(
        self, message: str, topic: str = "general", *, sender: str | None = None
    ) -> Broadcasted:
        sender = self.author if sender is None else sender
        return await self._ask(ops.Broadcast, sender=sender, message=message, topic=topic)

    async def wait_for_broadcasts(
        self, topic: str = "general", *, after_cursor: int = 0, seconds: float = math.inf
    ) -> Awaited:
        options = {"after_cursor": after_cursor, "timeout_seconds": min(seconds, _FOR_EVER)}
        return await self._ask(ops.Await, topic=topic, **options)

    def watch(
        self, topic: str, *, after_version: int | None = None
    ) -> AbstractAsyncContextManager["Watch"]:
        """Every change from entering the block on, or since `after_version`."""
        return _open_watch(self, topic, after_version)

    async def _ask(self, kind: type[ops.Operation[R]], **parameters: object) -> R:
        return await self.perform(kind.parse(parameters))


class Watch:
    """`async for update in watch`. It holds only a cursor, so a slow reader delays nobody."""

    def __init__(self, board: Board, topic: str, version: int) -> None:
        self._board = board
        self._topic = topic
        self._ready: deque[Update] = deque()
        self.version = version
        """Up to here, updates have been fetched."""

    async def next_updates(self) -> list[Update]:
        """At least one. Cancelling it loses none."""
        while not self._ready:
            page = await self._board.perform(ops.Follow(self._topic, self.version))
            self._ready += page.updates
            self.version = page.version
        updates, self._ready = list(self._ready), deque()
        return updates

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update:
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._ready:
            updates = await self.next_updates()
            self._ready += updates
        return self._ready.popleft()


@asynccontextmanager
async def _open_watch(board: Board, topic: str, after_version: int | None) -> AsyncIterator[Watch]:
    follow = ops.Follow.parse({"topic": topic, "after_version": after_version})
    if after_version is None:
        after_version = (await board.perform(follow)).version
    yield Watch(board, topic, after_version)
