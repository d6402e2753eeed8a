"""One set of WebSocket promises, kept by both listeners and, for the router's part, by any site."""

import json
import logging
import socket
import struct
import subprocess
import sys
import tracemalloc
from contextlib import asynccontextmanager
from functools import partial

import h2.connection
import h2.events
import hypercorn.config
import hypercorn.trio
import pytest
import trio
from h2.settings import SettingCodes
from trio_websocket import ConnectionClosed, ConnectionRejected, wrap_client_stream
from wsproto.connection import CLIENT, Connection
from wsproto.events import CloseConnection, Message, Ping, Pong

from support.listener_site import Tls, wait_until
from tercet.actors.errors import Unavailable
from tercet.actors.kernel import open_plain_nursery
from tercet.transports.http.access import Access
from tercet.transports.http.exchange import Disconnected
from tercet.transports.http.listener import open_listener
from tercet.transports.http.router import Router
from tercet.transports.http.settings import ServerSettings
from tercet.transports.http.websocket import accept_websocket

MIB = 1024 * 1024
LISTENERS = ["h11", "hypercorn", "hypercorn-tls"]
on_listeners = pytest.mark.parametrize("kind", LISTENERS)
anywhere = pytest.mark.parametrize("kind", [*LISTENERS, "mounted"])

HANDSHAKE = {
    "Host": "127.0.0.1",
    "Connection": "keep-alive, Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAECAwQFBgcICQoLDA0ODw==",
}


class RawPeer:
    """A client that reads, and answers pings, only when told to."""

    def __init__(self, stream):
        self.stream = stream
        self.frames = Connection(CLIENT)

    async def request(self, line, fields, extra=b""):
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value)
        await self.stream.send_all(f"{line} HTTP/1.1\r\n{lines}\r\n".encode() + extra)
        self.head = b""
        while not self.head.endswith(b"\r\n\r\n"):
            self.head += await self.stream.receive_some(1) or pytest.fail("no answer")
        return int(self.head.split()[1])

    async def send(self, *events):
        await self.stream.send_all(b"".join(map(self.frames.send, events)))

    async def event(self):
        while (event := next(self.frames.events(), None)) is None:
            self.frames.receive_data(await self.stream.receive_some() or None)
        return event

    def reset(self):
        sock = getattr(self.stream, "transport_stream", self.stream).socket
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.close()


class Site:
    """`/app` hands its socket to the test, and returns on `finish`."""

    def __init__(self, settings, context, prefix, nursery):
        self._context, self._prefix, self._nursery = context, prefix, nursery
        self._access = Access(settings, "operator")
        self._hand_over, self._handed = trio.open_memory_channel(1)
        self.streams = []
        self.finish = trio.Event()
        names = ["app", "echo", "crash", "busy", "who/*"]
        routes = {("WEBSOCKET", f"/{n}"): getattr(self, f"_{n.rstrip('/*')}") for n in names}
        self.router = Router(self._access, routes | {("GET", "/plain"): self._plain})

    async def _app(self, exchange):
        await self._hand_over.send(await accept_websocket(exchange))
        await self.finish.wait()

    async def _echo(self, exchange):
        ws = await accept_websocket(exchange)
        while True:
            await ws.send(await ws.receive())

    async def _crash(self, exchange):
        if "early" not in exchange.query:
            await accept_websocket(exchange)
        raise KeyError("boom")

    async def _busy(self, exchange):
        raise Unavailable("Not now.")

    async def _who(self, exchange):
        caller = self._access.caller(exchange)
        ws = await accept_websocket(exchange, [(b"x-caller", caller.encode())])
        seen = [exchange.prefix, exchange.path, exchange.query, exchange.header(b"x-name")]
        await ws.send(json.dumps(seen))

    async def _plain(self, exchange):
        await exchange.respond(204)

    async def stream(self):
        stream = await trio.open_tcp_stream("127.0.0.1", self.port)
        self.streams.append(stream)
        if self._context:
            return trio.SSLStream(
                stream, self._context, server_hostname="127.0.0.1", https_compatible=True
            )
        return stream

    async def connect(self, path, host="127.0.0.1", headers=(), **options):
        return await wrap_client_stream(
            self._nursery,
            await self.stream(),
            host,
            self._prefix + path,
            extra_headers=list(headers),
            max_message_size=32 * MIB,
            receive_buffer_size=None,
            **options,
        )

    async def refusal(self, path, **options):
        with pytest.raises(ConnectionRejected) as refused:
            async with open_plain_nursery() as nursery:
                outer, self._nursery = self._nursery, nursery
                try:
                    await self.connect(path, **options)
                finally:
                    self._nursery = outer
        return refused.value

    async def pair(self):
        return await self.connect("/app"), await self._handed.receive()

    async def raw(self, path):
        peer = RawPeer(await self.stream())
        assert await peer.request(f"GET {self._prefix}{path}", HANDSHAKE) == 101
        return peer

    async def raw_pair(self):
        return await self.raw("/app"), await self._handed.receive()

    async def status(self, method, path):
        peer = RawPeer(await self.stream())
        return await peer.request(f"{method} {self._prefix}{path}", {"Host": "127.0.0.1"})


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Tls(tmp_path_factory.mktemp("tls"))


