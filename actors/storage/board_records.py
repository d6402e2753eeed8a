"""The shapes in which a store keeps blackboards. A change here is a change to the stored format."""

from collections.abc import Mapping, Sequence

from msgspec import Raw, Struct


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


class EntryRecord(Struct, frozen=True, gc=False):
    key: str
    version: int
    json: Raw
    author: Author
    published_at: float
    expires_at: float

    @property
    def size(self) -> int:
        return len(self.json) + len(self.key.encode())


class BroadcastRecord(Struct, frozen=True, gc=False):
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


class TopicWrite(Struct, frozen=True, gc=False):
    """If the record is empty, the topic is deleted and its version goes into the caller's floor."""

    key: TopicKey
    record: TopicRecord
    entries: Mapping[str, EntryRecord | None] = {}
    """None deletes."""
    broadcasts: Sequence[BroadcastRecord] = ()
    oldest_broadcast: int = 0
    """Those with a lower number are deleted."""


class StoredTopic(Struct, frozen=True):
    record: TopicRecord
    entries: Sequence[EntryRecord]
    broadcasts: Sequence[BroadcastRecord]
    """Oldest first."""


class StoredBoards(Struct, frozen=True):
    """All of one caller's topics, without their contents."""

    topics: Mapping[TopicKey, TopicRecord]
    floor: int
    """No deleted topic had a higher version. New ones begin here, so that none ever repeats."""
