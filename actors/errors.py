"""Why the runtime turned a request down. Each message is fit to show to the caller."""

import trio

from .kernel import Refused

_NOT_A_FAILURE = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)


class TaskNotFound(Refused):
    """There is no such task, or it is another caller's."""

    def __init__(self, task_id: str) -> None:
        super().__init__(f"Task {task_id[:100]!r} was not found.")


class TaskNotCancelable(Refused):
    """The task had already ended."""


class TaskNotWaiting(Refused):
    """A message named a task that cannot take one now."""


class InvalidRequest(Refused):
    """The request contradicts itself or the task that it names, or passes a limit."""


class UnsupportedContent(Refused):
    """A message has a part that the agent cannot take."""


class Unavailable(Refused):
    """The runtime cannot do this now, but may later."""


class StoreError(Unavailable):
    """The store could not be opened, read or written."""


class SessionBusy(StoreError):
    """Another live process owns the session."""


class ApprovalNotFound(Refused):
    """It was decided already, ran out of time, or its task has ended."""


def own_failure(error: BaseException) -> BaseException:
    """What went wrong in user code, out of any groups. Raises again what is not its own to have.

    That leaves `sys.exit` and asyncio's cancellation, which must not end the whole server.
    """
    foreign, own = BaseExceptionGroup("", [error]).split(_NOT_A_FAILURE)
    if foreign is not None or own is None:
        raise error
    cause: BaseException = own
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    return cause
