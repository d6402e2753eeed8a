"""The one way in to tasks and sessions. Every transport calls these, and so do embedders."""

import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

from .content import Message, Metadata, new_id
from .errors import InvalidRequest, TaskNotFound, Unavailable
from .events import Task
from .janitor import Janitor
from .kernel import ActorError, Ref, Request, System
from .lifecycle import ACTIVE, TaskState
from .services import Services
from .sessions.actor import SessionActor
from .sessions.messages import Quiesce
from .sessions.traits import Traits, traits_of
from .storage.records import Owner, TaskListing, TaskQuery
from .storage.writer import Flush, Probe, Writer
from .tasks.actor import TaskActor
from .tasks.contents import snapshot_of
from .tasks.feed import Cursor
from .tasks.messages import Cancel, Get, Halt, Send, Start, Submission
from .tasks.subscription import Subscription

MAX_ID_LENGTH = 1024

_CLOSING = "The server is shutting down."

_UNWIND_SECONDS = 1.0
"""How long interrupted turns get to unwind at shutdown."""

_LAST_COMMIT_SECONDS = 2.0


class Hub:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks = services.tasks

    @property
    def accepting(self) -> bool:
        return not self._services.closing

    async def check_ready(self) -> None:
        """Raises `Unavailable` unless a message sent now could be stored."""
        if self._services.closing:
            raise Unavailable(_CLOSING)
        await self._services.writer.ask(Probe())

    def traits(self, agent: str) -> Traits:
        return traits_of(self._services.agents[agent])

    def prepare(
        self,
        owner: Owner,
        message: Message,
        context_id: str | None = None,
        task_id: str | None = None,
        metadata: Metadata | None = None,
    ) -> Submission:
        """Check a message that starts a task or, with `task_id`, answers one."""
        if self._services.closing:
            raise Unavailable(_CLOSING)
        if context_id and (len(context_id) > MAX_ID_LENGTH or not context_id.isprintable()):
            raise InvalidRequest(f"A contextId is at most {MAX_ID_LENGTH} printable characters.")
        self.traits(owner.agent).check(message)
        return Submission(
            task_id or new_id(), owner, context_id or None, message, metadata, first=not task_id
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
            services.halted = True
            with trio.move_on_after(_LAST_COMMIT_SECONDS, shield=True):
                await _ask_all([self._tasks[task_id] for task_id in self._tasks], Halt())
                with suppress(ActorError):
                    await services.writer.ask(Flush())

    async def _quiesce(self, *, interrupt: bool) -> None:
        sessions = self._services.sessions
        await _ask_all([sessions[key] for key in sessions], Quiesce(interrupt))


async def _ask_all(actors: Iterable[Ref[Any]], request: Request[None]) -> None:
    async def ask(actor: Ref[Any]) -> None:
        with suppress(ActorError):
            await actor.ask(request)

    async with trio.open_nursery() as nursery:
        for actor in actors:
            nursery.start_soon(ask, actor)


@asynccontextmanager
async def open_hub(system: System, services: Services, patience: float = 5) -> AsyncIterator[Hub]:
    """Start the actors, and pick up what the last process left. The system stops them."""
    linger = services.linger
    services.writer = await system.spawn(Writer, services.store, name="store", capacity=sys.maxsize)
    services.tasks = system.keyed(
        TaskActor, services, name="tasks", idle_timeout=linger, max_idle=256
    )
    services.sessions = system.keyed(
        SessionActor, services, name="sessions", idle_timeout=linger, max_idle=1024, capacity=4096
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
