"""What all the actors of one system share."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
        give_up: Callable[[BaseException], None],
    ) -> None:
        self.dispatcher = Dispatcher(nursery)
        self.timers = Timers()
        self.give_up = give_up
        """Ends the block of `open_system`, which then raises the error."""
        self.restarts = 0
        self.dead_letter_count = 0
        self.dead_letters: deque[DeadLetter] = deque(maxlen=_DEAD_LETTERS_KEPT)
        self._on_dead_letter = on_dead_letter
        self._stop_timeout = stop_timeout
        self._shutdown_deadline = math.inf
        self._grace_of_step: dict[trio.CancelScope, float] = {}
        nursery.start_soon(self.timers.run)

    @contextmanager
    def stop_step(self, *, grace: float = 0) -> Iterator[None]:
        """Cut one step of stopping an actor short: at its timeout, or the shutdown deadline."""
        deadline = min(trio.current_time() + self._stop_timeout, self._shutdown_deadline + grace)
        with trio.move_on_at(deadline) as step:
            self._grace_of_step[step] = grace
            try:
                yield
            finally:
                del self._grace_of_step[step]

    def shut_down_within(self, seconds: float) -> None:
        self._shutdown_deadline = min(self._shutdown_deadline, trio.current_time() + seconds)
        for step, grace in self._grace_of_step.items():
            step.deadline = min(step.deadline, self._shutdown_deadline + grace)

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
