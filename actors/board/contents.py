"""One topic's entries, broadcasts and recent changes, and which the store has yet to see."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from sortedcontainers import SortedDict, SortedList

from ..storage.board_records import (
    BroadcastRecord,
    EntryRecord,
    StoredTopic,
    TopicKey,
    TopicRecord,
    TopicWrite,
)
from .rules import BROADCASTS_KEPT

_RECENT_BYTES = 4 * 1024 * 1024
_CHANGE_BYTES = 200


class Removal(Struct, frozen=True, gc=False):
    key: str
    version: int
    why: Literal["deleted", "expired"]

    @property
    def size(self) -> int:
        return len(self.key)


Change = EntryRecord | BroadcastRecord | Removal


class Contents:
    def __init__(self, stored: StoredTopic) -> None:
        self.version = stored.record.version
        self.entries = {entry.key: entry for entry in stored.entries}
        self.broadcasts = deque(stored.broadcasts)
        self._broadcast_base = stored.record.broadcast_base
        self._bytes = stored.record.bytes
        self._by_version = SortedDict({entry.version: entry for entry in stored.entries})
        self._by_expiry = SortedList((entry.expires_at, entry.key) for entry in stored.entries)
        self._recent: deque[Change] = deque()
        self._recent_bytes = 0
        self._unsaved: dict[str, EntryRecord | None] = {}
        self._saved_cursor = self.cursor

    @property
    def cursor(self) -> int:
        """The number of the last broadcast."""
        return self.broadcasts[-1].number if self.broadcasts else self._broadcast_base

    @property
    def record(self) -> TopicRecord:
        next_expiry = self._by_expiry[0][0] if self._by_expiry else None
        counts = len(self.entries), len(self.broadcasts), self._bytes
        return TopicRecord(self.version, self._broadcast_base, *counts, next_expiry)

    def put(self, entry: EntryRecord) -> None:
        """Its version is the topic's next. One that is born expired is only announced."""
        self._drop(entry.key)
        if entry.expires_at > entry.published_at:
            self.entries[entry.key] = self._by_version[entry.version] = entry
            self._unsaved[entry.key] = entry
            self._by_expiry.add((entry.expires_at, entry.key))
            self._bytes += entry.size
        self._remember(entry)

    def remove(self, key: str, why: Literal["deleted", "expired"]) -> None:
        self._drop(key)
        self._remember(Removal(key, self.version + 1, why))

    def first_expired(self, now: float) -> str | None:
        if self._by_expiry and (first := self._by_expiry[0])[0] <= now:
            return str(first[1])
        return None

    def growth_by(self, broadcast: BroadcastRecord) -> int:
        full = len(self.broadcasts) >= BROADCASTS_KEPT
        return broadcast.size - (self.broadcasts[0].size if full else 0)

    def broadcast(self, broadcast: BroadcastRecord) -> None:
        self._bytes += self.growth_by(broadcast)
        self.broadcasts.append(broadcast)
        if len(self.broadcasts) > BROADCASTS_KEPT:
            self.broadcasts.popleft()
        self._remember(broadcast)

    def forget_broadcasts(self) -> None:
        self._bytes -= sum(broadcast.size for broadcast in self.broadcasts)
        self._broadcast_base = self.cursor
        self.broadcasts.clear()

    def broadcasts_after(self, cursor: int) -> tuple[list[BroadcastRecord], int]:
        """And how many came after the cursor that are gone."""
        if cursor > self.cursor:  # From a board that lived in memory, before a restart.
            cursor = 0
        later = [broadcast for broadcast in self.broadcasts if broadcast.number > cursor]
        return later, self.cursor - max(cursor, self._broadcast_base) - len(later)

    def entries_after(self, version: int) -> Iterator[EntryRecord]:
        return (self._by_version[newer] for newer in self._by_version.irange(version + 1))

    def changes_after(self, version: int) -> tuple[Iterator[Change], bool]:
        """And whether that is all of them, rather than only those that have left something."""
        count = self.version - version
        if count <= len(self._recent):
            if count < len(self._recent) // 2:  # A deque is quick to walk only from its ends.
                return reversed(list(itertools.islice(reversed(self._recent), count))), True
            return itertools.islice(self._recent, len(self._recent) - count, None), True
        broadcasts = (broadcast for broadcast in self.broadcasts if broadcast.version > version)
        surviving: Iterator[Change] = heapq.merge(
            self.entries_after(version), broadcasts, key=attrgetter("version")
        )
        return surviving, False

    def next_write(self, key: TopicKey) -> TopicWrite:
        entries, self._unsaved = self._unsaved, {}
        saved, self._saved_cursor = self._saved_cursor, self.cursor
        new = self.broadcasts_after(saved)[0] if saved != self.cursor else ()
        oldest = self.broadcasts[0].number if self.broadcasts else self.cursor + 1
        return TopicWrite(key, self.record, entries, new, oldest)

    def _drop(self, key: str) -> None:
        if (entry := self.entries.pop(key, None)) is not None:
            del self._by_version[entry.version]
            self._by_expiry.remove((entry.expires_at, key))
            self._bytes -= entry.size
            self._unsaved[key] = None

    def _remember(self, change: Change) -> None:
        self.version = change.version
        self._recent.append(change)
        self._recent_bytes += change.size + _CHANGE_BYTES
        while self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= self._recent.popleft().size + _CHANGE_BYTES
