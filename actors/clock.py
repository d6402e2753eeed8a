"""Wall-clock time. It is injected, because trio's virtual clock does not move the real one."""

import time
from collections.abc import Callable


class Clock:
    """Seconds since the Unix epoch."""

    def __init__(self, source: Callable[[], float] = time.time) -> None:
        self._source = source
        self._microseconds = 0

    def read(self) -> float:
        """Just the time, where no order is needed."""
        return self._source()

    def now(self) -> float:
        """No two of these are equal, so they also give an order."""
        self._microseconds = max(int(self._source() * 1e6), self._microseconds + 1)
        return self._microseconds / 1e6
