"""The latest changes of topics, kept so that a watch which was away can catch up."""

import itertools
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator

from .board_records import Change, TopicKey

TAIL_BYTES = 4 * 1024 * 1024
"""For one topic."""
HISTORY_BYTES = 64 * 1024 * 1024
"""For all of them."""
CHANGE_BYTES = 200
"""What a change costs beyond its own size."""


class Tail:
    """One topic's latest changes, with none missing between them."""

    __slots__ = ("_changes", "bytes")

    def __init__(self) -> None:
        self._changes: deque[Change] = deque()
        self.bytes = 0

    def __len__(self) -> int:
        return len(self._changes)

    def __iter__(self) -> Iterator[Change]:
        return iter(self._changes)

    def append(self, change: Change) -> None:
        changes = self._changes
        if changes and changes[-1].version != change.version - 1:
            changes.clear()
            self.bytes = 0
        changes.append(change)
        self.bytes += change.size + CHANGE_BYTES
        while self.bytes > TAIL_BYTES:
            self.bytes -= changes.popleft().size + CHANGE_BYTES

    def last(self, count: int) -> Iterable[Change]:
        """Oldest first."""
        skipped = len(self._changes) - count
        if count < skipped:  # A deque is quick to walk only from its ends.
            return reversed(list(itertools.islice(reversed(self._changes), count)))
        return itertools.islice(self._changes, skipped, None)


class History:
    """The tails of many topics. Past the limit, the one that has been quiet for longest goes."""

    def __init__(self) -> None:
        self._tails: OrderedDict[TopicKey, Tail] = OrderedDict()
        self._bytes = 0

    def tail(self, key: TopicKey) -> Tail:
        return self._tails.get(key) or Tail()

    def extend(self, key: TopicKey, changes: Iterable[Change]) -> None:
        tail = self.forget(key)
        for change in changes:
            tail.append(change)
        if tail:
            self._tails[key] = tail
            self._bytes += tail.bytes
        while self._bytes > HISTORY_BYTES:
            self.forget(next(iter(self._tails)))

    def forget(self, key: TopicKey) -> Tail:
        tail = self._tails.pop(key, None) or Tail()
        self._bytes -= tail.bytes
        return tail