@asynccontextmanager
async def mounted(site):
    config = hypercorn.config.Config()
    config.bind, config.root_path, config.errorlog = "127.0.0.1:0", "/mount", None
    async with trio.open_nursery() as nursery:
        (url,) = await nursery.start(partial(hypercorn.trio.serve, site.router, config))
        site.port = int(url.rpartition(":")[2])
        yield
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def listening(site, settings):
    async with open_listener(site.router, settings) as site.listener:
        site.port = site.listener.port
        yield


@pytest.fixture
def serve(kind, tls, caplog):
    @asynccontextmanager
    async def serve(expected_errors=0, wrap=lambda router: router, afterwards=None, **settings):
        chosen = {"hypercorn": {"http2": True}, "hypercorn-tls": tls.settings}.get(kind, {})
        settings = ServerSettings(**{"port": 0, "token": None, **chosen, **settings})
        context = tls.context() if settings.tls_cert else None
        with trio.fail_after(30):
            async with open_plain_nursery() as clients:
                site = Site(settings, context, "/mount" if kind == "mounted" else "", clients)
                site.router = wrap(site.router)
                try:
                    async with mounted(site) if kind == "mounted" else listening(site, settings):
                        yield site
                    if afterwards:
                        await afterwards()
                finally:
                    clients.cancel_scope.cancel()
                    for stream in site.streams:
                        stream.socket.close()
        assert sum(r.levelno >= logging.ERROR for r in caplog.records) == expected_errors

    return serve


async def closing(client):
    with pytest.raises(ConnectionClosed) as closed:
        await client.get_message()
    return closed.value.reason


async def assert_serves(site):
    client = await site.connect("/echo")
    await client.send_message("still here")
    assert await client.get_message() == "still here"


async def send_until_stalled(send):
    """Return how many sends were completed. The next one was cancelled."""
    for count in range(2000):
        with trio.move_on_after(0.2) as stalled:
            await send(f"{count:<65536}")
        if stalled.cancelled_caught:
            return count
    pytest.fail("the sender was never held back")


@anywhere
async def test_messages_arrive_whole_and_in_order(serve):
    messages = ["hello", b"\x00\xff", "", b"", "你好" * 300_000, bytes(range(256)) * 8192, "end"]
    async with serve() as site, trio.open_nursery() as nursery:
        client, ws = await site.pair()
        for message in messages:
            nursery.start_soon(client.send_message, message)
            received = await ws.receive()
            assert (type(received), received) == (type(message), message)
            if isinstance(message, str):
                nursery.start_soon(ws.send, message)
                assert await client.get_message() == message


@anywhere
async def test_fragments_are_joined_and_a_ping_between_them_is_answered(serve):
    async with serve() as site:
        peer, ws = await site.raw_pair()
        await peer.send(Message("你", message_finished=False), Ping(b"mark"))
        assert await peer.event() == Pong(b"mark")
        await peer.send(Message("", message_finished=False), Message("好"))
        await peer.send(Message(b"a", message_finished=False), Message(b"b"))
        assert [await ws.receive(), await ws.receive()] == ["你好", b"ab"]


