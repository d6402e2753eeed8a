"""One conversation: its log, its queue of tasks, and the job that runs their turns in order.

The handlers only touch the queue. The job does everything that waits, so it alone feels a task's
backpressure. A turn's changes to the log travel to the task, and are stored in the task's commit.
"""

import logging
from collections import OrderedDict
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio
from msgspec.structs import replace

from ..content import agent_message
from ..errors import StoreError, TaskNotFound, own_failure
from ..kernel import Actor, ActorError, Ref, Refused, Reply, WhenIdle
from ..lifecycle import TaskState
from ..model import ModelError, ModelNotConfigured
from ..storage.records import Answered, Asked, SessionKey, SessionOptions, StoredSession, Write
from ..storage.writer import Claim, Commit, Flush
from ..tasks.messages import Begin, Brief, Finish, Outcome, Recover, Reins, TaskMail, TurnDown
from .conversation import Conversation
from .messages import (
    Configure,
    Enqueue,
    Forget,
    Open,
    Quiesce,
    SessionMail,
    Withdraw,
)
from .traits import traits_of
from .turn import Turn
from .voice import TurnOver, coded

if TYPE_CHECKING:
    from ..services import Services

log = logging.getLogger(__name__)

MAX_QUEUED = 1000

_LINGER_BYTES = 8 * 1024 * 1024
"""A conversation whose messages hold more than this is not kept in memory between turns."""

_RETRY_SECONDS = 0.5
_COMPLETED = Outcome(TaskState.COMPLETED)
_FROM_OUTSIDE = (TaskState.CANCELED, TaskState.WORKING)
_NOTHING_STORED = StoredSession()
_MAX_REASON = 2000


