"""All the boards of a runtime, and the one implementation behind every way to them."""

import logging
from collections.abc import Iterable
from typing import TypeVar, cast

import trio

from ..clock import Clock
from ..errors import StoreError, Unavailable
from ..kernel import ActorError, ActorStopped, Ref, System
from ..kernel.request import Asks
from ..storage.board_history import History
from ..storage.board_records import Author, TopicKey
from ..storage.gate import NotStored
from ..storage.store import Store
from ..storage.writer import WriterMail
from . import operations as ops
from . import topic as mail
from . import views
from .board import Board
from .contents import Heard
from .directory import Directory
from .results import Awaited, Topics, Updates
from .rules import BoardFull, BoardLimits, check_name
from .waiters import Found

log = logging.getLogger(__name__)

R = TypeVar("R")

_LAST_LOOK_SECONDS = 1
"""How far a slow store may carry a wait past its timeout."""
_RETRY_SECONDS = 0.01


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
        self.history = History()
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
            if caller not in self._directories:  # Another may have loaded it, and counts on it.
                self._directories[caller] = Directory(caller, stored, self._limits)
        return self._directories[caller]

    async def sweep(self, limit: int) -> None:
        """Remove what has expired in topics that nobody looks at."""
        done: set[TopicKey] = set()
        while due := set(await self.store.topics_due(self.clock.read(), limit)) - done:
            await self.expire(due)
            done |= due

    async def expire(self, topics: Iterable[TopicKey]) -> None:
        """All at once, so that they share a commit. One that fails is left for the next sweep."""

        async def expire(key: TopicKey) -> None:
            try:
                await self.topics[key].ask(mail.Sweep())
            except (ActorError, StoreError) as error:
                log.warning("topic not swept", extra={"topic": str(key), "reason": str(error)})

        async with trio.open_nursery() as nursery:
            for key in topics:
                nursery.start_soon(expire, key)


class LocalBoard(Board):
    def __init__(self, boards: Boards, caller: str, workspace: str, author: Author) -> None:
        self.author = author.name
        self._boards = boards
        self._caller = caller
        self._workspace = workspace
        self._author = author

    async def perform(self, operation: ops.Operation[R]) -> R:
        try:
            return cast("R", await self._route(operation))
        except ActorError as error:
            cause = error.__cause__ if _is_not_stored(error) else "The topic stopped."
            in_doubt = not error.retry_safe and isinstance(operation, ops.Publish | ops.Broadcast)
            doubt = " The write may have been made." if in_doubt else ""
            raise Unavailable(f"{cause}{doubt}") from error

    async def _route(self, operation: object) -> object:
        match operation:
            case ops.Publish(delete=False):
                write = mail.Write(operation, operation.encoded_value(), self._author)
                return await self._add(operation.topic, write)
            case ops.Await():
                return await self._await(operation)
            case ops.Read(topic=None):
                return await self._list_topics(operation)
            case ops.Read():
                return await self._look(operation.topic, mail.Look(operation), patient=False)
            case ops.Follow():
                return await self._follow(operation)
            case ops.Broadcast():
                return await self._add(operation.channel, mail.Say(operation, self._author))
            case ops.Publish():
                return await self._topic(operation.topic).ask(mail.Erase(operation))
        raise TypeError(f"{type(operation).__name__} is not an operation of the board")

    def _topic(self, name: str) -> Ref[mail.TopicMail]:
        return self._boards.topics[TopicKey(self._caller, self._workspace, name)]

    async def _add(self, topic: str, request: Asks[mail.TopicMail, R]) -> R:
        try:
            return await self._topic(topic).ask(request)
        except BoardFull:
            # What has expired in other topics still counts, until they are told to look.
            boards = self._boards
            directory = await boards.directory(self._caller)
            await boards.expire(directory.in_the_way_of(self._workspace, boards.clock.read()))
        return await self._topic(topic).ask(request)

    async def _look(self, topic: str, request: Asks[mail.TopicMail, R], *, patient: bool) -> R:
        """If someone else's write fails, ask again: once, or if `patient` as often as it takes."""
        retry = True
        while True:
            try:
                return await self._topic(topic).ask(request)
            except ActorError as error:
                if not (retry and _is_not_stored(error)):
                    raise
            retry = patient
            await trio.sleep(_RETRY_SECONDS)

    async def _follow(self, operation: ops.Follow) -> Updates:
        topic, version = operation.topic, operation.after_version
        page = await self._look(topic, mail.AwaitChanges(version), patient=version is not None)
        if page is None:
            raise Unavailable("The server is shutting down.")
        return views.updates(topic, page)

    async def _await(self, operation: ops.Await) -> Awaited:
        began, answer = trio.current_time(), None
        with trio.move_on_after(operation.seconds) as timeout:
            answer = await self._wait(operation, patient=True)
        if timeout.cancelled_caught:
            # So that even a wait of no time finds what is there.
            with trio.move_on_after(_LAST_LOOK_SECONDS):
                answer = await self._wait(operation, patient=False)
        ms = round((trio.current_time() - began) * 1000)
        if answer is not None:
            return views.resolved(operation, answer, ms)
        topic, key = operation.topic, operation.key
        if timeout.cancelled_caught:
            return Awaited(status="timed_out", topic=topic, key=key, waited_ms=ms)
        return Awaited(status="cancelled", topic=topic, key=key, waited_ms=ms, reason="disposed")

    async def _wait(self, operation: ops.Await, *, patient: bool) -> Found | Heard | None:
        topic, cursor = operation.topic, operation.after_cursor
        try:
            if cursor is None:
                return await self._look(topic, mail.AwaitKeys(operation, patient), patient=patient)
            return await self._look(topic, mail.AwaitBroadcasts(cursor, patient), patient=patient)
        except ActorStopped:
            if not self._boards.closed:
                raise
            return None  # The topic stopped before it got to dismissing this one.

    async def _list_topics(self, operation: ops.Read) -> Topics:
        directory = await self._boards.directory(self._caller)
        await self._boards.expire(directory.due(self._workspace, self._boards.clock.read()))
        return directory.page(self._workspace, operation.after_topic, operation.limit)


def _is_not_stored(error: ActorError) -> bool:
    return isinstance(error.__cause__, NotStored)
