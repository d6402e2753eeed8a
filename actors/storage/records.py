"""The shapes that a store keeps. A change here is a change to the stored format."""

from collections.abc import Sequence

from msgspec import Raw, Struct

from ..content import Message, Metadata
from ..events import ArtifactUpdate, StatusUpdate
from ..lifecycle import TaskState
from .board_records import TopicWrite

SUBAGENTS = "/subagents"
"""Ends the agent name of a subagent's task and session, which puts them out of callers' reach."""


class Owner(Struct, frozen=True, gc=False):
    """Whose a task or conversation is. To any other pair it does not exist."""

    agent: str
    caller: str


class SessionKey(Struct, frozen=True, gc=False):
    owner: Owner
    context_id: str

    def __str__(self) -> str:
        return f"{self.owner.agent}, {self.owner.caller}, {self.context_id}"


class Parent(Struct, frozen=True, gc=False):
    """What makes a task a subagent's."""

    task_id: str
    root_id: str
    """The caller's own task, at the top of the tree."""
    names: tuple[str, ...]
    """Of each subagent from there down to this one."""
    brief: Metadata
    """Whatever the parent wanted the subagent to know besides its prompt."""


class Webhook(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a caller wants to be told of a task's changes."""

    id: str
    url: str
    version: str
    """Of the protocol in which it was registered, and is to be written to."""
    token: str | None = None
    scheme: str | None = None
    credentials: str | None = None

    def __repr__(self) -> str:
        return f"Webhook({self.id!r})"  # The rest may be secret.


class WebhookKey(Struct, frozen=True, gc=False):
    task_id: str
    webhook_id: str


class Notification(Struct, frozen=True):
    position: int
    status: StatusUpdate


class Delivered(Struct, frozen=True):
    """Deletes a webhook's notifications up to this position."""

    key: WebhookKey
    position: int


class TaskRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """The small part of a task, which each commit rewrites. The rest is in its journal."""

    id: str
    session: SessionKey
    created_at: float
    status: StatusUpdate
    message_count: int = 0
    artifact_count: int = 0
    parent: Parent | None = None
    board: str | None = None
    """The workspace of its blackboard, if that is not the default."""
    attended: SessionKey | None = None
    """The session in which an editor follows it. Such a task has no timeout, and is not resumed."""
    hops: int = 0
    """How many agents the request had passed through."""
    webhooks: tuple[Webhook, ...] = ()
    tries: int = 0
    """How often the current turn has begun, not counting those that a shutdown suspended."""
    reply_before_turn: int = 0
    reply_kept: int = 0
    """How many characters of the reply the session's log accounts for."""


JournalEntry = Message | ArtifactUpdate
"""A task's history and artifacts are the sum of these."""


class StoredTask(Struct, frozen=True, gc=False):
    record: TaskRecord
    journal: Sequence[JournalEntry]


class Asked(Struct, frozen=True, gc=False, tag="asked"):
    """A turn began on this message, or was steered by it."""

    task_id: str
    message: Message


class Answered(Struct, frozen=True, omit_defaults=True, gc=False, tag="answered"):
    """The turn ended in this state, having said this."""

    task_id: str
    state: TaskState
    message: Message | None = None


class Note(Struct, frozen=True, gc=False, tag="note"):
    """Something that the agent wanted to remember."""

    task_id: str
    kind: str
    json: Raw


LogEntry = Asked | Answered | Note
"""A conversation is the sum of these."""


class SessionOptions(Struct, frozen=True, omit_defaults=True):
    """None leaves the choice to the settings."""

    model: str | None = None
    reasoning_effort: str | None = None
    title: str | None = None
    cwd: str | None = None
    """The folder of the editor that last had it open, if one has."""


class StoredSession(Struct, frozen=True, gc=False):
    log: Sequence[LogEntry] = ()
    state: bytes | None = None
    """`Turn.state`, as JSON."""
    options: SessionOptions = SessionOptions()


class Write(Struct, frozen=True, gc=False):
    """Changes to a session and one of its tasks, which are stored together or not at all."""

    epoch: int
    session: SessionKey
    at: float
    record: TaskRecord | None = None
    journal: Sequence[JournalEntry] = ()
    log: Sequence[LogEntry] = ()
    state: bytes | None = None
    """The session's new state, if it changed."""
    keep_session: bool = False
    """A caller has named this context, so from now on it outlives its tasks."""
    options: SessionOptions | None = None
    notifications: Sequence[tuple[str, StatusUpdate]] = ()
    """Each with the id of the webhook that is owed it."""


AnyWrite = Write | TopicWrite | Delivered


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


class SessionQuery(Struct, frozen=True, kw_only=True):
    """Selects sessions that have a `cwd`, the last to change first."""

    owner: Owner
    context_id: str | None = None
    cwd: str | None = None
    after: tuple[float, str] | None = None
    limit: int = 50


class SessionSummary(Struct, frozen=True):
    context_id: str
    updated_at: float
    options: SessionOptions


class TaskListing(Struct, frozen=True):
    tasks: Sequence[StoredTask]
    total: int
    """Of all pages."""


class Stale(Struct, frozen=True):
    """What may be deleted, each with the time of its last change."""

    tasks: dict[str, float]
    sessions: dict[SessionKey, float]
