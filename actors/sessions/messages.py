"""The mail of a session actor."""

from msgspec import Struct

from ..kernel import Request
from ..tasks.messages import Brief, Reins

MAX_QUEUED = 1000
QUEUE_FULL = f"This context already has {MAX_QUEUED} tasks waiting. Try again later."


class Enqueue(Struct, frozen=True, gc=False):
    task_id: str


class Open(Struct, frozen=True, gc=False):
    """The first mail of a context whose id was made up for this task.

    Nothing is stored of it and nobody is ahead, so the task has begun without waiting to be asked.
    """

    task_id: str
    brief: Brief
    reins: Reins


class Withdraw(Struct, frozen=True):
    task_id: str


class Quiesce(Request[None], frozen=True):
    """Answered once no turn is running. With `interrupt`, the running one is stopped."""

    interrupt: bool = False


SessionMail = Open | Enqueue | Withdraw | Quiesce
