"""The rules of supervision, as values."""

import random
from typing import Literal

from msgspec import Struct

Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]
"""Who restarts with a crashed child: nobody, all its siblings, or those spawned after it."""

WhenIdle = Literal["linger", "retire", "stay"]
"""What a keyed actor does without work: wait for the idle timeout, retire now, or stay."""

DEFAULT_CAPACITY = 1024


class Restart(Struct, frozen=True, kw_only=True):
    """How an actor comes back from a crash.

    It restarts at most `limit` times in any `within` seconds. The first restart waits
    `min_delay` and each further one twice as long, up to `max_delay`: by default 10 ms, 20 ms,
    40 ms and so on. Each wait is lengthened by up to `jitter` of itself, so that actors which
    failed together do not return together.

    One crash more stops the actor for good. With `escalate`, its parent then crashes too; for a
    top-level actor, `open_system` raises `Escalation`.
    """

    limit: int = 10
    within: float = 60.0
    min_delay: float = 0.01
    max_delay: float = 30.0
    jitter: float = 0.2
    escalate: bool = False

    def __post_init__(self) -> None:
        for name in ("limit", "within", "min_delay", "max_delay", "jitter"):
            if not getattr(self, name) >= 0:
                raise ValueError(f"Restart.{name} must be 0 or more, not {getattr(self, name)}")

    def delay(self, earlier_restarts: int) -> float:
        doubled = self.min_delay * 2.0 ** min(earlier_restarts, 64)
        capped = max(self.min_delay, min(doubled, self.max_delay))
        return capped * random.uniform(1, 1 + self.jitter)


DEFAULT_RESTART = Restart()
