"""The blackboards of the in-memory store."""

from dataclasses import dataclass, field

from .board_history import History
from .board_records import (
    BroadcastRecord,
    EntryRecord,
    StoredBoards,
    StoredTopic,
    TopicKey,
    TopicRecord,
    TopicWrite,
)


@dataclass(slots=True)
class _Topic:
    record: TopicRecord
    entries: dict[str, EntryRecord] = field(default_factory=dict)
    broadcasts: list[BroadcastRecord] = field(default_factory=list)


class MemoryBoards:
    def __init__(self) -> None:
        self._topics: dict[TopicKey, _Topic] = {}
        self._floors: dict[str, int] = {}
        self._history = History()

    def apply(self, write: TopicWrite) -> None:
        self._history.extend(write.key, write.changes)
        if write.record.is_empty:
            self._topics.pop(write.key, None)
            caller = write.key.caller
            self._floors[caller] = max(self._floors.get(caller, 0), write.record.version)
            return
        topic = self._topics[write.key] = self._topics.get(write.key) or _Topic(write.record)
        topic.record = write.record
        for key, entry in write.entries.items():
            if entry is None:
                topic.entries.pop(key, None)
            else:
                topic.entries[key] = entry
        broadcasts = (*topic.broadcasts, *write.broadcasts)
        topic.broadcasts = [each for each in broadcasts if each.number >= write.oldest_broadcast]

    def load_topic(self, key: TopicKey) -> StoredTopic | None:
        changes = list(self._history.tail(key))
        if (topic := self._topics.get(key)) is None:
            floor = self._floors.get(key.caller)
            return None if floor is None else StoredTopic.empty(floor, changes)
        entries = list(topic.entries.values())
        return StoredTopic(topic.record, entries, list(topic.broadcasts), changes)

    def load_boards(self, caller: str) -> StoredBoards:
        return {key: topic.record for key, topic in self._topics.items() if key.caller == caller}

    def topics_due(self, now: float) -> list[TopicKey]:
        expiries = ((key, topic.record.next_expiry) for key, topic in self._topics.items())
        return [key for key, expiry in expiries if expiry is not None and expiry <= now]