class SessionActor(Actor[SessionMail]):
    def __init__(self, key: SessionKey, services: "Services") -> None:
        self._key = key
        self._services = services
        self._conversation: Conversation | None = None
        self._queue: OrderedDict[str, None] = OrderedDict()
        self._working = False
        self._current: tuple[str, Reins] | None = None
        self._continued = False
        self._attended = False
        self._option_mail: list[tuple[Configure | Forget, Reply[Any]]] = []
        self._quiescing: list[Reply[None]] = []

    async def receive(self, message: SessionMail) -> None:
        match message:
            case Open():
                self._conversation = Conversation(_NOTHING_STORED)
                self._working, self._current = True, (message.task_id, message.reins)
                self.start_job(self._run_queue, message)
            case Enqueue(task_id, new=True) if len(self._queue) >= MAX_QUEUED:
                reason = f"This context already has {MAX_QUEUED} tasks waiting. Try again later."
                self._notify(task_id, TurnDown(reason))
            case Enqueue(task_id):
                self._queue[task_id] = None
                self._continued = True
                if not self._working:
                    self._working = True
                    self.start_job(self._run_queue, None)
            case Withdraw(task_id):
                self._queue.pop(task_id, None)
            case Configure() | Forget():
                self._continued |= isinstance(message, Configure) and message.keep
                self._option_mail.append((message, self.defer(message)))
                if len(self._option_mail) == 1:
                    self.start_job(self._tend_options)
            case Quiesce(interrupt) if self._working:
                self._quiescing.append(self.defer(message))
                if interrupt and self._current is not None:
                    self._current[1].end(self._interruption())

    def _interruption(self) -> Outcome:
        services = self._services
        resumable = traits_of(services.agent_of(self._key.owner)).resumable and not self._attended
        if resumable and services.store.durable:
            return Outcome(TaskState.WORKING)
        return self._failure("The server stopped during this task.")

    def when_idle(self) -> WhenIdle:
        # Most contexts that the server names are never heard of again.
        heavy = self._conversation is not None and self._conversation.bytes > _LINGER_BYTES
        return "linger" if self._continued and not heavy else "retire"

    def on_crash(self, error: BaseException) -> None:
        running = [self._current[0]] if self._current else []
        for task_id in [*running, *self._queue]:
            self._notify(task_id, Recover(f"The session crashed with {type(error).__name__}."))

    def _notify(self, task_id: str, message: TaskMail) -> None:
        with suppress(ActorError):
            self._services.tasks[task_id].tell_nowait(message, urgent=True)

    async def _run_queue(self, opening: Open | None) -> None:
        if opening is not None:
            await self._serve(opening.task_id, opening.reins, opening.brief)
        # While the runtime closes, queued tasks stay queued. They run after the next start.
        while self._queue and not self._services.closing:
            task_id, _ = self._queue.popitem(last=False)
            await self._serve(task_id, Reins(), None)
        self._working, self._current = False, None
        while self._quiescing:
            self._quiescing.pop().resolve(None)

    async def _serve(self, task_id: str, reins: Reins, brief: Brief | None) -> None:
        self._current = task_id, reins
        task = self._services.tasks[task_id]
        try:
            brief = brief or await task.ask(Begin(reins))
        except TaskNotFound:
            return  # It crashed before anyone had heard of it.
        except (ActorError, StoreError):
            # The store is ailing. The task keeps its place, or the order would be lost.
            self._queue[task_id] = None
            self._queue.move_to_end(task_id, last=False)
            return await trio.sleep(_RETRY_SECONDS)
        try:
            if brief is not None:
                await task.ask(await self._run_turn(task, brief, reins))
        except (ActorError, Refused):
            # The task mends itself, but the log here may now be ahead of the store's.
            self._conversation = None

    async def _load(self) -> Conversation:
        await self._services.writer.ask(Flush())
        stored = await self._services.store.load_session(self._key)
        # Another job may have loaded it meanwhile, and changed it since.
        self._conversation = self._conversation or Conversation(stored)
        return self._conversation

    async def _tend_options(self) -> None:
        while self._option_mail:
            request, reply = self._option_mail[0]
            try:
                if isinstance(request, Configure):
                    reply.resolve(await self._configure(request))
                elif not self._working:
                    self._conversation, self._continued = None, False
                reply.resolve(None)
            except (StoreError, ActorError) as error:
                reply.fail(error)
            del self._option_mail[0]

    async def _configure(self, request: Configure) -> SessionOptions:
        services, conversation = self._services, self._conversation or await self._load()
        if request.changes != {}:
            epoch = await services.writer.ask(Claim(self._key))
            options = conversation.options = replace(conversation.options, **request.changes or {})
            now = services.clock.now()
            write = Write(epoch, self._key, now, keep_session=request.keep, options=options)
            await services.writer.ask(Commit(write))
        return conversation.options

    async def _run_turn(self, task: Ref[TaskMail], brief: Brief, reins: Reins) -> Finish:
        try:
            conversation = self._conversation or await self._load()
        except StoreError as error:
            return Finish(self._failure(f"The conversation could not be read. {error}"))
        task_id = brief.record.id
        logged = len(conversation.unanswered(task_id)) if brief.resumed else 0
        if not logged:
            conversation.append(Asked(task_id, brief.messages[0]))
        reins.steering[:0] = brief.messages[logged or 1 :]
        attended = self._attended = brief.record.attended is not None
        turn = Turn(self._services, conversation, task, brief, reins)
        if attended and brief.record.parent is None:
            await turn.checkpoint()  # What a person has typed must outlast a kill.
        outcome = reins.outcome = await self._call_agent(turn, reins, attended)
        try:
            state = conversation.take_changed_state()
        except (TypeError, ValueError, RecursionError) as error:
            state, outcome = None, self._failure(f"turn.state could not be stored: {error}")
        said = turn._close(outcome)
        if outcome.state is TaskState.WORKING:
            return Finish(outcome, turn._take_changes())  # It starts again from the same state.
        turn.take_steering()  # Too late for this turn, but the next one shall know.
        conversation.append(Answered(task_id, outcome.state, said))
        return Finish(outcome, turn._take_changes(state))

    async def _call_agent(self, turn: Turn, reins: Reins, attended: bool) -> Outcome:
        timeout = 0 if attended else self._services.turn_timeout
        if timeout:
            reins.scope.relative_deadline = timeout
        try:
            with reins.scope:
                if reins.outcome is None:
                    returned = await self._services.agent_of(self._key.owner)(turn)
                    if returned is not None:
                        raise TypeError("an agent returns nothing; it answers with `turn.say`")
        except BaseException as error:
            cause = own_failure(error)
            if reins.outcome is not None and isinstance(cause, TurnOver):
                return reins.outcome
            if isinstance(cause, ModelError):
                log.warning("model failed", extra={"task": turn.task_id, "reason": str(cause)})
                return reins.outcome or self._failure(
                    str(cause), "no_key" if isinstance(cause, ModelNotConfigured) else None
                )
            log.error("agent failed", exc_info=error, extra={"task": turn.task_id})
            if reins.outcome is not None and reins.outcome.state in _FROM_OUTSIDE:
                return reins.outcome
            return self._failure(f"The agent failed with {type(cause).__name__}: {cause}")
        if reins.outcome is None and reins.scope.cancelled_caught:
            return self._failure(f"The turn timed out after {timeout:g} seconds.")
        return reins.outcome or _COMPLETED

    def _failure(self, reason: str, code: str | None = None) -> Outcome:
        printable = self._services.redact(reason)[:_MAX_REASON].encode(errors="replace").decode()
        return Outcome(TaskState.FAILED, coded(agent_message(printable), code))
