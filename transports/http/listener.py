"""Serve an ASGI app on a TCP port.

    async with open_listener(app, settings) as listener:
        await shutdown.wait()
        listener.stop_accepting()
        with trio.move_on_after(10):
            await listener.wait_drained()

The app's `receive` gives `http.disconnect` once the client stops sending. TCP cannot tell that
from a half-close, so `send` goes on delivering, and raises `ClientGone` when it cannot.
A WebSocket stays open, and counts as a connection, until the app or the client closes it.
"""

import errno
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Protocol

import trio

from tercet.actors.kernel import open_plain_nursery
from tercet.transports.http.asgi import App
from tercet.transports.http.h11_listener import H11Connection
from tercet.transports.http.listener_wire import ClientGone, Wire
from tercet.transports.http.settings import ServerSettings

__all__ = ["ClientGone", "Listener", "ListenerError", "open_listener"]

log = logging.getLogger(__name__)

BACKLOG = 65535  # the system lowers it to its own maximum
ACCEPTS_PER_TURN = 64
ACCEPT_RETRY_DELAY = 0.1

_NO_SUCH_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


class ListenerError(Exception):
    """The server cannot start. The message says which setting to change."""


class Connection(Protocol):
    async def serve(self) -> None: ...

    def close_when_idle(self) -> None: ...


class Listener:
    """A running server, as given by `open_listener`."""

    def __init__(
        self,
        settings: ServerSettings,
        sockets: list[socket.socket],
        connect: Callable[[Wire], Connection],
        nursery: trio.Nursery,
    ) -> None:
        self.port: int = sockets[0].getsockname()[1]
        scheme = "https" if settings.tls_cert else "http"
        self.url = f"{scheme}://{_authority(settings.host, self.port)}"
        self._settings = settings
        self._sockets = sockets
        self._connect = connect
        self._nursery = nursery
        self._connections: dict[Wire, Connection] = {}
        self._accepting = True
        self._drained = trio.Event()
        nursery.start_soon(self._enforce_deadlines)
        for sock in sockets:
            nursery.start_soon(self._accept, sock)

    def stop_accepting(self) -> None:
        """Close the port and idle connections. The others close after their responses."""
        if not self._accepting:
            return
        self._accepting = False
        for sock in self._sockets:
            trio.lowlevel.notify_closing(sock)
            sock.close()
        for connection in self._connections.values():
            connection.close_when_idle()
        self._note_if_drained()

    async def wait_drained(self) -> None:
        """Wait until `stop_accepting` has been called and the last connection has closed."""
        await self._drained.wait()

    def _note_if_drained(self) -> None:
        if not (self._accepting or self._connections):
            self._drained.set()

    async def _accept(self, listening: socket.socket) -> None:
        failing = False
        while self._accepting:
            try:
                await trio.lowlevel.wait_readable(listening)
                for _ in range(ACCEPTS_PER_TURN if self._accepting else 0):
                    self._adopt(*listening.accept())
                    failing = False
            except (BlockingIOError, ConnectionError, trio.ClosedResourceError):
                continue
            except OSError as error:
                # Usually out of file descriptors. Clients wait in the backlog meanwhile.
                if not failing:
                    log.error("Cannot accept connections", extra={"reason": error.strerror})
                failing = True
                await trio.sleep(ACCEPT_RETRY_DELAY)

    def _adopt(self, sock: socket.socket, address: tuple[str, int]) -> None:
        try:
            wire = Wire(sock, address[:2], self._settings.stall_timeout)
        except OSError:  # some systems refuse options once the client has reset
            sock.close()
            return
        self._connections[wire] = self._connect(wire)
        self._nursery.start_soon(self._serve, sock, wire)

    async def _serve(self, sock: socket.socket, wire: Wire) -> None:
        try:
            await self._connections[wire].serve()
        except Exception:
            log.exception("A connection failed", extra={"client": wire.client[0]})
        finally:
            wire.interrupt()
            sock.close()
            del self._connections[wire]
            self._note_if_drained()

    async def _enforce_deadlines(self) -> None:
        settings = self._settings
        shortest = min(settings.header_timeout, settings.idle_timeout, settings.stall_timeout)
        while True:
            await trio.sleep(min(1, shortest / 4))
            now = trio.current_time()
            for wire in self._connections:
                wire.interrupt_if_overdue(now)


@asynccontextmanager
async def open_listener(app: App, settings: ServerSettings) -> AsyncIterator[Listener]:
    """Bind, and serve in the background. Leaving the block cuts off what is still open.

    Raises ListenerError if the address or the TLS files cannot be used.
    """
    connect = _choose_connection(app, settings)
    with ExitStack() as stack:
        sockets = await _bind(settings, stack)
        async with open_plain_nursery() as nursery:
            yield Listener(settings, sockets, connect, nursery)
            nursery.cancel_scope.cancel()


def _choose_connection(app: App, settings: ServerSettings) -> Callable[[Wire], Connection]:
    if settings.tls_key and not settings.tls_cert:
        raise ListenerError("server.tls_key is set, so server.tls_cert must be set too.")
    if not (settings.tls_cert or settings.http2):
        return partial(H11Connection, app, settings)

    from tercet.transports.http import hypercorn_listener  # slow to import

    try:
        return hypercorn_listener.prepare(app, settings)
    except OSError as error:
        raise ListenerError(
            f"Cannot load server.tls_cert ({settings.tls_cert}) with server.tls_key "
            f"({settings.tls_key or 'not set'}): {error.strerror}. "
            "They must be a PEM certificate and its unencrypted key."
        ) from None


async def _bind(settings: ServerSettings, stack: ExitStack) -> list[socket.socket]:
    """Listen on every address of the host, all on one port."""
    host, port = settings.host, settings.port
    try:
        found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ListenerError(
            f"Cannot resolve the host {host!r}: {error}. Change --host (server.host)."
        ) from None

    sockets: list[socket.socket] = []
    for family, _, _, _, address in dict.fromkeys(found):
        try:
            # On POSIX this sets SO_REUSEADDR, so a restart need not wait for old connections.
            sock = socket.create_server(
                (address[0], port, *address[2:]), family=family, backlog=BACKLOG
            )
        except OSError as error:
            if error.errno in _NO_SUCH_ADDRESS:
                continue  # "localhost" names ::1 even where IPv6 is off
            reason = os.strerror(error.errno) if error.errno else error
            raise ListenerError(
                f"Cannot listen on {_authority(host, port)}: {reason}. "
                "Choose another port with --port (server.port)."
            ) from None
        sockets.append(stack.enter_context(sock))
        sock.setblocking(False)
        port = sock.getsockname()[1]
    if not sockets:
        raise ListenerError(
            f"Cannot listen on {host}: it is not an address of this machine. "
            "Change --host (server.host)."
        )
    return sockets


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
