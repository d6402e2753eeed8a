"""Another agent, called over A2A."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypedDict, Unpack

from tercet.actors.content import Content, Message, Metadata, as_parts, new_id, plain_json
from tercet.actors.events import Task
from tercet.actors.lifecycle import TaskState

from ...allowlist import AllowList
from .calls import Calls, retrying
from .card import AgentCard, Binding, Interface, Version
from .errors import BadAnswer
from .following import Outgoing, RemoteEvents, get_task
from .reading import TaskPage, read_item, read_page, read_task

MAX_BYTES = 32 * 1024 * 1024


class SendOptions(TypedDict, total=False):
    context_id: str | None
    task_id: str | None
    metadata: Metadata | None
    idempotency_key: str | None


class RemoteAgent:
    """Its methods raise the subclasses of `A2aError`, and may be called from many tasks at once."""

    def __init__(self, calls: Calls, card: AgentCard, interface: Interface) -> None:
        self.card = card
        self.interface = interface
        """The one in use."""
        self._calls = calls

    async def send(self, *content: Content, **options: Unpack[SendOptions]) -> Task | Message:
        """Wait until the task ends or pauses."""
        async with self.stream(*content, **options) as events:
            async for _ in events:
                pass
            return events.answer

    async def start(self, *content: Content, **options: Unpack[SendOptions]) -> Task | Message:
        """Return as soon as the agent has taken the message."""
        outgoing = self._outgoing(content, options)
        answer = await retrying(
            lambda: self._calls.call("send", outgoing.unstreamed, outgoing.headers),
            repeatable=self.card.safe_retries,
        )
        event = read_item(answer).event
        return event if isinstance(event, Message) else read_task(answer)

    def stream(
        self,
        *content: Content,
        cancel_on_exit: bool | Callable[[], bool] = False,
        **options: Unpack[SendOptions],
    ) -> RemoteEvents:
        """Send, and follow the task.

        With `cancel_on_exit`, leaving before the last event cancels the task, even if the caller
        is itself cancelled, and even before the task's id is known.
        """
        wanted = cancel_on_exit if callable(cancel_on_exit) else lambda: bool(cancel_on_exit)
        outgoing = self._outgoing(content, options)
        return RemoteEvents(
            self._calls, self.card, options.get("task_id") or None, outgoing, wanted
        )

    def subscribe(self, task_id: str) -> RemoteEvents:
        """Follow a task from where it stands. One that has ended or paused is the only event."""
        return RemoteEvents(self._calls, self.card, task_id)

    async def get(self, task_id: str, *, history_length: int | None = None) -> Task:
        return await get_task(self._calls, {"id": task_id, "historyLength": history_length})

    async def cancel(self, task_id: str) -> Task:
        params = {"id": task_id}
        # A repeat would be refused if the first had worked.
        answer = await retrying(lambda: self._calls.call("cancel", params), repeatable=False)
        return read_task(answer)

    async def list(
        self,
        *,
        context_id: str | None = None,
        state: TaskState | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        include_artifacts: bool = False,
    ) -> TaskPage:
        """Newest first. Before 1.0 this is no standard method, and most agents refuse it."""
        params = {
            "contextId": context_id,
            "status": state and self._calls.dialect.state_names[state],
            "pageSize": page_size,
            "pageToken": page_token,
            "includeArtifacts": include_artifacts or None,
        }
        return read_page(await retrying(lambda: self._calls.call("list", params), repeatable=True))

    def _outgoing(self, content: tuple[Content, ...], options: SendOptions) -> Outgoing:
        if not content:
            raise ValueError("a message needs at least one part")
        if unknown := options.keys() - SendOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        metadata = plain_json(options.get("metadata"), "metadata") or None
        message = Message(new_id(), "user", as_parts(content), metadata)
        dialect = self._calls.dialect
        task_id, context_id = options.get("task_id") or None, options.get("context_id") or None
        params: dict[str, Any] = {"message": dialect.write_message(message, task_id, context_id)}
        key = options.get("idempotency_key") or message.id
        if not (key.isascii() and key.isprintable()):
            raise ValueError("an idempotency key must be printable ASCII")
        unstreamed = params | {"configuration": dialect.without_waiting}
        return Outgoing(params, unstreamed, {"Idempotency-Key": key})


@asynccontextmanager
async def open_client(
    url: str,
    *,
    token: str | None = None,
    allow: AllowList | Iterable[str] | None = None,
    timeout: float = 60,  # noqa: ASYNC109 - of each request, not of this block
    max_bytes: int = MAX_BYTES,
    version: Version | None = None,
    binding: Binding | None = None,
    need_card: bool = True,
) -> AsyncIterator[RemoteAgent]:
    """Fetch the card of the agent at `url`, and pick the best way to call it.

    `token` goes only to the origin of `url`. `allow` limits every address that is called, and None
    sets no limit. `timeout` bounds each request, and how long a stream may be silent or down: to
    bound a whole task, use a cancel scope. `max_bytes` bounds an answer, and a task's artifacts.
    Without `need_card`, an agent that has none is taken to speak 0.3 at `url`.
    """
    # Imported on use, since httpx2 is slow to load.
    from .discovery import choose, find_card
    from .link import Link

    if allow is not None and not isinstance(allow, AllowList):
        allow = AllowList([allow] if isinstance(allow, str) else allow)
    link = Link(url, token, allow, timeout, max_bytes)
    try:
        try:
            card = await find_card(link, url)
        except BadAnswer:
            if need_card:
                raise
            assumed = Interface(url, binding or "JSONRPC", version or "0.3")
            card = AgentCard(name="", interfaces=(assumed,), streaming=True)
        interface = choose(link, card, version, binding)
        yield RemoteAgent(Calls(link, interface), card, interface)
    finally:
        await link.aclose()
