"""One topic of one board.

Nobody hears of a change before it is stored. Expiry is checked before each message, so it is exact
without any timer. A wait is a deferred reply, whose timeout is its asker's cancel scope.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import trio
from msgspec import Raw

from ..kernel import Actor, ActorError, Reply, Request, WhenIdle
from ..storage.board_records import (
    Author,
    BroadcastRecord,
    EntryRecord,
    StoredTopic,
    TopicKey,
    TopicWrite,
    Why,
)
from ..storage.gate import Gate, NotStored
from ..storage.writer import Flush, Save, Saved
from ..timestamps import format_time
from . import operations as ops
from . import views
from .contents import Changes, Contents, Heard
from .directory import Directory
from .results import Broadcasted, Entry, Listing, Published
from .rules import BATCH, DEFAULT_TTL_SECONDS
from .waiters import Found, KeyWaiter, Waiters

if TYPE_CHECKING:
    from .boards import Boards


class Write(Request[Published], frozen=True, gc=False):
    operation: ops.Publish
    json: Raw
    author: Author


class Erase(Request[Published], frozen=True, gc=False):
    operation: ops.Publish


class Say(Request[Broadcasted], frozen=True, gc=False):
    operation: ops.Broadcast
    author: Author


class Look(Request[Entry | Listing], frozen=True, gc=False):
    operation: ops.Read


class AwaitKeys(Request[Found | None], frozen=True, gc=False):
    """Like each wait, answered with None if the runtime closes, or at once if not `patient`."""

    operation: ops.Await
    patient: bool


class AwaitBroadcasts(Request[Heard | None], frozen=True, gc=False):
    after_cursor: int
    patient: bool


class AwaitChanges(Request[Changes | None], frozen=True, gc=False):
    after_version: int | None


class Sweep(Request[None], frozen=True):
    """Does nothing, but like any message it comes after expiry has been checked."""


class Dispose(Request[None], frozen=True):
    pass


_Asked = Write | Erase | Say | Look | AwaitKeys | AwaitBroadcasts | AwaitChanges | Sweep
TopicMail = _Asked | Dispose | Saved


class Topic(Actor[TopicMail]):
    _contents: Contents
    _directory: Directory
    _now: float
    """When the message being handled takes effect."""

    def __init__(self, key: TopicKey, boards: "Boards") -> None:
        self._key = key
        self._boards = boards
        self._loaded = False
        self._gate = Gate()
        self._waiters = Waiters(self._gate, self.start_job)

    async def receive(self, message: TopicMail) -> None:
        if isinstance(message, Saved):
            self._saved(message)
        elif isinstance(message, Dispose):
            self._waiters.dismiss()
            self._gate.answer(self.defer(message), None)
        else:
            if not self._loaded:
                await self._load()
            self._now = self._boards.clock.read()
            if self._contents.first_expired(self._now) is not None:
                await self._expire()
                self._save()  # Now, because the message may be refused.
            await self._handle(message)
        self._save()

    async def _handle(self, message: _Asked) -> None:
        answer, contents, waiters = self._gate.answer, self._contents, self._waiters
        match message:
            case Write():
                answer(self.defer(message), await self._publish(message))
            case AwaitKeys(operation, patient):
                waiter = KeyWaiter.of(self.defer(message), operation, contents.entries)
                if self._must_wait(waiter.reply, waiter.answer, patient):
                    waiters.add(waiter)
            case Look(operation):
                answer(self.defer(message), views.read(contents, operation))
            case AwaitChanges(version):
                follower = self.defer(message)
                if self._must_wait(follower, contents.changes_after(version), patient=True):
                    waiters.join(waiters.followers, follower)
            case AwaitBroadcasts(cursor, patient):
                listener, heard = self.defer(message), contents.broadcasts_after(cursor)
                if self._must_wait(listener, heard if heard.broadcasts else None, patient):
                    waiters.join(waiters.listeners, listener)
            case Say():
                answer(self.defer(message), self._broadcast(message))
            case Erase(operation):
                answer(self.defer(message), await self._delete(operation))
            case Sweep():
                answer(self.defer(message), None)

    def _must_wait(self, reply: Reply[Any], answer: object, patient: bool) -> bool:
        """If not, it is answered."""
        if answer is not None:
            self._gate.answer(reply, answer)
        elif not patient or self._boards.closed:
            reply.resolve(None)
        else:
            return reply.awaited  # It may have left while the topic loaded, and won't say so again.
        return False

    def when_idle(self) -> WhenIdle:
        return "linger" if self._gate.is_empty else "stay"

    # The store.

    async def _load(self) -> None:
        boards, key = self._boards, self._key
        self._directory = await boards.directory(key.caller)
        await boards.writer.ask(Flush())  # An earlier life may have a write on its way.
        stored = await boards.store.load_topic(key) or StoredTopic()
        self._contents, self._loaded = Contents(key, stored, boards.history), True
        self._directory.stored(key, stored.record)
        self._directory.count(key, stored.record)

    def _save(self) -> None:
        if self._gate.changed and self._gate.in_flight is None:
            write = self._contents.next_write()
            self._gate.writing(write)
            self._boards.writer.tell_nowait(Save(write, self.ref))

    def _saved(self, saved: Saved) -> None:
        if saved.write is self._gate.in_flight and isinstance(saved.write, TopicWrite):
            if saved.error is not None:
                raise NotStored(saved.error)
            self._directory.stored(self._key, saved.write.record)
            self._gate.written()

    def on_crash(self, error: BaseException) -> None:
        if self._loaded:
            self._directory.revert(self._key)
            with suppress(ActorError):  # To load again: the last write may have been made.
                self.ref.tell_nowait(Sweep(), urgent=True)

    # Changes.

    async def _publish(self, write: Write) -> Published:
        operation, contents, now = write.operation, self._contents, self._now
        if (conflict := self._conflict(operation)) is not None:
            return conflict
        ttl = DEFAULT_TTL_SECONDS if operation.ttl_seconds is None else operation.ttl_seconds
        key, version = operation.key, contents.version + 1
        entry = EntryRecord(key, version, write.json, write.author, now, now + ttl)
        if lasts := entry.expires_at > now:
            old = contents.entries.get(key)
            more_bytes = entry.size - (0 if old is None else old.size)
            self._directory.check_room(self._key, old is None, more_bytes)
        contents.put(entry)
        if not lasts:
            contents.remove(key, "expired")
        self._changed_since(version - 1)
        await self._waiters.offer(entry)
        return self._outcome("published", operation, version, write.author.name)

    async def _delete(self, operation: ops.Publish) -> Published:
        contents = self._contents
        if (conflict := self._conflict(operation)) is not None:
            return conflict
        if operation.key is None and not contents.record.is_empty:
            await self._remove(list(contents.entries), "deleted")
            if contents.record.broadcasts:
                contents.remove_broadcasts()
                self._changed_since(contents.version - 1)
        elif operation.key in contents.entries:
            await self._remove([operation.key], "deleted")
        else:
            return self._outcome("absent", operation, 0)
        return self._outcome("deleted", operation, contents.version)

    def _broadcast(self, say: Say) -> Broadcasted:
        contents, said = self._contents, say.operation
        cursor, version = contents.cursor, contents.version
        record = BroadcastRecord(
            cursor + 1, version + 1, said.sender, said.message, say.author, self._now
        )
        self._directory.check_room(self._key, 0, contents.growth_by(record))
        contents.broadcast(record)
        self._changed_since(version)
        self._waiters.tell(self._waiters.listeners, Heard((record,), record.number, missed=0))
        return Broadcasted(
            status="broadcasted",
            topic=self._key.topic,
            timestamp=format_time(self._now),
            cursor=record.number,
        )

    async def _expire(self) -> None:
        await self._remove(iter(partial(self._contents.first_expired, self._now), None), "expired")

    async def _remove(self, keys: Iterable[str], why: Why) -> None:
        version = self._contents.version
        for count, key in enumerate(keys, 1):
            self._contents.remove(key, why)
            if not count % BATCH:
                await trio.lowlevel.checkpoint()
        self._changed_since(version)

    def _changed_since(self, version: int) -> None:
        self._gate.changed = True
        self._directory.count(self._key, self._contents.record)
        if (followers := self._waiters.followers) and version != self._contents.version:
            self._waiters.tell(followers, self._contents.changes_after(version))

    def _conflict(self, operation: ops.Publish) -> Published | None:
        current = self._contents.entries.get(operation.key)
        version, author = (0, None) if current is None else (current.version, current.author.name)
        if operation.if_version in (None, version):
            return None
        return self._outcome("conflict", operation, version, author)

    def _outcome(
        self,
        status: Literal["published", "deleted", "absent", "conflict"],
        operation: ops.Publish,
        version: int,
        author: str | None = None,
    ) -> Published:
        return Published(
            status=status,
            topic=operation.topic,
            key=operation.key,
            timestamp=format_time(self._now),
            version=version,
            author=author,
        )
