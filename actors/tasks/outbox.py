"""A gate that holds back a task's events too, each until the write that holds its change."""

from ..events import Event
from ..storage.gate import Gate
from .feed import Feed


class Outbox(Gate):
    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.private = False
        """Nobody has been told of the task, so nothing needs writing yet."""
        self._feed = feed
        self._unwritten_from = 0

    @property
    def wants_write(self) -> bool:
        return self.changed and self.in_flight is None and not self.private

    def announce(self, event: Event, size: int = 0) -> None:
        """An event that may run ahead of the disk, though not of the events before it."""
        feed = self._feed
        feed.add(event, size)
        if self.in_flight is None and not self.changed:
            feed.release(feed.count)

    def note_change(self) -> None:
        """What is announced from here on waits for a write."""
        if not self.changed:
            self.changed, self._unwritten_from = True, self._feed.count

    def written(self) -> None:
        self._feed.release(self._unwritten_from if self.changed else self._feed.count)
        super().written()
