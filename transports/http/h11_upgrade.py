"""The WebSocket handshake of the default listener."""

from typing import Any

import trio
from wsproto.utilities import generate_accept_token, split_comma_header

from tercet.transports.http import listener_rules as rules
from tercet.transports.http.asgi import App, Scope
from tercet.transports.http.exchange import UPGRADE
from tercet.transports.http.listener_websocket import ServedSocket
from tercet.transports.http.listener_wire import Wire
from tercet.transports.http.settings import ServerSettings


class H11Upgrade:
    def __init__(self, request: Scope, settings: ServerSettings, wire: Wire) -> None:
        """`request` is the HTTP scope of an upgrade that the parser has admitted."""
        fields = dict(request["headers"])
        offered = fields.get(b"sec-websocket-protocol")
        scope = request | {
            "type": "websocket",
            "scheme": "ws",
            "subprotocols": split_comma_header(offered) if offered else [],
            "extensions": {"websocket.http.response": {}},
        }
        del scope["method"]
        self._key = fields[b"sec-websocket-key"]
        self._wire = wire
        self._refusing = False
        self._socket = ServedSocket(scope, settings, wire, self._answer, tls=False)

    async def serve(self, app: App) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._socket.run_app, app)
            await self._socket.converse(self._wire.read, self._wire.write)
            await self._wire.linger(more_expected=self._socket.more_expected)

    async def _answer(self, message: dict[str, Any]) -> None:
        headers = list(message.get("headers", ()))
        match message["type"], self._refusing:
            case "websocket.accept", False:
                headers += [
                    *UPGRADE,
                    (b"sec-websocket-accept", generate_accept_token(self._key)),
                ]
                if subprotocol := message.get("subprotocol"):
                    headers.append((b"sec-websocket-protocol", subprotocol.encode()))
                data = rules.encode_head(101, headers)
            case "websocket.close", False:
                data = rules.encode_head(403, [(b"content-length", b"0"), rules.CLOSE])
            case "websocket.http.response.start", False:
                data = rules.encode_head(message["status"], [*headers, rules.CLOSE])
                self._refusing = True
            case "websocket.http.response.body", True:
                data = message.get("body", b"")
            case kind, _:
                raise rules.out_of_turn(kind)
        self._socket.queue(data)
