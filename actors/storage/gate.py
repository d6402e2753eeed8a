"""Holds back what an actor wants to say until the store has what it speaks of.

An actor has at most one write in flight, and changes made meanwhile share the next. Actions run in
the order they arose, each after the write that holds the changes before it.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ..kernel import Reply

R = TypeVar("R")


class NotStored(Exception):
    """Crashes an actor, so that it starts again from what the store really has."""


class Gate:
    def __init__(self) -> None:
        self.in_flight: object | None = None
        self.changed = False
        """There are changes that no write holds yet."""
        self._after_this_write: list[Callable[[], None]] = []
        self._after_next_write: list[Callable[[], None]] = []

    @property
    def is_empty(self) -> bool:
        return self.in_flight is None and not self.changed

    def once_stored(self, action: Callable[[], None]) -> None:
        if self.changed:
            self._after_next_write.append(action)
        elif self.in_flight is not None:
            self._after_this_write.append(action)
        else:
            action()

    def answer(self, reply: Reply[R], value: R) -> None:
        self.once_stored(partial(reply.resolve, value))

    def writing(self, write: object) -> None:
        """Every change so far is in this write."""
        self.in_flight, self.changed = write, False
        self._after_this_write, self._after_next_write = self._after_next_write, []

    def written(self) -> None:
        self.in_flight = None
        actions, self._after_this_write = self._after_this_write, []
        for action in actions:
            action()
