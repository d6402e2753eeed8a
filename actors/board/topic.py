"""One topic of one board: its contents, and those who wait on them.

Nobody hears of a change before it is stored. Expiry is checked before each message, so it is exact
without any timer. A wait is a deferred reply, whose timeout is its asker's cancel scope.
"""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import trio
from msgspec import Raw

from ..kernel import Actor, ActorError, Reply, Request, WhenIdle
from ..storage.board_records import (
    Author,
    BroadcastRecord,
    EntryRecord,
    StoredTopic,
    TopicKey,
    TopicRecord,
)
from ..storage.gate import Gate, NotStored
from ..storage.writer import Flush, Save, Saved
from ..timestamps import format_time
from . import operations as ops
from . import results, views
from .contents import Contents
from .directory import Directory

if TYPE_CHECKING:
    from .boards import Boards

_DEFAULT_TTL = 3600
_BATCH = 256
"""How many waiters are woken, or entries removed, before other work gets its turn."""


class Write(Request[results.Published], frozen=True, gc=False):
    operation: ops.Publish
    json: Raw | None
    author: Author


class Say(Request[results.Broadcasted], frozen=True, gc=False):
    operation: ops.Broadcast
    author: Author


class Look(Request[Any], frozen=True, gc=False):
    operation: ops.Read


class AwaitKeys(Request[list[EntryRecord] | None], frozen=True, gc=False):
    """Answered with None if the runtime closes first, or at once if not `patient`."""

    operation: ops.Await
    patient: bool


class AwaitChange(Request[results.Listing | results.Updates | None], frozen=True, gc=False):
    """For broadcasts after a cursor, or for any change after a version. None as for `AwaitKeys`."""

    operation: ops.Await | ops.Follow
    patient: bool


class Sweep(Request[None], frozen=True):
    """Does nothing, but like any message it comes after expiry has been checked."""


class Dispose(Request[None], frozen=True):
    pass


TopicMail = Write | Say | Look | AwaitKeys | AwaitChange | Sweep | Dispose | Saved


@dataclass(eq=False, slots=True)
class _Waiter:
    operation: ops.Await
    found: dict[str, EntryRecord]
    needed: int
    reply: Reply[list[EntryRecord] | None]


