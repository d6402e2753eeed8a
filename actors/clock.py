"""Wall-clock time. It is injected, because trio's virtual clock does not move the real one."""

import time
from collections.abc import Callable


class Clock:
    """Seconds since the Unix epoch. No two readings are equal, so they also give an order."""

    def __init__(self, source: Callable[[], float] = time.time) -> None:
        self._source = source
        self._microseconds = 0

    def now(self) -> float:
        self._microseconds = max(int(self._source() * 1e6), self._microseconds + 1)
        return self._microseconds / 1e6
