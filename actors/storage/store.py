"""The interface behind which state is kept."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from ..errors import StoreError
from ..lifecycle import TaskState
from .board_records import StoredBoards, StoredTopic, TopicKey
from .records import (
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


class Store(Protocol):
    """Any method may raise `StoreError`.

    Those that change anything are called one at a time. Reads may come at any time, and see
    every commit that has returned.
    """

    @property
    def durable(self) -> bool:
        """Whether a later process will find what this one leaves."""

    @property
    def epoch(self) -> int:
        """The epoch of a session whose id this process has just made up, which needs no claim."""

    async def claim(self, sessions: Sequence[SessionKey]) -> Sequence[int | StoreError]:
        """Own each session and give its epoch, or `SessionBusy` if a live process owns it."""

    async def commit(self, writes: Sequence[AnyWrite]) -> Sequence[StoreError | None]:
        """Make each write durable, or give its error: `SessionBusy` if its epoch is past."""

    async def delete(self, stale: Stale) -> None:
        """Delete those of these that have not changed since."""

    async def release(self, session: SessionKey) -> None:
        """Let other processes claim it, if this store is shared with any."""

    async def delete_session(self, session: SessionKey) -> None:
        """With all its tasks, and the subagents that an editor attended in it."""

    async def list_sessions(self, query: SessionQuery) -> Sequence[SessionSummary]: ...

    async def load_task(self, task_id: str) -> StoredTask | None: ...

    async def load_session(self, key: SessionKey) -> StoredSession: ...

    async def load_notifications(self, key: WebhookKey, limit: int) -> Sequence[Notification]:
        """The oldest that are not delivered."""

    async def webhooks_owed(self) -> Sequence[WebhookKey]: ...

    async def load_topic(self, key: TopicKey) -> StoredTopic | None: ...

    async def load_boards(self, caller: str) -> StoredBoards: ...

    async def topics_due(self, now: float, limit: int) -> Sequence[TopicKey]:
        """Topics that hold an entry which has expired."""

    async def list_tasks(self, query: TaskQuery) -> TaskListing: ...

    async def count_tasks(self) -> Mapping[TaskState, int]: ...

    async def active_tasks(self) -> Sequence[TaskRecord]:
        """The queued and running tasks that are this process's to finish, oldest status first."""

    async def find_stale(
        self, agents: Collection[str], tasks_before: float, kept_before: float, limit: int
    ) -> Stale:
        """Of these agents, up to `limit` tasks that are not active and sessions of each kind.

        A session that no caller named goes with its task; a kept one by `kept_before`.
        Neither goes while it has a task that has not ended.
        """
