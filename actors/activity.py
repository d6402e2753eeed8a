"""What an agent is doing, apart from what it says.

Activities go to a task's followers at once, and are not stored: the session's log has the facts.
"""

from typing import Any, Literal

from msgspec import Struct

from .model import Usage

ToolKind = Literal["read", "search", "edit", "execute", "think", "fetch", "other"]
ToolStatus = Literal["pending", "running", "completed", "failed"]
Decision = Literal["allow", "always", "reject"]


class _Activity(Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    pass


class FileChange(Struct, frozen=True, rename="camel", gc=False):
    path: str
    old_text: str | None
    """None for a new file."""
    new_text: str


class Thought(_Activity, frozen=True, tag="thought"):
    """The next piece of a model's reasoning."""

    text: str


class ToolUpdate(_Activity, frozen=True, tag="tool"):
    """A tool call as it stands now. Each replaces the last with the same `id`."""

    id: str
    name: str
    status: ToolStatus
    title: str
    kind: ToolKind = "other"
    arguments: Any = None
    paths: tuple[str, ...] = ()
    change: FileChange | None = None
    result: str | None = None


class ToolOutput(_Activity, frozen=True, tag="output"):
    """The next piece of a running tool's output."""

    id: str
    text: str


class Todo(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Plan(_Activity, frozen=True, tag="plan"):
    """The whole list."""

    todos: tuple[Todo, ...]


class UsageReport(_Activity, frozen=True, tag="usage"):
    """The last of these is stored with the task."""

    total: Usage
    """Of the task and all its subagents."""
    context_tokens: int
    context_window: int | None = None


class Notice(_Activity, frozen=True, tag="notice"):
    """Something that the user should know of: a retry, a compaction, a tool server that died."""

    text: str
    retry: bool = False
    """The model's attempt has failed, and what it had said and thought is void."""


class Titled(_Activity, frozen=True, tag="title"):
    title: str


class Proposal(Struct, frozen=True, omit_defaults=True, rename="camel", kw_only=True):
    """Something that an agent wants to do, exactly as it would be done."""

    tool: str
    title: str
    command: str | None = None
    path: str | None = None
    diff: str | None = None
    arguments: Any = None
    always: str | None = None
    """What answering "always" would allow for the rest of the session, in words."""
    call_id: str | None = None


class Approval(Proposal, frozen=True, kw_only=True, tag="approval"):
    """A proposal that waits for a decision."""

    id: str
    task_id: str
    """The caller's task, also when one of its subagents asks."""
    caller: str
    subagent: str | None = None
    expires_at: float | None = None


class Waiting(_Activity, frozen=True, tag="waiting"):
    """The turn has begun, or ceased, to wait for a person. Meanwhile it cannot time out."""

    for_a_person: bool


class Delegated(_Activity, frozen=True, tag="subagent"):
    """News of a subagent: its state, a piece of its reply, or an activity of its own."""

    name: str
    task_id: str
    state: str | None = None
    text: str | None = None
    activity: "Activity | None" = None
    prompt: str | None = None
    """Only in the first news of it."""


Activity = (
    Thought
    | ToolUpdate
    | ToolOutput
    | Plan
    | UsageReport
    | Notice
    | Titled
    | Approval
    | Waiting
    | Delegated
)
