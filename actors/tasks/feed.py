"""A task's numbered events.

Followers have no queues of their own. Each asks for what comes after its cursor, so a slow one
costs nothing and delays nobody. One that falls off the end of the window gets a snapshot.
"""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from ..events import Event, StatusUpdate, Task
from ..kernel import Reply

_PAGE = 512
_WINDOW_BYTES = 32 * 1024 * 1024
_EVENT_BYTES = 256


class Cursor(Struct, frozen=True, gc=False):
    """A place in a feed. Each life of a task actor has a new feed, named with the epoch."""

    feed: str
    number: int

    def __str__(self) -> str:
        return f"{self.feed}-{self.number}"

    @classmethod
    def parse(cls, event_id: str) -> "Cursor":
        """Text that was never an event id gives a cursor that is in no feed."""
        feed, _, number = event_id.strip().rpartition("-")
        return cls(feed, int(number)) if number.isdecimal() and len(number) < 19 else cls("", 0)


class Page(Struct, frozen=True, gc=False):
    context_id: str
    events: Sequence[Event]
    cursor: Cursor
    """Just after the last event."""
    final: bool = False
    """The stream ends here."""
    exact: bool = True
    """The events are the feed's own, numbered one by one, and not a snapshot."""

    @property
    def snapshot(self) -> Task:
        task = self.events[0]
        assert isinstance(task, Task)
        return task


class Feed:
    def __init__(self, name: str, context_id: str) -> None:
        self._name = name
        self._context_id = context_id
        self._events: list[Event] = []
        self._sizes: list[int] = []
        self._dropped = 0
        self._released = 0
        self._stops: list[int] = []
        self._waiting: dict[Reply[Page], int] = {}
        self.count = 0
        self.bytes = 0

    @property
    def end(self) -> Cursor:
        return Cursor(self._name, self.count)

    def add(self, event: Event, size: int = 0) -> None:
        """Number an event. Nobody sees it until it is released."""
        self._events.append(event)
        self._sizes.append(size + _EVENT_BYTES)
        self.count += 1
        self.bytes += size + _EVENT_BYTES
        if self.bytes > _WINDOW_BYTES and len(self._events) > _PAGE // 8:
            self._drop_older_half()

    def end_streams_here(self) -> None:
        self._stops.append(self.count)

    def release(self, up_to: int) -> None:
        self._released = up_to
        if self._waiting:
            waiting, self._waiting = self._waiting, {}
            for reply, number in waiting.items():
                self.answer(reply, number)

    def holds(self, cursor: Cursor) -> bool:
        return cursor.feed == self._name and self._dropped <= cursor.number <= self._released

    def answer(self, reply: Reply[Page], after: int) -> None:
        """Give the events after this number, as soon as there are any."""
        end = min(self._released, after + _PAGE)
        if end == after:
            self._waiting[reply] = after
            reply.on_withdrawn = lambda: self._waiting.pop(reply, None)
            return
        next_stop = bisect_right(self._stops, after)
        final = next_stop < len(self._stops) and self._stops[next_stop] <= end
        if final:
            end = self._stops[next_stop]
        events = self._events[after - self._dropped : end - self._dropped]
        reply.resolve(Page(self._context_id, events, Cursor(self._name, end), final))

    def empty_page(self, cursor: Cursor, *, final: bool) -> Page:
        return Page(self._context_id, (), cursor, final)

    def snapshot_page(self, task: Task) -> Page:
        return Page(self._context_id, (task,), self.end, exact=False)

    def parting_page(self, status: StatusUpdate) -> Page:
        return Page(self._context_id, (status,), self.end, final=True, exact=False)

    def dismiss(self, status: StatusUpdate) -> None:
        """End the streams of those who wait, though the task has not settled."""
        while self._waiting:
            self._waiting.popitem()[0].resolve(self.parting_page(status))

    def _drop_older_half(self) -> None:
        count = min(len(self._events) // 2, self._released - self._dropped)
        self.bytes -= sum(self._sizes[:count])
        del self._events[:count], self._sizes[:count]
        self._dropped += count