@anywhere
async def test_the_handler_sees_the_request_and_returning_closes_normally(serve, kind):
    async with serve(tokens={"ann": "secret"}) as site:
        headers = [(b"authorization", b"Bearer secret"), (b"x-name", b"value")]
        client = await site.connect("/who/me?q=a%20b", headers=headers)
        assert (b"x-caller", b"ann") in client.handshake_headers
        prefix = "/mount" if kind == "mounted" else ""
        assert json.loads(await client.get_message()) == [prefix, "/who/me", {"q": "a b"}, "value"]
        assert (await closing(client)).code == 1000


@anywhere
async def test_a_refused_upgrade_gets_the_status_headers_and_reason(serve):
    async with serve(token="secret") as site:
        for path, options, status, words, header in [
            ("/who/me", {}, 401, "needs a token", b"www-authenticate"),
            ("/busy", {}, 503, "Not now", b"retry-after"),
            ("/plain", {}, 404, "no WebSocket", b"content-type"),
            ("/echo", {"host": "other.example"}, 403, "Host", b"content-type"),
            ("/echo", {"headers": [(b"origin", b"http://other.example")]}, 403, "Origin", b"date"),
        ]:
            refused = await site.refusal(path, **options)
            assert refused.status_code == status
            assert words in json.loads(refused.body)["error"]["message"]
            assert header in dict(refused.headers)


@anywhere
async def test_a_server_that_cannot_carry_the_reason_refuses_with_403(serve):
    def wrap(router):
        async def app(scope, receive, send):
            await router(scope | {"extensions": None}, receive, send)

        return app

    async with serve(wrap=wrap) as site:
        assert (await site.refusal("/busy")).status_code == 403


@anywhere
async def test_a_plain_request_never_reaches_a_websocket_handler(serve):
    async with serve() as site:
        assert await site.status("GET", "/echo") == 426
        assert await site.status("WEBSOCKET", "/who/me") == 426
        assert await site.status("GET", "/plain") == 204


@anywhere
async def test_a_crash_closes_with_1011_and_is_logged_once(serve, caplog):
    async with serve(expected_errors=1) as site:
        assert (await closing(await site.connect("/crash"))).code == 1011
    assert "boom" in caplog.text


@on_listeners
async def test_a_crash_before_accepting_is_a_500(serve):
    async with serve(expected_errors=1) as site:
        assert (await site.refusal("/crash?early=1")).status_code == 500


@anywhere
async def test_close_follows_what_was_sent_and_ends_the_socket(serve):
    async with serve() as site:
        client, ws = await site.pair()
        await ws.send("last")
        await ws.close(4000, "done")
        await ws.close()
        assert await client.get_message() == "last"
        reason = await closing(client)
        assert (reason.code, reason.reason) == (4000, "done")
        for operation in ws.receive, partial(ws.send, "late"):
            with pytest.raises(Disconnected):
                await operation()


@anywhere
async def test_what_a_peer_sent_before_closing_is_still_received(serve):
    async with serve() as site:
        peer, ws = await site.raw_pair()
        await peer.send(Message("last"), CloseConnection(1000))
        assert (await peer.event()).code == 1000
        assert await ws.receive() == "last"
        with pytest.raises(Disconnected):
            await ws.receive()


@anywhere
@pytest.mark.parametrize("operation", ["receive", "send"])
async def test_an_abrupt_disconnect_reaches_the_handler(serve, operation):
    async with serve(keepalive_interval=3600) as site:
        peer, ws = await site.raw_pair()
        peer.reset()
        with pytest.raises(Disconnected):
            while True:
                await (ws.receive() if operation == "receive" else ws.send("anyone?"))


@anywhere
async def test_several_tasks_may_send_at_once(serve):
    async def send_all(name):
        for number in range(20):
            await ws.send(f"{name} {number} {'x' * 40_000}")

    async with serve() as site, trio.open_nursery() as nursery:
        client, ws = await site.pair()
        for name in "abc":
            nursery.start_soon(send_all, name)
        seen = [(await client.get_message()).split() for _ in range(60)]
        for name in "abc":
            assert [int(number) for by, number, _ in seen if by == name] == list(range(20))


