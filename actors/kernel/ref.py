"""The address of an actor."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

import trio
from trio.lowlevel import current_task, enable_ki_protection

from .dispatcher import BATCH
from .request import Asks, Reply
from .waiting import check_for_cycle, wait_for

if TYPE_CHECKING:
    from .cell import Cell

M_contra = TypeVar("M_contra", contravariant=True)
R = TypeVar("R")


class Ref(Generic[M_contra]):
    """Sends messages to one actor, and stays valid across its restarts.

    Messages from one sender are handled in the order sent. `urgent` ones go ahead of the rest
    and pass a full mailbox; they have a lane of the same capacity, and raise `MailboxFull` past
    that. Every way to send raises `ActorStopped` once the actor is stopping.
    """

    __slots__ = ("_target",)

    def __init__(self, cell: "Cell") -> None:
        self._target = cell

    def _cell(self) -> "Cell":
        return self._target

    @property
    def path(self) -> str:
        return self._target.path

    def _identity(self) -> object:
        return self._target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<Ref {self.path}>"

    @enable_ki_protection
    def tell_nowait(self, message: M_contra, *, urgent: bool = False) -> None:
        """Queue a message, or raise `MailboxFull`."""
        cell = self._cell()
        if not cell.offer(message, None, urgent):
            raise cell.full(message)

    @enable_ki_protection
    async def tell(self, message: M_contra, *, urgent: bool = False) -> None:
        """Queue a message, waiting while the mailbox is full. If cancelled, it was not queued."""
        await trio.lowlevel.checkpoint_if_cancelled()
        cell = self._cell()
        if not cell.offer(message, None, urgent):
            sender: Reply[None] = Reply(cell, message, current_task())
            handler = check_for_cycle(sender)
            cell.mailbox.line_up(sender, (message, None))
            return await wait_for(sender, handler)
        # Yielding on every send would cost ten times the send itself.
        dispatcher = cell.dispatcher
        dispatcher.sends_until_yield -= 1
        if not dispatcher.sends_until_yield:
            dispatcher.sends_until_yield = BATCH
            await trio.lowlevel.cancel_shielded_checkpoint()

    @enable_ki_protection
    async def ask(self, message: Asks[M_contra, R], *, urgent: bool = False) -> R:
        """Send a request and wait for its answer. Bound the wait with a cancel scope.

        If cancelled before the actor begins on it, the request is withdrawn. Raises what the actor
        refused it with, or `ActorCrashed`, `ActorStopped` or `AskCycle`.
        """
        cell = self._cell()
        reply: Reply[R] = Reply(cell, message, current_task())
        handler = check_for_cycle(reply)
        if not cell.offer(message, reply, urgent):
            cell.mailbox.line_up(reply, (message, reply))
        return await wait_for(reply, handler)

    async def ask_nowait(self, message: Asks[M_contra, R]) -> R:
        """Like `ask`, but raises `MailboxFull` rather than wait for room."""
        cell = self._cell()
        if cell.mailbox.is_full() and not cell.closed:
            raise cell.full(message)
        return await self.ask(message)

    @enable_ki_protection
    def stop_nowait(self) -> None:
        """Have the actor refuse new mail, handle what is queued, and stop."""
        self._cell().stop_nowait()

    @enable_ki_protection
    async def stop(self) -> None:
        """`stop_nowait`, and wait until the actor has stopped. A cancel ends only the wait."""
        cell = self._cell()
        stopped: Reply[Any] = Reply(cell, "stop", current_task())
        handler = check_for_cycle(stopped)
        cell.stop_nowait()
        if cell.phase == "stopped":
            return await trio.lowlevel.checkpoint()
        cell.watchers[stopped] = stopped.resolve
        await wait_for(stopped, handler)