class Topic(Actor[TopicMail]):
    _contents: Contents
    _directory: Directory

    def __init__(self, key: TopicKey, boards: "Boards") -> None:
        self._key = key
        self._boards = boards
        self._loaded = False
        self._gate = Gate()
        self._waiters: dict[str, dict[_Waiter, None]] = {}
        self._followers: dict[Reply[Any], ops.Await | ops.Follow] = {}
        self._to_wake: deque[tuple[Reply[Any], object]] = deque()

    async def receive(self, message: TopicMail) -> None:
        if isinstance(message, Saved):
            if message.write is self._gate.in_flight:
                if message.error is not None:
                    raise NotStored(message.error)
                self._gate.written()
        else:
            if not self._loaded:
                await self._load()
            await self._expire()
            try:
                await self._handle(message)
            finally:  # A refusal may follow an expiry.
                self._save()
        self._save()

    async def _handle(self, message: TopicMail) -> None:
        answer: object = None
        match message:
            case Write(operation, None):
                answer = await self._delete(operation)
            case Write(operation, Raw() as json, author):
                answer = self._publish(operation, json, author)
            case Say(operation, author):
                answer = self._broadcast(operation, author)
            case Look(operation):
                answer = views.read(self._contents, operation)
            case AwaitKeys():
                return self._await_keys(message)
            case AwaitChange(operation, patient):
                if (answer := views.news(self._contents, operation)) is None and patient:
                    reply = self.defer(message)
                    self._followers[reply] = operation
                    reply.on_withdrawn = partial(self._followers.pop, reply, None)
                    return None
            case Dispose():
                waiting = {waiter.reply for each in self._waiters.values() for waiter in each}
                self._wake([(reply, None) for reply in (*waiting, *self._followers)])
                self._waiters, self._followers = {}, {}
        self._gate.answer(self.defer(message), answer)  # type: ignore[arg-type]

    def when_idle(self) -> WhenIdle:
        return "linger" if self._gate.is_empty else "stay"

    def on_crash(self, error: BaseException) -> None:
        with suppress(ActorError):  # To load again, which corrects the directory.
            self.ref.tell_nowait(Sweep(), urgent=True)

    async def _load(self) -> None:
        boards = self._boards
        directory = self._directory = await boards.directory(self._key.caller)
        await boards.writer.ask(Flush())  # An earlier life may have a write on its way.
        stored = await boards.store.load_topic(self._key)
        empty = StoredTopic(TopicRecord(directory.floor, directory.floor), (), ())
        self._contents, self._loaded = Contents(stored or empty), True
        directory.update(self._key, self._contents.record)

    # Changes.

    async def _expire(self) -> None:
        contents, now = self._contents, self._boards.clock.read()
        if contents.first_expired(now) is not None:
            await self._remove(iter(partial(contents.first_expired, now), None), "expired")

    async def _remove(self, keys: Iterable[str], why: Any) -> None:
        for count, key in enumerate(keys, 1):
            self._contents.remove(key, why)
            if not count % _BATCH:
                await trio.lowlevel.checkpoint()
        self._changed()

    def _conflict(self, operation: ops.Publish) -> results.Published | None:
        current = self._contents.entries.get(operation.key)
        version, author = (0, None) if current is None else (current.version, current.author.name)
        if operation.if_version in (None, version):
            return None
        return self._outcome("conflict", operation, version, author)

    def _publish(self, operation: ops.Publish, json: Raw, author: Author) -> results.Published:
        if (conflict := self._conflict(operation)) is not None:
            return conflict
        contents, now = self._contents, self._boards.clock.read()
        ttl = _DEFAULT_TTL if operation.ttl_seconds is None else operation.ttl_seconds
        entry = EntryRecord(operation.key, contents.version + 1, json, author, now, now + ttl)
        if ttl:
            old = contents.entries.get(entry.key)
            more_bytes = entry.size - (0 if old is None else old.size)
            self._directory.check_room(self._key, old is None, more_bytes)
        contents.put(entry)
        self._changed()
        self._offer(entry)
        return self._outcome("published", operation, entry.version, author.name, now)

    async def _delete(self, operation: ops.Publish) -> results.Published:
        contents = self._contents
        if (conflict := self._conflict(operation)) is not None:
            return conflict
        if operation.key is None and not contents.record.is_empty:
            contents.forget_broadcasts()
            await self._remove(list(contents.entries), "deleted")
        elif operation.key in contents.entries:
            await self._remove([operation.key], "deleted")
        else:
            return self._outcome("absent", operation, 0)
        return self._outcome("deleted", operation, contents.version)

    def _outcome(
        self, status: Any, to: ops.Publish, version: int, author: str | None = None, at: float = 0
    ) -> results.Published:
        timestamp = format_time(at or self._boards.clock.read())
        return results.Published(
            status=status,
            topic=to.topic,
            key=to.key,
            timestamp=timestamp,
            version=version,
            author=author,
        )

    def _broadcast(self, operation: ops.Broadcast, author: Author) -> results.Broadcasted:
        contents, now = self._contents, self._boards.clock.read()
        record = BroadcastRecord(
            contents.cursor + 1,
            contents.version + 1,
            operation.sender,
            operation.message,
            author,
            now,
        )
        self._directory.check_room(self._key, 0, contents.growth_by(record))
        contents.broadcast(record)
        self._changed()
        return results.Broadcasted(
            status="broadcasted",
            topic=self._key.topic,
            timestamp=format_time(now),
            cursor=record.number,
        )

    def _changed(self) -> None:
        self._gate.changed = True
        self._directory.update(self._key, self._contents.record)
        if self._followers:
            # Most followers ask for the same, so each answer is worked out once.
            answers = {op: views.news(self._contents, op) for op in set(self._followers.values())}
            told = [
                (r, answers[op]) for r, op in self._followers.items() if answers[op] is not None
            ]
            for reply, _ in told:
                del self._followers[reply]
            self._wake(told)

    def _save(self) -> None:
        if self._gate.changed and self._gate.in_flight is None:
            write = self._contents.next_write(self._key)
            self._gate.writing(write)
            self._boards.writer.tell_nowait(Save(write, self.ref))

    # Waiting.

    def _await_keys(self, request: AwaitKeys) -> None:
        operation, entries, reply = request.operation, self._contents.entries, self.defer(request)
        wanted = dict.fromkeys(operation.wanted)
        present = [entries[key] for key in wanted if key in entries]
        found = {entry.key: entry for entry in present if entry.version > operation.after_version}
        waiter = _Waiter(operation, found, 1 if operation.mode == "any" else len(wanted), reply)
        if len(found) >= waiter.needed:
            self._gate.answer(reply, list(found.values()))
        elif not request.patient:
            reply.resolve(None)
        else:
            for key in wanted:
                self._waiters.setdefault(key, {})[waiter] = None
            reply.on_withdrawn = partial(self._forget, waiter)

    def _offer(self, entry: EntryRecord) -> None:
        satisfied: list[tuple[Reply[Any], object]] = []
        for waiter in list(self._waiters.get(entry.key, ())):
            if entry.version > waiter.operation.after_version:
                waiter.found[entry.key] = entry
                if len(waiter.found) >= waiter.needed:
                    self._forget(waiter)
                    satisfied.append((waiter.reply, list(waiter.found.values())))
        self._wake(satisfied)

    def _forget(self, waiter: _Waiter) -> None:
        waiter.reply.on_withdrawn = None
        for key in waiter.operation.wanted:
            if (waiters := self._waiters.get(key)) is not None:
                waiters.pop(waiter, None)
                if not waiters:
                    del self._waiters[key]

    def _wake(self, answers: Iterable[tuple[Reply[Any], object]]) -> None:
        def wake() -> None:
            draining = bool(self._to_wake)
            self._to_wake += answers
            if not draining and self._wake_a_batch():
                self.start_job(self._wake_the_rest)

        if answers:
            self._gate.once_stored(wake)

    def _wake_a_batch(self) -> bool:
        """Whether more are left."""
        for _ in range(min(_BATCH, len(self._to_wake))):
            reply, answer = self._to_wake.popleft()
            reply.resolve(answer)
        return bool(self._to_wake)

    async def _wake_the_rest(self) -> None:
        await trio.lowlevel.checkpoint()
        while self._wake_a_batch():
            await trio.lowlevel.checkpoint()