@on_listeners
async def test_a_slow_peer_holds_the_sender_back_and_cancelling_cuts_no_frame(serve):
    async with serve() as site, trio.open_nursery() as nursery:
        client, ws = await site.pair()
        sent = await send_until_stalled(ws.send)
        nursery.start_soon(ws.send, "end")
        numbers = []
        while (message := await client.get_message()) != "end":
            assert len(message) == 65536
            numbers.append(int(message))
        assert numbers in (list(range(sent)), list(range(sent + 1)))


@on_listeners
async def test_a_peer_that_stops_reading_is_dropped(serve):
    async with serve(stall_timeout=0.15) as site:
        _, ws = await site.raw_pair()
        with pytest.raises(Disconnected):
            while True:
                await ws.send("x" * 65536)


@on_listeners
async def test_a_busy_app_holds_the_peer_back_and_neither_cuts_it_nor_loses_input(serve):
    sent = 0

    async def flood():
        nonlocal sent
        for sent in range(1, 2000):
            await client.send_message(f"{sent:<65536}")

    async with serve(keepalive_interval=0.05, stall_timeout=0.3) as site:
        client, ws = await site.pair()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(flood)
            held_at = -1
            while held_at != sent:
                held_at = sent
                await trio.sleep(0.4)
            assert held_at < 1000  # the system's own buffers take some megabytes
            for number in range(1, held_at + 1):
                assert int(await ws.receive()) == number
            nursery.cancel_scope.cancel()


@on_listeners
async def test_the_size_limit_counts_bytes(serve):
    async with serve(max_body_bytes=300) as site:
        client = await site.connect("/echo")
        await client.send_message("好" * 100)
        assert await client.get_message() == "好" * 100
        await client.send_message("好" * 100 + "!")
        reason = await closing(client)
        assert reason.code == 1009
        assert "server.max_body_bytes" in reason.reason


@on_listeners
async def test_an_endless_message_is_refused_in_bounded_memory(serve):
    async with serve(max_body_bytes=MIB) as site:
        peer = await site.raw("/echo")
        await peer.stream.send_all(b"\x82\xff" + struct.pack("!QI", 1 << 40, 0))
        tracemalloc.start()
        try:
            for _ in range(256):
                await peer.stream.send_all(bytes(65536))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert (await peer.event()).code == 1009
        assert peak < 4 * MIB


@on_listeners
async def test_a_silent_peer_is_pinged_and_dropped_while_a_healthy_quiet_one_stays(serve):
    timeouts = dict.fromkeys(["header_timeout", "idle_timeout", "stall_timeout"], 0.4)
    async with serve(keepalive_interval=0.05, **timeouts) as site:
        healthy = await site.connect("/echo")
        silent, ws = await site.raw_pair()
        assert await silent.event() == Ping()
        with pytest.raises(Disconnected):
            await ws.receive()
        await trio.sleep(0.1)
        await healthy.ping()
        await healthy.send_message("still here")
        assert await healthy.get_message() == "still here"


@on_listeners
async def test_a_ping_is_answered_once_a_backlog_has_cleared(serve):
    async with serve() as site:
        peer, ws = await site.raw_pair()
        await send_until_stalled(ws.send)
        await peer.send(Ping(b"old"), Ping(b"new"), Message("pinged"))
        assert await ws.receive() == "pinged"
        while isinstance(event := await peer.event(), Message) or event == Pong(b"old"):
            pass
        assert event == Pong(b"new")


