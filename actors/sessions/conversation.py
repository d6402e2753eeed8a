"""A session's log, and what derives from it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from ..content import Message, check_depth
from ..lifecycle import TaskState
from ..storage.records import Answered, Asked, LogEntry, StoredSession

MAX_STATE_BYTES = 1024 * 1024

_FORGOTTEN = (TaskState.FAILED, TaskState.REJECTED)


class Conversation:
    def __init__(self, stored: StoredSession) -> None:
        self.history: list[Message] = []
        """Without failed and rejected turns, lest one bad message fail every turn after it."""
        self._asked: list[Asked] = []
        self._unsaved: list[LogEntry] = []
        self._saved_state = stored.state or b"{}"
        self._state: dict[str, Any] | None = None
        self._derive(stored.log)

    def append(self, *entries: LogEntry) -> None:
        self._unsaved += entries
        self._derive(entries)

    def _derive(self, entries: Iterable[LogEntry]) -> None:
        for entry in entries:
            if isinstance(entry, Asked):
                self._asked.append(entry)
            elif isinstance(entry, Answered):
                if entry.state not in _FORGOTTEN:
                    self.history += [a.message for a in self._asked if a.task_id == entry.task_id]
                    if entry.message is not None:
                        self.history.append(entry.message)
                self._asked.clear()

    def take_unsaved(self) -> list[LogEntry]:
        unsaved, self._unsaved = self._unsaved, []
        return unsaved

    @property
    def state(self) -> dict[str, Any]:
        if self._state is None:
            self._state = msgspec.json.decode(self._saved_state)
        return self._state

    def take_changed_state(self) -> bytes | None:
        """Raises if the state cannot be stored, and then it is as it was last stored."""
        # Dropped either way: the next turn sees what it would see after a restart.
        state, self._state = self._state, None
        if state is None or (encoded := msgspec.json.encode(state)) == self._saved_state:
            return None
        if len(encoded) > MAX_STATE_BYTES:
            raise ValueError(f"it has {len(encoded)} bytes, and the limit is {MAX_STATE_BYTES}")
        check_depth(msgspec.json.decode(encoded), "state")
        self._saved_state = encoded
        return encoded
