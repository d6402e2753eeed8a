"""All the boards of a runtime, and the one implementation behind every way to them."""

import itertools
from typing import Any, TypeVar

import trio

from ..clock import Clock
from ..errors import Unavailable
from ..kernel import ActorCrashed, ActorError, Ref, System
from ..storage.board_records import Author, EntryRecord, TopicKey
from ..storage.gate import NotStored
from ..storage.store import Store
from ..storage.writer import WriterMail
from . import operations as ops
from . import topic as mail
from .board import Board
from .directory import Directory
from .results import Awaited, Entry, Listing, TopicInfo, Topics
from .rules import BoardFull, BoardLimits, check_name

R = TypeVar("R")


class Boards:
    def __init__(
        self,
        system: System,
        store: Store,
        writer: Ref[WriterMail],
        clock: Clock,
        limits: BoardLimits,
    ) -> None:
        self.store = store
        self.writer = writer
        self.clock = clock
        self.closed = False
        self._limits = limits
        self._directories: dict[str, Directory] = {}
        self.topics = system.keyed(mail.Topic, self, name="topics", max_idle=1024)

    def open(self, caller: str, workspace: str, author: Author) -> "LocalBoard":
        for field, name in ("caller", caller), ("workspace", workspace), ("author", author.name):
            check_name(field, name)
        return LocalBoard(self, caller, workspace, author)

    async def directory(self, caller: str) -> Directory:
        if caller not in self._directories:
            stored = await self.store.load_boards(caller)
            self._directories.setdefault(caller, Directory(stored, self._limits))
        return self._directories[caller]

    async def sweep(self, limit: int) -> None:
        """Remove what has expired in topics that nobody looks at."""
        done: set[TopicKey] = set()
        while due := set(await self.store.topics_due(self.clock.read(), limit)) - done:
            for key in due:
                await self.topics[key].ask(mail.Sweep())
            done |= due


class LocalBoard(Board):
    def __init__(self, boards: Boards, caller: str, workspace: str, author: Author) -> None:
        self.author = author.name
        self._boards = boards
        self._caller = caller
        self._workspace = workspace
        self._author = author

    async def perform(self, operation: ops.Operation[R]) -> R:
        result: R
        try:
            try:
                result = await self._route(operation)
            except BoardFull:
                # What has expired in other topics still counts, until they are told to look.
                await self._sweep(None)
                result = await self._route(operation)
        except ActorError as error:
            cause = (
                error.__cause__ if isinstance(error.__cause__, NotStored) else "The board stopped."
            )
            doubt = "" if error.retry_safe else " A write may have been made."
            raise Unavailable(f"{cause}{doubt}") from error
        return result

    def _topic(self, name: str) -> Ref[mail.TopicMail]:
        return self._boards.topics[TopicKey(self._caller, self._workspace, name)]

    async def _route(self, operation: object) -> Any:
        match operation:
            case ops.Publish(topic=topic):
                json = None if operation.delete else operation.encoded_value()
                return await self._topic(topic).ask(mail.Write(operation, json, self._author))
            case ops.Await():
                return await self._await(operation)
            case ops.Read(topic=None):
                return await self._list_topics(operation)
            case ops.Read(topic=topic):
                return await self._topic(topic).ask(mail.Look(operation))
            case ops.Broadcast():
                return await self._topic(operation.channel).ask(mail.Say(operation, self._author))
            case ops.Follow():
                if (updates := await self._wait(operation, patient=True)) is None:
                    raise Unavailable("The server is shutting down.")
                return updates
        raise TypeError(f"{type(operation).__name__} is not an operation of the board")

    async def _wait(self, operation: ops.Await | ops.Follow, *, patient: bool) -> Any:
        kind: Any = mail.AwaitChange
        if isinstance(operation, ops.Await):
            if operation.after_cursor is None:
                kind = mail.AwaitKeys
            else:  # Without its timeout, so that the topic can tell equal requests.
                operation = ops.Await(operation.topic, after_cursor=operation.after_cursor)
        while True:
            try:
                request = kind(operation, patient and not self._boards.closed)
                return await self._topic(operation.topic).ask(request)
            except ActorCrashed as error:
                if not isinstance(error.__cause__, NotStored):
                    raise  # Otherwise someone else's write failed, which is no reason to give up.

    async def _await(self, operation: ops.Await) -> Awaited:
        began, seconds, answer = trio.current_time(), operation.seconds, None
        with trio.move_on_after(seconds) as timeout:
            answer = await self._wait(operation, patient=True)
        if timeout.cancelled_caught:
            # So that even a wait of no time, or behind a slow store, finds what is there.
            answer = await self._wait(operation, patient=False)
        ms = round((trio.current_time() - began) * 1000)
        topic, key = operation.topic, operation.key
        if isinstance(answer, Listing):
            news: Any = {name: getattr(answer, name) for name in ("broadcasts", "cursor", "missed")}
            return Awaited(status="resolved", topic=topic, elapsed_ms=ms, **news)
        if answer is not None:
            return _resolved(operation, answer, ms)
        if timeout.cancelled_caught:
            return Awaited(status="timed_out", topic=topic, key=key, waited_ms=ms)
        return Awaited(status="cancelled", topic=topic, key=key, waited_ms=ms, reason="disposed")

    async def _sweep(self, workspace: str | None) -> Directory:
        boards = self._boards
        directory = await boards.directory(self._caller)
        for name, topic in directory.due(workspace, boards.clock.read()):
            await boards.topics[TopicKey(self._caller, name, topic)].ask(mail.Sweep())
        return directory

    async def _list_topics(self, operation: ops.Read) -> Topics:
        await trio.lowlevel.checkpoint()
        topics = (await self._sweep(self._workspace)).totals(self._workspace).topics
        later = topics.irange(operation.after_topic, inclusive=(False, True))
        names = list(itertools.islice(later, operation.limit + 1))
        page = [
            TopicInfo(topic=name, keys=r.keys, broadcasts=r.broadcasts, bytes=r.bytes)
            for name in names[: operation.limit]
            for r in [topics[name]]
        ]
        return Topics(topics=page, total=len(topics), truncated=len(names) > len(page))


def _resolved(operation: ops.Await, records: list[EntryRecord], elapsed_ms: int) -> Awaited:
    entries = [Entry.of(operation.topic, record) for record in records]
    newest = max(entries, key=lambda entry: entry.version)
    return Awaited(
        status="resolved",
        topic=operation.topic,
        key=newest.key,
        payload=newest.payload,
        elapsed_ms=elapsed_ms,
        version=newest.version,
        author=newest.author,
        task_id=newest.task_id,
        entries=[] if operation.keys is None else entries,
    )
