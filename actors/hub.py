"""The one way in to tasks and sessions. Every transport calls these, and so do embedders."""

import sys
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, get_args

import msgspec
import trio

from . import routing
from .activity import Approval, Decision
from .approvals import Approvals, Decide, Pending
from .board.board import Board
from .board.boards import Boards
from .board.topic import Dispose
from .content import Message, new_id, plain_json
from .courier import Courier
from .errors import InvalidRequest, SessionBusy, StoreError, TaskNotFound, Unavailable
from .events import Task
from .janitor import Janitor
from .kernel import ActorError, Ref, Request, System
from .lifecycle import ACTIVE, TaskState
from .model import ModelNotConfigured
from .services import Services
from .sessions.actor import SessionActor
from .sessions.messages import Configure, Forget, Quiesce
from .sessions.traits import traits_of
from .storage.board_records import Author
from .storage.records import (
    LogEntry,
    Owner,
    SessionKey,
    SessionOptions,
    SessionQuery,
    SessionSummary,
    TaskListing,
    TaskQuery,
    Webhook,
)
from .storage.writer import Claim, Flush, Probe, Release, Writer
from .tasks.actor import TaskActor
from .tasks.contents import snapshot_of
from .tasks.feed import Cursor
from .tasks.messages import Cancel, Get, Halt, Send, Start, Submission, Webhooks
from .tasks.subscription import Subscription

_CLOSING = "The server is shutting down."

_UNWIND_SECONDS = 1.0
"""How long interrupted turns get to unwind at shutdown."""

_LAST_COMMIT_SECONDS = 2.0
_RELEASE_SECONDS = 0.5


class Hub:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = services.tasks

    @property
    def accepting(self) -> bool:
        return not self._services.closing

    def hide(self, secrets: Iterable[str]) -> None:
        self._services.hide(secrets)

    async def check_ready(self) -> None:
        """Raises `Unavailable` unless a message sent now could be stored."""
        if self._services.closing:
            raise Unavailable(_CLOSING)
        await self._services.writer.ask(Probe())

    def prepare(
        self,
        owner: Owner,
        message: Message,
        context_id: str | None = None,
        task_id: str | None = None,
        *,
        attended: bool = False,
        board: str | None = None,
        webhook: Webhook | None = None,
    ) -> Submission:
        """Check a message that starts a task or, with `task_id`, answers one."""
        if self._services.closing:
            raise Unavailable(_CLOSING)
        routing.check_ids(owner, context_id or "", task_id or "")
        traits_of(self._services.agent_of(owner)).check(message)
        if (key := message.idempotency_key) is not None:
            routing.check_id("Idempotency-Key", key)
        return Submission(
            task_id or (new_id() if key is None else routing.id_for_key(owner, key)),
            owner,
            context_id or None,
            message,
            first=not task_id,
            board=board or routing.board_named_in(message),
            attended=SessionKey(owner, context_id) if attended and context_id else None,
            hops=routing.hops_of(message),
            webhook=webhook,
        )

    async def send(self, submission: Submission) -> Task:
        """Wait until the task ends or pauses. Cancelling the wait leaves the task running."""
        return await self._tasks[submission.task_id].ask(Send(submission))

    async def start(self, submission: Submission) -> Task:
        """Return as soon as the message is stored."""
        page = await self._tasks[submission.task_id].ask(Start(submission))
        return page.snapshot

    def stream(self, submission: Submission) -> Subscription:
        task_id = submission.task_id
        return Subscription(task_id, self._tasks[task_id], submission.owner, submission)

    def subscribe(
        self, owner: Owner, task_id: str, after: str | None = None, *, through_pause: bool = False
    ) -> Subscription:
        """Follow a task from a snapshot, or from the event with the id `after`.

        With `through_pause`, finding the task paused does not end the subscription.
        """
        cursor = None if after is None else Cursor.parse(after)
        task = self._tasks[task_id]
        return Subscription(task_id, task, owner, cursor, through_pause=through_pause)

    async def get(self, owner: Owner, task_id: str) -> Task:
        if task_id not in self._tasks:
            stored = await self._services.store.load_task(task_id)
            if stored is None or stored.record.session.owner != owner:
                raise TaskNotFound(task_id)
            if stored.record.status.state not in ACTIVE:
                return snapshot_of(stored)
        return await self._tasks[task_id].ask(Get(owner))

    async def cancel(self, owner: Owner, task_id: str) -> Task:
        """Return once the task's turn, and all that it started, has stopped."""
        return await self._tasks[task_id].ask(Cancel(owner), urgent=True)

    async def webhooks(
        self, owner: Owner, task_id: str, *, add: Webhook | None = None, remove: str | None = None
    ) -> Sequence[Webhook]:
        return await self._tasks[task_id].ask(Webhooks(owner, add, remove))

    async def configure(self, session: SessionKey, changes: Mapping[str, Any]) -> SessionOptions:
        """Change a session's options, or with no changes read them."""
        routing.check_ids(session.owner, session.context_id)
        try:
            msgspec.convert(plain_json(dict(changes), "options"), SessionOptions)
            if unknown := changes.keys() - set(SessionOptions.__struct_fields__):
                raise InvalidRequest(f"A session has no option {min(unknown)!r}.")
            if changes.get("model") is not None:
                self._services.models.get(changes["model"])
        except (msgspec.ValidationError, ModelNotConfigured) as error:
            raise InvalidRequest(str(error)) from None
        return await self._services.sessions[session].ask(Configure(dict(changes)))

    @asynccontextmanager
    async def attend(
        self, session: SessionKey, desk: object, cwd: str | None = None
    ) -> AsyncIterator[None]:
        """Have a session open for an editor. Raises `SessionBusy` if another has."""
        services = self._services
        if session in services.desks:
            raise SessionBusy("The conversation is open in another connection.")
        services.desks[session] = desk
        try:
            await services.writer.ask(Claim(session))
            if cwd is not None and (await self.configure(session, {})).cwd != cwd:
                await self.configure(session, {"cwd": cwd})
            yield
        finally:
            # Each step has its own deadline, or a slow turn would leave the session held for ever.
            steps: list[tuple[Ref[Any], Request[None]]] = [
                (services.sessions[session], Quiesce()),
                (services.sessions[session], Forget()),
                (services.writer, Release(session)),
            ]
            for actor, request in steps:
                with trio.move_on_after(_RELEASE_SECONDS, shield=True):
                    await _ask_all([actor], request)
            del services.desks[session]

    async def delete_session(self, session: SessionKey) -> None:
        async with self.attend(session, None):
            await self._services.sessions[session].ask(Quiesce())
            await self._services.writer.ask(Release(session, delete=True))

    async def sessions(self, query: SessionQuery) -> Sequence[SessionSummary]:
        routing.check_ids(query.owner, query.context_id or "")
        return await self._services.store.list_sessions(query)

    async def read_log(self, session: SessionKey) -> Sequence[LogEntry]:
        await self._services.writer.ask(Flush())
        return (await self._services.store.load_session(session)).log

    def board(self, caller: str, workspace: str, author: str) -> Board:
        return self._services.boards.open(caller, workspace, Author(author))

    async def approvals(self) -> Sequence[Approval]:
        return await self._services.approvals.ask(Pending())

    async def decide(self, approval_id: str, decision: Decision) -> Approval:
        if decision not in get_args(Decision):
            raise InvalidRequest(f"A decision is one of {', '.join(get_args(Decision))}.")
        return await self._services.approvals.ask(Decide(approval_id, decision))

    async def list(self, query: TaskQuery) -> TaskListing:
        return await self._services.store.list_tasks(query)

    async def count(self) -> Mapping[TaskState, int]:
        return await self._services.store.count_tasks()

    async def close(self, patience: float) -> None:
        """Take no more work, give running turns `patience` seconds, and store all that is left."""
        services = self._services
        if services.closing:
            patience = 0
        services.closing = True
        try:
            with trio.move_on_after(patience):
                await self._quiesce(interrupt=False)
        finally:
            # Shielded: even a cancelled runtime records how its turns ended.
            with trio.move_on_after(_UNWIND_SECONDS, shield=True):
                await self._quiesce(interrupt=True)
            services.halted = services.boards.closed = True
            with trio.move_on_after(_LAST_COMMIT_SECONDS, shield=True):
                await _ask_all([self._tasks[task_id] for task_id in self._tasks], Halt())
                topics = services.boards.topics
                await _ask_all([topics[key] for key in topics], Dispose())
                with suppress(ActorError):
                    await services.writer.ask(Flush())

    async def _quiesce(self, *, interrupt: bool) -> None:
        sessions = self._services.sessions
        await _ask_all([sessions[key] for key in sessions], Quiesce(interrupt))


