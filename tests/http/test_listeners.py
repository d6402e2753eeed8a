"""One set of promises, kept by the h11 listener and by hypercorn with and without TLS."""

import errno
import hashlib
import logging
import socket
import struct
import subprocess
import sys
from contextlib import asynccontextmanager

import h11
import pytest
import trio

from support.listener_site import Site, Tls, wait_until
from tercet.transports.http.listener import ClientGone, ListenerError, open_listener
from tercet.transports.http.listener_rules import MAX_HEAD_BYTES
from tercet.transports.http.settings import ServerSettings

MIB = 1024 * 1024
SHORT = 0.15


class Client:
    """Writes raw bytes and reads responses with h11."""

    def __init__(self, stream):
        self.stream = stream
        self.socket = getattr(stream, "transport_stream", stream).socket
        self.send = stream.send_all
        self._leftover = b""

    async def head(self, method="GET"):
        self._parser = h11.Connection(h11.CLIENT)
        self._parser.send(h11.Request(method=method, target="/", headers=[("host", "x")]))
        if self._leftover:
            self._parser.receive_data(self._leftover)
        return await self.event()

    async def event(self):
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(await self.stream.receive_some())
        return event

    async def body(self):
        body = bytearray()
        while isinstance(event := await self.event(), h11.Data):
            body += event.data
        self._leftover = self._parser.trailing_data[0]
        return bytes(body)

    async def response(self, method="GET"):
        head = await self.head(method)
        self.headers = dict(head.headers)
        return head.status_code, await self.body()

    async def ask(self, path):
        await self.send(get(path))
        return await self.response()

    async def is_closed(self):
        return not self._leftover and await self.stream.receive_some() == b""


def get(path, extra=""):
    return f"GET {path} HTTP/1.1\r\nHost: x\r\n{extra}\r\n".encode()


def post(path, length, extra=""):
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n{extra}\r\n".encode()


CHUNKED = b"POST /echo HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Tls(tmp_path_factory.mktemp("tls"))


@pytest.fixture(params=["h11", "hypercorn", "hypercorn-tls"])
def kind(request, tls):
    choices = {"h11": {}, "hypercorn": {"http2": True}, "hypercorn-tls": tls.settings}
    return choices[request.param]


@pytest.fixture
def serve(kind, tls, caplog):
    @asynccontextmanager
    async def serve(expected_errors=0, **settings):
        site, streams = Site(), []

        async def connect():
            stream = await trio.open_tcp_stream("127.0.0.1", site.listener.port)
            streams.append(stream)
            if "tls_cert" in kind:
                stream = trio.SSLStream(
                    stream, tls.context(), server_hostname="127.0.0.1", https_compatible=True
                )
                await stream.do_handshake()
            return Client(stream)

        site.connect = connect
        settings = ServerSettings(**{"port": 0, **kind, **settings})
        try:
            with trio.fail_after(30):
                async with open_listener(site, settings) as site.listener:
                    yield site
        finally:
            for stream in streams:
                stream.socket.close()
        assert sum(r.levelno >= logging.ERROR for r in caplog.records) == expected_errors

    return serve


async def test_the_app_sees_the_request_and_no_lifespan(serve, kind):
    async with serve() as site:
        client = await site.connect()
        await client.send(get("/a%20b/%E4%BD%A0?q=%20", "X-Name: Value\r\n"))
        assert await client.response() == (200, b"hello")
        (scope,) = site.scopes
        scheme = "https" if "tls_cert" in kind else "http"
        assert site.listener.url == f"{scheme}://127.0.0.1:{site.listener.port}"
        assert (scope["scheme"], scope["method"], scope["http_version"]) == (scheme, "GET", "1.1")
        assert (scope["path"], scope["query_string"]) == ("/a b/你", b"q=%20")
        assert scope["raw_path"] == b"/a%20b/%E4%BD%A0"
        assert scope["headers"] == [(b"host", b"x"), (b"x-name", b"Value")]
        assert scope["client"] == client.socket.getsockname()
        assert scope["server"] == client.socket.getpeername()
        assert client.headers[b"date"].endswith(b" GMT")


