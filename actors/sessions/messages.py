"""The mail of a session actor."""

from typing import Any

from msgspec import Struct

from ..kernel import Request
from ..storage.records import SessionOptions
from ..tasks.messages import Brief, Reins


class Enqueue(Struct, frozen=True, gc=False):
    """A task that is queued already keeps its place."""

    task_id: str
    new: bool = False
    """Only a new task may be turned down."""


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


class Configure(Request[SessionOptions], frozen=True):
    """Answered with all the options, once they are stored. With `{}` it only reads them."""

    changes: dict[str, Any] | None
    """None if the turn has made its change already."""
    keep: bool = True


class Forget(Request[None], frozen=True):
    """Drop what is in memory, once its options are stored: another process may change it next."""


SessionMail = Forget | Open | Enqueue | Withdraw | Configure | Quiesce
