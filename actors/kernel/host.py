"""What all the actors of one system share."""

import logging
import math
from collections import deque
from collections.abc import Callable

import trio

from .dispatcher import Dispatcher
from .statistics import DeadLetter
from .timers import Timers

log = logging.getLogger(__name__)

_DEAD_LETTERS_KEPT = 100


class Host:
    def __init__(
        self,
        nursery: trio.Nursery,
        stop_timeout: float,
        on_dead_letter: Callable[[DeadLetter], object] | None,
    ) -> None:
        self.dispatcher = Dispatcher(nursery)
        self.timers = Timers()
        self.stop_timeout = stop_timeout
        self.shutdown_deadline = math.inf
        self.restarts = 0
        self.dead_letter_count = 0
        self.dead_letters: deque[DeadLetter] = deque(maxlen=_DEAD_LETTERS_KEPT)
        self._on_dead_letter = on_dead_letter
        nursery.start_soon(self.timers.run)

    def stop_deadline(self, *, grace: float = 0) -> float:
        """When one step of stopping an actor is cut short."""
        return min(trio.current_time() + self.stop_timeout, self.shutdown_deadline + grace)

    def record_dead_letter(self, actor: str, message: object, reason: str) -> None:
        letter = DeadLetter(actor, message, reason)
        self.dead_letter_count += 1
        self.dead_letters.append(letter)
        log.info("dead letter", extra={"actor": actor, "kind": type(message).__name__})
        try:
            if self._on_dead_letter is not None:
                self._on_dead_letter(letter)
        except Exception:
            log.exception("on_dead_letter failed")