async def _ask_all(actors: Iterable[Ref[Any]], request: Request[None]) -> None:
    async def ask(actor: Ref[Any]) -> None:
        with suppress(ActorError, StoreError):
            await actor.ask(request)

    async with trio.open_nursery() as nursery:
        for actor in actors:
            nursery.start_soon(ask, actor)


@asynccontextmanager
async def open_hub(system: System, services: Services, patience: float = 5) -> AsyncIterator[Hub]:
    """Start the actors, and pick up what the last process left. The system stops them."""
    linger = services.linger
    services.writer = await system.spawn(Writer, services.store, name="store", capacity=sys.maxsize)
    board_store, board_writer = services.store, services.writer
    if services.board_store is not None:
        board_store = services.board_store
        board_writer = await system.spawn(
            Writer, board_store, name="board store", capacity=sys.maxsize
        )
    services.boards = Boards(
        system, board_store, board_writer, services.clock, services.board_limits
    )
    services.approvals = await system.spawn(Approvals, name="approvals")
    services.couriers = system.keyed(Courier, services, name="couriers")
    services.tasks = system.keyed(
        TaskActor, services, name="tasks", idle_timeout=linger, max_idle=256
    )
    # A session's mail is one letter for each live task, and its handlers never wait.
    services.sessions = system.keyed(
        SessionActor,
        services,
        name="sessions",
        idle_timeout=linger,
        max_idle=1024,
        capacity=sys.maxsize,
    )
    await system.spawn(Janitor, services, name="janitor")
    hub = Hub(services)
    try:
        yield hub
    except BaseException:
        patience = 0
        raise
    finally:
        await hub.close(patience)
