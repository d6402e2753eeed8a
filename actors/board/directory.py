"""What one caller's topics add up to. Topic actors share it, and change it without awaiting."""

from dataclasses import dataclass, field
from typing import Any

from sortedcontainers import SortedDict

from ..storage.board_records import StoredBoards, TopicKey, TopicRecord
from .rules import BoardFull, BoardLimits

_NOTHING = TopicRecord(0, 0)
_MAKE_ROOM = "Delete something, or wait for entries to expire."


@dataclass(slots=True)
class Totals:
    """Of one board."""

    topics: Any = field(default_factory=SortedDict)
    keys: int = 0
    bytes: int = 0


class Directory:
    def __init__(self, stored: StoredBoards, limits: BoardLimits) -> None:
        self.floor = stored.floor
        self._limits = limits
        self._boards: dict[str, Totals] = {}
        for key, record in stored.topics.items():
            self.update(key, record)

    def totals(self, workspace: str) -> Totals:
        return self._boards.get(workspace) or Totals()

    def due(self, workspace: str | None, now: float) -> list[tuple[str, str]]:
        """The workspace and name of each topic that counts an entry which has expired."""
        return [
            (name, topic)
            for name in (list(self._boards) if workspace is None else [workspace])
            for topic, record in self.totals(name).topics.items()
            if record.next_expiry is not None and record.next_expiry <= now
        ]

    def check_room(self, key: TopicKey, more_keys: int, more_bytes: int) -> None:
        limits, totals = self._limits, self.totals(key.workspace)
        if not totals.topics and len(self._boards) >= limits.max_workspaces:
            raise _full(f"{limits.max_workspaces} workspaces are in use", "max_workspaces")
        if key.topic not in totals.topics and len(totals.topics) >= limits.max_topics:
            raise _full(f"The board has {limits.max_topics} topics", "max_topics")
        if more_keys > 0 and totals.keys + more_keys > limits.max_keys:
            raise _full(f"The board has {limits.max_keys} keys", "max_keys")
        if more_bytes > 0 and totals.bytes + more_bytes > limits.max_bytes:
            raise _full(f"The board would pass {limits.max_bytes} bytes", "max_bytes")

    def update(self, key: TopicKey, record: TopicRecord) -> None:
        totals = self._boards[key.workspace] = self.totals(key.workspace)
        before = totals.topics.get(key.topic, _NOTHING)
        totals.keys += record.keys - before.keys
        totals.bytes += record.bytes - before.bytes
        if not record.is_empty:
            totals.topics[key.topic] = record
            return
        self.floor = max(self.floor, record.version)
        totals.topics.pop(key.topic, None)
        if not totals.topics:
            del self._boards[key.workspace]


def _full(problem: str, setting: str) -> BoardFull:
    return BoardFull(f"{problem}, which is the limit (board.{setting}). {_MAKE_ROOM}")
