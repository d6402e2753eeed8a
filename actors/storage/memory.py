"""A store that forgets everything when the process ends. It uses no threads."""

import heapq
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import trio

from ..errors import SessionBusy, StoreError
from ..lifecycle import ACTIVE, TERMINAL, TaskState
from .board_records import StoredBoards, StoredTopic, TopicKey, TopicWrite
from .memory_boards import MemoryBoards
from .records import (
    AnyWrite,
    Delivered,
    JournalEntry,
    LogEntry,
    Notification,
    SessionKey,
    SessionOptions,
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


@dataclass(slots=True)
class _Session:
    epoch: int
    updated_at: float = 0
    kept: bool = False
    state: bytes | None = None
    options: SessionOptions = field(default_factory=SessionOptions)
    log: list[LogEntry] = field(default_factory=list)


async def _no_interference(operation: str) -> None:
    await trio.lowlevel.checkpoint()


class MemoryStore:
    """`interfere` is awaited before each operation, with its name. Tests sleep or raise in it.

    A test that will `reopen` it may call it `durable`.
    """

    def __init__(
        self,
        interfere: Callable[[str], Awaitable[None]] = _no_interference,
        *,
        durable: bool = False,
    ) -> None:
        self.durable = durable
        self.epoch = 1
        self.interfere = interfere
        self._records: dict[str, TaskRecord] = {}
        self._journals: dict[str, list[JournalEntry]] = {}
        self._sessions: dict[SessionKey, _Session] = {}
        self._owed: dict[WebhookKey, list[Notification]] = {}
        self._boards = MemoryBoards()

    def reopen(self) -> "MemoryStore":
        """The same contents as the next process would find them, were this one to die now."""
        successor = MemoryStore(durable=self.durable)
        successor.epoch = self.epoch + 1
        successor._records, successor._journals = self._records, self._journals
        successor._sessions, successor._boards = self._sessions, self._boards
        successor._owed = self._owed
        return successor

    async def claim(self, sessions: Sequence[SessionKey]) -> Sequence[int | StoreError]:
        await self.interfere("claim")
        return [self._claim(self._sessions.get(key)) for key in sessions]

    def _claim(self, session: _Session | None) -> int | StoreError:
        if session is not None:
            if session.epoch > self.epoch:
                return SessionBusy("The conversation is open in another process.")
            session.epoch = self.epoch
        return self.epoch

    async def commit(self, writes: Sequence[AnyWrite]) -> Sequence[StoreError | None]:
        await self.interfere("commit")
        return [self._apply(write) for write in writes]

    def _apply(self, write: AnyWrite) -> StoreError | None:
        if isinstance(write, Delivered):
            owed = self._owed.pop(write.key, [])
            if rest := [each for each in owed if each.position > write.position]:
                self._owed[write.key] = rest
            return None
        if isinstance(write, TopicWrite):
            self._boards.apply(write)
            return None
        session = self._sessions.setdefault(write.session, _Session(write.epoch))
        if session.epoch != write.epoch:
            return SessionBusy("Another process has taken over the conversation.")
        session.updated_at = max(session.updated_at, write.at)
        session.kept |= write.keep_session
        session.state = write.state or session.state
        session.log += write.log
        session.options = write.options or session.options
        if (record := write.record) is not None:
            self._records[record.id] = record
            self._journals.setdefault(record.id, []).extend(write.journal)
            for webhook_id, status in write.notifications:
                owed = self._owed.setdefault(WebhookKey(record.id, webhook_id), [])
                owed.append(Notification(owed[-1].position + 1 if owed else 1, status))
        return None

    async def delete(self, stale: Stale) -> None:
        await self.interfere("delete")
        for task_id, at in stale.tasks.items():
            if task_id in self._records and self._records[task_id].status.at == at:
                self._delete_task(task_id)
        for key, at in stale.sessions.items():
            if key in self._sessions and self._sessions[key].updated_at == at:
                del self._sessions[key]

    async def release(self, session: SessionKey) -> None:
        await self.interfere("release")

    async def delete_session(self, session: SessionKey) -> None:
        await self.interfere("delete_session")
        for record in list(self._records.values()):
            if session in (record.session, record.attended):
                self._delete_task(record.id)
                self._sessions.pop(record.session, None)
        self._sessions.pop(session, None)

    async def list_sessions(self, query: SessionQuery) -> Sequence[SessionSummary]:
        await self.interfere("list_sessions")
        matches = [
            SessionSummary(key.context_id, session.updated_at, session.options)
            for key, session in self._sessions.items()
            if key.owner == query.owner
            and session.options.cwd is not None
            and query.cwd in (None, session.options.cwd)
            and query.context_id in (None, key.context_id)
            and (query.after is None or (session.updated_at, key.context_id) < query.after)
        ]
        return heapq.nlargest(query.limit, matches, lambda each: (each.updated_at, each.context_id))

    async def load_task(self, task_id: str) -> StoredTask | None:
        await self.interfere("load_task")
        record = self._records.get(task_id)
        return None if record is None else StoredTask(record, list(self._journals[task_id]))

    async def load_session(self, key: SessionKey) -> StoredSession:
        await self.interfere("load_session")
        session = self._sessions.get(key) or _Session(self.epoch)
        return StoredSession(list(session.log), session.state, session.options)

    async def load_notifications(self, key: WebhookKey, limit: int) -> Sequence[Notification]:
        await self.interfere("load_notifications")
        return self._owed.get(key, [])[:limit]

    async def webhooks_owed(self) -> Sequence[WebhookKey]:
        await self.interfere("webhooks_owed")
        return list(self._owed)

    def _delete_task(self, task_id: str) -> None:
        del self._records[task_id], self._journals[task_id]
        for key in [key for key in self._owed if key.task_id == task_id]:
            del self._owed[key]

    async def load_topic(self, key: TopicKey) -> StoredTopic | None:
        await self.interfere("load_topic")
        return self._boards.load_topic(key)

    async def load_boards(self, caller: str) -> StoredBoards:
        await self.interfere("load_boards")
        return self._boards.load_boards(caller)

    async def topics_due(self, now: float, limit: int) -> Sequence[TopicKey]:
        await self.interfere("topics_due")
        return self._boards.topics_due(now)[:limit]

    async def list_tasks(self, query: TaskQuery) -> TaskListing:
        await self.interfere("list_tasks")
        matches = [
            (record.status.at, record.id)
            for record in self._records.values()
            if query.owner in (None, record.session.owner)
            and query.context_id in (None, record.session.context_id)
            and query.state in (None, record.status.state)
            and (query.since is None or record.status.at >= query.since)
        ]
        rest = [place for place in matches if query.after is None or place < query.after]
        tasks = [
            StoredTask(self._records[id], list(self._journals[id]) if query.journals else [])
            for _, id in heapq.nlargest(query.limit, rest)
        ]
        return TaskListing(tasks, len(matches))

    async def count_tasks(self) -> Mapping[TaskState, int]:
        await self.interfere("count_tasks")
        return Counter(record.status.state for record in self._records.values())

    async def active_tasks(self) -> Sequence[TaskRecord]:
        await self.interfere("active_tasks")
        active = [record for record in self._records.values() if record.status.state in ACTIVE]
        return sorted(active, key=lambda record: record.status.at)

    async def find_stale(
        self, agents: Collection[str], tasks_before: float, kept_before: float, limit: int
    ) -> Stale:
        await self.interfere("find_stale")
        tasks = (
            (record.id, record.status.at)
            for record in self._records.values()
            if record.status.at < tasks_before
            and record.status.state not in ACTIVE
            and record.session.owner.agent in agents
        )
        in_use = {r.session for r in self._records.values() if r.status.state not in TERMINAL}

        def sessions(kept: bool, before: float) -> Iterable[tuple[SessionKey, float]]:
            old = (
                (key, session.updated_at)
                for key, session in self._sessions.items()
                if session.kept == kept
                and session.updated_at < before
                and key not in in_use
                and key.owner.agent in agents
            )
            return itertools.islice(old, limit)

        return Stale(
            dict(itertools.islice(tasks, limit)),
            dict([*sessions(False, tasks_before), *sessions(True, kept_before)]),
        )
