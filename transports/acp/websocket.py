"""`/acp`: editors that reach a server over WebSocket."""

from collections.abc import Callable, Sequence

from tercet.actors.content import new_id

from ..http.access import DEFAULT_CALLER, Access
from ..http.exchange import Exchange
from ..http.router import Routes
from ..http.websocket import WebSocket, accept_websocket
from .backend import Backend
from .server import serve_acp


class _Frames:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def receive(self) -> bytes:
        while not isinstance(message := await self._socket.receive(), str):
            pass  # The protocol says to ignore binary frames.
        return message.encode()

    async def send(self, messages: Sequence[bytes]) -> None:
        for message in messages:
            await self._socket.send(message.decode())


def acp_routes(access: Access, backend_for: Callable[[str, bool], Backend]) -> Routes:
    """`backend_for` takes the caller, and whether it is the operator."""

    async def connect(exchange: Exchange) -> None:
        operator = access.is_operator(exchange)
        backend = backend_for(DEFAULT_CALLER if operator else access.caller(exchange), operator)
        socket = await accept_websocket(exchange, [(b"acp-connection-id", new_id().encode())])
        await serve_acp(backend, _Frames(socket))

    return {("WEBSOCKET", "/acp"): connect}
