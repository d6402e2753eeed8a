"""The `Store` interface over SQLite: one connection that writes, and a few that read."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import msgspec
import trio

from tercet.actors.errors import StoreError
from tercet.actors.lifecycle import TaskState
from tercet.actors.storage.board_records import StoredBoards, StoredTopic, TopicKey
from tercet.actors.storage.records import (
    AnyWrite,
    Notification,
    SessionKey,
    SessionQuery,
    SessionSummary,
    Stale,
    StoredSession,
    StoredTask,
    TaskListing,
    TaskQuery,
    TaskRecord,
    WebhookKey,
)

from . import boards, reading, schema, writing
from .processes import Processes

R = TypeVar("R")
Args = TypeVarTuple("Args")

FILE_NAME = "tercet.db"
_READERS = 4


class SqliteStore:
    durable = True

    def __init__(self, folder: Path, name: str, shared: bool, resources: ExitStack) -> None:
        self._path = folder / FILE_NAME
        self._shared = shared
        self._resources = resources
        folder.mkdir(0o700, parents=True, exist_ok=True)
        schema.create_private(self._path)
        self._db = self._connect()
        schema.prepare_for_writing(self._db, self._path)
        writing.prepare(self._db)
        self._processes = Processes(self._db, folder, name, shared=shared)
        resources.callback(self._processes.leave)
        self.epoch: int = self._processes.epoch
        self._idle_readers = [self._connect() for _ in range(_READERS)]
        # Limiters of our own, so that an agent's threads can never hold up a commit.
        self._reading = trio.CapacityLimiter(_READERS)
        self._writing = trio.CapacityLimiter(1)

    def _connect(self) -> sqlite3.Connection:
        return self._resources.enter_context(closing(schema.connect(self._path)))

    async def claim(self, sessions: Sequence[SessionKey]) -> Sequence[int | StoreError]:
        return await self._write(writing.claim, self._processes, sessions)

    async def commit(self, writes: Sequence[AnyWrite]) -> Sequence[StoreError | None]:
        return await self._write(writing.commit, writes)

    async def delete(self, stale: Stale) -> None:
        await self._write(writing.delete, stale)

    async def release(self, session: SessionKey) -> None:
        if self._shared:
            await self._write(writing.release, session, self.epoch)

    async def delete_session(self, session: SessionKey) -> None:
        await self._write(writing.delete_session, session)

    async def list_sessions(self, query: SessionQuery) -> Sequence[SessionSummary]:
        return await self._read(reading.list_sessions, query)

    async def load_task(self, task_id: str) -> StoredTask | None:
        return await self._read(reading.load_task, task_id)

    async def load_session(self, key: SessionKey) -> StoredSession:
        return await self._read(reading.load_session, key)

    async def load_notifications(self, key: WebhookKey, limit: int) -> Sequence[Notification]:
        return await self._read(reading.load_notifications, key, limit)

    async def webhooks_owed(self) -> Sequence[WebhookKey]:
        # Only a server takes webhooks, so an editor's process leaves them to it.
        return [] if self._shared else await self._read(reading.webhooks_owed)

    async def load_topic(self, key: TopicKey) -> StoredTopic | None:
        return await self._read(boards.load_topic, key)

    async def load_boards(self, caller: str) -> StoredBoards:
        return await self._read(boards.load_boards, caller)

    async def topics_due(self, now: float, limit: int) -> Sequence[TopicKey]:
        return await self._read(boards.topics_due, now, limit)

    async def list_tasks(self, query: TaskQuery) -> TaskListing:
        return await self._read(reading.list_tasks, query)

    async def count_tasks(self) -> Mapping[TaskState, int]:
        return await self._read(reading.count_tasks)

    async def active_tasks(self) -> Sequence[TaskRecord]:
        return await self._read(reading.active_tasks, self.epoch, self._shared)

    async def find_stale(
        self, agents: Collection[str], tasks_before: float, kept_before: float, limit: int
    ) -> Stale:
        return await self._read(reading.find_stale, agents, tasks_before, kept_before, limit)

    async def _write(self, change: Callable[[sqlite3.Connection, *Args], R], *args: *Args) -> R:
        try:
            return await trio.to_thread.run_sync(
                lambda: change(self._db, *args), limiter=self._writing, thread_name="tercet store"
            )
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The store could not be written: {error}.") from error

    async def _read(self, query: Callable[[sqlite3.Connection, *Args], R], *args: *Args) -> R:
        def read() -> R:
            db = self._idle_readers.pop()
            try:
                with db:
                    db.execute("BEGIN")
                    return query(db, *args)
            finally:
                self._idle_readers.append(db)

        try:
            return await trio.to_thread.run_sync(
                read, limiter=self._reading, thread_name="tercet store"
            )
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise StoreError(f"The store could not be read: {error}.") from error


@asynccontextmanager
async def open_sqlite_store(
    folder: Path, name: str = "a program that embeds Tercet", *, shared: bool = False
) -> AsyncIterator[SqliteStore]:
    """Open the state in `folder`, creating it if need be. `name` is what others are told of us.

    One process at a time opens it in full, and finishes the work of those before it. Any number
    may open it `shared`, each owning only the sessions that it claims.
    """
    with ExitStack() as resources:
        try:
            store = await trio.to_thread.run_sync(SqliteStore, folder, name, shared, resources)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The state in {folder} could not be opened: {error}.") from error
        yield store
