"""One remote task's events, by stream or by polling, across dropped connections.

After a drop, a new stream is believed only if it begins with the task, or if the card promises
exact resumption. Other servers replay old events or skip some, and nothing in an event says
which, so their task is polled from then on. So is one whose first chunk may be in that snapshot
already, as happens with the official Python SDK. Either way a snapshot yields only what is new.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self

import trio
from msgspec import Struct

from tercet.actors.content import Message
from tercet.actors.events import ArtifactUpdate, StatusUpdate, Task
from tercet.actors.kernel import open_plain_nursery
from tercet.actors.lifecycle import ACTIVE, PAUSED, TERMINAL, TaskState

from ... import jsonrpc
from ..errors import Code
from .calls import Calls, Operation, Source, retrying
from .card import AgentCard
from .errors import A2aError, A2aRefused, BadAnswer, Unreachable
from .mirror import Mirror
from .reading import Item, RemoteEvent, RemoteTask, read_item, read_task

log = logging.getLogger(__name__)

CANCEL_SECONDS = 2.0
"""How long a cancelled caller waits to learn its task's id, and again to cancel that task."""
_FIRST_PAUSE, _BUSY_PAUSE, _LONGEST_PAUSE = 0.05, 0.25, 1.0
_NO_STREAMS = (Code.UNSUPPORTED_OPERATION, jsonrpc.METHOD_NOT_FOUND)


class Outgoing(Struct, frozen=True):
    """A send, ready to be made more than once."""

    streamed: dict[str, Any]
    unstreamed: dict[str, Any]
    headers: dict[str, str]


