"""The follower's side of a task's feed."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import TracebackType
from typing import Self

import trio

from ..events import ArtifactUpdate, Event, Task
from ..kernel import ActorCrashed, ActorError, Ref
from ..lifecycle import ACTIVE, TERMINAL
from ..storage.records import Owner
from .feed import Cursor, Page
from .messages import Follow, Start, Submission, TaskMail, Unfollow


class Subscription:
    """One task's events until it ends or pauses: `async with`, then `async for`.

    The first event is the `Task`, unless this resumes exactly after an earlier event. Leaving
    early does not touch the task.
    """

    def __init__(
        self,
        task_id: str,
        task: Ref[TaskMail],
        owner: Owner,
        opening: Submission | Cursor | None,
        *,
        through_pause: bool = False,
    ) -> None:
        self.task_id = task_id
        self.snapshot: Task | None = None
        """The task as the subscription found it, unless it resumed exactly."""
        self._task = task
        self._owner = owner
        self._opening = opening
        self._through_pause = through_pause
        self._events: deque[Event] = deque()

    async def __aenter__(self) -> Self:
        try:
            if isinstance(self._opening, Submission):
                page = await self._task.ask(Start(self._opening, self))
            else:
                page = await self._task.ask(
                    Follow(self._owner, self, self._opening, self._through_pause, wait=False)
                )
        except BaseException:
            self._leave()
            raise
        if not (page.exact or page.final):
            task = self.snapshot = page.snapshot
            if task.state in TERMINAL or not (task.state in ACTIVE or self._through_pause):
                page = Page(page.context_id, (task, task.status), page.cursor, True, exact=False)
        self._page, self._unread = page, bool(page.events) or page.final
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._leave()

    def _leave(self) -> None:
        with suppress(ActorError):
            self._task.tell_nowait(Unfollow(self), urgent=True)

    async def next_page(self) -> Page:
        """All the events that are ready, until a page is final. Cancelling it loses none."""
        if self._unread:
            self._unread = False
            return self._page
        request = Follow(self._owner, self, self._page.cursor, self._through_pause)
        try:
            page = await self._task.ask(request)
        except ActorCrashed:
            page = await self._task.ask(request)  # The restarted actor knows how the task ended.
        if not (page.exact or page.final):
            task = page.snapshot
            final = task.state not in ACTIVE
            page = Page(page.context_id, list(_catch_up(task)), page.cursor, final, exact=False)
        self._page = page
        return page

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._events:
            if self._page.final and not self._unread:
                raise StopAsyncIteration
            self._events.extend((await self.next_page()).events)
        return self._events.popleft()


def _catch_up(task: Task) -> Iterator[Event]:
    """A snapshot as updates, because clients accept a `Task` only at the start of a stream."""
    for artifact in task.artifacts:
        yield ArtifactUpdate(artifact, last_chunk=task.state not in ACTIVE)
    yield task.status
