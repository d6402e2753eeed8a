"""Those who wait on a task: senders, cancellers and followers. Each hears only what is stored."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from ..errors import TaskNotCancelable
from ..events import Task
from ..kernel import Refused, Reply
from ..lifecycle import PAUSED, TERMINAL
from .feed import Page
from .ledger import Ledger
from .messages import Follow, Outcome


class Audience:
    __slots__ = ("_ledger", "cancellers", "followers", "senders")

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.senders: list[Reply[Task]] = []
        self.cancellers: list[Reply[Task]] = []
        self.followers: set[object] | None = None
        """None if it has never had one."""

    def add_follower(self, follower: object | None) -> None:
        if follower is not None:
            self.followers = self.followers or set()
            self.followers.add(follower)

    def remove_follower(self, follower: object) -> None:
        if self.followers:
            self.followers.discard(follower)

    def follow(self, request: Follow, reply: Reply[Page], *, halted: bool) -> None:
        self.add_follower(request.follower)
        ledger, feed, cursor = self._ledger, self._ledger.feed, request.cursor
        if cursor is None or not feed.holds(cursor):
            return ledger.outbox.answer(reply, feed.snapshot_page(ledger.snapshot()))
        if cursor == feed.end:
            if ledger.state in TERMINAL or (ledger.state in PAUSED and not request.through_pause):
                return reply.resolve(feed.empty_page(cursor, final=True))
            if halted:
                return reply.resolve(feed.parting_page(ledger.record.status))
        if request.wait:
            feed.answer(reply, cursor.number)
        else:
            reply.resolve(feed.empty_page(cursor, final=False))

    def answer_senders(self, outcome: Outcome) -> None:
        outbox = self._ledger.outbox
        while self.senders:
            reply, task = self.senders.pop(), self._ledger.snapshot()
            if len(task.history) > 1:  # Once a caller knows of a task, it stays one.
                outbox.answer(reply, task)
            elif outcome.refusal is not None:
                self.refuse(reply, outcome.refusal)
            else:
                outbox.answer(
                    reply, replace(task, direct=outcome.direct) if outcome.direct else task
                )

    def answer_cancellers(self, *, done: bool) -> None:
        ledger = self._ledger
        while self.cancellers:
            if done:
                ledger.outbox.answer(self.cancellers.pop(), ledger.snapshot())
            else:
                refusal = TaskNotCancelable(f"Task {ledger.record.id} is already {ledger.state}.")
                self.refuse(self.cancellers.pop(), refusal)

    def refuse(self, reply: Reply[Any], refusal: Refused) -> None:
        self._ledger.outbox.once_stored(partial(reply.fail, refusal))  # It tells of a state too.

    def dismiss(self) -> None:
        """Answer senders and end streams with the task as it stands."""
        ledger = self._ledger
        self.answer_senders(Outcome(ledger.state))
        ledger.outbox.once_stored(partial(ledger.feed.dismiss, ledger.record.status))
