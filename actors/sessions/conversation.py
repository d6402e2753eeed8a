"""A session's log, and what derives from it."""

from typing import Any, Protocol, TypeVar

import msgspec

from ..content import Message, check_depth, size_of
from ..lifecycle import TaskState
from ..storage.records import Answered, Asked, LogEntry, StoredSession

MAX_STATE_BYTES = 1024 * 1024

FORGOTTEN = (TaskState.FAILED, TaskState.REJECTED)


class View(Protocol):
    """Something that is built up from a log, entry by entry."""

    def apply(self, entry: LogEntry, /) -> None: ...


V = TypeVar("V", bound=View)


class Conversation:
    def __init__(self, stored: StoredSession) -> None:
        self.options = stored.options
        self.history: list[Message] = []
        """Without failed and rejected turns, lest one bad message fail every turn after it."""
        self.bytes = 0
        """Of what callers have sent."""
        self._log = list(stored.log)
        self._saved = len(self._log)
        self._unanswered: list[Asked] = []
        self._views: dict[type[Any], Any] = {}
        self._saved_state = stored.state or b"{}"
        self._state: dict[str, Any] | None = None
        for entry in self._log:
            self._extend_history(entry)

    def append(self, entry: LogEntry) -> None:
        self._log.append(entry)
        self._extend_history(entry)
        for view in self._views.values():
            view.apply(entry)

    def view(self, kind: type[V]) -> V:
        if kind not in self._views:
            view = kind()
            for entry in self._log:
                view.apply(entry)
            self._views[kind] = view
        return self._views[kind]  # type: ignore[no-any-return]

    def unanswered(self, task_id: str) -> list[Message]:
        """The messages of a turn that has begun and not ended."""
        return [asked.message for asked in self._unanswered if asked.task_id == task_id]

    def _extend_history(self, entry: LogEntry) -> None:
        if type(entry) is Asked:
            if self._unanswered and self._unanswered[0].task_id != entry.task_id:
                self._unanswered.clear()  # That turn was lost in a crash.
            self._unanswered.append(entry)
            self.bytes += size_of(entry.message.parts)
        elif type(entry) is Answered:
            if entry.state not in FORGOTTEN:
                self.history += self.unanswered(entry.task_id)
                if entry.message is not None:
                    self.history.append(entry.message)
            self._unanswered.clear()

    def take_unsaved(self) -> list[LogEntry]:
        unsaved, self._saved = self._log[self._saved :], len(self._log)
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
