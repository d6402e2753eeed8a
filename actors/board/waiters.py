"""Those who wait on one topic. They hear nothing before it is stored, and are woken in batches.

A change costs nothing for the waiters that it does not concern. Many get the same answer, so an
answer holds only frozen records, from which each asker makes a result of its own.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import trio

from ..kernel import Reply
from ..storage.board_records import EntryRecord
from ..storage.gate import Gate
from . import operations as ops
from .contents import Changes, Heard
from .rules import BATCH

Found = Sequence[EntryRecord]
_Answers = list[tuple[Reply[Any], object]]


@dataclass(eq=False, slots=True)
class KeyWaiter:
    """A value counts from when it is published, even if it is gone before the others come."""

    reply: Reply[Found | None]
    keys: Sequence[str]
    after_version: int
    needed: int
    found: dict[str, EntryRecord]

    @classmethod
    def of(
        cls, reply: Reply[Found | None], operation: ops.Await, entries: Mapping[str, EntryRecord]
    ) -> "KeyWaiter":
        keys = tuple(dict.fromkeys(operation.wanted))
        needed = 1 if operation.mode == "any" else len(keys)
        waiter = cls(reply, keys, operation.after_version, needed, {})
        for key in keys:
            if key in entries:
                waiter.consider(entries[key])
        return waiter

    def consider(self, entry: EntryRecord) -> None:
        if entry.version > self.after_version:
            self.found[entry.key] = entry

    @property
    def answer(self) -> Found | None:
        return tuple(self.found.values()) if len(self.found) >= self.needed else None


class Waiters:
    def __init__(
        self, gate: Gate, start_job: Callable[[Callable[[], Awaitable[None]]], object]
    ) -> None:
        self._gate = gate
        self._start_job = start_job
        self._by_key: dict[str, dict[KeyWaiter, None]] = {}
        self._to_wake: deque[tuple[Reply[Any], object]] = deque()
        self.listeners: dict[Reply[Heard | None], None] = {}
        """They have all heard the last broadcast."""
        self.followers: dict[Reply[Changes | None], None] = {}
        """They have all seen the last change."""

    def add(self, waiter: KeyWaiter) -> None:
        for key in waiter.keys:
            self._by_key.setdefault(key, {})[waiter] = None
        waiter.reply.on_withdrawn = partial(self._forget, waiter)

    def join(self, crowd: dict[Reply[Any], None], reply: Reply[Any]) -> None:
        crowd[reply] = None
        reply.on_withdrawn = partial(crowd.pop, reply, None)

    def tell(self, crowd: dict[Reply[Any], None], answer: Heard | Changes | None) -> None:
        self._wake([(reply, answer) for reply in crowd])
        crowd.clear()

    async def offer(self, entry: EntryRecord) -> None:
        satisfied: _Answers = []
        for count, waiter in enumerate(list(self._by_key.get(entry.key, ())), 1):
            waiter.consider(entry)
            if (answer := waiter.answer) is not None:
                self._forget(waiter)
                satisfied.append((waiter.reply, answer))
            if not count % BATCH:
                await trio.lowlevel.checkpoint()
        self._wake(satisfied)

    def dismiss(self) -> None:
        """Answer everyone with None."""
        replies = {waiter.reply for waiters in self._by_key.values() for waiter in waiters}
        self._by_key.clear()
        self._wake([(reply, None) for reply in replies])
        self.tell(self.listeners, None)
        self.tell(self.followers, None)

    def _forget(self, waiter: KeyWaiter) -> None:
        waiter.reply.on_withdrawn = None
        for key in waiter.keys:
            if (waiters := self._by_key.get(key)) is not None:
                waiters.pop(waiter, None)
                if not waiters:
                    del self._by_key[key]

    def _wake(self, answers: _Answers) -> None:
        if answers:
            self._gate.once_stored(partial(self._line_up, answers))

    def _line_up(self, answers: _Answers) -> None:
        draining = bool(self._to_wake)
        self._to_wake += answers
        if not draining and self._wake_a_batch():
            self._start_job(self._drain)

    def _wake_a_batch(self) -> bool:
        """Whether more are left."""
        for _ in range(min(BATCH, len(self._to_wake))):
            reply, answer = self._to_wake.popleft()
            reply.on_withdrawn = None  # It may refer to the reply, which would then be garbage.
            reply.resolve(answer)
        return bool(self._to_wake)

    async def _drain(self) -> None:
        while self._wake_a_batch():
            await trio.lowlevel.checkpoint()
