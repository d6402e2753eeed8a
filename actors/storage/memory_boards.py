"""The blackboards of the in-memory store."""

from dataclasses import dataclass, field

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

    def apply(self, write: TopicWrite) -> None:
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
        if (topic := self._topics.get(key)) is None:
            return None
        return StoredTopic(topic.record, list(topic.entries.values()), list(topic.broadcasts))

    def load_boards(self, caller: str) -> StoredBoards:
        records = {key: topic.record for key, topic in self._topics.items() if key.caller == caller}
        return StoredBoards(records, self._floors.get(caller, 0))

    def topics_due(self, now: float) -> list[TopicKey]:
        expiries = ((key, topic.record.next_expiry) for key, topic in self._topics.items())
        return [key for key, expiry in expiries if expiry is not None and expiry <= now]