class RemoteEvents:
    """`async with`, then `async for`, until the task ends or pauses.

    The events are one `Message`, or else the `Task` and then its updates. An `ArtifactUpdate`
    without `append` replaces its artifact. Cancelling a wait for the next event loses nothing.
    """

    def __init__(
        self,
        calls: Calls,
        card: AgentCard,
        task_id: str | None,
        outgoing: Outgoing | None = None,
        cancel_on_exit: Callable[[], bool] = lambda: False,
    ) -> None:
        self.task_id = task_id
        """Known once the block is entered, unless the answer is a `Message`."""
        self.context_id: str | None = None
        self._calls = calls
        self._card = card
        self._outgoing = outgoing
        self._cancel_on_exit = cancel_on_exit
        self._streams = card.streaming
        self._source: Source | None = None
        self._last_id = ""
        self._mirror: Mirror | None = None
        self._message: Message | None = None
        self._before: Task | None = None
        """The task as it stood before this send, if the send continues one."""
        self._ready: deque[RemoteEvent] = deque()
        self._ended = False
        self._check_at_end = False
        self._may_overlap = False
        """Whether the stream's next chunk could be one that its snapshot held."""
        self._pause = 0.0

    @property
    def task(self) -> Task | None:
        """As it stands after the events given out so far. None if the answer is a `Message`."""
        return None if self._mirror is None else self._mirror.task

    @property
    def answer(self) -> Task | Message:
        answer = self.task or self._message
        if answer is None:
            raise RuntimeError("enter the block with `async with` first")
        return answer

    async def __aenter__(self) -> Self:
        try:
            if self._outgoing is None:
                await self._join()
            else:
                await self._send(self._outgoing)
        except BaseException as error:
            await self._leave(refused=isinstance(error, A2aError))
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._leave()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RemoteEvent:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._ready:
            if self._ended:
                raise StopAsyncIteration
            await (self._recover() if self._source is None else self._read(self._source))
        event = self._ready.popleft()
        if self._mirror is not None:
            self._mirror.apply(event)
        return event

    # Beginning.

    async def _join(self) -> None:
        if self._streams:
            with suppress(A2aRefused, BadAnswer, Unreachable):  # A plain get has the last word.
                if self._card.safe_retries or self._calls.dialect.version == "1.0":
                    item = await self._first("subscribe", {"id": self.task_id}, {})
                    if isinstance(item.event, Task):
                        return self._begin(item)
            await self._drop()
        task = await self._get()
        self._begin(Item(task, task.id, task.context_id))

    async def _send(self, outgoing: Outgoing) -> None:
        if self.task_id is not None and not self._card.safe_retries:
            with suppress(A2aRefused, BadAnswer):
                self._before = await self._get()

        async def attempt() -> None:
            if self._streams:
                try:
                    item = await self._first("stream", outgoing.streamed, outgoing.headers)
                    return self._begin(item)
                except A2aRefused as error:
                    # With a task named, "unsupported" is about the task.
                    if error.code not in (_NO_STREAMS[1:] if self.task_id else _NO_STREAMS):
                        raise
                    self._streams = False
            answer = await self._calls.call("send", outgoing.unstreamed, outgoing.headers)
            self._begin(read_item(answer))

        async def whole_attempt() -> None:
            await (_seen_through(attempt) if self._cancel_on_exit() else attempt())

        await retrying(whole_attempt, repeatable=self._card.safe_retries)

    async def _first(
        self, operation: Operation, params: dict[str, Any], headers: dict[str, str]
    ) -> Item:
        source = self._source = await self._calls.stream(operation, params, headers)
        self._may_overlap = operation == "subscribe" and not self._card.safe_retries
        try:
            if (item := await source.next()) is None:
                raise Unreachable("The agent's stream ended with no event.", maybe_received=True)
        except BaseException:
            await self._drop()
            raise
        return item

    def _begin(self, item: Item) -> None:
        event, self.context_id = item.event, item.context_id
        if isinstance(event, Message):
            self._message, self._ended = event, True
            return self._ready.append(event)
        if (task_id := item.task_id or self.task_id) is None:
            raise BadAnswer("The agent's first event names no task.")
        self.task_id = task_id
        if isinstance(event, Task):
            task = event
            self._ended = self._settles(task.status)
        else:
            begun = StatusUpdate(TaskState.SUBMITTED, 0)
            artifacts = self._before.artifacts if self._before else ()
            task = RemoteTask(task_id, item.context_id or "", begun, artifacts)
            self._check_at_end = True  # A server that omits the task may omit `append` too.
        self._mirror = Mirror(task, self._calls.link.max_bytes)
        self._ready.append(task)
        if self._source is not None:
            self._last_id = self._source.last_id
        if not isinstance(event, Task):
            self._take(event)

    # Going on.

    def _settles(self, status: StatusUpdate) -> bool:
        """Some servers show the pause that a send answers once more, before they move on."""
        stale = self._before is not None and status == self._before.status
        recognizable = bool(status.at or status.message) or self._source is not None
        return status.state not in ACTIVE and not (
            stale and recognizable and status.state in PAUSED
        )

    def _take(self, event: RemoteEvent) -> None:
        assert self._mirror is not None
        if self._source is not None:
            self._last_id = self._source.last_id
        if isinstance(event, Message):  # Out of place in a task's stream, but some send them.
            event = StatusUpdate(self._mirror.status.state, 0, event)
        elif isinstance(event, Task):
            self._ended = self._settles(event.status)
        elif isinstance(event, StatusUpdate):
            self._ended = event.state not in ACTIVE
        news = self._mirror.news(event)
        self._ready.extend(news)
        if news:
            self._pause = 0 if self._streams else min(self._pause, _BUSY_PAUSE)

    async def _read(self, source: Source) -> None:
        try:
            item = await source.next()
        except (Unreachable, A2aRefused) as error:
            if isinstance(error, A2aRefused):
                return await self._after_refusal(error)
            item = None
        if item is None:
            return await self._drop()
        event = item.event
        if self._may_overlap and isinstance(event, ArtifactUpdate):
            assert self._mirror is not None
            self._may_overlap = False
            if self._mirror.may_hold(event.artifact):
                self._streams = False
                return await self._drop()
        if self._check_at_end and isinstance(event, StatusUpdate) and event.state not in ACTIVE:
            await self._drop()
            with suppress(A2aError):
                if (task := await self._get()).state is event.state:
                    return self._take(task)
        self._take(event)

    async def _after_refusal(self, error: A2aRefused) -> None:
        """An error in mid-stream stands, unless the task has an end of its own to tell."""
        await self._drop()
        if self._card.safe_retries:
            return
        with suppress(A2aError):
            if self._settles((task := await self._get()).status):
                return self._take(task)
        raise error

    async def _recover(self) -> None:
        """Get one more piece of news, trying for as long as the timeout allows."""
        give_up_at = trio.current_time() + self._calls.link.timeout
        while True:
            await trio.sleep(self._pause)
            self._pause = min(max(self._pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
            try:
                if not (self._streams and await self._resubscribe()):
                    self._take(read_task(await self._calls.call("get", {"id": self.task_id})))
                return
            except Unreachable as error:
                if trio.current_time() >= give_up_at:
                    message = f"{error} Task {self.task_id} may still be running."
                    raise Unreachable(message, maybe_received=True) from None

    async def _resubscribe(self) -> bool:
        exact = self._card.safe_retries and self._last_id.isascii() and self._last_id.isprintable()
        if not exact and self._calls.dialect.version != "1.0":
            self._streams = False  # 0.3 promises no snapshot, and may be silent for long.
            return False
        headers = {"Last-Event-ID": self._last_id} if exact and self._last_id else {}
        try:
            event = (await self._first("subscribe", {"id": self.task_id}, headers)).event
            if headers or isinstance(event, Task):
                self._take(event)
                return True
        except (A2aRefused, BadAnswer):
            pass
        except Unreachable as error:
            if not error.maybe_received:
                raise
            return False
        await self._drop()
        self._streams = False
        return False

    async def _get(self) -> Task:
        return await get_task(self._calls, {"id": self.task_id})

    # Leaving.

    async def _drop(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            await source.aclose()

    async def _leave(self, *, refused: bool = False) -> None:
        await self._drop()
        if refused or self.task_id is None or self._message or not self._cancel_on_exit():
            return
        # A pause that the caller has heard of is the caller's to answer. An unheard one is not.
        if self._ended and self._mirror is not None:
            last = self._ready[-1] if self._ready else None
            if not isinstance(last, Task | StatusUpdate) or last.state in TERMINAL:
                return
        # Shielded, since the usual reason to be here is that the caller was cancelled.
        with trio.move_on_after(CANCEL_SECONDS, shield=True):
            try:
                task = read_task(await self._calls.call("cancel", {"id": self.task_id}))
                self._mirror = Mirror(task, self._calls.link.max_bytes)
                return
            except A2aError as error:
                if isinstance(error, A2aRefused) and error.code == Code.TASK_NOT_CANCELABLE:
                    return
        log.warning("a remote task could not be cancelled", extra={"remote_task": self.task_id})


async def get_task(calls: Calls, params: dict[str, Any]) -> Task:
    return read_task(await retrying(lambda: calls.call("get", params), repeatable=True))


async def _seen_through(attempt: Callable[[], Awaitable[None]]) -> None:
    """Go on for a while after a cancel: only the answer names the task that must be stopped."""
    await trio.lowlevel.checkpoint_if_cancelled()
    shielded = trio.CancelScope(shield=True)

    async def watch() -> None:
        try:
            await trio.sleep_forever()
        finally:
            shielded.relative_deadline = CANCEL_SECONDS

    async with open_plain_nursery() as nursery:
        nursery.start_soon(watch)
        with shielded:
            await attempt()
        nursery.cancel_scope.cancel()
    await trio.lowlevel.checkpoint_if_cancelled()
