"""What the tool-using agent writes in a session's log. A change here changes the stored format."""

from typing import ClassVar

from msgspec import Struct

from ..activity import ToolKind
from ..model import AssistantMessage, Usage
from ..sessions.turn import Turn


class Note(Struct, frozen=True, omit_defaults=True, gc=False):
    kind: ClassVar[str]

    def add_to(self, turn: Turn) -> None:
        turn.note(self.kind, self)


class Briefed(Note, frozen=True):
    """Standing instructions, new or changed. They go before the message of their turn."""

    kind = "agent.briefed"
    key: str
    text: str


class Reminded(Note, frozen=True):
    kind = "agent.reminded"
    text: str


class Stepped(Note, frozen=True):
    """One answer of the model. Its tool calls are open until each has `Returned`."""

    kind = "agent.stepped"
    message: AssistantMessage
    model: str
    finish_reason: str
    usage: Usage | None = None


class Started(Note, frozen=True):
    """The open call with this index may have had effects from here on."""

    kind = "agent.started"
    index: int
    subagent_id: str | None = None


class Questioned(Note, frozen=True):
    """The call needs the caller's answer, which it will know by `key`."""

    kind = "agent.questioned"
    index: int
    key: str
    question: str


class Returned(Note, frozen=True):
    kind = "agent.returned"
    index: int
    text: str
    failed: bool = False
    seen: dict[str, str] = {}
    title: str | None = None
    tool_kind: ToolKind = "other"
    paths: tuple[str, ...] = ()


class Spent(Note, frozen=True):
    """The tokens used so far, for each task of this task's tree whose count has changed."""

    kind = "agent.spent"
    by_task: dict[str, Usage]


class Granted(Note, frozen=True):
    """Someone answered "always"."""

    kind = "agent.granted"
    scope: str


class Trimmed(Note, frozen=True):
    """Tool results over `limit` lose their middle, except in the `spared` last messages."""

    kind = "agent.trimmed"
    limit: int
    spared: int


class Compacted(Note, frozen=True):
    """The summary stands for all but the `spared` last messages."""

    kind = "agent.compacted"
    summary: str
    spared: int
    repeat_request: bool = False
