"""An actor's queue: bounded, first in first out, with a lane for urgent mail."""

from collections import OrderedDict, deque
from typing import Any

from .request import Reply

Letter = tuple[Any, Reply[Any] | None]
"""A message, and where its answer goes if it was asked."""


class Mailbox:
    """Senders that find it full line up, and each freed place goes to the first in line."""

    __slots__ = ("blocked", "capacity", "letters", "urgent")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.letters: deque[Letter] = deque()
        self.urgent: list[Letter] = []
        # Made on first use, because most mailboxes never fill and idle actors should be small.
        self.blocked: OrderedDict[Reply[Any], Letter] | None = None

    def __len__(self) -> int:
        return len(self.letters) + len(self.urgent)

    def is_full(self) -> bool:
        return len(self.letters) >= self.capacity

    def line_up(self, sender: Reply[Any], letter: Letter) -> None:
        if self.blocked is None:
            self.blocked = OrderedDict()
        self.blocked[sender] = letter

    def take(self) -> Letter | None:
        if self.urgent:
            return self.urgent.pop(0)
        if not self.letters:
            return None
        letter = self.letters.popleft()
        if self.blocked:
            self._admit_first_in_line(self.blocked)
        return letter

    def withdraw(self, sender: Reply[Any]) -> None:
        if self.blocked and self.blocked.pop(sender, None):
            return
        for lane in (self.urgent, self.letters):
            for index, (_, reply) in enumerate(lane):
                if reply is sender:
                    del lane[index]
                    if self.blocked:
                        self._admit_first_in_line(self.blocked)
                    return

    def take_blocked(self) -> list[Letter]:
        """Empty the line. Each message comes with the sender that waits on it."""
        blocked, self.blocked = self.blocked or OrderedDict(), None
        return [(message, sender) for sender, (message, _) in blocked.items()]

    def _admit_first_in_line(self, blocked: OrderedDict[Reply[Any], Letter]) -> None:
        if not self.is_full():
            sender, letter = blocked.popitem(last=False)
            self.letters.append(letter)
            if letter[1] is None:  # A `tell` is done now; an `ask` waits on for its answer.
                sender.resolve(None)
