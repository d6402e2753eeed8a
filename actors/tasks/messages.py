"""The mail of a task actor."""

from collections.abc import Callable, Sequence

import trio
from msgspec import Struct

from ..activity import Activity
from ..content import Message
from ..events import ArtifactUpdate, Task
from ..kernel import Refused, Request
from ..lifecycle import TaskState
from ..storage.records import LogEntry, Owner, Parent, SessionKey, TaskRecord, Webhook
from ..storage.writer import Saved
from .feed import Cursor, Page

# From callers.


class Submission(Struct, frozen=True, gc=False):
    """A caller's message, which starts the task if `first` and otherwise answers or steers it."""

    task_id: str
    owner: Owner
    context_id: str | None
    message: Message
    first: bool
    parent: Parent | None = None
    board: str | None = None
    attended: SessionKey | None = None
    hops: int = 0
    webhook: Webhook | None = None


class Send(Request[Task], frozen=True, gc=False):
    """Answered once the task has ended or paused."""

    submission: Submission


class Start(Request[Page], frozen=True, gc=False):
    """Answered with a snapshot once the message is stored."""

    submission: Submission
    follower: object | None = None


class Get(Request[Task], frozen=True):
    owner: Owner


class Cancel(Request[Task], frozen=True):
    """Answered once the turn has stopped."""

    owner: Owner


class Follow(Request[Page], frozen=True, gc=False):
    """Answered with the events after the cursor or, where that is not possible, a snapshot."""

    owner: Owner
    follower: object
    cursor: Cursor | None
    through_pause: bool
    wait: bool = True


class Webhooks(Request[tuple[Webhook, ...]], frozen=True):
    """Add or replace one, remove one, or neither. Answered with all that the task then has."""

    owner: Owner
    add: Webhook | None = None
    remove: str | None = None


class Unfollow(Struct, frozen=True, gc=False):
    follower: object


# From the session and its turn.


class Outcome(Struct, frozen=True, gc=False):
    """How a turn ended. The state `working` says that it was suspended, and will run again."""

    state: TaskState
    message: Message | None = None
    direct: Message | None = None
    refusal: Refused | None = None
    """What a blocking send raises in place of returning the task."""


class Reins:
    """A task's hold on its running turn, which is the session's job."""

    __slots__ = ("outcome", "scope", "sole_chunk", "steering")

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.outcome: Outcome | None = None
        self.sole_chunk: ArtifactUpdate | None = None
        """Set when a turn ends whose whole reply was this one chunk."""
        self.steering: list[Message] = []
        """Messages for the running turn that it has not taken yet."""

    def end(self, outcome: Outcome) -> None:
        """Unwind the turn. The first to give an outcome decides it."""
        self.outcome = self.outcome or outcome
        self.scope.cancel()


class Brief(Struct, frozen=True, gc=False):
    """What a turn starts from."""

    record: TaskRecord
    messages: Sequence[Message]
    """The one that it answers, and any that have come since to steer it."""
    reply: str
    """What the task has said so far."""
    resumed: bool


class Begin(Request[Brief | None], frozen=True, gc=False):
    """Answered with None if the task no longer wants its turn."""

    reins: Reins


class Progress(Struct, frozen=True, gc=False):
    message: Message


class Emit(Struct, frozen=True, gc=False):
    activity: Activity
    size: int


class Changes(Struct, frozen=True, gc=False):
    """What a turn has to be stored in its task's next commit."""

    log: Sequence[LogEntry] = ()
    state: bytes | None = None
    reply_kept: int = 0


class Checkpoint(Request[None], frozen=True, gc=False):
    """Answered once the changes are stored. Taking them late means that a cancel loses none."""

    take_changes: Callable[[], Changes]


class Finish(Request[None], frozen=True, gc=False):
    """The turn has stopped. Answered once its end is stored."""

    outcome: Outcome
    changes: Changes = Changes()


class TurnDown(Struct, frozen=True):
    """The session will not queue this task."""

    reason: str


# From the runtime, and from the task to itself.


class Recover(Request[None], frozen=True):
    """Whatever was running or queuing this task is gone."""

    reason: str


class Halt(Request[None], frozen=True):
    """The runtime is closing: store everything, and let go of everyone who waits."""


class SaveNow(Struct, frozen=True):
    pass


CallerMail = Send | Start | Get | Cancel | Follow | Webhooks
TurnMail = ArtifactUpdate | Progress | Emit | Checkpoint | Finish
TaskMail = CallerMail | TurnMail | Unfollow | Begin | TurnDown | Recover | Halt | SaveNow | Saved
