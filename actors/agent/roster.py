"""Which subagents of one task tree are running."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import trio


class Roster:
    def __init__(self) -> None:
        self._running: Counter[tuple[str, str]] = Counter()
        self._changed = trio.Event()

    def __len__(self) -> int:
        return self._running.total()

    @contextmanager
    def running(self, parent_id: str, name: str) -> Iterator[None]:
        self._running[parent_id, name] += 1
        try:
            yield
        finally:
            self._running[parent_id, name] -= 1
            self._changed.set()
            self._changed = trio.Event()

    async def wait_until_ended(self, parent_ids: Sequence[str], name: str) -> None:
        """One that never ran counts as ended: it will publish nothing either."""
        while any(self._running[parent_id, name] for parent_id in parent_ids):
            await self._changed.wait()
