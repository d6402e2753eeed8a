"""Why the runtime turned a request down. Each message is fit to show to the caller."""

from .kernel import Refused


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
