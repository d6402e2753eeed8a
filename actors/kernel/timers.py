"""Every timer of a system, on one heap and one trio task."""

import heapq
import itertools
import math
from collections.abc import Callable

import trio


class Timer:
    """A pending timer. Cancelling it does not recall a message that it has already sent."""

    __slots__ = ("_action", "_on_cancel", "_timers")

    def __init__(self, timers: "Timers", action: Callable[[], object]) -> None:
        self._timers = timers
        self._action: Callable[[], object] | None = action
        self._on_cancel: Callable[[Timer], object] | None = None

    def cancel(self) -> None:
        if self._action is not None:
            self._action = None
            self._timers.count_cancelled()
            # The heap holds this timer a while longer, and must not hold its actor too.
            on_cancel, self._on_cancel = self._on_cancel, None
            if on_cancel is not None:
                on_cancel(self)


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer, float | None]] = []
        self._order = itertools.count()
        self._cancelled = 0
        self._alarm = trio.CancelScope()
        self._alarm_at = math.inf

    def start(self, delay: float, action: Callable[[], object], *, repeat: bool = False) -> Timer:
        if not (delay > 0 if repeat else delay >= 0):
            raise ValueError(f"a timer cannot wait {delay} seconds")
        timer = Timer(self, action)
        due = trio.current_time() + delay
        heapq.heappush(self._heap, (due, next(self._order), timer, delay if repeat else None))
        if due < self._alarm_at:
            self._alarm.deadline = self._alarm_at = due
        return timer

    def count_cancelled(self) -> None:
        # Cancelled timers stay on the heap until they are half of it, which keeps `cancel` cheap.
        self._cancelled += 1
        if self._cancelled > 1024 and self._cancelled * 2 > len(self._heap):
            self._heap[:] = [entry for entry in self._heap if entry[2]._action is not None]
            heapq.heapify(self._heap)
            self._cancelled = 0

    async def run(self) -> None:
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._fire_due()
            self._alarm_at = self._heap[0][0] if self._heap else math.inf
            self._alarm = trio.CancelScope(deadline=self._alarm_at)

    def _fire_due(self) -> None:
        heap, now = self._heap, trio.current_time()
        while heap and (heap[0][0] <= now or heap[0][2]._action is None):
            _, _, timer, interval = heapq.heappop(heap)
            if (action := timer._action) is None:
                self._cancelled -= 1
                continue
            if interval is None:
                timer._action = None
            else:
                # An interval too small to move the clock would keep this loop going for ever.
                due = max(now + interval, math.nextafter(now, math.inf))
                heapq.heappush(heap, (due, next(self._order), timer, interval))
            action()
