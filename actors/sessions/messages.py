"""The mail of a session actor."""

from msgspec import Struct

from ..kernel import Request

MAX_QUEUED = 1000
QUEUE_FULL = f"This context already has {MAX_QUEUED} tasks waiting. Try again later."


class Enqueue(Struct, frozen=True, gc=False):
    task_id: str
    fresh: bool = False
    """The context's id was made up for this task, so the store has nothing of it."""


class Withdraw(Struct, frozen=True):
    task_id: str


class Quiesce(Request[None], frozen=True):
    """Answered once no turn is running. With `interrupt`, the running one is stopped."""

    interrupt: bool = False


SessionMail = Enqueue | Withdraw | Quiesce