@on_listeners
async def test_bad_handshakes_are_refused_and_harm_nobody(serve):
    async with serve() as site:
        for change, extra, status in [
            ({"Sec-WebSocket-Version": "8"}, b"", 426),
            ({"Sec-WebSocket-Key": None}, b"", 400),
            ({"Sec-WebSocket-Key": "short"}, b"", 400),
            ({"Sec-WebSocket-Protocol": "é"}, b"", 400),
            ({"Connection": "é, upgrade"}, b"", 400),
            ({"Content-Length": "5"}, b"", 400),
            ({}, b"early", 400),
            ({"Connection": "keep-alive"}, b"", 426),
            ({"Sec-WebSocket-Extensions": "permessage-deflate; é"}, b"", 101),
        ]:
            peer = RawPeer(await site.stream())
            assert await peer.request("GET /echo", HANDSHAKE | change, extra) == status
            assert b"deflate" not in peer.head
        await assert_serves(site)


@on_listeners
async def test_a_bad_frame_closes_only_its_own_socket(serve):
    async with serve() as site:
        for frame, code in [
            (b"\xff" * 20, 1002),
            (b"\x81\x02hi", 1002),  # not masked
            (b"\x80\x80\0\0\0\0", 1002),  # continues nothing
            (b"\x81\x81\0\0\0\0\xff", 1007),
        ]:
            peer = await site.raw("/echo")
            await peer.stream.send_all(frame)
            assert (await peer.event()).code == code
            assert await peer.stream.receive_some() == b""
        await assert_serves(site)


@on_listeners
async def test_any_asgi_app_gets_the_standard_scope_and_events(serve, kind):
    seen = []

    async def app(scope, receive, send):
        seen.extend([scope, await receive()])
        await send({"type": "websocket.accept", "subprotocol": "b"})
        await send({"type": "websocket.send", "bytes": b"\xff"})
        seen.append(await receive())

    async with serve(wrap=lambda _: app) as site:
        client = await site.connect("/a%20b?q", subprotocols=["a", "b"])
        assert (client.subprotocol, await client.get_message()) == ("b", b"\xff")
        await client.aclose(4001, "bye")
        await wait_until(lambda: len(seen) == 3)
    scope, connect, disconnect = seen
    assert scope["scheme"] == ("wss" if kind.endswith("tls") else "ws")
    assert (scope["path"], scope["query_string"]) == ("/a b", b"q")
    assert scope["subprotocols"] == ["a", "b"]
    assert connect == {"type": "websocket.connect"}
    assert disconnect == {"type": "websocket.disconnect", "code": 4001, "reason": "bye"}


@on_listeners
async def test_a_kept_alive_connection_can_upgrade(serve):
    async with serve() as site:
        peer = RawPeer(await site.stream())
        assert await peer.request("GET /plain", {"Host": "127.0.0.1"}) == 204
        assert await peer.request("GET /echo", HANDSHAKE) == 101
        await peer.send(Message("hello"))
        assert (await peer.event()).data == "hello"


@on_listeners
async def test_stop_accepting_leaves_open_sockets_to_the_app(serve):
    async with serve() as site:
        client, ws = await site.pair()
        site.listener.stop_accepting()
        await client.send_message("still here")
        assert await ws.receive() == "still here"
        site.finish.set()
        assert (await closing(client)).code == 1000
        await site.listener.wait_drained()


@on_listeners
async def test_leaving_the_listener_says_1001_and_waits_for_no_stalled_peer(serve):
    async def afterwards():
        assert (await closing(client)).code == 1001

    async with serve(afterwards=afterwards) as site:
        client = await site.connect("/echo")
        _, ws = await site.raw_pair()
        await send_until_stalled(ws.send)


@pytest.mark.parametrize("kind", ["hypercorn"])
async def test_http2_does_not_invite_websockets(serve):
    async with serve() as site:
        stream, client = await site.stream(), h2.connection.H2Connection()
        client.initiate_connection()
        await stream.send_all(client.data_to_send())
        settings = client.receive_data(await stream.receive_some())[0]
        assert isinstance(settings, h2.events.RemoteSettingsChanged)
        assert SettingCodes.ENABLE_CONNECT_PROTOCOL not in settings.changed_settings


def test_wsproto_is_not_imported_before_the_first_upgrade():
    imports = "import sys, tercet.transports.http.listener, tercet.transports.http.router"
    subprocess.run(
        [sys.executable, "-c", f"{imports}; assert 'wsproto' not in sys.modules"], check=True
    )
