"""Why a message got no answer, and whether it is safe to send it again."""

from collections.abc import Sequence


class Refused(Exception):
    """Raise this, or a subclass, in `receive` to fail one request without crashing the actor."""


class ActorError(Exception):
    """A message was not handled to the end.

    `retry_safe` is true when the actor never began on it, so a second try cannot do work twice.
    """

    def __init__(self, actor: str, message: object, problem: str, *, retry_safe: bool) -> None:
        advice = "a retry is safe" if retry_safe else "it may have taken effect"
        super().__init__(f"{type(message).__name__} to {actor}: {problem}; {advice}")
        self.actor = actor
        self.message = message
        self.retry_safe = retry_safe


class ActorCrashed(ActorError):
    """The actor crashed, or was restarted with a sibling, before it answered."""

    def __init__(self, actor: str, message: object, cause: BaseException) -> None:
        problem = f"the actor crashed with {type(cause).__name__}: {cause}"
        super().__init__(actor, message, problem, retry_safe=False)
        self.__cause__ = cause


class ActorStopped(ActorError):
    """The actor stopped before it answered. `__cause__` is the crash that ended it, if any."""

    def __init__(
        self, actor: str, message: object, cause: BaseException | None, *, retry_safe: bool
    ) -> None:
        super().__init__(actor, message, "the actor has stopped", retry_safe=retry_safe)
        self.__cause__ = cause


class MailboxFull(ActorError):
    """A send that may not wait found no room."""

    def __init__(self, actor: str, message: object, capacity: int) -> None:
        problem = f"the mailbox is full at {capacity} messages"
        super().__init__(actor, message, problem, retry_safe=True)


class AskCycle(ActorError):
    """Waiting would deadlock: each actor in `cycle` has a handler blocked on the next."""

    def __init__(self, cycle: Sequence[str], message: object) -> None:
        problem = f"waiting would deadlock ({' → '.join(cycle)})"
        super().__init__(cycle[1], message, problem, retry_safe=True)
        self.cycle = tuple(cycle)


class Escalation(Exception):
    """An actor spent its restart budget and passed the failure up. See `__cause__`."""

    def __init__(self, actor: str, cause: BaseException) -> None:
        super().__init__(f"{actor} spent its restart budget, last on {cause!r}")
        self.actor = actor
        self.__cause__ = cause
