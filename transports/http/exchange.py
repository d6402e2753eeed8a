"""One HTTP request and its response, over ASGI."""

from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import parse_qsl, quote, unquote

import msgspec
import trio

from tercet.actors.kernel import open_plain_nursery

from .asgi import Receive, Scope, Send

Headers = Iterable[tuple[bytes, bytes]]

_encode = msgspec.json.Encoder().encode
EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold events back.
]
UPGRADE = ((b"upgrade", b"websocket"), (b"connection", b"upgrade"))


class HttpError(Exception):
    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


class Disconnected(Exception):
    """The client went away before its request was whole, or its WebSocket has closed."""


class Exchange:
    __slots__ = ("_receive", "_send", "common_headers", "headers", "path", "scope", "stars")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self._receive = receive
        self._send = send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.common_headers: Headers = ()
        """Added to whatever response is sent."""
        self.stars: tuple[str, ...] = ()
        """What the stars in its route's path stand for."""
        # Of the frameworks that mount an app under a prefix, some leave it in the path.
        path, root = scope["path"], scope.get("root_path", "").rstrip("/")
        if root and (path == root or path.startswith(root + "/")):
            path = path[len(root) :]
        self.path: str = path or "/"

    @property
    def prefix(self) -> str:
        """Where the app is mounted, as it goes in a URL."""
        prefix = self.scope.get("root_path", "")
        if not prefix:  # Others strip it, and leave only the raw path to tell by.
            whole = unquote(self.scope.get("raw_path") or b"")
            prefix = whole.removesuffix(self.path) if whole.endswith(self.path) else ""
        return quote(prefix.rstrip("/"))

    @property
    def query(self) -> dict[str, str]:
        query = self.scope.get("query_string")
        return dict(parse_qsl(query.decode("latin-1"))) if query else {}

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    async def body(self, limit: int) -> bytes:
        announced = self.headers.get(b"content-length", b"")
        if announced.isdigit() and int(announced) > limit:
            raise _too_large(limit)
        chunks: list[bytes] = []
        size = 0
        while (event := await self._receive())["type"] == "http.request":
            chunks.append(event.get("body", b""))
            size += len(chunks[-1])
            if size > limit:
                raise _too_large(limit)
            if not event.get("more_body"):
                return b"".join(chunks)
        raise Disconnected

    async def respond(self, status: int, body: bytes = b"", headers: Headers = ()) -> None:
        if status not in (204, 304):
            headers = [*headers, (b"content-length", b"%d" % len(body))]
        await self._start(status, headers)
        await self._send({"type": "http.response.body", "body": body})

    async def respond_json(self, value: object, status: int = 200, headers: Headers = ()) -> None:
        await self.respond(
            status, _encode(value), [(b"content-type", b"application/json"), *headers]
        )

    async def stream_events(
        self, next_frames: Callable[[], Awaitable[tuple[bytes, bool]]], keepalive: float
    ) -> None:
        """Send server-sent events until the client leaves.

        `next_frames` gives some, and whether more follow. It is cancelled whenever it stays quiet.
        """
        await self._start(200, EVENT_STREAM)
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self.cancel_on_disconnect, nursery.cancel_scope)
            more = True
            while more:
                frames = b": keep-alive\n\n"
                with trio.move_on_after(keepalive):
                    frames, more = await next_frames()
                await self._send({"type": "http.response.body", "body": frames, "more_body": more})
            nursery.cancel_scope.cancel()

    async def cancel_on_disconnect(self, scope: trio.CancelScope) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        scope.cancel()

    async def _start(self, status: int, headers: Headers) -> None:
        headers = [*headers, *self.common_headers]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})


def _too_large(limit: int) -> HttpError:
    size = f"{limit >> 20} MiB" if limit % (1 << 20) == 0 else f"{limit} bytes"
    return HttpError(413, f"The request body is over the limit of {size} (server.max_body_bytes).")
