"""The routes under `/board/`."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from tercet.actors.board import Board, Watch
from tercet.actors.board.operations import PEER_OPERATIONS, Await, Operation
from tercet.actors.board.rules import DEFAULT_WORKSPACE
from tercet.actors.errors import InvalidRequest, Unavailable
from tercet.actors.hub import Hub
from tercet.actors.kernel import Refused, open_plain_nursery

from .. import jsonrpc
from ..http.access import Access
from ..http.exchange import Disconnected, Exchange, HttpError
from ..http.router import Handler, Routes
from ..http.settings import ServerSettings
from ..http.websocket import accept_websocket
from .switchboard import Switchboard
from .wire import AUTHOR_HEADER, SOCKET_PATH, status_of

_encode = msgspec.json.Encoder().encode


class BoardServer:
    def __init__(self, hub: Hub, access: Access, settings: ServerSettings) -> None:
        self._hub = hub
        self._access = access
        self._settings = settings

    def routes(self) -> Routes:
        handlers: dict[tuple[str, str], Handler] = {
            ("POST", f"/board/{kind.verb}"): partial(self._call, kind) for kind in PEER_OPERATIONS
        }
        handlers["GET", "/board/watch"] = self._watch
        handlers["WEBSOCKET", SOCKET_PATH] = self._socket
        return {route: partial(_refusing_by_status, to) for route, to in handlers.items()}

    def _open(self, caller: str, chosen: Mapping[str, Any]) -> Board:
        workspace, author = chosen.get("workspace"), chosen.get("author")
        return self._hub.board(
            caller,
            DEFAULT_WORKSPACE if workspace is None else workspace,
            caller if author is None else author,
        )

    async def _call(self, kind: type[Operation[Any]], exchange: Exchange) -> None:
        caller = self._access.caller(exchange)
        # Of any Content-Type, for `curl -d`. It is the Origin that keeps other sites' forms out.
        parameters = jsonrpc.parse(await exchange.body(self._settings.max_body_bytes) or b"{}")
        if not isinstance(parameters, dict):
            raise InvalidRequest("The request must be a JSON object.")
        chosen = {key: parameters.pop(key) for key in ("workspace", "author") if key in parameters}
        board, operation = self._open(caller, exchange.query | chosen), kind.parse(parameters)
        if isinstance(operation, Await):
            await exchange.respond_json(await _while_connected(exchange, board, operation))
        else:
            await exchange.respond_json(await board.perform(operation))

    async def _watch(self, exchange: Exchange) -> None:
        query: dict[str, Any] = exchange.query
        board = self._open(self._access.caller(exchange), query)
        # The header wins, because a browser reconnects to the URL that it began with.
        after = exchange.header(b"last-event-id") or query.get("after_version")
        topic = query.get("topic", "")
        async with board.watch(topic, after_version=_version(after)) as watch:
            await exchange.stream_events(
                _Events(watch).next_frames, self._settings.keepalive_interval
            )

    async def _socket(self, exchange: Exchange) -> None:
        board = self._open(self._access.caller(exchange), exchange.query)
        socket = await accept_websocket(exchange, [(AUTHOR_HEADER, quote(board.author).encode())])
        await Switchboard(board, socket).serve()


class _Events:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._begun = False

    async def next_frames(self) -> tuple[bytes, bool]:
        if not self._begun:
            # No event, but a place to resume from should the stream break before the first.
            self._begun = True
            return b"id: %d\n\n" % self._watch.version, True
        try:
            updates = await self._watch.next_updates()
        except Unavailable as error:
            return b": %b\n\n" % _encode(str(error)), False
        frames = [b"id: %d\ndata: %b\n\n" % (each.version, _encode(each)) for each in updates]
        return b"".join(frames), True


async def _refusing_by_status(handler: Handler, exchange: Exchange) -> None:
    try:
        await handler(exchange)
    except Unavailable:
        raise  # The router adds when to try again.
    except Refused as error:
        raise HttpError(status_of(error), str(error)) from None
    except jsonrpc.RpcError as error:
        raise HttpError(400, str(error)) from None


async def _while_connected(exchange: Exchange, board: Board, operation: Await) -> object:
    result = None
    async with open_plain_nursery() as nursery:
        nursery.start_soon(exchange.cancel_on_disconnect, nursery.cancel_scope)
        result = await board.perform(operation)
        nursery.cancel_scope.cancel()
    if result is None:
        raise Disconnected
    return result


def _version(text: str | None) -> int | None:
    if text is not None and not (text.isdecimal() and len(text) < 20):
        raise InvalidRequest("`after_version` and Last-Event-ID are whole numbers, 0 or more.")
    return None if text is None else int(text)
