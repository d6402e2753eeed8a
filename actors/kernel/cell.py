"""A cell is what outlasts an actor's instances: its address, mailbox and restart history.

    starting → running → restarting → starting …      a crash
                       → retiring → stopped           or → starting, if mail overtook it
                       → stopping → stopped

Only the live phases, "starting" and "running", take mail out of the mailbox. The slow steps between
phases are in `supervision.py` and `ending.py`; whatever is not `async` happens in one instant.
"""

import logging
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Literal

import trio
from msgspec import Struct

from . import ending
from .actor import Actor
from .dispatcher import BATCH, Worker
from .errands import Job
from .errors import ActorCrashed, ActorStopped, MailboxFull, Refused
from .mailbox import Letter, Mailbox
from .policy import Restart, Strategy
from .ref import Ref
from .request import Reply
from .statistics import ActorStatistics
from .timers import Timer

if TYPE_CHECKING:
    from .supervision import Supervisor

log = logging.getLogger(__name__)

Phase = Literal["starting", "running", "restarting", "retiring", "stopping", "stopped"]


class Recipe(Struct, frozen=True):
    factory: Callable[..., Actor[Any]]
    args: tuple[Any, ...]
    restart: Restart
    capacity: int

    def __post_init__(self) -> None:
        if self.capacity < 1:
            raise ValueError(f"a mailbox needs a capacity of 1 or more, not {self.capacity}")


