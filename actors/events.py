"""What a task tells those who follow it. Every transport renders these same events."""

from msgspec import Struct

from .activity import Activity, UsageReport
from .content import Artifact, Message
from .lifecycle import TaskState

REPLY = "reply"
"""The id and name of the artifact that `Turn.say` writes. It is always a task's first."""


class StatusUpdate(Struct, frozen=True, omit_defaults=True, gc=False):
    state: TaskState
    at: float
    message: Message | None = None
    usage: UsageReport | None = None


class ArtifactUpdate(Struct, frozen=True, omit_defaults=True, gc=False, tag="artifact"):
    """Adds parts to the artifact with this id if `append`, and otherwise replaces it."""

    artifact: Artifact
    append: bool = False
    last_chunk: bool = False


class Task(Struct, frozen=True, gc=False):
    """A task as it stood at one moment."""

    id: str
    context_id: str
    status: StatusUpdate
    artifacts: tuple[Artifact, ...] = ()
    history: tuple[Message, ...] = ()
    direct: Message | None = None
    """For a blocking send only: what the agent gave to `Turn.respond`, to be sent in its place."""

    @property
    def state(self) -> TaskState:
        return self.status.state

    @property
    def text(self) -> str:
        """The reply."""
        return self.artifacts[0].text if self.artifacts and self.artifacts[0].id == REPLY else ""


Event = Task | StatusUpdate | ArtifactUpdate | Activity
