"""The order in which the requests for one session take effect: that in which they were sent.

A request takes its place as its line is read, and waits only for earlier ones.
"""

from collections.abc import Sequence
from typing import Literal

import trio

Kind = Literal["prompt", "setting", "ending"]
"""A setting passes the prompts before it. An ending cancels them, and waits for their answers."""


class Place:
    def __init__(self, kind: Kind, behind: Sequence[trio.Event]) -> None:
        self.kind = kind
        self.cancelled = trio.Event()
        self.left = trio.Event()
        self._behind = behind

    @property
    def is_waiting(self) -> bool:
        return not all(event.is_set() for event in self._behind)

    async def wait(self) -> None:
        for event in self._behind:
            await event.wait()


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[str, list[Place]] = {}

    def join(self, session_id: str, kind: Kind) -> Place:
        if kind == "ending":
            self.cancel(session_id)
        lane = self._lanes.setdefault(session_id, [])
        # The last of each sort will do, since that one waits for the rest of its sort.
        last = {place.kind == "prompt": place.left for place in lane}
        if kind == "setting":
            last.pop(True, None)
        lane.append(place := Place(kind, list(last.values())))
        return place

    def leave(self, session_id: str, place: Place) -> None:
        """Post its answer before awaiting again, so that the next one's updates follow that."""
        self._lanes[session_id].remove(place)
        if not self._lanes[session_id]:
            del self._lanes[session_id]
        place.left.set()

    def cancel(self, session_id: str) -> None:
        for place in self._lanes.get(session_id, ()):
            place.cancelled.set()

    def cancel_all(self) -> None:
        for session_id in self._lanes:
            self.cancel(session_id)
