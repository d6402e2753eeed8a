"""What a running system says about itself."""

from msgspec import Struct


class DeadLetter(Struct, frozen=True):
    """A message that was accepted but not handled, and whose sender could not be told."""

    actor: str
    message: object
    reason: str


class ActorStatistics(Struct, frozen=True, kw_only=True):
    """One actor, or one group of keyed actors, and all below it."""

    path: str
    phase: str
    queued: int = 0
    blocked_senders: int = 0
    deferred: int = 0
    jobs: int = 0
    restarts: int = 0
    last_error: str | None = None
    children: tuple["ActorStatistics", ...] = ()


class SystemStatistics(Struct, frozen=True, kw_only=True):
    actors: int
    restarts: int
    dead_letters: int
    children: tuple[ActorStatistics, ...]
