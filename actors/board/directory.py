"""What one caller's topics add up to. Topic actors share it, and change it without awaiting.

A write counts against the limits from when it is accepted, but is listed only once it is stored.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field

from sortedcontainers import SortedDict

from ..storage.board_records import NO_TOPIC, StoredBoards, TopicKey, TopicRecord
from .results import TopicInfo, Topics
from .rules import BoardFull, BoardLimits

_MAKE_ROOM = "Delete something, or wait for entries to expire."


@dataclass(slots=True)
class _Totals:
    topics: dict[str, TopicRecord] = field(default_factory=dict)
    keys: int = 0
    bytes: int = 0


class Directory:
    """A workspace or a topic is in it only while it holds something."""

    def __init__(self, caller: str, stored: StoredBoards, limits: BoardLimits) -> None:
        self._caller = caller
        self._limits = limits
        self._counted: dict[str, _Totals] = {}
        self._stored: dict[str, SortedDict[str, TopicRecord]] = {}
        for key, record in stored.items():
            self.count(key, record)
            self.stored(key, record)

    def count(self, key: TopicKey, record: TopicRecord) -> None:
        totals = self._counted[key.workspace] = self._totals(key.workspace)
        before = totals.topics.pop(key.topic, NO_TOPIC)
        totals.keys += record.keys - before.keys
        totals.bytes += record.bytes - before.bytes
        if not record.is_empty:
            totals.topics[key.topic] = record
        elif not totals.topics:
            del self._counted[key.workspace]

    def stored(self, key: TopicKey, record: TopicRecord) -> None:
        topics = self._stored[key.workspace] = self._listed(key.workspace)
        if record.is_empty:
            topics.pop(key.topic, None)
        else:
            topics[key.topic] = record
        if not topics:
            del self._stored[key.workspace]

    def revert(self, key: TopicKey) -> None:
        """Count only what is known to be stored."""
        self.count(key, self._listed(key.workspace).get(key.topic, NO_TOPIC))

    def check_room(self, key: TopicKey, more_keys: int, more_bytes: int) -> None:
        limits, totals = self._limits, self._totals(key.workspace)
        if not totals.topics and len(self._counted) >= limits.max_workspaces:
            raise _full(f"{limits.max_workspaces} workspaces are in use", "max_workspaces")
        if key.topic not in totals.topics and len(totals.topics) >= limits.max_topics:
            raise _full(f"The board has {limits.max_topics} topics", "max_topics")
        if more_keys > 0 and totals.keys + more_keys > limits.max_keys:
            raise _full(f"The board has {limits.max_keys} keys", "max_keys")
        if more_bytes > 0 and totals.bytes + more_bytes > limits.max_bytes:
            raise _full(f"The board would pass {limits.max_bytes} bytes", "max_bytes")

    def due(self, workspace: str, now: float) -> set[TopicKey]:
        """The board's topics that hold an entry which has expired."""
        both = self._totals(workspace).topics.items(), self._listed(workspace).items()
        return {
            TopicKey(self._caller, workspace, topic)
            for topic, record in itertools.chain(*both)
            if record.next_expiry is not None and record.next_expiry <= now
        }

    def in_the_way_of(self, workspace: str, now: float) -> Collection[TopicKey]:
        """The due topics whose expiry could make room for a write. A new board needs a place."""
        boards = [workspace] if workspace in self._counted else self._counted
        return [key for board in boards for key in self.due(board, now)]

    def page(self, workspace: str, after: str | None, limit: int) -> Topics:
        topics = self._listed(workspace)
        names = list(itertools.islice(topics.irange(after, inclusive=(False, True)), limit + 1))
        page = [_info(name, topics[name]) for name in names[:limit]]
        return Topics(topics=page, total=len(topics), truncated=len(names) > limit)

    def _totals(self, workspace: str) -> _Totals:
        return self._counted.get(workspace) or _Totals()

    def _listed(self, workspace: str) -> "SortedDict[str, TopicRecord]":
        return self._stored.get(workspace) or SortedDict()


def _info(topic: str, record: TopicRecord) -> TopicInfo:
    return TopicInfo(
        topic=topic, keys=record.keys, broadcasts=record.broadcasts, bytes=record.bytes
    )


def _full(problem: str, setting: str) -> BoardFull:
    return BoardFull(f"{problem}, which is the limit (board.{setting}). {_MAKE_ROOM}")
