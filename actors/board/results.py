"""What the blackboard answers. As JSON, these are the results of the tools and of HTTP."""

from typing import Any, Literal

from msgspec import UNSET, Struct

from ..storage.board_records import BroadcastRecord, EntryRecord
from ..timestamps import format_time

_YEAR_10000 = 253_402_300_800


class _Result(Struct, frozen=True, omit_defaults=True, kw_only=True):
    pass


class Published(_Result, frozen=True, kw_only=True):
    status: Literal["published", "deleted", "absent", "conflict"]
    topic: str
    key: str | None = None
    timestamp: str
    version: int
    """Of this change; or in a conflict, of the entry that is there, with 0 for none."""
    author: str | None = None


class Entry(_Result, frozen=True, kw_only=True):
    found: bool
    topic: str
    key: str
    payload: Any = UNSET
    published_at: str | None = None
    expires_at: str | None = None
    version: int = 0
    author: str | None = None
    task_id: str | None = None

    @classmethod
    def of(cls, topic: str, record: EntryRecord) -> "Entry":
        return cls(
            found=True,
            topic=topic,
            key=record.key,
            payload=record.decode(),
            published_at=format_time(record.published_at),
            expires_at=format_time(record.expires_at) if record.expires_at < _YEAR_10000 else None,
            version=record.version,
            author=record.author.name,
            task_id=record.author.task_id,
        )


class Broadcast(_Result, frozen=True, kw_only=True):
    sender: str
    """Whatever the author chose to say."""
    message: str
    timestamp: str
    cursor: int
    author: str
    task_id: str | None = None

    @classmethod
    def of(cls, record: BroadcastRecord) -> "Broadcast":
        return cls(
            sender=record.sender,
            message=record.message,
            timestamp=format_time(record.at),
            cursor=record.number,
            author=record.author.name,
            task_id=record.author.task_id,
        )


class Broadcasted(_Result, frozen=True, kw_only=True):
    status: Literal["broadcasted"]
    topic: str
    timestamp: str
    cursor: int


class KeyInfo(_Result, frozen=True, kw_only=True):
    key: str
    published_at: str
    type: str
    version: int
    author: str


class Listing(_Result, frozen=True, kw_only=True):
    topic: str
    keys: list[KeyInfo]
    """Oldest first. For the next page, pass the last one's version as `after_version`."""
    broadcasts: list[Broadcast]
    total: int
    truncated: bool
    cursor: int
    """Pass it as `after_cursor` to get only later broadcasts."""
    missed: int
    """Broadcasts after the given cursor that newer ones pushed out. Cleared ones do not count."""
    version: int
    """Of the topic's last change. A watch from here sees all that follows this listing."""


class TopicInfo(_Result, frozen=True, kw_only=True):
    topic: str
    keys: int
    broadcasts: int
    bytes: int


class Topics(_Result, frozen=True, kw_only=True):
    topics: list[TopicInfo]
    """By name. For the next page, pass the last as `after_topic`."""
    total: int
    truncated: bool


class Awaited(_Result, frozen=True, kw_only=True):
    status: Literal["resolved", "timed_out", "cancelled"]
    topic: str
    key: str | None = None
    payload: Any = UNSET
    elapsed_ms: int | None = None
    """If resolved. Otherwise there is `waited_ms`."""
    waited_ms: int | None = None
    reason: Literal["aborted", "disposed", "publisher_ended"] | None = None
    version: int = 0
    author: str | None = None
    task_id: str | None = None
    entries: list[Entry] = []
    """If several keys were awaited. `key` and `payload` are then those of the newest."""
    broadcasts: list[Broadcast] = []
    cursor: int | None = None
    missed: int | None = None


class Update(_Result, frozen=True, kw_only=True):
    """One change of a topic. Watching from its `version` gives exactly what came after it.

    A `gap` says that changes which the topic no longer remembers may have come before the updates
    that follow. Those bring each newer entry and broadcast that is still there, but not every
    removal, so a reader that keeps a copy of the topic should list it again.
    """

    type: Literal["published", "deleted", "expired", "broadcast", "gap"]
    topic: str
    version: int
    key: str | None = None
    """A `deleted` has none when a topic is cleared and its broadcasts go, after its entries."""
    entry: Entry | None = None
    broadcast: Broadcast | None = None


class Updates(_Result, frozen=True, kw_only=True):
    updates: list[Update]
    version: int
    """Where to go on from."""
