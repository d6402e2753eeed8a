"""The shapes in which a store keeps blackboards. A change here is a change to the stored format."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

Why = Literal["deleted", "expired"]


class TopicKey(Struct, frozen=True, gc=False):
    caller: str
    workspace: str
    topic: str

    def __str__(self) -> str:
        return f"{self.caller}, {self.workspace}, {self.topic}"


class Author(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    task_id: str | None = None
    """Set only by the runtime, for its own agents. Nobody outside can claim one."""


class EntryRecord(Struct, frozen=True, gc=False, tag="entry"):
    key: str
    version: int
    json: Raw
    author: Author
    published_at: float
    expires_at: float

    @property
    def size(self) -> int:
        return len(self.json) + len(self.key.encode())

    def decode(self) -> Any:
        return msgspec.json.decode(self.json)


class BroadcastRecord(Struct, frozen=True, gc=False, tag="broadcast"):
    number: int
    """Counts the topic's broadcasts, so that a reader can tell how many it missed."""
    version: int
    sender: str
    message: str
    author: Author
    at: float

    @property
    def size(self) -> int:
        return len(self.message.encode()) + len(self.sender.encode())


class Removal(Struct, frozen=True, gc=False, tag="removal"):
    key: str | None
    """None for the broadcasts of a topic that is cleared."""
    version: int
    why: Why

    @property
    def size(self) -> int:
        return len((self.key or "").encode())


Change = EntryRecord | BroadcastRecord | Removal


class TopicRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    version: int
    """Of the topic's last change, whatever its kind."""
    broadcast_base: int
    """The number before its first broadcast."""
    keys: int = 0
    broadcasts: int = 0
    bytes: int = 0
    next_expiry: float | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.keys or self.broadcasts)


NO_TOPIC = TopicRecord(0, 0)


class TopicWrite(Struct, frozen=True, gc=False):
    """If the record is empty, the topic is deleted and its version goes into the caller's floor."""

    key: TopicKey
    record: TopicRecord
    entries: Mapping[str, EntryRecord | None] = {}
    """None deletes."""
    broadcasts: Sequence[BroadcastRecord] = ()
    oldest_broadcast: int = 0
    """Those with a lower number are deleted."""
    changes: Sequence[Change] = ()
    """The latest of those since the last write. A store keeps them for as long as it has room."""


class StoredTopic(Struct, frozen=True):
    record: TopicRecord = NO_TOPIC
    entries: Sequence[EntryRecord] = ()
    broadcasts: Sequence[BroadcastRecord] = ()
    """Oldest first."""
    changes: Sequence[Change] = ()
    """The latest, oldest first. If there are any, the last has the record's version."""

    @classmethod
    def empty(cls, floor: int, changes: Sequence[Change] = ()) -> "StoredTopic":
        """A topic that is new or was deleted, and must not repeat a version that it once had.

        Its last change says where it stopped. Failing that, no deleted topic got past `floor`.
        """
        version = changes[-1].version if changes else floor
        return cls(TopicRecord(version, version), changes=changes)


StoredBoards = Mapping[TopicKey, TopicRecord]
"""All of one caller's topics, without their contents."""