async def test_pipelined_requests_are_answered_in_order_on_one_connection(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(b"".join(post("/echo", 3) + b"%03d" % n for n in range(200)))
        for n in range(200):
            assert await client.response() == (200, b"%03d" % n)
        await client.send(get("/", "Connection: close\r\n"))
        assert await client.response() == (200, b"hello")
        assert await client.is_closed()


async def test_a_request_pipelined_behind_a_stream_is_kept(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(get("/stream"))
        await client.head()
        await client.send(post("/echo", 100_000) + b"x" * 100_000)
        await trio.sleep(0.05)
        site.release.set()
        assert await client.body() == b"firstlast"
        assert await client.response() == (200, b"x" * 100_000)


async def test_head_and_204_responses_have_no_body(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(b"HEAD / HTTP/1.1\r\nHost: x\r\n\r\n")
        assert await client.response("HEAD") == (200, b"")
        assert client.headers[b"content-length"] == b"5"
        assert await client.ask("/no-content") == (204, b"")
        assert await client.ask("/") == (200, b"hello")


async def test_an_app_may_ask_for_chunks_and_a_close(serve):
    async with serve() as site:
        client = await site.connect()
        assert await client.ask("/own-framing") == (200, b"hello")
        assert await client.is_closed()


async def test_http_1_0_gets_an_unchunked_stream_and_a_close(serve):
    async with serve() as site:
        site.release.set()
        client = await site.connect()
        await client.send(b"GET /stream HTTP/1.0\r\n\r\n")
        assert await client.response() == (200, b"firstlast")
        assert b"transfer-encoding" not in client.headers


async def test_chunked_and_large_bodies_arrive_whole(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(CHUNKED + b"1\r\nx\r\n" * 1000 + b"0\r\nTrailer: y\r\n\r\n")
        assert await client.response() == (200, b"x" * 1000)
        body = hashlib.shake_128().digest(8 * MIB)
        await client.send(post("/echo", len(body)) + body)
        assert await client.response() == (200, body)


async def test_a_client_that_expects_100_continue_gets_it(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(post("/echo", 2, "Expect: 100-continue\r\n"))
        assert (await client.head()).status_code == 100
        await client.send(b"hi")
        assert (await client.event()).status_code == 200
        assert await client.body() == b"hi"


@pytest.mark.parametrize(
    "upgrade", ["h2c\r\nHTTP2-Settings: AAMAAABk", "h2c\r\nHTTP2-Settings: A", "irc"]
)
async def test_an_upgrade_to_anything_but_websocket_is_ignored(serve, upgrade):
    async with serve() as site:
        client = await site.connect()
        await client.send(get("/", f"Connection: Upgrade\r\nUpgrade: {upgrade}\r\n"))
        assert await client.response() == (200, b"hello")
        assert await client.ask("/") == (200, b"hello")


async def test_a_stream_is_flushed_as_it_is_written(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(get("/stream"))
        await client.head()
        assert (await client.event()).data == b"first"
        silent = await site.connect()
        await silent.send(get("/silent-stream"))
        assert (await silent.head()).status_code == 200


@pytest.mark.parametrize("path", ["/watch", "/silent-stream"])
@pytest.mark.parametrize("extra", ["", "Connection: Upgrade\r\nUpgrade: h2c\r\n"])
@pytest.mark.parametrize("reset", [False, True])
async def test_the_app_hears_when_the_client_leaves(serve, path, extra, reset):
    async with serve() as site:
        client = await site.connect()
        await client.send(get(path, extra))
        await wait_until(lambda: site.scopes)
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        client.socket.close()
        await site.disconnected.wait()
        site.listener.stop_accepting()
        await site.listener.wait_drained()


async def test_send_fails_once_the_client_has_left(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(get("/endless"))
        await client.head()
        client.socket.close()
        await wait_until(lambda: site.errors)
        assert isinstance(site.errors[0], ClientGone)


async def test_a_half_closed_client_still_gets_its_responses(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(get("/block") + post("/echo", 2) + b"hi")
        client.socket.shutdown(socket.SHUT_WR)
        await trio.sleep(0.05)
        site.release.set()
        assert await client.response() == (200, b"released")
        assert await client.response() == (200, b"hi")
        assert await client.is_closed()


@pytest.mark.parametrize("earlier_requests", [0, 1])
async def test_a_dripping_head_gets_408(serve, earlier_requests):
    async def drip():
        await client.send(b"GET / HTTP/1.1\r\nX: ")
        while True:
            await client.send(b"x")
            await trio.sleep(0.02)

    async with serve(header_timeout=0.4) as site, trio.open_nursery() as nursery:
        client = await site.connect()
        for _ in range(earlier_requests):
            await client.ask("/")
        nursery.start_soon(drip)
        status, text = await client.response()
        assert status == 408 and b"header_timeout" in text
        nursery.cancel_scope.cancel()


async def test_a_silent_connection_is_closed(serve):
    async with serve(header_timeout=SHORT) as site:
        stream = await trio.open_tcp_stream("127.0.0.1", site.listener.port)
        async with stream:
            assert await stream.receive_some() == b""


async def test_a_slow_but_steady_reader_gets_a_large_response_whole(serve):
    async with serve(stall_timeout=0.5) as site:
        client = await site.connect()
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
        await client.send(post("/echo", 4 * MIB) + bytes(4 * MIB))
        await client.head()
        received = 0
        while isinstance(event := await client.event(), h11.Data):
            received += len(event.data)
            await trio.sleep(0.7 * len(event.data) / (4 * MIB))
        assert received == 4 * MIB


async def test_an_idle_connection_is_closed(serve):
    async with serve(idle_timeout=SHORT) as site:
        client = await site.connect()
        await client.ask("/")
        assert await client.is_closed()


async def test_a_stalled_body_gets_408(serve):
    async with serve(stall_timeout=SHORT) as site:
        client = await site.connect()
        await client.send(post("/echo", 10) + b"half")
        status, text = await client.response()
        assert status == 408 and b"stall_timeout" in text
        assert site.disconnected.is_set()
        assert await client.is_closed()


async def test_a_stalled_reader_is_cut_off(serve):
    async with serve(stall_timeout=SHORT) as site:
        client = await site.connect()
        await client.send(get("/endless"))
        await wait_until(lambda: site.errors)
        assert isinstance(site.errors[0], ClientGone)
        site.listener.stop_accepting()
        await site.listener.wait_drained()


async def test_no_timeout_cuts_a_quiet_stream_a_long_request_or_a_slow_upload(serve):
    async with serve(header_timeout=0.5, idle_timeout=0.5, stall_timeout=0.5) as site:
        clients = []
        for request in (get("/stream"), get("/block"), post("/echo", 16)):
            clients.append(await site.connect())
            await clients[-1].send(request)
        for _ in range(16):
            await trio.sleep(0.05)
            await clients[-1].send(b"x")
        site.release.set()
        bodies = [(await client.response())[1] for client in clients]
        assert bodies == [b"firstlast", b"released", b"x" * 16]


def head_of(size):
    return get("/", f"X: {'x' * (size - len(get('/')) - 5)}\r\n")


BAD_REQUESTS = {
    "garbage": (b"\x16\x03\x01 hello\r\n\r\n", 400, b"illegal request line"),
    "no host": (b"GET / HTTP/1.1\r\n\r\n", 400, b"Host"),
    "bad header": (get("/", "Authorization : s3cret\r\n"), 400, b"illegal header line"),
    "bad length": (post("/echo", "-1"), 400, b"Content-Length"),
    "two lengths": (post("/echo", 5, "Transfer-Encoding: chunked\r\n"), 400, b"both"),
    "bad chunk": (CHUNKED + b"s3cret\r\n", 400, b"illegal chunk header"),
    "version": (b"GET / HTTP/3.0\r\n\r\n", 505, b"HTTP/1.1"),
    "one byte over": (head_of(MAX_HEAD_BYTES + 1), 431, b"32768 bytes"),
    "far over": (head_of(4 * MIB), 431, b"32768 bytes"),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
async def test_a_bad_request_is_told_why_and_harms_nobody(serve, name):
    request, expected_status, cause = BAD_REQUESTS[name]
    async with serve() as site:
        bystander, client = await site.connect(), await site.connect()
        await client.send(request)
        status, text = await client.response()
        assert status == expected_status and cause in text and b"s3cret" not in text
        assert await client.is_closed()
        await bystander.send(head_of(MAX_HEAD_BYTES))
        assert await bystander.response() == (200, b"hello")


async def test_a_body_cut_short_is_never_passed_off_as_whole(serve):
    async with serve() as site:
        client = await site.connect()
        await client.send(post("/echo", 10) + b"half")
        await wait_until(lambda: site.scopes)
        client.socket.shutdown(socket.SHUT_WR)
        assert (await client.response())[0] == 400
        await site.disconnected.wait()


@pytest.mark.parametrize("declared", [17 * MIB, 1024 * MIB])
async def test_an_early_answer_reaches_a_client_that_is_still_uploading(serve, declared):
    async with serve() as site:
        client = await site.connect()
        await client.send(post("/refuse", declared) + bytes(17 * MIB))
        assert await client.response() == (413, b"too large")
        assert client.headers[b"connection"] == b"close"


async def test_an_endless_refused_upload_is_cut_off(serve):
    async with serve(stall_timeout=SHORT) as site:
        client = await site.connect()
        await client.send(post("/refuse", 10**15))
        with pytest.raises(trio.BrokenResourceError):
            while True:
                await client.send(bytes(MIB))


@pytest.mark.parametrize("path", ["/crash", "/forget", "/split-header"])
async def test_an_app_fault_gives_500_and_a_log_entry(serve, caplog, path):
    async with serve(expected_errors=1) as site:
        client = await site.connect()
        status, text = await client.ask(path)
        assert status == 500 and b"log" in text and b"set-cookie" not in client.headers
        assert caplog.records[0].path == path and caplog.records[0].exc_info
        assert await (await site.connect()).ask("/") == (200, b"hello")


@pytest.mark.parametrize("path", ["/crash-midway", "/short-body"])
async def test_a_response_that_breaks_midway_does_not_look_complete(serve, path):
    async with serve(expected_errors=1) as site:
        with pytest.raises(h11.RemoteProtocolError):
            await (await site.connect()).ask(path)
        await wait_until(lambda: site.errors)


@pytest.mark.parametrize("work", [get("/") * 300, get("/burst")], ids=["pipeline", "stream"])
async def test_a_busy_connection_lets_other_tasks_run(serve, work):
    async with serve() as site:
        client = await site.connect()
        await client.send(work)
        seen = 0
        while seen < 300:
            await trio.lowlevel.checkpoint()
            assert site.writes - seen <= 50
            seen = site.writes


async def test_a_burst_of_connections_fits_the_backlog(serve):
    async with serve() as site:
        # Blocking calls, so the listener cannot accept in between.
        address = ("127.0.0.1", site.listener.port)
        for sock in [socket.create_connection(address, timeout=5) for _ in range(120)]:
            sock.close()
        assert await (await site.connect()).ask("/") == (200, b"hello")


async def test_accepting_resumes_after_descriptors_run_out(serve, caplog):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with serve(expected_errors=1) as site:
        with socket.create_connection(("127.0.0.1", site.listener.port)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
            try:
                await wait_until(lambda: caplog.records)
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert "open files" in caplog.records[0].reason
        assert await (await site.connect()).ask("/") == (200, b"hello")


async def test_draining_closes_idle_connections_and_finishes_the_rest(serve):
    async with serve() as site:
        fresh, idle, blocked, streaming = [await site.connect() for _ in range(4)]
        await idle.ask("/")
        await blocked.send(get("/block"))
        await streaming.send(get("/stream"))
        await wait_until(lambda: len(site.scopes) == 3)
        site.listener.stop_accepting()
        site.listener.stop_accepting()

        assert await idle.is_closed() and await fresh.is_closed()
        with pytest.raises(OSError):
            await site.connect()
        with trio.move_on_after(0.05) as waiting:
            await site.listener.wait_drained()
        assert waiting.cancelled_caught

        site.release.set()
        assert await blocked.response() == (200, b"released")
        assert blocked.headers[b"connection"] == b"close"
        assert await streaming.response() == (200, b"firstlast")
        assert await blocked.is_closed() and await streaming.is_closed()
        await site.listener.wait_drained()


async def test_leaving_cuts_off_a_stalled_reader_and_frees_the_port(serve):
    async with serve() as site:
        await (await site.connect()).send(get("/endless"))
        await site.wait_stalled()
    assert isinstance(site.errors[0], trio.Cancelled)
    async with serve(port=site.listener.port) as site:
        assert await (await site.connect()).ask("/") == (200, b"hello")


async def test_an_error_in_the_block_leaves_unwrapped(serve):
    with pytest.raises(KeyError):
        async with serve() as site:
            await (await site.connect()).send(get("/block"))
            await wait_until(lambda: site.scopes)
            raise KeyError


async def test_an_unusable_address_names_the_setting(serve):
    async with serve() as site:
        port = site.listener.port
        with pytest.raises(ListenerError, match=rf"127.0.0.1:{port}: Address already in.*--port"):
            async with serve(port=port):
                pass
    with pytest.raises(ListenerError, match="--host"):
        async with serve(host="a..b"):
            pass


async def test_an_ipv6_url_is_bracketed(serve):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        assert error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
        with pytest.raises(ListenerError, match="not an address of this machine"):
            async with serve(host="::1"):
                pass
    else:
        async with serve(host="::1") as site:
            assert site.listener.url.endswith(f"://[::1]:{site.listener.port}")


KILLED_SERVER = """
import sys, trio
from tercet.transports.http.listener import open_listener
from tercet.transports.http.settings import ServerSettings

async def main():
    async with open_listener(None, ServerSettings(port=0)) as listener:
        print(listener.port, "hypercorn" in sys.modules, flush=True)
        await trio.sleep(60)

trio.run(main)
"""


async def test_the_default_listener_leaves_hypercorn_unloaded_and_its_port_free_if_killed():
    with subprocess.Popen([sys.executable, "-c", KILLED_SERVER], stdout=subprocess.PIPE) as child:
        try:
            port, loaded = child.stdout.readline().split()
            client = Client(await trio.open_tcp_stream("127.0.0.1", int(port)))
            await client.send(b"nonsense\r\n\r\n")
            await client.response()
        finally:
            child.kill()
    assert loaded == b"False"
    async with client.stream, open_listener(Site(), ServerSettings(port=int(port))) as listener:
        assert listener.port == int(port)