class Cell:
    def __init__(self, supervisor: "Supervisor", name: Hashable, recipe: Recipe) -> None:
        self.supervisor = supervisor
        self.dispatcher = supervisor.host.dispatcher
        self.name = name
        self.recipe = recipe
        self.mailbox = Mailbox(recipe.capacity)
        self.phase: Phase = "starting"
        self.closed = False
        self.scheduled = False
        self.winding_down = False
        self.actor: Actor[Any] | None = None
        self.worker: Worker | None = None
        self.handling: Letter | None = None
        self.waiting_for: dict[Reply[Any], None] = {}
        self.starts_after: Cell | None = None
        """The elder sibling that a joint restart brings back first."""
        self.work: dict[Job | Timer | Reply[Any], None] = {}
        """Jobs, one-shot timers and deferred replies: what keeps an actor from being idle."""
        self.ties: dict[Timer | Ref[Any], Callable[[], object]] = {}
        """Repeating timers and watches, each with the way to end it."""
        self.watchers: dict[object, Callable[[BaseException | None], object]] = {}
        self.children: Supervisor | None = None
        self.spawner: Reply[None] | None = None
        self.restarts = 0
        self.recent_restarts: tuple[float, ...] = ()
        self.cause: BaseException | None = None
        """The crash that ended the last instance, until there is a new one."""
        self.last_error: str | None = None
        self._progress: trio.Event | None = None

    @property
    def path(self) -> str:
        return self.supervisor.path_of(self.name)

    @property
    def ref(self) -> Ref[Any]:
        return self.supervisor.ref_to(self)

    def is_live(self) -> bool:
        return self.phase in ("running", "starting")

    # Mail coming in.

    def full(self, message: object) -> MailboxFull:
        return MailboxFull(self.path, message, self.mailbox.capacity)

    def offer(self, message: object, reply: Reply[Any] | None, urgent: bool) -> bool:
        """Queue a message if there is room."""
        if self.closed:
            raise ActorStopped(self.path, message, self.cause, retry_safe=True)
        mailbox = self.mailbox
        lane = mailbox.urgent if urgent else mailbox.letters
        if len(lane) >= mailbox.capacity:
            if urgent:
                raise self.full(message)
            return False
        lane.append((message, reply))
        if not self.scheduled:
            self.schedule()
        return True

    def post(self, message: object) -> None:
        """Queue a timer's or a watch's message. Their number is bounded at the source."""
        if not self.closed:
            self.mailbox.letters.append((message, None))
            self.schedule()

    def withdraw(self, reply: Reply[Any]) -> None:
        if not reply._deferred:
            self.mailbox.withdraw(reply)
            self.watchers.pop(reply, None)
            return
        try:
            if reply.on_withdrawn is not None:
                reply.on_withdrawn()
        except Exception as error:  # This runs inside trio's scheduler, which it would bring down.
            self.crash(error)
        self.forget(reply)

    # Handling it.

    def schedule(self) -> None:
        if not self.scheduled and self.phase in ("running", "starting"):
            self.scheduled = True
            self.dispatcher.schedule(self)

    async def run(self, worker: Worker) -> int:
        """Handle one batch of mail, and return how much of the worker's turn that used."""
        self.worker, worker.cell = worker, self
        take, used = self.mailbox.take, 1
        try:
            if self.phase == "starting":
                await self._start()
            while self.phase == "running" and used < BATCH and (letter := take()) is not None:
                used += 1
                message, reply = self.handling = letter
                try:
                    result = await self.actor.receive(message)  # type: ignore[union-attr]
                except Refused as refusal:
                    self.fail(letter, refusal)
                else:
                    if reply is not None and not reply._deferred:
                        reply.resolve(result)
                self.handling = None
        except Exception as error:
            self.crash(error)
        return used

    async def _start(self) -> None:
        actor = self.recipe.factory(*self.recipe.args)
        actor._kernel_cell = self
        self.actor = actor
        await actor.on_start()
        if self.phase == "starting":
            self.phase = "running"
            if self.spawner is not None:
                self.spawner.resolve(None)
                self.spawner = None
            if self._progress is not None:
                self.note_progress()  # Younger siblings must not wait for the first batch too.

    def revive(self) -> None:
        self.phase, self.cause = "starting", None
        self.schedule()

    def release(self) -> None:
        """The worker has left."""
        self.worker = None
        self.scheduled = False
        if self.mailbox.letters or self.mailbox.urgent or self.phase == "starting":
            self.schedule()
        self.note_progress()

    def fail(self, letter: Letter, error: BaseException) -> None:
        """Account for a message that will not be handled: tell its sender, or else the system."""
        message, reply = letter
        if reply is None or (reply._asker is None and not reply._deferred):
            self.supervisor.host.record_dead_letter(self.path, message, str(error))
        else:
            reply.fail(error)

    def crash(self, error: BaseException) -> None:
        if not isinstance(error, Exception):  # Ctrl-C or `sys.exit` is meant for the program.
            self.supervisor.host.give_up(error)
            self.stop_nowait(drain=False)
        elif self.spawner is not None and self.cause is None:
            self.stop_nowait(drain=False)
            self.cause = error
            if not self.spawner.awaited:  # Or else `spawn` raises it.
                log.error("actor failed to start", exc_info=error, extra={"actor": self.path})
        else:
            log.error("actor crashed", exc_info=error, extra={"actor": self.path})
            if self.is_live():
                self.interrupt("restarting", error)
                self.supervisor.child_crashed(self, error)

    def interrupt(self, phase: Phase, error: BaseException | None) -> None:
        """Take no more mail, and cancel whatever this instance is doing."""
        self.phase, self.cause = phase, error
        if error is not None:
            self.last_error = repr(error)  # The error itself would keep the instance in memory.
        if error is not None and self.actor is not None:
            try:
                self.actor.on_crash(error)
            except Exception:
                log.exception("on_crash failed", extra={"actor": self.path})
        if self.worker is not None:
            self.worker.cancel()
        self.cancel_work()
        self.note_progress()

    def cancel_work(self) -> None:
        for item in list(self.work):
            if not isinstance(item, Reply):
                item.cancel()
        while self.ties:
            self.ties.popitem()[1]()

    def forget(self, work: Job | Timer | Reply[Any]) -> None:
        self.work.pop(work, None)
        self.note_progress()

    def begun(self) -> list[Letter]:
        """The messages that the last instance began on, and has not answered."""
        letters: list[Letter] = [(r._message, r) for r in self.work if isinstance(r, Reply)]
        return [*letters, self.handling] if self.handling else letters

    def fail_begun(self, letters: list[Letter]) -> None:
        for letter in letters:
            if letter is self.handling:
                self.handling = None
            if self.cause is None:
                self.fail(letter, ActorStopped(self.path, letter[0], None, retry_safe=False))
            else:
                self.fail(letter, ActorCrashed(self.path, letter[0], self.cause))

    def supervise(self, strategy: Strategy, factory: object) -> "Supervisor":
        if not self.is_live():  # Nobody would be left to stop the child.
            raise ActorStopped(self.path, factory, self.cause, retry_safe=True)
        if self.children is None:
            self.children = self.supervisor.for_children_of(self, strategy)
        return self.children

    # Being waited on, and ending.

    def is_idle(self) -> bool:
        return (
            self.phase == "running"
            and not (self.scheduled or self.work or self.closed)
            and not (self.children and self.children.members)
        )

    def note_progress(self) -> None:
        if self._progress is not None:
            self._progress.set()
            self._progress = None
        if not (self.scheduled or self.work):
            self.supervisor.child_rests(self)

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._progress is None:
                self._progress = trio.Event()
            await self._progress.wait()

    def stop_nowait(self, *, drain: bool = True) -> None:
        if not drain and self.is_live():
            self.interrupt("stopping", None)
        if not self.closed:
            self.closed = True
            self._refuse(self.mailbox.take_blocked())
            self.dispatcher.start_soon(ending.stop, self, drain)

    async def wait_stopped(self) -> None:
        await self.wait_until(lambda: self.phase == "stopped")

    def finish(self) -> None:
        """Become stopped: leave the tree, and account for every message and watcher."""
        if self.phase == "stopped":
            return
        self.phase, self.closed, self.actor = "stopped", True, None
        self.supervisor.remove(self.name)
        if self.ties or self.work:
            self.cancel_work()
        if self.work or self.handling:
            self.fail_begun(self.begun())
        if self.mailbox.letters or self.mailbox.urgent:
            self.refuse_queued()
        if self.spawner is not None:
            stopped = ActorStopped(self.path, self.spawner._message, None, retry_safe=True)
            self.spawner.fail(stopped if self.cause is None else self.cause)
        while self.watchers:
            self.watchers.popitem()[1](self.cause)
        if self._progress is not None:
            self._progress.set()

    def abandon(self) -> None:
        """Finish at once, because the system's tasks are gone."""
        if self.children is not None:
            self.children.abandon()
        self.finish()

    def refuse_queued(self) -> None:
        self._refuse([*self.mailbox.take_blocked(), *iter(self.mailbox.take, None)])

    def _refuse(self, letters: list[Letter]) -> None:
        for letter in letters:
            self.fail(letter, ActorStopped(self.path, letter[0], self.cause, retry_safe=True))

    def statistics(self) -> ActorStatistics:
        return ActorStatistics(
            path=self.path,
            phase=self.phase,
            queued=len(self.mailbox),
            blocked_senders=len(self.mailbox.blocked or ()),
            deferred=sum(isinstance(item, Reply) for item in self.work),
            jobs=sum(isinstance(item, Job) for item in self.work),
            restarts=self.restarts,
            last_error=self.last_error,
            children=() if self.children is None else self.children.member_statistics(),
        )
