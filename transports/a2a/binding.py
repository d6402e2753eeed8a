"""What the JSON-RPC and REST bindings do alike: versions, bodies and event streams."""

from collections.abc import Callable, Collection
from typing import Any

import msgspec

from tercet.actors.events import ArtifactUpdate, StatusUpdate, Task
from tercet.actors.kernel import ActorError, Refused
from tercet.actors.lifecycle import TERMINAL
from tercet.actors.tasks.feed import Page

from ..http.exchange import Exchange
from ..jsonrpc import RpcError
from .activities import as_status
from .dialect import Dialect
from .errors import Code
from .operations import Stream, with_history

_UPDATES = (ArtifactUpdate, StatusUpdate)

_encode_into = msgspec.json.Encoder().encode_into


def check_version(exchange: Exchange, served: Collection[str]) -> None:
    version = exchange.header(b"a2a-version") or exchange.header(b"x-a2a-version")
    if not version and exchange.scope.get("query_string"):
        version = {k.lower(): v for k, v in exchange.query.items()}.get("a2a-version", "")
    if version and version not in served and version.rpartition(".")[0] not in served:
        raise unserved(version, served)


def unserved(version: str, served: Collection[str]) -> RpcError:
    message = f"A2A version {version[:20]!r} is not served here. Use {', '.join(served)}."
    return RpcError(Code.VERSION_NOT_SUPPORTED, message)


def check_media_type(exchange: Exchange) -> None:
    declared = exchange.headers.get(b"content-type", b"application/json")
    if declared != b"application/json":
        media_type = declared.partition(b";")[0].strip().lower()
        if media_type != b"application/json" and not media_type.endswith(b"+json"):
            message = "Send the request with `Content-Type: application/json`."
            raise RpcError(Code.CONTENT_TYPE_NOT_SUPPORTED, message)


async def send_stream(
    exchange: Exchange,
    stream: Stream,
    dialect: Dialect[Any],
    wrap: Callable[[object], object],
    failure_frame: Callable[[Refused | ActorError], bytes],
    keepalive: float,
) -> None:
    """What goes wrong before the first event is raised. Later, it is the stream's last frame."""
    async with stream.subscription as subscription:
        found = subscription.snapshot
        if stream.refuse_if_ended and found is not None and found.state in TERMINAL:
            message = f"Task {found.id} is {found.state}, so there is nothing to follow. Get it."
            raise RpcError(Code.UNSUPPORTED_OPERATION, message)

        async def next_frames() -> tuple[bytes, bool]:
            try:
                page = await subscription.next_page()
            except (Refused, ActorError) as error:
                return failure_frame(error), False
            return _frames(page, dialect, stream, wrap), not page.final

        await exchange.stream_events(next_frames, keepalive)


def _frames(
    page: Page, dialect: Dialect[Any], stream: Stream, wrap: Callable[[object], object]
) -> bytes:
    frames = bytearray()
    task_id, context_id = stream.subscription.task_id, page.context_id
    feed, last = page.cursor.feed.encode(), page.cursor.number
    for number, event in enumerate(page.events, last - len(page.events) + 1):
        if isinstance(event, Task):
            event = with_history(event, stream.history_length)
        elif not isinstance(event, _UPDATES):
            if (status := as_status(event, f"{task_id}-{page.cursor.feed}-{number}")) is None:
                continue
            event = status
        # A snapshot's events stand or fall together, so only the last gives a place to resume.
        if page.exact or number == last:
            frames += b"id: %b-%d\ndata: " % (feed, number)
        else:
            frames += b"data: "
        item = dialect.write_event(event, task_id, context_id, page.final and number == last)
        _encode_into(wrap(item), frames, -1)
        frames += b"\n\n"
    return bytes(frames)
