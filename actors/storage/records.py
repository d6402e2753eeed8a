"""The shapes that a store keeps. A change here is a change to the stored format."""

from collections.abc import Sequence

from msgspec import Struct

from ..content import Message, Metadata
from ..events import ArtifactUpdate, StatusUpdate
from ..lifecycle import TaskState


class Owner(Struct, frozen=True, gc=False):
    """Whose a task or conversation is. To any other pair it does not exist."""

    agent: str
    caller: str


class SessionKey(Struct, frozen=True, gc=False):
    owner: Owner
    context_id: str

    def __str__(self) -> str:
        return f"{self.owner.agent}, {self.owner.caller}, {self.context_id}"


class TaskRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """The small part of a task, which each commit rewrites. The rest is in its journal."""

    id: str
    session: SessionKey
    created_at: float
    status: StatusUpdate
    message_count: int = 0
    artifact_count: int = 0
    metadata: Metadata | None = None
    """Of the request that brought the latest message."""


JournalEntry = Message | ArtifactUpdate
"""A task's history and artifacts are the sum of these."""


class StoredTask(Struct, frozen=True, gc=False):
    record: TaskRecord
    journal: Sequence[JournalEntry]


class Asked(Struct, frozen=True, gc=False, tag="asked"):
    """A turn began on this message."""

    task_id: str
    message: Message


class Answered(Struct, frozen=True, omit_defaults=True, gc=False, tag="answered"):
    """The turn ended in this state, having said this."""

    task_id: str
    state: TaskState
    message: Message | None = None


LogEntry = Asked | Answered
"""A conversation is the sum of these."""


class StoredSession(Struct, frozen=True, gc=False):
    log: Sequence[LogEntry] = ()
    state: bytes | None = None
    """`Turn.state`, as JSON."""


class Write(Struct, frozen=True, gc=False):
    """Changes to a task and its session, which are stored together or not at all."""

    epoch: int
    record: TaskRecord
    journal: Sequence[JournalEntry] = ()
    log: Sequence[LogEntry] = ()
    state: bytes | None = None
    """The session's new state, if it changed."""
    keep_session: bool = False
    """A caller has named this context, so from now on it outlives its tasks."""


class TaskQuery(Struct, frozen=True, kw_only=True):
    """Selects tasks, newest status first."""

    owner: Owner | None = None
    context_id: str | None = None
    state: TaskState | None = None
    since: float | None = None
    """Inclusive."""
    after: tuple[float, str] | None = None
    """The status time and id of the last task on the page before."""
    limit: int = 50
    journals: bool = False


class TaskListing(Struct, frozen=True):
    tasks: Sequence[StoredTask]
    total: int
    """Of all pages."""


class Stale(Struct, frozen=True):
    """What may be deleted, each with the time of its last change."""

    tasks: dict[str, float]
    sessions: dict[SessionKey, float]
