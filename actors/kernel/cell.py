"""A cell is what outlasts an actor's instances: its address, mailbox and restart history.

    starting → running → restarting → starting …      a crash, or a retirement that mail overtook
                       → stopping → stopped

Only the "starting" and "running" phases take mail out of the mailbox. The slow steps between
phases are in `supervision.py`; everything here that is not `async` happens in one instant.
"""

import logging
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import trio
from msgspec import Struct

from .actor import Actor, Job, Terminated
from .dispatcher import BATCH, Worker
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

Phase = Literal["starting", "running", "restarting", "stopping", "stopped"]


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
        self.actor: Actor[Any] | None = None
        self.worker: Worker | None = None
        self.handling: Letter | None = None
        self.waiting_for: dict[Reply[Any], None] = {}
        self.work: dict[Job | Timer | Reply[Any], None] = {}
        """Jobs, one-shot timers and deferred replies: what keeps an actor from being idle."""
        self.ties: dict[Timer | Ref[Any], Callable[[], object]] = {}
        """Repeating timers and watches, each with the way to end it."""
        self.watchers: dict[object, Callable[[BaseException | None], object]] = {}
        self.children: Supervisor | None = None
        self.spawner: Reply[None] | None = None
        self.restarts = 0
        self.recent_restarts: tuple[float, ...] = ()
        self.last_error: BaseException | None = None
        self._progress: trio.Event | None = None

    @property
    def path(self) -> str:
        return self.supervisor.path_of(self.name)

    @property
    def ref(self) -> Ref[Any]:
        return self.supervisor.ref_to(self)

    # Mail coming in.

    def is_full(self) -> bool:
        return len(self.mailbox.letters) >= self.mailbox.capacity

    def full(self, message: object) -> MailboxFull:
        return MailboxFull(self.path, message, self.mailbox.capacity)

    def offer(self, message: object, reply: Reply[Any] | None, urgent: bool) -> bool:
        """Queue a message if there is room."""
        if self.closed:
            raise ActorStopped(self.path, message, self.last_error, retry_safe=True)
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
        self.forget_deferred(reply)

    # Handling it.

    def schedule(self) -> None:
        if not self.scheduled and self.phase in ("running", "starting"):
            self.scheduled = True
            self.dispatcher.schedule(self)

    async def run(self, worker: Worker) -> int:
        """Handle one batch of mail, and return how much of the worker's turn that used."""
        self.worker = worker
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
                    self.fail(self.handling, refusal)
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
        if self.spawner is not None:
            self.last_error = error  # `spawn` raises it.
            self.stop_nowait(drain=False)
            return
        log.error("actor crashed", exc_info=error, extra={"actor": self.path})
        if self.phase in ("starting", "running"):
            self.last_error = error
            self.interrupt("restarting", error)
            self.supervisor.child_crashed(self, error)

    def interrupt(self, phase: Phase, error: BaseException | None) -> None:
        """Take no more mail, and cancel whatever this instance is doing."""
        self.phase = phase
        if error is not None and self.actor is not None:
            try:
                self.actor.on_crash(error)
            except Exception:
                log.exception("on_crash failed", extra={"actor": self.path})
        if self.worker is not None:
            self.worker.scope.cancel()
        self.cancel_work()
        self.note_progress()

    def cancel_work(self) -> None:
        for item in list(self.work):
            if not isinstance(item, Reply):
                item.cancel()
        while self.ties:
            self.ties.popitem()[1]()

    def fail_unanswered(self, error: BaseException | None) -> None:
        """Fail the requests that the last instance began on."""
        letters = [(item._message, item) for item in self.work if isinstance(item, Reply)]
        handling, self.handling = self.handling, None
        for letter in [*letters, handling] if handling else letters:
            if error is None:
                self.fail(letter, ActorStopped(self.path, letter[0], None, retry_safe=False))
            else:
                self.fail(letter, ActorCrashed(self.path, letter[0], error))

    # What an actor can start.

    def defer(self, request: object) -> Reply[Any]:
        if self.handling is None or self.handling[0] is not request:
            raise RuntimeError("only the message being handled can be deferred")
        reply = self.handling[1] or Reply(self, request, None)
        reply._deferred = True
        if reply._asker is not None:
            self.work[reply] = None
        return reply

    def forget_deferred(self, reply: Reply[Any]) -> None:
        self.work.pop(reply, None)
        self.note_progress()

    def start_job(self, function: Callable[..., Awaitable[object]], args: tuple[Any, ...]) -> Job:
        job = Job()
        if self.phase not in ("starting", "running"):
            job.cancel()
        self.work[job] = None
        self.dispatcher.start_soon(self._run_job, job, function, args)
        return job

    async def _run_job(
        self, job: Job, function: Callable[..., Awaitable[object]], args: tuple[Any, ...]
    ) -> None:
        try:
            with job._scope:
                await function(*args)
        except Exception as error:
            self.crash(error)
        finally:
            del self.work[job]
            self.note_progress()

    def start_timer(self, seconds: float, message: object, *, repeat: bool) -> Timer:
        def tick() -> None:
            if not any(queued is message for queued, _ in self.mailbox.letters):
                self.post(message)

        def ring() -> None:
            self.post(message)
            self._forget_timer(timer)

        timer = self.supervisor.host.timers.start(seconds, tick if repeat else ring, repeat=repeat)
        timer._on_cancel = self._forget_timer
        if repeat:
            self.ties[timer] = timer.cancel
        else:
            self.work[timer] = None
        return timer

    def _forget_timer(self, timer: Timer) -> None:
        self.work.pop(timer, None)
        self.ties.pop(timer, None)
        self.note_progress()

    def watch(self, ref: Ref[Any]) -> None:
        def report(error: BaseException | None) -> None:
            self.ties.pop(ref, None)
            self.post(Terminated(ref, error))

        target = ref._cell()
        if target.phase == "stopped":
            report(target.last_error)
        else:
            target.watchers[self] = report
            self.ties[ref] = partial(target.watchers.pop, self, None)

    def unwatch(self, ref: Ref[Any]) -> None:
        if (end := self.ties.pop(ref, None)) is not None:
            end()

    def supervise(self, strategy: Strategy) -> "Supervisor":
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
        if not drain and self.phase in ("starting", "running"):
            self.interrupt("stopping", None)
        if not self.closed:
            self.closed = True
            self._refuse(self.mailbox.take_blocked())
            self.dispatcher.start_soon(self.supervisor.stop_child, self)

    async def wait_stopped(self) -> None:
        await self.wait_until(lambda: self.phase == "stopped")

    def finish(self) -> None:
        """Become stopped: leave the tree, and account for every message and watcher."""
        if self.phase == "stopped":
            return
        if self.phase in ("starting", "running", "stopping") and self.spawner is None:
            self.last_error = None  # It recovered from any earlier crash.
        self.phase, self.closed, self.actor = "stopped", True, None
        self.supervisor.remove(self.name)
        if self.ties or self.work:
            self.cancel_work()
        if self.work or self.handling:
            self.fail_unanswered(self.last_error)
        if self.mailbox.letters or self.mailbox.urgent:
            self._refuse([*self.mailbox.take_blocked(), *iter(self.mailbox.take, None)])
        if self.spawner is not None:
            stopped = ActorStopped(self.path, self.spawner._message, None, retry_safe=True)
            self.spawner.fail(self.last_error or stopped)
        while self.watchers:
            self.watchers.popitem()[1](self.last_error)
        if self._progress is not None:
            self._progress.set()

    def abandon(self) -> None:
        """Finish at once, because the system's tasks are gone."""
        if self.children is not None:
            self.children.abandon()
        self.finish()

    def _refuse(self, letters: list[Letter]) -> None:
        for letter in letters:
            self.fail(letter, ActorStopped(self.path, letter[0], self.last_error, retry_safe=True))

    def statistics(self) -> ActorStatistics:
        return ActorStatistics(
            path=self.path,
            phase=self.phase,
            queued=len(self.mailbox),
            blocked_senders=len(self.mailbox.blocked or ()),
            deferred=sum(isinstance(item, Reply) for item in self.work),
            jobs=sum(isinstance(item, Job) for item in self.work),
            restarts=self.restarts,
            last_error=None if self.last_error is None else repr(self.last_error),
            children=() if self.children is None else self.children.member_statistics(),
        )
