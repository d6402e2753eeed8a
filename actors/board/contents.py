"""One topic's entries, broadcasts and recent changes, and which the store has yet to see."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec import Struct
from sortedcontainers import SortedDict, SortedList

from ..storage.board_history import History, Tail
from ..storage.board_records import (
    BroadcastRecord,
    Change,
    EntryRecord,
    Removal,
    StoredTopic,
    TopicKey,
    TopicRecord,
    TopicWrite,
    Why,
)
from .rules import BROADCASTS_KEPT, PAGE, PAGE_BYTES


class Heard(Struct, frozen=True, gc=False):
    """The broadcasts after a cursor."""

    broadcasts: Sequence[BroadcastRecord]
    cursor: int
    missed: int


class Changes(Struct, frozen=True, gc=False):
    """A page of the changes after a version."""

    changes: Sequence[Change]
    version: int
    """Where to go on from."""
    gap_after: int | None = None


class Contents:
    def __init__(self, key: TopicKey, stored: StoredTopic, history: History) -> None:
        self.version = stored.record.version
        self.entries = {entry.key: entry for entry in stored.entries}
        self._key = key
        self._broadcasts = deque(stored.broadcasts)
        self._broadcast_base = stored.record.broadcast_base
        self._bytes = stored.record.bytes
        self._by_version = SortedDict({entry.version: entry for entry in stored.entries})
        self._by_expiry = SortedList((entry.expires_at, entry.key) for entry in stored.entries)
        self._unsaved: dict[str, EntryRecord | None] = {}
        self._unsaved_changes = Tail()
        self._saved_cursor = self.cursor
        self._history = history
        history.forget(key)  # An earlier life may have left changes there that were never stored.
        history.extend(key, stored.changes)

    @property
    def cursor(self) -> int:
        """The number of the last broadcast."""
        return self._broadcasts[-1].number if self._broadcasts else self._broadcast_base

    @property
    def record(self) -> TopicRecord:
        next_expiry = self._by_expiry[0][0] if self._by_expiry else None
        counts = len(self.entries), len(self._broadcasts), self._bytes
        return TopicRecord(self.version, self._broadcast_base, *counts, next_expiry)

    # Changing. Each change has the topic's next version.

    def put(self, entry: EntryRecord) -> None:
        self._drop(entry.key)
        self.entries[entry.key] = self._by_version[entry.version] = entry
        self._unsaved[entry.key] = entry
        self._by_expiry.add((entry.expires_at, entry.key))
        self._bytes += entry.size
        self._remember(entry)

    def remove(self, key: str, why: Why) -> None:
        self._drop(key)
        self._remember(Removal(key, self.version + 1, why))

    def growth_by(self, broadcast: BroadcastRecord) -> int:
        full = len(self._broadcasts) >= BROADCASTS_KEPT
        return broadcast.size - (self._broadcasts[0].size if full else 0)

    def broadcast(self, broadcast: BroadcastRecord) -> None:
        self._bytes += self.growth_by(broadcast)
        self._broadcasts.append(broadcast)
        if len(self._broadcasts) > BROADCASTS_KEPT:
            self._broadcasts.popleft()
        self._remember(broadcast)

    def remove_broadcasts(self) -> None:
        self._bytes -= sum(broadcast.size for broadcast in self._broadcasts)
        self._broadcast_base = self.cursor
        self._broadcasts.clear()
        self._remember(Removal(None, self.version + 1, "deleted"))

    def next_write(self) -> TopicWrite:
        entries, self._unsaved = self._unsaved, {}
        changes, self._unsaved_changes = tuple(self._unsaved_changes), Tail()
        saved, self._saved_cursor = self._saved_cursor, self.cursor
        new = self.broadcasts_after(saved).broadcasts if saved != self.cursor else ()
        oldest = self.cursor + 1 - len(self._broadcasts)
        return TopicWrite(self._key, self.record, entries, new, oldest, changes)

    def _drop(self, key: str) -> None:
        if (entry := self.entries.pop(key, None)) is not None:
            del self._by_version[entry.version]
            self._by_expiry.remove((entry.expires_at, key))
            self._bytes -= entry.size
            self._unsaved[key] = None

    def _remember(self, change: Change) -> None:
        self.version = change.version
        self._unsaved_changes.append(change)
        self._history.extend(self._key, (change,))

    # Looking. A place that is ahead of ours comes from a board that lived in memory and is gone.

    def first_expired(self, now: float) -> str | None:
        if self._by_expiry and (first := self._by_expiry[0])[0] <= now:
            return first[1]
        return None

    def entries_after(self, version: int) -> Iterator[EntryRecord]:
        return (self._by_version[newer] for newer in self._by_version.irange(version + 1))

    def broadcasts_after(self, cursor: int) -> Heard:
        cursor = max(0 if cursor > self.cursor else cursor, self._broadcast_base)
        later = tuple(broadcast for broadcast in self._broadcasts if broadcast.number > cursor)
        return Heard(later, self.cursor, missed=self.cursor - cursor - len(later))

    def changes_after(self, version: int | None) -> Changes | None:
        """None if there are none. With no version, only where to begin."""
        if version is None:
            return Changes((), self.version)
        if version == self.version:
            return None
        after = 0 if version > self.version else version
        page: list[Change] = []
        size, reached = 0, self.version
        for change in self._known_after(after):
            if len(page) >= PAGE or size > PAGE_BYTES:
                reached = page[-1].version
                break
            page.append(change)
            size += change.size
        whole = after == version and len(page) == reached - after
        return Changes(tuple(page), reached, None if whole else after)

    def _known_after(self, version: int) -> Iterator[Change]:
        """The tail, and from before it what is still in the topic."""
        tail = self._history.tail(self._key)
        before_tail = self.version - len(tail)
        if version < before_tail:
            broadcasts = (each for each in self._broadcasts if each.version > version)
            surviving: Iterator[Change] = heapq.merge(
                self.entries_after(version), broadcasts, key=attrgetter("version")
            )
            yield from itertools.takewhile(lambda each: each.version <= before_tail, surviving)
        yield from tail.last(self.version - max(version, before_tail))
