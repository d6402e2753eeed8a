"""Holds back what a task wants to say until the store has what it speaks of.

A task has at most one write in flight. Changes made meanwhile share the next one. Events and
replies leave in the order they arose, each after the write that holds its change.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ..events import Event
from ..kernel import Reply
from ..storage.records import Write
from .feed import Feed

R = TypeVar("R")


class Outbox:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self.private = False
        """Nobody has been told of the task, so nothing needs writing yet."""
        self.in_flight: Write | None = None
        self._unwritten_from: int | None = None
        self._after_this_write: list[Callable[[], None]] = []
        self._after_next_write: list[Callable[[], None]] = []

    @property
    def is_empty(self) -> bool:
        return self.in_flight is None and self._unwritten_from is None

    def announce(self, event: Event, size: int = 0) -> None:
        """An event that may run ahead of the disk, though not of the events before it."""
        feed = self._feed
        feed.add(event, size)
        if self.in_flight is None and self._unwritten_from is None:
            feed.release(feed.count)

    def note_change(self) -> None:
        """What is announced from here on waits for a write."""
        if self._unwritten_from is None:
            self._unwritten_from = self._feed.count

    @property
    def wants_write(self) -> bool:
        return self._unwritten_from is not None and self.in_flight is None and not self.private

    def writing(self, write: Write) -> None:
        """Every change so far is in this write."""
        self.in_flight, self._unwritten_from = write, None
        self._after_this_write, self._after_next_write = self._after_next_write, []

    def once_stored(self, action: Callable[[], None]) -> None:
        if self._unwritten_from is not None:
            self._after_next_write.append(action)
        elif self.in_flight is not None:
            self._after_this_write.append(action)
        else:
            action()

    def answer(self, reply: Reply[R], value: R) -> None:
        self.once_stored(partial(reply.resolve, value))

    def written(self) -> None:
        self.in_flight = None
        unwritten = self._unwritten_from
        self._feed.release(self._feed.count if unwritten is None else unwritten)
        actions, self._after_this_write = self._after_this_write, []
        for action in actions:
            action()
